#include "cuda/pack/packer.hpp"

#include <algorithm>
#include <mutex>
#include <vector>

#include "cuda/pack/pack_tiles.hpp"
#include "cuda/pack/stored_source.hpp"
#include "cuda/runtime.hpp"
#include "runtime/threads/thread_pool.hpp"

namespace subtile::cuda {
namespace {

constexpr int kThreads = kTilesInBlock * kSlicesInTile * kWarpSize;
/// Leaves 80 registers a thread. Left to choose, the compiler takes fewer and spills.
constexpr int kResidentBlocks = 6;
/// Rows are packed this many at a time, so that their tallies need no allocation. One would cost
/// more than the kernels do.
constexpr int kChunkRows = 1 << 15;

struct Tallies {
  MatrixTally matrix;
  Tally rows[kChunkRows];
};
__device__ Tallies tallies;

struct ThreadBlock {
  template <class Task>
  __device__ void each(int count, Task task) const {
#pragma unroll 1
    for (int index = threadIdx.x; index < count; index += kThreads) task(index);
    __syncthreads();
  }

  __device__ static void raise(std::uint64_t& word, std::uint64_t value) {
    atomicMax(reinterpret_cast<unsigned long long*>(&word), value);
  }
};

template <class Source>
__global__ void __launch_bounds__(kThreads, kResidentBlocks)
    pack_blocks(const __grid_constant__ PackingJob job, const __grid_constant__ Source source,
                int first_row) {
  extern __shared__ std::uint64_t memory[];
  pack_block(job, source, ThreadBlock(), reinterpret_cast<std::byte*>(memory),
             first_row / PackBlock::kH + blockIdx.y, blockIdx.x,
             &tallies.rows[blockIdx.y * PackBlock::kH]);
}

__global__ void __launch_bounds__(kWarpSize)
    finish_rows(const __grid_constant__ PackingJob job, int first_row) {
  const int row = blockIdx.x * kWarpSize + threadIdx.x;
  const MatrixTally own = finish_row(job, first_row + row, tallies.rows[row]);
#pragma unroll
  for (int index = 0; index < own.words.size(); ++index) {
    std::uint64_t word = own.words[index];
    for (int lanes = kWarpSize / 2; lanes > 0; lanes /= 2)
      word = std::max(word, __shfl_xor_sync(~0U, word, lanes));
    if (threadIdx.x == 0 && word != 0) ThreadBlock::raise(tallies.matrix.words[index], word);
  }
}

/// Packs `chunk_rows` rows at a time, each chunk from the source that `source_of(first_row)` gives.
template <class SourceOf>
MatrixRanges pack(Backend& backend, const LoweredMatrix& matrix, std::byte* target, int chunk_rows,
                  SourceOf source_of) {
  static_assert(PackBlock::kH % kWarpSize == 0, "warps of `finish_rows` are full");
  const PackingJob job{matrix.encoding, geometry_of(matrix), target};
  void* address = nullptr;
  check(cudaGetSymbolAddress(&address, tallies), "load a kernel");
  Tallies* const on_card = static_cast<Tallies*>(address);
  static std::mutex using_tallies;
  const std::scoped_lock lock(using_tallies);
  check(cudaMemsetAsync(&on_card->matrix, 0, sizeof(MatrixTally)), "clear memory");
  for (int first_row = 0; first_row < job.geometry.rows; first_row += chunk_rows) {
    const int count = std::min<int>(job.geometry.padded_rows() - first_row, chunk_rows);
    auto source = source_of(first_row);
    check(cudaMemsetAsync(on_card->rows, 0, count * sizeof(Tally)), "clear memory");
    launch(
        pack_blocks<decltype(source)>,
        {.grid = dim3(divide_up(job.geometry.tile_columns, kTilesInBlock), count / PackBlock::kH),
         .block = kThreads,
         .shared_bytes = SharedBlock::bytes(job) + source.scratch_bytes()},
        {}, job, source, first_row);
    launch(finish_rows, {.grid = count / kWarpSize, .block = kWarpSize}, {}, job, first_row);
  }
  MatrixTally tally;
  backend.download(&tally, {.base = &on_card->matrix, .bytes = sizeof tally}, {});
  return tally.ranges(matrix.encoding.bits);
}

/// A copy of an array on the card. `get` is null if the array is empty.
template <class T>
class Uploaded {
 public:
  Uploaded(Backend& backend, const auto& values) {
    if (values.empty()) return;
    region_ = backend.allocate(static_cast<std::int64_t>(values.size() * sizeof(T)));
    backend.upload(region_, values.data(), {});
  }

  const T* get() const { return reinterpret_cast<const T*>(region_.address()); }

 private:
  Region region_;
};

}  // namespace

MatrixRanges pack_stored(Backend& backend, const StoredForm& form, const RowChoice& rows,
                         std::byte* target) {
  std::vector<std::int32_t> both = form.columns;
  both.insert(both.end(), form.groups.begin(), form.groups.end());
  const Uploaded<std::int32_t> places(backend, both);
  const StoredSource source{form.places, rows, places.get(), places.get() + form.columns.size()};
  return pack(backend, form.matrix, target, kChunkRows, [&](int) { return source; });
}

MatrixRanges pack_prepared(Backend& backend, const LoweredMatrix& matrix, const Encoding& from,
                           std::span<const PreparedRow> rows, const ColumnSelection* columns,
                           std::byte* target) {
  const Uploaded<PreparedRow> rows_there(backend, rows);
  RowsSource<PreparedRows> source{{make_layout(from), from.group, rows_there.get()}};
  std::vector<std::int32_t> both;
  if (columns != nullptr) {
    both.assign(columns->columns.begin(), columns->columns.end());
    both.insert(both.end(), columns->groups.begin(), columns->groups.end());
  }
  const Uploaded<std::int32_t> places(backend, both);
  if (columns != nullptr) {
    source.rows.columns = places.get();
    source.rows.groups = places.get() + columns->columns.size();
    source.rows.first_superblock = static_cast<int>(columns->first_superblock);
  }
  return pack(backend, matrix, target, kChunkRows, [&](int) { return source; });
}

MatrixRanges pack_lowered(Backend& backend, const Lowering& lowering, std::byte* target) {
  constexpr std::int64_t kChunkBytes = 16 << 20;
  const LoweredMatrix& matrix = lowering.matrix();
  LoweredRows rows(matrix);
  const auto chunk_rows = static_cast<int>(round_up(
      std::clamp<std::int64_t>(kChunkBytes / rows.row_bytes, 1, kChunkRows), +PackBlock::kH));
  std::vector<std::byte> records(std::min<std::int64_t>(chunk_rows, matrix.rows) * rows.row_bytes);
  const Region there = backend.allocate(std::ssize(records));
  rows.records = there.address();

  const int workers = threads();
  std::vector<LoweredRow> scratch(workers, LoweredRow(matrix.encoding, matrix.columns));
  return pack(backend, matrix, target, chunk_rows, [&](int first_row) {
    const std::int64_t count = std::min<std::int64_t>(chunk_rows, matrix.rows - first_row);
    parallel_for(count, workers, [&](std::int64_t row, int worker) {
      lowering.lower_row(first_row + row, scratch[worker]);
      rows.write(scratch[worker], matrix.columns, &records[row * rows.row_bytes]);
    });
    backend.upload(there.subregion(0, count * rows.row_bytes), records.data(), {});
    rows.first_row = first_row;
    return RowsSource<LoweredRows>{rows};
  });
}

}  // namespace subtile::cuda
