#include "formats/scale_array.hpp"

#include "formats/random.hpp"

namespace subtile {

void ScaleArray::read(std::int64_t first, std::int64_t stride, std::span<float> scales) const {
  visit_number([=, bytes = bytes_]<class Number>(Number) {
    if (stride == 1) {  // Apart, so that it is vectorised.
      for (std::size_t i = 0; i < scales.size(); ++i) scales[i] = load_at<Number>(bytes, first + i);
      return;
    }
    for (std::size_t i = 0; i < scales.size(); ++i) {
      scales[i] = load_at<Number>(bytes, first + i * stride);
    }
  });
}

void ScaleArray::randomize(float reach, bool is_signed, std::uint64_t seed) const {
  Random random(seed);
  for (std::int64_t index = 0; index < std::ssize(bytes_) / bytes_of(type_); ++index) {
    write(index, (is_signed ? random.signed_peak() : random.peak()) / reach);
  }
}

float largest_value(Scales type, float reach) {
  // Under wider scales the limit is f32 itself, less room for a level above the value.
  return type == Scales::kF16 ? reach * half_t::max() : 0x1p126F;
}

}  // namespace subtile
