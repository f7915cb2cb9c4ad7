// Writing rows through a `StoredForm`: the inverse of stored_form.cpp.

#include <algorithm>

#include "base/arithmetic.hpp"
#include "base/fail.hpp"
#include "formats/stored_form.hpp"

namespace subtile {
namespace {

/// For each group of a row of `form`, by its stored number, one of its columns. −1 if it has none.
std::vector<std::int64_t> members_of_groups(const StoredForm& form) {
  const LoweredMatrix& matrix = form.matrix;
  if (form.places.is_scale_a_factor) return {0};
  if (matrix.encoding.scales == Scales::kNone) return {};
  const std::int64_t groups = divide_up(matrix.columns, matrix.encoding.group);
  std::vector<std::int64_t> members(
      form.groups.empty() ? groups : std::ranges::max(form.groups) + 1, -1);
  for (std::int64_t group = 0; group < groups; ++group) {
    const std::int64_t first = group * matrix.encoding.group;
    members[form.groups.empty() ? group : form.groups[group]] =
        form.columns.empty() ? first : form.columns[first];
  }
  return members;
}

}  // namespace

void fail_to_store(const Codec& codec) {
  fail(
      "no {} tensor has the values of these weights: they were sliced through what shares a "
      "scale, or joined to weights of another format or other shared scales",
      codec.traits().name);
}

void Codec::store(const Lowering& /*source*/, std::int64_t /*first_row*/, std::int64_t /*rows*/,
                  const PackedMatrix& /*matrix*/) const {
  fail_to_store(*this);
}

// A slice may have other groups or another order of columns than the form, so this goes by the
// columns of x, which both agree on.
void DescribedCodec::store(const Lowering& source, std::int64_t first_row, std::int64_t rows,
                           const PackedMatrix& matrix) const {
  const std::optional<StoredForm> target = host_form(matrix);
  const Encoding& encoding = source.matrix().encoding;
  if (!target || encoding.values != target->matrix.encoding.values ||
      encoding.bits != target->matrix.encoding.bits ||
      encoding.offsets != target->matrix.encoding.offsets) {
    fail_to_store(*this);
  }
  const std::vector<std::int64_t> places = lowered_places(source.matrix());
  const std::vector<std::int64_t> members = members_of_groups(*target);
  const int width = encoding.code_bytes();

  LoweredRow lowered(encoding, source.matrix().columns);
  std::vector<std::uint8_t> codes(matrix.columns * width);
  std::vector<float> scales(members.size());
  std::vector<float> zero_points(encoding.offsets == Offsets::kZeroPoints ? members.size() : 0);
  for (std::int64_t row = first_row; row < first_row + rows; ++row) {
    source.lower_row(row, lowered);
    if (source.matrix().column_sources.empty()) {
      std::ranges::copy(lowered.codes, codes.begin());
    } else {
      for (std::int64_t column = 0; column < matrix.columns; ++column)
        std::copy_n(&lowered.codes[places[column] * width], width, &codes[column * width]);
    }
    // Of the factor, all but the form's own is a row's only scale.
    const float own_factor = target->places.factor;
    const float row_scale = lowered.factor == own_factor ? 1 : lowered.factor / own_factor;
    for (std::size_t group = 0; group < members.size(); ++group) {
      if (members[group] < 0) continue;
      const std::int64_t index = places[members[group]] / encoding.group;
      scales[group] = lowered.scales[index] * row_scale;
      if (!zero_points.empty()) zero_points[group] = lowered.offsets[index];
    }
    write_row(target->places, row, {codes, scales, zero_points});
  }
}

void write_row(const StoredPlaces& places, std::int64_t row, const UnpackedRow& source) {
  const Fields codes = places.codes;  // A copy that stores of bytes cannot alias.
  const std::int64_t count = std::ssize(source.codes);
  const std::int64_t in_vec8s = codes.has_streams() ? count / 8 * 8 : 0;
  for (std::int64_t i = 0; i < in_vec8s; i += 8) codes.set_vec8(row, i, &source.codes[i]);
  for (std::int64_t i = in_vec8s; i < count; ++i) codes.set(row, i, source.codes[i]);

  for (std::int64_t group = 0; group < std::ssize(source.scales); ++group)
    places.scales.set(row, group, source.scales[group]);
  if (places.zero_points.line_bits == 0) return;
  for (std::int64_t group = 0; group < std::ssize(source.zero_points); ++group)
    places.zero_points.set(row, group, static_cast<std::uint32_t>(source.zero_points[group]));
}

}  // namespace subtile
