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

SUBTILE_CPU_INLINE void prefetch(const std::byte* line) {
  constexpr int kToSecondLevel = 2;
  __builtin_prefetch(line, 0, kToSecondLevel);
}

/// Spreads the prefetches for an `Upcoming` over a call. In one burst they would fill the core's
/// queue of misses, and memory and arithmetic would take turns.
class Prefetcher {
 public:
  /// `advance` will be called `turns` times.
  SUBTILE_CPU_INLINE Prefetcher(Upcoming upcoming, int turns)
      : next_(upcoming.start),
        end_(upcoming.start + upcoming.bytes),
        lines_((upcoming.bytes / kCacheLine + turns - 1) / turns) {}

  SUBTILE_CPU_INLINE void advance() {
    const std::byte* line = next_;
    for (int count = 0; count < lines_ && line < end_; ++count, line += kCacheLine) {
      prefetch(line);
    }
    next_ = line;
  }

 private:
  const std::byte* next_;
  const std::byte* end_;
  int lines_;
};

/// `Kernel::read`.
inline void read_memory(const std::byte* memory, std::int64_t bytes, ReadPattern pattern) {
  const std::int64_t stream_bytes = bytes / pattern.streams;
  Words seen{};
  for (std::int64_t offset = 0; offset < stream_bytes; offset += kCacheLine) {
    for (std::int64_t line = offset; line < bytes; line += stream_bytes) {
      if (pattern.prefetch_bytes > 0) prefetch(memory + line + pattern.prefetch_bytes);
      seen ^= load<Words>(memory + line);
    }
  }
  [[maybe_unused]] const volatile Words kept = seen;
}

/// Runs `sum = operation(sum, a, b)` on enough sums to hide its latency. Returns how often.
template <class Vector, class Operation>
SUBTILE_CPU_INLINE std::int64_t spin_on(int rounds, const Operation& operation) {
  constexpr int kRows = 5;
  constexpr int kVectors = 2;
  // Read through volatile, the operands differ for all that the compiler knows.
  volatile Vector opaque{};
  Vector sums[kRows][kVectors] = {};
#pragma GCC unroll 4
  for (int round = 0; round < rounds; ++round) {
    const Vector weights[kVectors] = {opaque, opaque};
    SUBTILE_CPU_UNROLL for (auto& row : sums) {
      const Vector x = opaque;
      SUBTILE_CPU_UNROLL for (int vector = 0; vector < kVectors; ++vector) {
        row[vector] = operation(row[vector], weights[vector], x);
      }
    }
  }
  SUBTILE_CPU_UNROLL for (const auto& row : sums) opaque = row[0] + row[1];
  return std::int64_t{rounds} * kRows * kVectors;
}

}  // namespace subtile::cpu::SUBTILE_CPU_LEVEL
