// Origins, regions and ranges from a shape: any type with the constants kD, kH, kW and kC, such as
// subtile::Shape. A shape names its slowest axis first and OpenCL its fastest, so the order turns.
#pragma once

#include <cstddef>

#include "subtile/cl/sizes.hpp"

SUBTILE_CL_BEGIN_NAMESPACE
namespace detail {

template <typename Shape, bool kIsExtent>
struct Axes {
  static_assert(Shape::kD >= 0 && Shape::kH >= 0 && Shape::kW >= 0 && Shape::kC >= 0,
                "a shape cannot be negative");
  static_assert(!kIsExtent || (Shape::kD > 0 && Shape::kH > 0 && Shape::kW > 0 && Shape::kC > 0),
                "OpenCL has no empty regions or ranges");
  static constexpr std::size_t kPixels = Shape::kW;
  static constexpr std::size_t kScalars = kPixels * Shape::kC;
  static constexpr std::size_t kRows = Shape::kH;
  static constexpr std::size_t kSlices = Shape::kD;
};

}  // namespace detail

/// The corner of a rectangle in a buffer of `Scalar`: {kW · kC · sizeof(Scalar), kH, kD}.
template <typename Shape, typename Scalar = unsigned char>
size_t<3> bufferOrigin() {
  using Axes = detail::Axes<Shape, false>;
  return {Axes::kScalars * sizeof(Scalar), Axes::kRows, Axes::kSlices};
}

/// The size of a rectangle in a buffer of `Scalar`: {kW · kC · sizeof(Scalar), kH, kD}.
template <typename Shape, typename Scalar = unsigned char>
size_t<3> bufferRegion() {
  using Axes = detail::Axes<Shape, true>;
  return {Axes::kScalars * sizeof(Scalar), Axes::kRows, Axes::kSlices};
}

/// A pixel of an image: {kW, kH, kD}. The channels lie inside a pixel, so kC is not used.
template <typename Shape>
size_t<3> imageOrigin() {
  using Axes = detail::Axes<Shape, false>;
  return {Axes::kPixels, Axes::kRows, Axes::kSlices};
}

/// The size of a part of an image, in pixels: {kW, kH, kD}.
template <typename Shape>
size_t<3> imageRegion() {
  using Axes = detail::Axes<Shape, true>;
  return {Axes::kPixels, Axes::kRows, Axes::kSlices};
}

/// One work-item for each scalar: (kW · kC, kH, kD). Always three dimensions, so that the global
/// and local ranges of any two shapes agree.
template <typename Shape>
constexpr NDRange ndRange() {
  using Axes = detail::Axes<Shape, true>;
  return {Axes::kScalars, Axes::kRows, Axes::kSlices};
}

/// The global offset that goes with `ndRange`: the same, but zeros are allowed.
template <typename Shape>
constexpr NDRange ndOffset() {
  using Axes = detail::Axes<Shape, false>;
  return {Axes::kScalars, Axes::kRows, Axes::kSlices};
}

SUBTILE_CL_END_NAMESPACE
