#include <gtest/gtest.h>

#include <cstdint>
#include <type_traits>

#include "subtile/core.hpp"

namespace subtile {
namespace {

template <typename Result, int D, int H, int W, int C>
constexpr bool kIs = std::is_same_v<typename Result::Shape, Shape<D, H, W, C>>;

using A = Shape<2, 3, 5, 7>;
using B = Shape<4, 2, 5, 3>;

static_assert(std::is_same_v<Shape<>, Shape<1, 1, 1, 1>>);
static_assert(A::kD == 2 && A::kH == 3 && A::kW == 5 && A::kC == 7);
static_assert(ShapeCount<A>::kWc == 35 && ShapeCount<A>::kHw == 15 && ShapeCount<A>::kHwc == 105);
static_assert(ShapeCount<A>::kDhw == 30 && ShapeCount<A>::kDhwc == 210);
static_assert(ShapeCount<A>::kCount == 210);
static_assert(kIs<ShapeScale<A, 3>, 6, 9, 15, 21>);
static_assert(kIs<ShapeAdd<A, B>, 6, 5, 10, 10>);
static_assert(kIs<ShapeSub<A, B>, -2, 1, 0, 4>);
static_assert(kIs<ShapeMul<A, B>, 8, 6, 25, 21>);
static_assert(kIs<ShapeDiv<A, B>, 0, 1, 1, 2>);
static_assert(kIs<ShapeDivCeiling<A, B>, 1, 2, 1, 3>);
static_assert(
    kIs<ShapeDivCeiling<Shape<INT32_MAX, -7, 0, -7>, Shape<2, 2, 2, -2>>, 1 << 30, -3, 0, 4>);
static_assert(kIs<ShapeDivExact<ShapeMul<A, B>::Shape, B>, 2, 3, 5, 7>);
static_assert(kIs<ShapeMax<A, B>, 4, 3, 5, 7>);
static_assert(kIs<ShapeMin<A, B>, 2, 2, 5, 3>);
static_assert(kIs<ShapeStrides<A, 4>, 105, 35, 7, 4>);

TEST(Offset, CountsCoordinatesWithCFastestAndBack) {
  int offset = 0;
  for (int d = 0; d < A::kD; ++d) {
    for (int h = 0; h < A::kH; ++h) {
      for (int w = 0; w < A::kW; ++w) {
        for (int c = 0; c < A::kC; ++c, ++offset) {
          EXPECT_EQ(ComputeOffsetFromShape<A>::get(d, h, w, c), offset);
          EXPECT_EQ(ComputeCoordinateFromOffset<A>::get(offset), (Coordinate{d, h, w, c}));
          using Digits = Shape<1000, 100, -10, 1>;
          const int strided = 1000 * d + 100 * h - 10 * w + c;
          EXPECT_EQ(ComputeOffsetFromStrides<Digits>::get(d, h, w, c), strided);
          EXPECT_EQ((ComputeThreadOffsetFromStrides<A, Digits>::get(offset)), strided);
        }
      }
    }
  }
}

TEST(Offset, ReachesPastTwoToThe31) {
  using Large = Shape<256, 4096, 4096>;
  constexpr std::int64_t kLast = (std::int64_t{1} << 32) - 1;
  EXPECT_EQ((ComputeOffsetFromShape<Large, std::int64_t>::get(255, 4095, 4095, 0)), kLast);
  using Strides = ShapeStrides<Large, 1>::Shape;
  EXPECT_EQ((ComputeOffsetFromStrides<Strides, std::int64_t>::get(255, 4095, 4095, 0)), kLast);
  EXPECT_EQ(ComputeCoordinateFromOffset<Large>::get(kLast), (Coordinate{255, 4095, 4095, 0}));
}

TEST(Swizzle, XorsTheRowIntoThe16ByteChunk) {
  for (int offset = 0; offset < 4096; ++offset) {
    const int row = offset / 128;
    const int chunk = offset % 128 / 16;
    EXPECT_EQ((Swizzle<3, 4, 3>::apply(offset)), row * 128 + (chunk ^ row % 8) * 16 + offset % 16);
  }
  static_assert(Swizzle<2, 0, -4>{}(0x03) == 0x33 && Swizzle<0, 4>{}(0x3FF) == 0x3FF);
}

template <int Bytes, int Stride>
constexpr int kStridedConflicts =
    count_bank_conflicts<Bytes>([](int lane) { return lane * Stride; });

static_assert(kStridedConflicts<4, 4> == 0 && kStridedConflicts<4, 132> == 0);
static_assert(kStridedConflicts<4, 0> == 0 && kStridedConflicts<1, 1> == 0, "one word is shared");
static_assert(kStridedConflicts<4, 8> == 1 && kStridedConflicts<4, 128> == 31);
static_assert(kStridedConflicts<8, 8> == 0 && kStridedConflicts<8, 16> == 2);
static_assert(kStridedConflicts<16, 16> == 0 && kStridedConflicts<16, 144> == 0);
static_assert(kStridedConflicts<16, 128> == 4 * 7);
static_assert(count_bank_conflicts<16>([](int lane) { return Swizzle<3, 4>{}(lane * 128); }) == 0);

static_assert(aligned_size_t<16>(48).value == 48 && aligned_size_t<16>::align == 16);
static_assert(std::size_t{aligned_size_t<4>(12)} == 12);
static_assert(!std::is_convertible_v<std::size_t, aligned_size_t<16>>);

TEST(AlignedSizeDeathTest, ChecksItsPromise) {
  EXPECT_DEATH(aligned_size_t<16>{24}, "must be a multiple of its alignment");
}

}  // namespace
}  // namespace subtile
