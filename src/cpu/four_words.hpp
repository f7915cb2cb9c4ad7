#pragma once

#include <array>
#include <cstdint>

namespace subtile::cpu {

/// A vector that every processor's baseline has.
using FourWords = std::uint32_t __attribute__((vector_size(16)));

/// Word j of vector i becomes word i of vector j.
inline std::array<FourWords, 4> transpose_words(const std::array<FourWords, 4>& in) {
  const FourWords low01 = __builtin_shufflevector(in[0], in[1], 0, 4, 1, 5);
  const FourWords low23 = __builtin_shufflevector(in[2], in[3], 0, 4, 1, 5);
  const FourWords high01 = __builtin_shufflevector(in[0], in[1], 2, 6, 3, 7);
  const FourWords high23 = __builtin_shufflevector(in[2], in[3], 2, 6, 3, 7);
  return {__builtin_shufflevector(low01, low23, 0, 1, 4, 5),
          __builtin_shufflevector(low01, low23, 2, 3, 6, 7),
          __builtin_shufflevector(high01, high23, 0, 1, 4, 5),
          __builtin_shufflevector(high01, high23, 2, 3, 6, 7)};
}

}  // namespace subtile::cpu
