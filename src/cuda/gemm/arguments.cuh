#pragma once

#include <cstddef>
#include <cstdint>

#include "cuda/dequant/code_table.hpp"
#include "cuda/gemm/block_config.hpp"
#include "cuda/gemm/epilogue/epilogue.cuh"
#include "cuda/gemm/epilogue/stream_k.cuh"
#include "cuda/gemm/mainloop/dgrad_memory.hpp"
#include "cuda/gemm/scheduler/schedulers.hpp"
#include "cuda/layout/device_weights.hpp"

namespace subtile::cuda {

/// Activations whose rows start on multiples of 16 bytes.
struct DeviceInput {
  const std::byte* data;
  std::int64_t row_bytes;     ///< Columns past these count as zero.
  std::int64_t part_bytes;    ///< From one bf16 part of x to the next, under bf16x3.
  int part_rows;              ///< The same in rows.
  const std::byte* run_sums;  ///< `RunSums`, or null.
};

/// All that the host tells a product's kernel.
struct GemmArguments {
  BlockConfig block;
  TileGrid grid;
  AnyScheduler scheduler;
  DeviceInput x;
  DeviceWeights weights;
  StreamKExchange stream_k;
  Epilogue epilogue;
  CodeTable table;
  /// Only for dgrad: the exponent that all rows share, since the sums mix them. It is read on the
  /// device so that a captured graph follows a reload.
  const std::int8_t* shared_exponent;
  /// Only for dgrad, whose sums a second kernel takes to y.
  PartialSums partial_sums;
};

}  // namespace subtile::cuda
