#pragma once

// Transposes a block of rows into a tile, by shuffles within the first-level cache.

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <utility>

#include "base/arithmetic.hpp"

namespace subtile::cpu::row_blocks {

inline constexpr int kLine = 64;
inline constexpr int kLineBits = 8 * kLine;
/// Shuffles are cheap within this many bytes of a vector, so it is the side of a square.
inline constexpr int kLane = 16;
inline constexpr int kTileColumns = 512;
inline constexpr int kTileRowBytes = 512;
/// A tile's row has one more line, for the row block that a tile may share with the one above. That
/// makes an odd number, which spreads a column of the tile over all sets of a cache.
inline constexpr int kTilePitch = kTileRowBytes + kLine;
/// A row block gives each row of the tile one line. At 4 bits it has the most rows.
inline constexpr int kMostBlockRows = 2 * kLine;
inline constexpr int kBlockBytes = (kTileColumns + kMostBlockRows) * kLine;

/// The source's next row block, which is fetched a little at a time while this one is transposed.
struct Lookahead {
  std::array<const std::byte*, kMostBlockRows> rows;
  int count = 0;
  int bytes = 0;
  int row = 0;
  int byte = 0;

  void fetch(int lines) {
    for (; lines > 0 && row < count; --lines) {
      __builtin_prefetch(rows[row] + byte, 0, 2);
      byte += kLine;
      if (byte >= bytes) {
        byte = 0;
        ++row;
      }
    }
  }
};

template <class T, int Bytes>
struct VectorOf {
  using Type [[gnu::vector_size(Bytes)]] = T;
};

/// Interleaves the low or high halves of each lane of two vectors.
template <int Half, class Vector, int... Index>
[[gnu::always_inline]] inline void interleave(Vector& result, const Vector& a, const Vector& b,
                                              std::integer_sequence<int, Index...>) {
  constexpr int kSide = kLane / sizeof a[0];
  result = __builtin_shufflevector(a, b,
                                   (Index / kSide * kSide + Half * kSide / 2 + Index % kSide / 2 +
                                    Index % 2 * sizeof...(Index))...);
}

/// Transposes one square of T for each lane of a vector. The squares lie below each other.
template <class T, int Bytes, int... Index>
[[gnu::always_inline]] inline void transpose_squares(std::byte* target, int target_pitch,
                                                     const std::byte* source, int source_pitch,
                                                     std::integer_sequence<int, Index...> indices) {
  using Vector = typename VectorOf<T, Bytes>::Type;
  constexpr int kSide = kLane / sizeof(T);
  Vector rows[kSide];
#pragma GCC unroll 16
  for (int row = 0; row < kSide; ++row) {
    typename VectorOf<T, kLane>::Type upper;
    typename VectorOf<T, kLane>::Type lower;
    std::memcpy(&upper, source + row * source_pitch, kLane);
    std::memcpy(&lower, source + (row + (Bytes > kLane ? kSide : 0)) * source_pitch, kLane);
    rows[row] = __builtin_shufflevector(upper, lower, Index...);
  }
#pragma GCC unroll 4
  for (int step = 1; step < kSide; step *= 2) {
    Vector next[kSide];
#pragma GCC unroll 8
    for (int row = 0; row < kSide / 2; ++row) {
      interleave<0>(next[2 * row], rows[row], rows[row + kSide / 2], indices);
      interleave<1>(next[2 * row + 1], rows[row], rows[row + kSide / 2], indices);
    }
#pragma GCC unroll 16
    for (int row = 0; row < kSide; ++row) rows[row] = next[row];
  }
#pragma GCC unroll 16
  for (int row = 0; row < kSide; ++row) std::memcpy(target + row * target_pitch, &rows[row], Bytes);
}

/// From the first `bytes` of each of a row block's rows to a line in each of the tile's.
template <class T, int Bytes>
[[gnu::always_inline]] inline void transpose_elements(std::byte* tile, int tile_pitch,
                                                      const std::byte* block, int block_pitch,
                                                      int bytes, Lookahead& next) {
  constexpr int kSide = kLane / sizeof(T);
  for (int byte = 0; byte < bytes; byte += kLane, tile += kSide * tile_pitch) {
    for (int part = 0; part < kLine; part += Bytes) {
      next.fetch(divide_up(kSide * Bytes, kLine));
      transpose_squares<T, Bytes>(tile + part, tile_pitch,
                                  block + part / sizeof(T) * block_pitch + byte, block_pitch,
                                  std::make_integer_sequence<int, Bytes / sizeof(T)>());
    }
  }
}

/// Transposes each 2 by 2 square of nibbles in place, which leaves two matrices of bytes: the even
/// rows hold the even columns, and the odd rows the odd ones.
template <int Bytes>
[[gnu::always_inline]] inline void pair_nibbles(std::byte* block, int pitch, int bytes) {
  typename VectorOf<std::uint16_t, Bytes>::Type even;
  typename VectorOf<std::uint16_t, Bytes>::Type odd;
  for (int pair = 0; pair < kLine; ++pair, block += 2 * pitch) {
    for (int byte = 0; byte < bytes; byte += Bytes) {
      std::memcpy(&even, block + byte, Bytes);
      std::memcpy(&odd, block + pitch + byte, Bytes);
      const auto change = (even >> 4 ^ odd) & 0x0F0F;
      even ^= change << 4;
      odd ^= change;
      std::memcpy(block + byte, &even, Bytes);
      std::memcpy(block + pitch + byte, &odd, Bytes);
    }
  }
}

template <int Bytes>
[[gnu::always_inline]] inline void transpose_block(std::byte* tile, std::byte* block, int pitch,
                                                   int bytes, int bits, Lookahead& next) {
  if (bits <= 8) {
    const int matrices = 8 / bits;
    if (bits == 4) pair_nibbles<Bytes>(block, pitch, bytes);
    for (int i = 0; i < matrices; ++i) {
      transpose_elements<std::uint8_t, Bytes>(tile + i * kTilePitch, matrices * kTilePitch,
                                              block + i * pitch, matrices * pitch, bytes, next);
    }
  } else if (bits == 16) {
    transpose_elements<std::uint16_t, Bytes>(tile, kTilePitch, block, pitch, bytes, next);
  } else if (bits == 32) {
    transpose_elements<std::uint32_t, Bytes>(tile, kTilePitch, block, pitch, bytes, next);
  } else {
    transpose_elements<std::uint64_t, Bytes>(tile, kTilePitch, block, pitch, bytes, next);
  }
}

#ifdef __x86_64__
[[gnu::target("avx2")]] inline void transpose_block_avx2(std::byte* tile, std::byte* block,
                                                         int pitch, int bytes, int bits,
                                                         Lookahead& next) {
  transpose_block<2 * kLane>(tile, block, pitch, bytes, bits, next);
}
#endif

}  // namespace subtile::cpu::row_blocks
