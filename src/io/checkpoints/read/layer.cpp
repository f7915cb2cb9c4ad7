#include "io/checkpoints/read/layer.hpp"

#include <bit>

#include "base/fail.hpp"
#include "formats/safetensors/layouts.hpp"
#include "io/text.hpp"
#include "runtime/tensor.hpp"

namespace subtile::io {

ArrayPool::ArrayPool(const std::vector<StoredArray>& arrays)
    : arrays_(arrays), is_taken_(arrays.size()) {
  positions_.reserve(arrays.size());
  for (const StoredArray& array : arrays) {
    if (!positions_.emplace(array.name, positions_.size()).second) {
      fail("it has two tensors named {}", quote(array.name));
    }
  }
}

const StoredArray* ArrayPool::take(std::string_view name) {
  const auto found = positions_.find(name);
  if (found == positions_.end()) return nullptr;
  is_taken_[found->second] = true;
  return &arrays_[found->second];
}

const QuantizationConfig& Layer::config() const {
  if (!config_.problem.empty()) throw Error(config_.problem);
  return config_;
}

const StoredArray* Layer::take_if_present(std::string_view suffix) {
  const StoredArray* array = pool_.take(prefix_ + std::string(suffix));
  if (array == nullptr) return nullptr;
  bytes_ += array->data.bytes;
  if (!array->is_known) refuse_array(*array, "of a known type");
  return array;
}

const StoredArray& Layer::take(std::string_view suffix) {
  const StoredArray* array = take_if_present(suffix);
  if (array == nullptr) fail("{} is missing", quote(prefix_ + std::string(suffix)));
  return *array;
}

void refuse_array(const StoredArray& array, std::string_view expected) {
  fail("{} is {} {}, but should be {}", quote(array.name), array.type, describe(array.shape),
       expected);
}

void expect_array(const StoredArray& array, std::string_view type, const Extents& shape) {
  if (array.type != type || array.shape != shape) {
    refuse_array(array, fmt::format("{} {}", type, describe(shape)));
  }
}

void expect_matrices(const StoredArray& array, std::string_view type) {
  if (array.type != type || array.shape.size() < 2 || array.size() == 0) {
    refuse_array(array, fmt::format("a matrix of {}", type));
  }
}

Extents with_columns(Extents shape, std::int64_t columns) {
  shape.back() = columns;
  return shape;
}

Scales float_scales(const StoredArray& scales) {
  if (scales.type == "f16") return Scales::kF16;
  if (scales.type == "bf16") return Scales::kBF16;
  if (scales.type == "f32") return Scales::kF32;
  refuse_array(scales, "of f16, bf16 or f32");
}

std::int64_t group_size(std::int64_t columns, std::int64_t groups,
                        const QuantizationConfig& config) {
  if (groups == 1) return kWholeRow;
  if (groups < 1 || groups > columns) fail("it has {} scales for {} columns", groups, columns);
  const std::int64_t even = columns % groups == 0 ? columns / groups : 0;
  if (config.groups.contains(even)) return even;
  std::vector<std::int64_t> fitting;
  for (const std::int64_t group : config.groups) {
    if ((columns - 1) / group + 1 == groups) fitting.push_back(group);
  }
  if (fitting.size() == 1) return fitting.front();
  if (fitting.empty() && std::has_single_bit<std::uint64_t>(even)) return even;
  fail("it has {} scales for {} columns, and the configuration lacks one group_size that fits them",
       groups, columns);
}

std::int64_t group_of_scales(const Extents& shape, const StoredArray& scales,
                             const QuantizationConfig& config) {
  if (scales.size() == 1) return kWholeTensor;
  if (scales.shape == Extents(shape.begin(), shape.end() - 1)) return kWholeRow;
  if (with_columns(scales.shape, 1) != with_columns(shape, 1)) {
    if (scales.shape.size() == shape.size() && scales.shape.end()[-2] < shape.end()[-2]) {
      fail(
          "it is block int8 or another integer layout whose rows share scales, which this version "
          "cannot read");
    }
    refuse_array(scales, "one scale, or some for each row of " + describe(shape));
  }
  return group_size(shape.back(), scales.shape.back(), config);
}

}  // namespace subtile::io
