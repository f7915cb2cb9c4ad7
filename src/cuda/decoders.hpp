#pragma once

// The decoders that kernels are compiled for.

#include <array>

#include "cuda/layout.hpp"

namespace subtile::cuda {

/// A general decoder is compiled for a kind and width of code, and reads the rest of the layout at
/// run time, so the general ones together serve every format. A fixed one is compiled for one
/// layout. It does about a third less work and gets more tile shapes, but adds to the build, so
/// only the commonest formats have one.
struct Decoder {
  const char* name;
  bool is_fixed;
  Layout layout;

  /// Whether it is a `OneStepDecoder`. A zero point times a scale would have to be rounded.
  constexpr bool is_one_step() const { return is_fixed && layout.offsets != Offsets::kZeroPoints; }
};

constexpr Decoder general_decoder(const char* name, Values values, int bits) {
  // The smallest group, since any larger one can be read as several of those.
  return {name, false, make_layout({.values = values, .bits = bits, .scales = Scales::kF16})};
}

constexpr Decoder fixed_decoder(const char* name, const Encoding& encoding) {
  return {name, true, make_layout(encoding)};
}

inline constexpr std::array kDecoders = {
    fixed_decoder("int4g128", {.bits = 4, .zero = 8, .group = 128, .scales = Scales::kF16}),
    fixed_decoder(
        "uint4g128",
        {.bits = 4, .group = 128, .scales = Scales::kF16, .offsets = Offsets::kZeroPoints}),
    fixed_decoder("q4_0", {.bits = 4, .zero = 8, .group = 32, .scales = Scales::kF16}),
    fixed_decoder(
        "q4_k",
        {.bits = 4, .group = 32, .scales = Scales::kInt8UnderF16, .offsets = Offsets::kMinimums}),
    general_decoder("integer1", Values::kInteger, 1),
    general_decoder("integer2", Values::kInteger, 2),
    general_decoder("integer3", Values::kInteger, 3),
    general_decoder("integer4", Values::kInteger, 4),
    general_decoder("integer5", Values::kInteger, 5),
    general_decoder("integer6", Values::kInteger, 6),
    general_decoder("integer8", Values::kInteger, 8),
    general_decoder("table1", Values::kTable, 1),
    general_decoder("table2", Values::kTable, 2),
    general_decoder("table3", Values::kTable, 3),
    general_decoder("table4", Values::kTable, 4),
    general_decoder("e4m3", Values::kE4M3, 8),
    general_decoder("e5m2", Values::kE5M2, 8),
    general_decoder("f16", Values::kF16, 16),
    general_decoder("bf16", Values::kBF16, 16),
    general_decoder("f32", Values::kF32, 32),
};

constexpr bool can_decode(const Decoder& decoder, const Layout& layout) {
  if (decoder.is_fixed) return decoder.layout == layout;
  return decoder.layout.values == layout.values && decoder.layout.bits == layout.bits;
}

/// The index of the best decoder for a layout.
constexpr int find_decoder(const Layout& layout, bool fits_one_step = true) {
  int index = 0;
  while (!can_decode(kDecoders.at(index), layout) ||
         (kDecoders[index].is_one_step() && !fits_one_step))
    ++index;
  return index;
}

}  // namespace subtile::cuda
