#pragma once

#include <cstdint>

namespace subtile {

/// Four extents known at compile time: depth, height, width and channels. Also holds strides.
template <int D = 1, int H = 1, int W = 1, int C = 1>
struct Shape {
  static constexpr int kD = D;
  static constexpr int kH = H;
  static constexpr int kW = W;
  static constexpr int kC = C;
};

namespace detail {

// Shape arithmetic is done in 64 bits and narrowed here, so that an overflow gets a sentence.
template <std::int64_t Value>
struct CheckedInt {
  static_assert(INT32_MIN <= Value && Value <= INT32_MAX,
                "an extent, stride or count of this shape overflows int");
  static constexpr int kValue = static_cast<int>(Value);
};

template <int A, int B>
inline constexpr int kProduct = CheckedInt<std::int64_t{A} * B>::kValue;

template <std::int64_t A, std::int64_t B>
struct Sum : CheckedInt<A + B> {};

template <std::int64_t A, std::int64_t B>
struct Difference : CheckedInt<A - B> {};

template <std::int64_t A, std::int64_t B>
struct Product : CheckedInt<A * B> {};

template <std::int64_t A, std::int64_t B>
struct Quotient : CheckedInt<A / (B == 0 ? 1 : B)> {
  static_assert(B != 0, "a shape cannot be divided by a shape with an extent of zero");
};

template <std::int64_t A, std::int64_t B>
struct CeilingQuotient {
  static constexpr int kTruncated = Quotient<A, B>::kValue;
  static constexpr bool kTruncatedDownward = kTruncated * B != A && (A < 0) == (B < 0);
  static constexpr int kValue = kTruncated + (kTruncatedDownward ? 1 : 0);
};

template <std::int64_t A, std::int64_t B>
struct ExactQuotient : Quotient<A, B> {
  static_assert(Quotient<A, B>::kValue * B == A,
                "ShapeDivExact leaves a remainder: each extent must be a multiple of its divisor");
};

template <std::int64_t A, std::int64_t B>
struct Larger : CheckedInt<(A < B ? B : A)> {};

template <std::int64_t A, std::int64_t B>
struct Smaller : CheckedInt<(A < B ? A : B)> {};

template <template <std::int64_t, std::int64_t> class Operation, typename A, typename B>
struct ExtentByExtent {
  using Shape = subtile::Shape<Operation<A::kD, B::kD>::kValue, Operation<A::kH, B::kH>::kValue,
                               Operation<A::kW, B::kW>::kValue, Operation<A::kC, B::kC>::kValue>;
};

}  // namespace detail

/// Products of the extents that each member names; `kCount` is that of all four.
template <typename S>
struct ShapeCount {
  static constexpr int kWc = detail::kProduct<S::kW, S::kC>;
  static constexpr int kHw = detail::kProduct<S::kH, S::kW>;
  static constexpr int kHwc = detail::kProduct<S::kH, kWc>;
  static constexpr int kDhw = detail::kProduct<S::kD, kHw>;
  static constexpr int kDhwc = detail::kProduct<S::kD, kHwc>;
  static constexpr int kCount = kDhwc;
};

/// `::Shape` is `S` with each extent times `Factor`.
template <typename S, int Factor>
struct ShapeScale
    : detail::ExtentByExtent<detail::Product, S, Shape<Factor, Factor, Factor, Factor>> {};

/// `::Shape` is A + B, extent by extent.
template <typename A, typename B>
struct ShapeAdd : detail::ExtentByExtent<detail::Sum, A, B> {};

/// `::Shape` is A - B, extent by extent.
template <typename A, typename B>
struct ShapeSub : detail::ExtentByExtent<detail::Difference, A, B> {};

/// `::Shape` is A * B, extent by extent.
template <typename A, typename B>
struct ShapeMul : detail::ExtentByExtent<detail::Product, A, B> {};

/// `::Shape` is A / B, extent by extent, with remainders dropped. Prefer `ShapeDivExact`.
template <typename A, typename B>
struct ShapeDiv : detail::ExtentByExtent<detail::Quotient, A, B> {};

/// `::Shape` is A / B, extent by extent, rounded up.
template <typename A, typename B>
struct ShapeDivCeiling : detail::ExtentByExtent<detail::CeilingQuotient, A, B> {};

/// `::Shape` is A / B, extent by extent. A remainder does not compile.
template <typename A, typename B>
struct ShapeDivExact : detail::ExtentByExtent<detail::ExactQuotient, A, B> {};

/// `::Shape` has the larger of each pair of extents.
template <typename A, typename B>
struct ShapeMax : detail::ExtentByExtent<detail::Larger, A, B> {};

/// `::Shape` has the smaller of each pair of extents.
template <typename A, typename B>
struct ShapeMin : detail::ExtentByExtent<detail::Smaller, A, B> {};

/// `::Shape` holds the strides of a dense `S`: (H·W·C, W·C, C, ElementsPerAccess).
template <typename S, int ElementsPerAccess>
struct ShapeStrides {
  using Shape = subtile::Shape<detail::kProduct<S::kH, detail::kProduct<S::kW, S::kC>>,
                               detail::kProduct<S::kW, S::kC>, S::kC, ElementsPerAccess>;
};

}  // namespace subtile
