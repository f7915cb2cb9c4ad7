#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "base/arithmetic.hpp"
#include "cpu/kernel.hpp"
#include "runtime/region.hpp"

// What every kind of product needs to share out its work and its workspace.

namespace subtile::cpu {

/// How many of `workers` can each have `least_work`.
inline int workers_for(std::int64_t work, std::int64_t least_work, int workers) {
  return static_cast<int>(std::clamp<std::int64_t>(work / least_work, 1, workers));
}

/// The size of the fewest blocks of at most `largest` that cover `total`, all nearly equal.
inline int even_block_size(std::int64_t total, int largest) {
  return static_cast<int>(round_up(divide_up(total, divide_up(total, largest)), kRowMultiple));
}

inline std::byte* first_cache_line(const Region& workspace) {
  return workspace.address() + -reinterpret_cast<std::uintptr_t>(workspace.address()) % kCacheLine;
}

}  // namespace subtile::cpu
