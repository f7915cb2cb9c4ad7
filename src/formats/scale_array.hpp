#pragma once

// An array of scales whose type is known at run time.

#include <cstddef>
#include <cstdint>
#include <span>

#include <subtile/core/narrow_float.hpp>

#include "formats/bit_stream.hpp"
#include "formats/encoding.hpp"

namespace subtile {

class ScaleArray {
 public:
  ScaleArray() = default;
  /// `type` is one of the five with a single level.
  ScaleArray(std::span<std::byte> bytes, Scales type) : bytes_(bytes), type_(type) {}

  SUBTILE_HOST_DEVICE float operator[](std::int64_t index) const {
    float scale = 0;
    visit_number([&](auto number) { scale = load_at<decltype(number)>(bytes_, index); });
    return scale;
  }
  /// Reads the scales at `first`, `first + stride` and so on.
  void read(std::int64_t first, std::int64_t stride, std::span<float> scales) const;
  /// Rounds to nearest.
  SUBTILE_HOST_DEVICE void write(std::int64_t index, float scale) const {
    visit_number([&](auto number) { store_at(bytes_, index, decltype(number)(scale)); });
  }
  /// Scales under which a level of `reach` is a weight near 1.
  void randomize(float reach, bool is_signed, std::uint64_t seed) const;

 private:
  template <class Visitor>
  SUBTILE_HOST_DEVICE void visit_number(Visitor visitor) const {
    switch (type_) {
      case Scales::kF16: return visitor(half_t{});
      case Scales::kBF16: return visitor(bfloat16_t{});
      case Scales::kE8M0: return visitor(float_ue8m0_t{});
      case Scales::kE4M3: return visitor(float_e4m3_t{});
      default: return visitor(float{});
    }
  }

  std::span<std::byte> bytes_;
  Scales type_ = Scales::kF32;
};

/// The largest value under such scales, where the largest level is `reach`.
float largest_value(Scales type, float reach);

}  // namespace subtile
