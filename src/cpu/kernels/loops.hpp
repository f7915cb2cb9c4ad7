#pragma once

#include <cstddef>

#include "cpu/simd/simd.hpp"

namespace subtile::cpu::SUBTILE_CPU_LEVEL {

inline constexpr int kPanelVectors = kPanelRows / kLanes;
/// With one row of x there are registers for a wider tile, and its sums are the only ones that can
/// hide each other's latency.
inline constexpr int kSingleRowVectors = kPanelVectors < 4 ? kPanelVectors : 4;

/// Calls `body.operator()<value>()` for a value from 1 to `kLargest`.
template <int kLargest, class Body>
SUBTILE_CPU_INLINE auto with_constant(int value, const Body& body) {
  if constexpr (kLargest > 1) {
    if (value < kLargest) return with_constant<kLargest - 1>(value, body);
  }
  return body.template operator()<kLargest>();
}

/// Rows cut into the fewest tiles, of nearly equal height: a short last tile would have too few
/// sums to keep the multipliers busy.
template <int kMostRows>
class RowTiles {
 public:
  explicit RowTiles(int rows)
      : count_((rows + kMostRows - 1) / kMostRows),
        height_(rows / count_),
        taller_(rows % count_) {}

  int count() const { return count_; }

  /// Calls `body.operator()<height>(first_row)` for each tile.
  template <class Body>
  SUBTILE_CPU_INLINE void for_each(const Body& body) const {
    for (int tile = 0, row = 0; tile < count_; ++tile) {
      const int height = height_ + (tile < taller_ ? 1 : 0);
      with_constant<kMostRows>(height, [&]<int kRows>() { body.template operator()<kRows>(row); });
      row += height;
    }
  }

 private:
  int count_;
  int height_;
  int taller_;
};

/// The cache level to prefetch into, numbered as `__builtin_prefetch` wants it.
enum class Cache { kFirst = 3, kSecond = 2 };

/// Takes the address as an integer, because it may lie beyond any object.
template <Cache kCache>
SUBTILE_CPU_INLINE void prefetch(std::uintptr_t address) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  __builtin_prefetch(reinterpret_cast<const void*>(address), 0, static_cast<int>(kCache));
}

/// Spreads the prefetches for a `PrefetchRange` over a call. In one burst they would fill the
/// core's queue of misses, and memory and arithmetic would no longer overlap.
class Prefetcher {
 public:
  /// `advance` will be called `iterations` times.
  SUBTILE_CPU_INLINE Prefetcher(PrefetchRange range, int iterations)
      : due_(reinterpret_cast<std::uintptr_t>(range.start)),
        next_((due_ + kLeastPrefetchSpan - 1) / kLeastPrefetchSpan * kLeastPrefetchSpan),
        iteration_bytes_((range.bytes + iterations - 1) / iterations),
        span_bytes_(range.span_bytes) {}

  /// A line that stops in the second cache takes a place in the queue twice.
  template <Cache kCache = Cache::kFirst>
  SUBTILE_CPU_INLINE void advance() {
    due_ += iteration_bytes_;
    for (; next_ < due_; next_ += kLeastPrefetchSpan) {
      const std::uintptr_t done = next_ & (span_bytes_ - 1);
      SUBTILE_CPU_UNROLL for (int part = 0; part < kPrefetchStreams; ++part) {
        prefetch<kCache>(next_ - done + done / kPrefetchStreams +
                         span_bytes_ / kPrefetchStreams * part);
      }
    }
  }

 private:
  std::uintptr_t due_;
  std::uintptr_t next_;
  std::uintptr_t iteration_bytes_;
  std::uintptr_t span_bytes_;
};

/// The prefetcher for an integer kernel that goes `runs` times through a chunk's blocks. One round
/// comes at once, or the queue of misses would run dry while the header is read.
SUBTILE_CPU_INLINE Prefetcher start_prefetching(const Work& work, int runs) {
  Prefetcher prefetcher(work.next_weights, runs * (work.chunk.columns / kBlockColumns) + 1);
  prefetcher.advance();
  return prefetcher;
}

/// Reads the memory and does nothing else, to measure its bandwidth.
inline void read_memory(const std::byte* memory, std::int64_t bytes, ReadPattern pattern) {
  const std::int64_t stream_bytes = bytes / pattern.streams;
  const auto ahead = reinterpret_cast<std::uintptr_t>(memory) + pattern.prefetch_bytes;
  Words seen{};
  for (std::int64_t offset = 0; offset < stream_bytes; offset += kCacheLine) {
    for (std::int64_t line = offset; line < bytes; line += stream_bytes) {
      if (pattern.prefetch_bytes > 0) prefetch<Cache::kFirst>(ahead + line);
      seen ^= load<Words>(memory + line);
    }
  }
  [[maybe_unused]] const volatile Words sink = seen;
}

/// Runs `sum = operation(sum, a, b)` on enough sums to hide its latency. Returns how often.
template <class Vector, Tile kTile, class Operation>
SUBTILE_CPU_INLINE std::int64_t spin_on(int rounds, const Operation& operation) {
  // Read through volatile, the operands differ for all that the compiler knows.
  volatile Vector unknown{};
  Vector sums[kTile.rows][kTile.vectors] = {};
  Vector weights[kTile.vectors];
  SUBTILE_CPU_UNROLL for (Vector& weight : weights) weight = unknown;
  Vector x = unknown;
  for (int round = 0; round < rounds; ++round) {
    SUBTILE_CPU_UNROLL for (auto& row : sums) {
      x = opaque(x);
      SUBTILE_CPU_UNROLL for (int vector = 0; vector < kTile.vectors; ++vector) {
        row[vector] = operation(row[vector], weights[vector], x);
      }
    }
  }
  SUBTILE_CPU_UNROLL for (const auto& row : sums) {
    SUBTILE_CPU_UNROLL for (const Vector& sum : row) unknown = sum;
  }
  return std::int64_t{rounds} * kTile.rows * kTile.vectors;
}

}  // namespace subtile::cpu::SUBTILE_CPU_LEVEL
