#pragma once

#include <array>

#include <subtile/tile/tensor_map.cuh>

#include "cuda/dequant/a8_decoder.hpp"
#include "cuda/gemm/arguments.cuh"

namespace subtile::cuda {

struct DenseTranspose;

/// The tensor map describes x, for the mainloops that load it with TMA.
using GemmKernel = void (*)(GemmArguments, TensorMap<2>);

/// The kernels of one decoder. Those that it is not compiled for are null.
struct DecoderKernels {
  /// For each config, under f16 and under bf16.
  std::array<std::array<GemmKernel, 2>, kConfigs.size()> gemm{};
  void (*dense_transpose)(DenseTranspose) = nullptr;
};

struct KernelTable {
  std::array<DecoderKernels, kDecoders.size()> of_decoder{};
  std::array<GemmKernel, kA8Kinds.size()> a8{};
};

/// Fills in one file's share of the table. The build compiles `kernels.cu` once for each `File`
/// below SUBTILE_KERNEL_FILES, so that they compile side by side.
template <int File>
void add_kernels(KernelTable& table);

}  // namespace subtile::cuda
