// Rows of large matrices often lie a power of two apart, and so evict each other from every cache.
// So each line of the source and the target is touched just once, as part of a long run. A block of
// the source's rows is copied to the first-level cache and transposed from there into a tile in the
// second, whose rows go to the target.

#include "cpu/copy/transpose.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <limits>
#include <memory>

#ifdef __SSE2__
#include <emmintrin.h>
#endif

#include "base/arithmetic.hpp"
#include "cpu/copy/row_block.hpp"
#include "cpu/copy/row_mover.hpp"
#include "cpu/memory.hpp"
#include "formats/bit_stream.hpp"
#include "runtime/threads/thread_pool.hpp"

namespace subtile::cpu {
namespace {

using namespace row_blocks;
using portable::Axis;

/// A larger target would not stay in the caches anyway, so it is written past them.
constexpr std::int64_t kStreamedBytes = 4 << 20;

std::uint64_t address_in_bits(const std::byte* base, std::int64_t bit) {
  return 8 * reinterpret_cast<std::uintptr_t>(base) + bit;
}

/// Like `copy_bits`, but whole lines are not read before they are written, where the processor can.
/// It may read a few bytes past the source.
void stream_bits(std::byte* target, std::int64_t bit, const std::byte* source, int source_bit,
                 int count) {
  int done = 0;
#ifdef __SSE2__
  done = std::min<int>(-address_in_bits(target, bit) % kLineBits, count);
  if (done > 0) copy_bits(target, bit, source, source_bit, done);
  auto* to = reinterpret_cast<__m128i*>(target + (bit + done) / 8);
  const std::byte* from = source + (source_bit + done) / 8;
  const bool is_shifted = (source_bit + done) % 8 != 0;  // By a nibble.
  for (; count - done >= kLineBits; done += kLineBits) {
#pragma GCC unroll 4
    for (int i = 0; i < kLine / kLane; ++i, from += kLane) {
      __m128i lane = _mm_loadu_si128(reinterpret_cast<const __m128i*>(from));
      if (is_shifted) {
        const __m128i later = _mm_loadu_si128(reinterpret_cast<const __m128i*>(from + 1));
        lane = _mm_srli_epi64(lane, 4) | _mm_slli_epi64(later, 4);
      }
      _mm_stream_si128(to++, lane);
    }
  }
#endif
  if (done < count) copy_bits(target, bit + done, source, source_bit + done, count - done);
}

class Transposer {
 public:
  Transposer(const CopyPlan& plan, bool may_use_avx2)
      : job_(plan.job),
        matrices_(plan.transposition),
        target_(static_cast<std::byte*>(plan.target)),
        source_(static_cast<const std::byte*>(plan.source)),
        bits_(job_.from.bits == 4 ? 4 : std::max(job_.from.bits, 8)),
        mover_(job_, bits_),
        may_use_avx2_(may_use_avx2),
        streams_(!job_.converts && bits_ == job_.to.bits &&
                 job_.walk.count * bits_ / 8 >= kStreamedBytes),
        cuts_at_lines_(streams_ && !starts_on_lines(target_, matrices_.target_bit, matrices_.across,
                                                    &Axis::target_step)),
        has_ragged_source_(
            !starts_on_lines(source_, matrices_.source_bit, matrices_.down, &Axis::source_step)) {}

  std::int64_t tiles() const { return tiles_across() * tiles_down() * matrices_.batches.count; }

  void move_tile(std::int64_t index) const {
    // Fresh pages would cost more than a small copy, so each thread keeps its own.
    thread_local const Region memory =
        allocate_memory(kBlockBytes + kTileColumns * kTilePitch + kLane);
    std::byte* const block = memory.address();
    std::byte* const tile = block + kBlockBytes;

    const portable::Place batch = locate(&matrices_.batches, index / tiles_across() / tiles_down());
    const std::int64_t first_column = index % tiles_across() * kTileColumns;
    const std::int64_t top = index / tiles_across() % tiles_down() * tile_rows();
    const std::int64_t first_row = cuts_at_lines_ && top > 0 ? top - block_rows() : top;
    const TileBounds bounds{
        first_column, first_row,
        static_cast<int>(
            std::min<std::int64_t>(kTileColumns, matrices_.across.count - first_column)),
        static_cast<int>(std::min(top + tile_rows(), matrices_.down.count) - first_row)};
    read_tile(tile, block, matrices_.source_bit + batch.source + first_column * job_.from.bits,
              bounds);
    write_tile(tile, matrices_.target_bit + batch.target + first_row * job_.to.bits, bounds);
  }

 private:
  /// The part of the source that a tile holds.
  struct TileBounds {
    std::int64_t first_column;
    std::int64_t first_row;
    int columns;
    int rows;
  };

