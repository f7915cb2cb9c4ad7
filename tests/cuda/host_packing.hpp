#pragma once

// Runs the code of the kernels that prepare weights on the host.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "base/function_ref.hpp"
#include "cuda/pack/pack_tiles.hpp"
#include "cuda/pack/packer.hpp"

namespace subtile::cuda {

/// What memory holds before it is packed into, so that a byte which is never written shows.
inline constexpr std::byte kStale{0xA5};

struct PackedWeights {
  std::vector<std::byte> bytes;
  MatrixRanges ranges;
};

/// Takes its tasks backwards, since they must not count on any order.
struct OneThread {
  static void each(int count, FunctionRef<void(int)> task) {
    while (count > 0) task(--count);
  }
  static void raise(std::uint64_t& word, std::uint64_t value) { word = std::max(word, value); }
};

template <class Source>
PackedWeights pack_on_host(const LoweredMatrix& matrix, const Source& source) {
  const Geometry geometry = geometry_of(matrix);
  std::vector<std::byte> bytes(geometry.bytes(), kStale);
  const PackingJob job{matrix.encoding, geometry, bytes.data()};
  std::vector<Tally> tallies(geometry.padded_rows());
  for (int tile_row = 0; tile_row < geometry.tile_rows; ++tile_row) {
    for (int index = 0; index * kTilesInBlock < geometry.tile_columns; ++index) {
      std::vector<std::byte> memory(SharedBlock::bytes(job) + source.scratch_bytes(), kStale);
      pack_block(job, source, OneThread(), memory.data(), tile_row, index,
                 &tallies[tile_row * PackBlock::kH]);
    }
  }
  MatrixTally all{};
  for (int row = 0; row < geometry.padded_rows(); ++row) {
    const MatrixTally own = finish_row(job, row, tallies[row]);
    for (std::size_t i = 0; i < all.words.size(); ++i) OneThread::raise(all.words[i], own.words[i]);
  }
  return {std::move(bytes), all.ranges(matrix.encoding.bits)};
}

/// From the rows that the format's codec lowers.
inline PackedWeights pack_on_host(const Lowering& lowering) {
  const LoweredMatrix& matrix = lowering.matrix();
  LoweredRows rows(matrix);
  std::vector<std::byte> records(matrix.rows * rows.row_bytes);
  LoweredRow row(matrix.encoding, matrix.columns);
  for (std::int64_t index = 0; index < matrix.rows; ++index) {
    lowering.lower_row(index, row);
    rows.write(row, matrix.columns, &records[index * rows.row_bytes]);
  }
  rows.records = records.data();
  return pack_on_host(matrix, RowsSource<LoweredRows>{rows});
}

}  // namespace subtile::cuda
