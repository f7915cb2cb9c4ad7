#pragma once

// The decoders that kernels are compiled for.

#include <array>

#include "cuda/layout/layout.hpp"
#include "cuda/type_list.hpp"

namespace subtile::cuda {

/// How often files need a decoder, which decides how many tile shapes it is compiled for. One
/// that is only for the GEMV leaves the other tiles to a general one.
enum class Use { kGemvOnly, kRare, kUsual, kCommonest };

/// A general decoder is compiled for a kind and width of code and a smallest group, and reads the
/// rest of the layout at run time. A fixed one is compiled for one layout, and does about a third
/// less work.
struct Decoder {
  bool is_fixed;
  Layout layout;
  Use use;

  /// Whether it is a `OneStepDecoder`. A zero point times a scale would have to be rounded. Its
  /// gain is near the top of f32, so it takes no weights that have factors.
  constexpr bool is_one_step() const {
    return is_fixed && layout.values == Values::kInteger && layout.bits <= 4 &&
           layout.offsets != Offsets::kZeroPoints;
  }
  /// Whether it has bf16x3 kernels, whose time depends too little on decoding to be worth more.
  constexpr bool has_bf16x3() const {
    return is_fixed ? use == Use::kCommonest : layout.group() == kSmallestGroup;
  }
};

constexpr Decoder general_decoder(Values values, int bits, Use use, int group = kSmallestGroup) {
  return {false,
          make_layout({.values = values, .bits = bits, .group = group, .scales = Scales::kF16}),
          use};
}

/// It reads every codebook whose points have as many weights as this one's.
constexpr Decoder codebook_decoder(Codebook codebook) {
  return {false,
          make_layout(
              {.values = Values::kCodebook, .codebook = codebook, .scales = Scales::kOddUnderF16}),
          Use::kUsual};
}

constexpr Decoder fixed_decoder(Use use, const Encoding& encoding) {
  return {true, make_layout(encoding), use};
}

constexpr Decoder gemv_decoder(int group, Scales scales) {
  return fixed_decoder(Use::kGemvOnly,
                       {.values = Values::kTable, .bits = 4, .group = group, .scales = scales});
}

constexpr Decoder gemv_decoder(int group, Codebook codebook) {
  return fixed_decoder(Use::kGemvOnly, {.values = Values::kCodebook,
                                        .codebook = codebook,
                                        .group = group,
                                        .scales = Scales::kOddUnderF16});
}

// clang-format off: a table.
struct Int4G128    { static constexpr Decoder kValue = fixed_decoder(Use::kCommonest,
    {.bits = 4, .zero = 8, .group = 128, .scales = Scales::kF16}); };
struct Uint4G128   { static constexpr Decoder kValue = fixed_decoder(Use::kCommonest,
    {.bits = 4, .group = 128, .scales = Scales::kF16, .offsets = Offsets::kZeroPoints}); };
struct Q40         { static constexpr Decoder kValue = fixed_decoder(Use::kCommonest,
    {.bits = 4, .zero = 8, .group = 32, .scales = Scales::kF16}); };
struct Q4K         { static constexpr Decoder kValue = fixed_decoder(Use::kCommonest,
    {.bits = 4, .group = 32, .scales = Scales::kInt8UnderF16, .offsets = Offsets::kMinimums}); };
struct Q2K         { static constexpr Decoder kValue = fixed_decoder(Use::kUsual,
    {.bits = 2, .group = 16, .scales = Scales::kUint4UnderF16, .offsets = Offsets::kMinimums}); };
struct Q3K         { static constexpr Decoder kValue = fixed_decoder(Use::kUsual,
    {.bits = 3, .zero = 4, .group = 16, .scales = Scales::kInt8UnderF16}); };
struct Int2G128    { static constexpr Decoder kValue = fixed_decoder(Use::kUsual,
    {.bits = 2, .zero = 2, .group = 128, .scales = Scales::kF16}); };
struct Int3G128    { static constexpr Decoder kValue = fixed_decoder(Use::kUsual,
    {.bits = 3, .zero = 4, .group = 128, .scales = Scales::kF16}); };
struct Integer2G32 { static constexpr Decoder kValue = general_decoder(Values::kInteger, 2, Use::kUsual, 32); };
struct Integer3G32 { static constexpr Decoder kValue = general_decoder(Values::kInteger, 3, Use::kUsual, 32); };
struct Integer4G32 { static constexpr Decoder kValue = general_decoder(Values::kInteger, 4, Use::kUsual, 32); };
struct Integer5G32 { static constexpr Decoder kValue = general_decoder(Values::kInteger, 5, Use::kUsual, 32); };
struct Integer1    { static constexpr Decoder kValue = general_decoder(Values::kInteger, 1, Use::kRare); };
struct Integer2    { static constexpr Decoder kValue = general_decoder(Values::kInteger, 2, Use::kRare); };
struct Integer3    { static constexpr Decoder kValue = general_decoder(Values::kInteger, 3, Use::kRare); };
struct Integer4    { static constexpr Decoder kValue = general_decoder(Values::kInteger, 4, Use::kRare); };
struct Integer5    { static constexpr Decoder kValue = general_decoder(Values::kInteger, 5, Use::kRare); };
struct Integer6    { static constexpr Decoder kValue = general_decoder(Values::kInteger, 6, Use::kUsual); };
struct Integer8    { static constexpr Decoder kValue = general_decoder(Values::kInteger, 8, Use::kUsual); };
struct Table1      { static constexpr Decoder kValue = general_decoder(Values::kTable, 1, Use::kRare); };
struct Table4      { static constexpr Decoder kValue = general_decoder(Values::kTable, 4, Use::kUsual); };
struct Vec8Points  { static constexpr Decoder kValue = codebook_decoder(Codebook::kIq2Xs); };
struct Vec4Points  { static constexpr Decoder kValue = codebook_decoder(Codebook::kIq3S); };
struct E4M3        { static constexpr Decoder kValue = general_decoder(Values::kE4M3, 8, Use::kUsual); };
struct E5M2        { static constexpr Decoder kValue = general_decoder(Values::kE5M2, 8, Use::kRare); };
struct DenseF16    { static constexpr Decoder kValue = general_decoder(Values::kF16, 16, Use::kUsual); };
struct DenseBF16   { static constexpr Decoder kValue = general_decoder(Values::kBF16, 16, Use::kUsual); };
struct DenseF32    { static constexpr Decoder kValue = general_decoder(Values::kF32, 32, Use::kRare); };
struct Nf4         { static constexpr Decoder kValue = gemv_decoder(64, Scales::kF32); };
struct Mxfp4       { static constexpr Decoder kValue = gemv_decoder(32, Scales::kE8M0); };
struct Nvfp4       { static constexpr Decoder kValue = gemv_decoder(16, Scales::kE4M3); };
struct Iq4Xs       { static constexpr Decoder kValue = gemv_decoder(32, Scales::kInt8UnderF16); };
struct Iq3S        { static constexpr Decoder kValue = gemv_decoder(32, Codebook::kIq3S); };
struct Iq3Xxs      { static constexpr Decoder kValue = gemv_decoder(32, Codebook::kIq3Xxs); };
struct Iq2S        { static constexpr Decoder kValue = gemv_decoder(16, Codebook::kIq2S); };
struct Iq2Xs       { static constexpr Decoder kValue = gemv_decoder(16, Codebook::kIq2Xs); };
struct Iq2Xxs      { static constexpr Decoder kValue = gemv_decoder(32, Codebook::kIq2Xxs); };
struct Iq1M        { static constexpr Decoder kValue = gemv_decoder(16, Codebook::kIq1); };
struct Iq1S        { static constexpr Decoder kValue = gemv_decoder(32, Codebook::kIq1); };
// clang-format on

/// The first that can read a layout is the best. Those that read any group together serve every
/// format; the others only add speed, and time to the build.
using Decoders =
    TypeList<Int4G128, Uint4G128, Q40, Q4K, Q2K, Q3K, Int2G128, Int3G128, Integer2G32, Integer3G32,
             Integer4G32, Integer5G32, Integer1, Integer2, Integer3, Integer4, Integer5, Integer6,
             Integer8, Table1, Table4, Vec8Points, Vec4Points, E4M3, E5M2, DenseF16, DenseBF16,
             DenseF32, Nf4, Mxfp4, Nvfp4, Iq4Xs, Iq3S, Iq3Xxs, Iq2S, Iq2Xs, Iq2Xxs, Iq1M, Iq1S>;
inline constexpr std::array kDecoders = values_of(Decoders());

constexpr bool can_decode(const Decoder& decoder, const Layout& layout) {
  if (decoder.is_fixed) return decoder.layout == layout;
  return decoder.layout.values == layout.values && decoder.layout.bits == layout.bits &&
         decoder.layout.group() <= layout.group();
}

/// The index of the best decoder for a layout, among those that `is_suitable` accepts.
template <class Predicate>
constexpr int find_suitable_decoder(const Layout& layout, Predicate is_suitable) {
  int index = 0;
  while (!can_decode(kDecoders.at(index), layout) || !is_suitable(kDecoders[index])) ++index;
  return index;
}

/// For products whose weights are rounded to f16 or bf16.
constexpr int find_decoder(const Layout& layout, bool fits_one_step = true) {
  return find_suitable_decoder(
      layout, [&](const Decoder& decoder) { return fits_one_step || !decoder.is_one_step(); });
}

/// For the GEMV, in place of `usual`.
constexpr int find_gemv_decoder(const Layout& layout, int usual) {
  for (int index = 0; index < static_cast<int>(kDecoders.size()); ++index) {
    if (kDecoders[index].use == Use::kGemvOnly && can_decode(kDecoders[index], layout))
      return index;
  }
  return usual;
}

constexpr int find_bf16x3_decoder(const Layout& layout) {
  return find_suitable_decoder(layout, [](const Decoder& decoder) { return decoder.has_bf16x3(); });
}

}  // namespace subtile::cuda