  bool starts_on_lines(const std::byte* base, std::int64_t bit, const portable::Walk& rows,
                       long Axis::* step) const {
    return (address_in_bits(base, bit) | steps_of(rows, step) | steps_of(matrices_.batches, step)) %
               kLineBits ==
           0;
  }

  int block_rows() const { return kLineBits / bits_; }
  int tile_rows() const { return 8 * kTileRowBytes / bits_; }
  std::int64_t tiles_across() const { return divide_up(matrices_.across.count, kTileColumns); }
  std::int64_t tiles_down() const { return divide_up(matrices_.down.count, tile_rows()); }

  void read_row(std::byte* row, std::int64_t bit, int columns) const {
    const int bits = job_.from.bits;
    if (bits != bits_) {
      unpack_fields(std::span(source_ + bit / 8, divide_up(bit % 8 + columns * bits, 8)), bit % 8,
                    bits, std::span(reinterpret_cast<std::uint8_t*>(row), columns));
      return;
    }
    const int bytes = columns * bits / 8;
    copy_bits(row, 0, source_, bit, 8 * bytes);
    if (8 * bytes < columns * bits) row[bytes] = source_[bit / 8 + bytes] >> bit % 8;
  }

  void read_tile(std::byte* tile, std::byte* block, std::int64_t start,
                 const TileBounds& bounds) const {
    const int bytes = divide_up(bounds.columns * bits_, 8);
    const int pitch = kTileColumns * bits_ / 8 + kLine;
    std::array<std::int64_t, kMostBlockRows> row_bits;
    Lookahead next;
    next.bytes = divide_up(bounds.columns * job_.from.bits, 8) + (has_ragged_source_ ? kLine : 0);
    const auto look_at_block = [&](int first) {
      next.count = std::min(block_rows(), bounds.rows - first);
      next.row = 0;
      for (int row = 0; row < next.count; ++row) {
        row_bits[row] = start + locate(&matrices_.down, bounds.first_row + first + row).source;
        next.rows[row] = source_ + row_bits[row] / 8;
      }
    };
    look_at_block(0);
    for (int first = 0; first < bounds.rows; first += block_rows(), tile += kLine) {
      next.fetch(std::numeric_limits<int>::max());
      for (int row = 0; row < next.count; ++row)
        read_row(block + row * pitch, row_bits[row], bounds.columns);
      look_at_block(first + block_rows());
#ifdef __x86_64__
      if (may_use_avx2_) {
        transpose_block_avx2(tile, block, pitch, bytes, bits_, next);
      } else
#endif
      {
        transpose_block<kLane>(tile, block, pitch, bytes, bits_, next);
      }
    }
  }

  void write_tile(const std::byte* tile, std::int64_t start, const TileBounds& bounds) const {
    const int width = bounds.rows * bits_;
    const bool is_last = bounds.first_row + bounds.rows == matrices_.down.count;
    for (int column = 0; column < bounds.columns; ++column, tile += kTilePitch) {
      const std::int64_t bit =
          start + locate(&matrices_.across, bounds.first_column + column).target;
      if (!streams_) {
        mover_.move(target_, bit, tile, 0, bounds.rows);
        continue;
      }
      const int past_line = cuts_at_lines_ ? address_in_bits(target_, bit) % kLineBits : 0;
      const int first = cuts_at_lines_ && bounds.first_row > 0 ? kLineBits - past_line : 0;
      stream_bits(target_, bit + first, tile, first, width - first - (is_last ? 0 : past_line));
    }
#ifdef __SSE2__
    if (streams_) _mm_sfence();
#endif
  }

  const portable::CopyJob& job_;
  const portable::Transposition& matrices_;
  std::byte* target_;
  const std::byte* source_;
  /// What an element takes in a row block and a tile. Other widths under 8 bits get a byte each.
  int bits_;
  RowMover mover_;
  [[maybe_unused]] bool may_use_avx2_;
  bool streams_;
  /// A line that two tiles share would have to be read. So where the target's rows start inside
  /// lines, a tile repeats the last row block of the one above, and each row is cut between two
  /// lines.
  bool cuts_at_lines_;
  bool has_ragged_source_;
};

}  // namespace

void transpose(const CopyPlan& plan, bool may_use_wide_vectors) {
#ifdef __x86_64__
  may_use_wide_vectors = may_use_wide_vectors && __builtin_cpu_supports("avx2");
#endif
  const Transposer transposer(plan, may_use_wide_vectors);
  parallel_for(transposer.tiles(), threads(),
               [&](std::int64_t tile, int /*worker*/) { transposer.move_tile(tile); });
}

}  // namespace subtile::cpu
