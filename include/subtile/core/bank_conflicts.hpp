#pragma once

#include <cstdint>

#include "subtile/core/assert.hpp"

namespace subtile {

/// The extra passes that shared memory needs to serve one warp, in which each lane accesses
/// `AccessBytes` bytes at `byte_offset_of_lane(lane)`. Zero means no bank conflict:
///
///     static_assert(count_bank_conflicts<16>([](int lane) {
///       return Swizzle<3, 4, 3>::apply(lane * 128);
///     }) == 0);
///
/// There are 32 banks of 4-byte words. A pass serves one word of each bank, to any number of
/// lanes. Accesses of 8 and 16 bytes go by half and quarter warps, which cannot conflict with each
/// other; `ldmatrix` behaves as a 16-byte access.
template <int AccessBytes, typename Layout>
constexpr int count_bank_conflicts(Layout byte_offset_of_lane) {
  static_assert(AccessBytes > 0 && AccessBytes <= 16 && (AccessBytes & (AccessBytes - 1)) == 0,
                "a shared-memory access is 1, 2, 4, 8 or 16 bytes wide");
  constexpr int kWarpSize = 32;
  constexpr int kBanks = 32;
  constexpr int kWordBytes = 4;
  constexpr int kLanesTogether =
      AccessBytes <= kWordBytes ? kWarpSize : kBanks * kWordBytes / AccessBytes;

  int conflicts = 0;
  for (int first_lane = 0; first_lane < kWarpSize; first_lane += kLanesTogether) {
    // Aligned accesses share all of their banks or none, so the first word stands for the rest.
    std::int64_t words[kLanesTogether] = {};
    int words_in_bank[kBanks] = {};
    int passes = 1;
    for (int lane = 0; lane < kLanesTogether; ++lane) {
      const auto offset = static_cast<std::int64_t>(byte_offset_of_lane(first_lane + lane));
      SUBTILE_ASSERT(offset >= 0 && offset % AccessBytes == 0,
                     "an offset must be a non-negative multiple of the access width");
      words[lane] = offset / kWordBytes;
      bool is_broadcast = false;
      for (int other = 0; other < lane; ++other) is_broadcast |= words[other] == words[lane];
      if (is_broadcast) continue;
      const int depth = ++words_in_bank[words[lane] % kBanks];
      if (depth > passes) passes = depth;
    }
    conflicts += passes - 1;
  }
  return conflicts;
}

}  // namespace subtile
