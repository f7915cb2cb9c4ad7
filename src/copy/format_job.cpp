#include "copy/format_job.hpp"

#include "formats/safetensors/array_codec.hpp"

namespace subtile {
namespace {

using portable::Axis;

constexpr int kWordBytes = 4;

Axis divisor(std::int64_t extent) { return make_walk({Axis{extent}}).axes[0]; }

bool starts_on(std::span<const std::byte> bytes, std::size_t multiple) {
  return reinterpret_cast<std::uintptr_t>(bytes.data()) % multiple == 0;
}

ValueView view_of(const std::vector<std::int64_t>& shape, const CopySide& side, Real type) {
  const int bits = side.element.bits;
  std::vector<Axis> axes = {{shape.back() / 8, 0, 0, 8 * side.strides.back() * bits}};
  for (std::size_t i = shape.size() - 1; i-- > 0;) {
    const Axis axis{shape[i], 0, 0, side.strides[i] * bits};
    if (axis.extent == 1 || axis.target_step == axes.back().extent * axes.back().target_step) {
      axes.back().extent *= axis.extent;
    } else {
      axes.push_back(axis);
    }
  }
  const portable::Walk walk = make_walk(axes);
  const int alignment = alignment_of(side.first_bit | steps_of(walk, &Axis::target_step));
  return {.walk = walk,
          .first = static_cast<std::byte*>(side.base) + side.first_bit / 8,
          .stride = side.strides.back() * bits / 8,
          .type = type,
          .is_aligned = side.strides.back() == 1 && alignment == 16};
}

/// The types that can be written have kernels. Those read a block in halves of words, unless its
/// size is odd.
std::optional<StoredArrays> describe_blocks(const Codec& codec, const PackedMatrix& matrix) {
  const auto* described = dynamic_cast<const DescribedCodec*>(&codec);
  if (described == nullptr || !codec.traits().ggml_type || !codec.traits().is_writable)
    return std::nullopt;
  const std::int64_t size = codec.traits().block_size;
  if (!starts_on(matrix.parts.front(), 2 - codec.part_bytes(1, size).front() % 2))
    return std::nullopt;
  const std::optional<StoredForm> form =
      described->form(matrix, [](std::span<const std::byte>) { return std::vector<std::byte>(); });
  if (!form) return std::nullopt;
  return StoredArrays{form->matrix.encoding, size, form->places};
}

/// The kernels take codes that are one stream of aligned words, in whole groups that are in order.
std::optional<StoredArrays> describe_arrays(const ArrayCodec& codec, const PackedMatrix& matrix) {
  StoredArrays stored = codec.arrays(matrix);
  const Fields& codes = stored.places.codes;
  const Fields& zero_points = stored.places.zero_points;
  const bool is_one_stream = codes.has_streams() && starts_on(codes.bytes, kWordBytes) &&
                             codes.line_bits == matrix.columns * codes.bits &&
                             codes.line_bits % Fields::kWordBits == 0;
  // Only the host checks that a whole tensor's zero point fits its codes.
  const bool are_zero_points_plain =
      zero_points.bytes.empty() ||
      (zero_points.line_bits != 0 && starts_on(zero_points.bytes, kWordBytes));
  if (!is_one_stream || !are_zero_points_plain || stored.has_group_indices ||
      stored.encoding.offsets == Offsets::kMinimums || stored.group % 8 != 0 ||
      matrix.columns % stored.group != 0) {
    return std::nullopt;
  }
  return stored;
}

}  // namespace

std::optional<FormatJob> plan_format_job(Direction direction, const Codec& codec,
                                         const PackedMatrix& matrix,
                                         const std::vector<std::int64_t>& shape,
                                         const CopySide& values, Real type) {
  const auto* array_codec = dynamic_cast<const ArrayCodec*>(&codec);
  std::optional<StoredArrays> stored = array_codec != nullptr
                                           ? describe_arrays(*array_codec, matrix)
                                           : describe_blocks(codec, matrix);
  if (!stored || values.first_bit % values.element.bits != 0) return std::nullopt;

  const Quantizer quantizer = codec.quantizer(matrix.columns).value_or(Quantizer());
  if (direction == Direction::kQuantize && array_codec != nullptr) {
    if (quantizer.group != stored->group) return std::nullopt;  // It would need padding.
    // A thread takes a group, and under one scale for the whole tensor any run will do for that.
    if (stored->places.scales.group_stride == 0) stored->group = kSmallestGroup;
  }
  return FormatJob{.values = view_of(shape, values, type),
                   .stored = *stored,
                   .rows = matrix.rows,
                   .vec8s_in_group = divisor(stored->group / 8),
                   .groups_in_row = divisor(matrix.columns / stored->group),
                   .quantizer = quantizer,
                   .limit = codec.traits().range.highest};
}

}  // namespace subtile
