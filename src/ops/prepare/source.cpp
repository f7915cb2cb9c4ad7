#include "ops/prepare/source.hpp"

#include <algorithm>
#include <utility>
#include <vector>

#include "formats/selection.hpp"
#include "runtime/tensor.hpp"

namespace subtile {
namespace {

/// The fewest columns that have bytes of their own in every part of a row, if any number does.
std::optional<std::int64_t> find_column_unit(const Codec& codec, std::int64_t columns) {
  const CodecTraits& traits = codec.traits();
  if (!traits.is_row_major || traits.row_multiple != 1) return std::nullopt;
  // Over so many units, any rounding or shared term shows in the sizes.
  constexpr std::int64_t kUnits = 4096;
  for (std::int64_t unit = 32; unit <= kSuperblock; unit *= 2) {
    if (columns % unit != 0 || unit % traits.block_size != 0) continue;
    const auto is_multiple = [](std::int64_t one, std::int64_t many) {
      return one > 0 && many == 2 * kUnits * one;
    };
    if (std::ranges::equal(codec.part_bytes(1, unit), codec.part_bytes(2, kUnits * unit),
                           is_multiple))
      return unit;
  }
  return std::nullopt;
}

/// The tensor is dense, and on a device that has addresses.
std::optional<StoredForm> find_form(const Tensor& tensor, Range columns) {
  const auto* codec = dynamic_cast<const DescribedCodec*>(&tensor.format().codec());
  if (codec == nullptr) return std::nullopt;
  const auto fetch = [&](std::span<const std::byte> part) {
    std::vector<std::byte> bytes(part.size());
    const Region region{.base = const_cast<std::byte*>(part.data()), .bytes = std::ssize(part)};
    backend_of(tensor.device()).download(bytes.data(), region, {});
    return bytes;
  };
  std::optional<StoredForm> form = codec->form(packed_matrix(tensor), fetch);
  if (!form || columns.size() == tensor.shape().back()) return form;
  return select_columns(*form, columns.start, columns.stop);
}

}  // namespace

Box whole_box(const Extents& shape) {
  return {
      {0, shape.size() == 3 ? shape.front() : 1}, {0, shape[shape.size() - 2]}, {0, shape.back()}};
}

DevicePacker* find_packer(Device device) {
  return dynamic_cast<DevicePacker*>(&backend_of(device));
}

Source::Source(const Tensor& tensor, const WeightsState& state, const Box& box)
    : state_(&state),
      packer_(find_packer(state.device)),
      tensor_(dense(packer_ != nullptr && tensor.device() == state.device ? tensor
                                                                          : to(tensor, Device()))),
      box_(box),
      is_tight_(box == whole_box(tensor.shape())) {
  // A lowering reads only the rows that it is asked for, but an upload takes them all.
  const bool needs_upload = packer_ != nullptr && tensor_.device() != state.device;
  if (box.columns.size() < tensor.shape().back() || (needs_upload && !is_tight_)) cut();
}

void Source::cut() {
  const Codec& codec = tensor_.format().codec();
  const Box whole = whole_box(tensor_.shape());
  const std::optional<std::int64_t> unit = find_column_unit(codec, whole.columns.size());
  if (!unit) return;
  const Range units{box_.columns.start / *unit, divide_up(box_.columns.stop, *unit)};
  const Device device = tensor_.device();

  std::vector<Region> parts;
  for (const std::int64_t bytes : codec.part_bytes(1, *unit)) {
    const Extents shape{whole.experts.size(), whole.rows.size(),
                        whole.columns.size() / *unit * bytes};
    const Tensor part = make_tensor({shape, "u8", device, {tensor_.state().parts[parts.size()]}})
                            .slice(0, box_.experts.start, box_.experts.stop)
                            .slice(1, box_.rows.start, box_.rows.stop)
                            .slice(2, units.start * bytes, units.stop * bytes);
    parts.push_back(dense(part).state().parts.front());
  }
  const Extents shape{box_.experts.size(), box_.rows.size(), units.size() * *unit};
  tensor_ = make_tensor({shape, tensor_.format(), device, std::move(parts)});
  const std::int64_t first = units.start * *unit;
  box_ = {{0, shape[0]}, {0, shape[1]}, {box_.columns.start - first, box_.columns.stop - first}};
  is_tight_ = true;
}

std::optional<DeviceSource> Source::stage() const {
  const bool is_there = tensor_.device() == state_->device;
  if (packer_ == nullptr || (!is_there && !is_tight_)) return std::nullopt;
  if (!is_there && !find_form(tensor_, box_.columns)) return std::nullopt;
  Tensor there = to(tensor_, state_->device);
  std::optional<StoredForm> form = find_form(there, box_.columns);
  if (!form) return std::nullopt;

  const RowChoice rows{.first = box_.experts.start * expert_stride() + box_.rows.start,
                       .count = box_.rows.size(),
                       .padded = state_->padded(box_.rows.size()),
                       .stride = expert_stride()};
  form->matrix.rows = box_.experts.size() * rows.padded;
  return DeviceSource{packer_, std::move(there), std::move(*form), rows};
}

}  // namespace subtile
