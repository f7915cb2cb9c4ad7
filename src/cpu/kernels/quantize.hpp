#pragma once

#include <cstddef>

#include "cpu/simd/simd.hpp"

namespace subtile::cpu::SUBTILE_CPU_LEVEL {

/// One chunk of one row of x in 8 bits, for dot products over `kStep` columns.
template <int kStep>
struct QuantizedRecord {
  struct Step {
    /// The block's largest magnitude over 127.
    float scale;
    /// The sum of the step's codes, which a group's offset multiplies.
    float sum;
    /// What the step's dot products begin at.
    std::uint32_t start;
  };

  std::uint32_t vec4s[kChunkColumns / kVec4Columns];
  Step steps[kChunkColumns / kStep];
};

using FourInts = std::int32_t __attribute__((vector_size(16)));

/// Combines all lanes that are equal modulo 4.
template <class Combine>
SUBTILE_CPU_INLINE FourInts fold_to_four(Words words, const Combine& combine) {
  const auto* parts = reinterpret_cast<const std::byte*>(&words);
  auto folded = load<FourInts>(parts);
  SUBTILE_CPU_UNROLL for (int lane = 4; lane < kLanes; lane += 4) {
    folded = combine(folded, load<FourInts>(parts + lane * sizeof(int)));
  }
  return folded;
}

/// Compares bits, so that a NaN wins and then spoils every output that it should.
SUBTILE_CPU_INLINE float largest_magnitude(const float* block) {
  const auto larger = [](auto a, auto b) { return a > b ? a : b; };
  Ints largest{};
  SUBTILE_CPU_UNROLL for (int column = 0; column < kBlockColumns; column += kLanes) {
    largest = larger(largest, load<Ints>(block + column) & 0x7FFFFFFF);
  }
  FourInts four = fold_to_four(as<Words>(largest), larger);
  four = larger(four, __builtin_shufflevector(four, four, 2, 3, 0, 1));
  return as<float>(larger(four[0], four[1]));
}

/// Adding 1.5 · 2^23 leaves the nearest integer in the low bits of the mantissa.
SUBTILE_CPU_INLINE Words round_to_integers(Floats values) {
  constexpr float kShifter = 0x1.8p23F;
  return as<Words>(values + kShifter) - as<std::uint32_t>(kShifter);
}

/// Quantises one chunk of one row of x into a `QuantizedRecord`.
template <int kStep>
void quantize(const DecodeParams& params, const float* x, int columns, std::byte* memory) {
  constexpr float kLargestCode = 127;
  auto& record = *reinterpret_cast<QuantizedRecord<kStep>*>(memory);
  auto* codes = reinterpret_cast<std::int8_t*>(record.vec4s);
  // In one loop, a block's chain of dependent operations would be too long to overlap the next's.
  float magnitudes[kChunkColumns / kBlockColumns];
  for (int block = 0; block < columns; block += kBlockColumns) {
    magnitudes[block / kBlockColumns] = largest_magnitude(x + block);
  }
  for (int block = 0; block < columns; block += kBlockColumns) {
    const float largest = magnitudes[block / kBlockColumns];
    // A reciprocal would be quicker, but overflows for tiny blocks.
    const float divisor = largest > 0 ? largest : 1;
    SUBTILE_CPU_UNROLL for (int step = 0; step < kBlockColumns; step += kStep) {
      Words sums{};
      SUBTILE_CPU_UNROLL for (int lane = 0; lane < kStep; lane += kLanes) {
        const int column = block + step + lane;
        const Words rounded = round_to_integers(load<Floats>(x + column) / divisor * kLargestCode);
        store_int8(codes + column, rounded);
        sums += rounded;
      }
      // The sums of a block that is not finite are garbage, so they are cut to a safe size.
      const auto cut = as<Words>(as<Ints>(sums << 16) >> 16);
      const FourInts four = fold_to_four(cut, [](FourInts a, FourInts b) { return a + b; });
      const int low = four[0] + four[1];
      const int high = four[2] + four[3];
      const std::uint32_t start = params.is_signed ? SignedDot::start(0, low, high)
                                                   : BiasedDot::start(params.bias, low, high);
      record.steps[(block + step) / kStep] = {
          .scale = largest / kLargestCode, .sum = static_cast<float>(low + high), .start = start};
    }
  }
}

}  // namespace subtile::cpu::SUBTILE_CPU_LEVEL
