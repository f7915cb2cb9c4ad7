#include "io/checkpoints/read/gguf_scales.hpp"

#include <unordered_map>
#include <unordered_set>

#include "base/fail.hpp"
#include "formats/ggml/scaled.hpp"
#include "io/input_file.hpp"
#include "io/text.hpp"
#include "runtime/tensor.hpp"

namespace subtile::io {
namespace {

constexpr std::string_view kWeight = ".weight";
constexpr std::string_view kScale = ".scale";

std::string scale_name(const std::string& weight) {
  return weight.substr(0, weight.size() - kWeight.size()).append(kScale);
}

std::int64_t matrix_count(const Tensor& weight) {
  return weight.shape().size() == 3 ? weight.shape().front() : 1;
}

// Gemma 4 has parameters of its own under such names: a vector that scales its router's input, and
// the router's weight for each expert. Its converter merges the second with NVFP4's scale.
bool is_model_parameter(std::string_view architecture, const TensorInfo& weight) {
  return architecture.starts_with("gemma4") && weight.format != "nvfp4" &&
         matches_any(weight.name, "*.ffn_gate_inp.weight *.ffn_down_exps.weight");
}

bool can_scale(const Tensor& weight, const Tensor& scale) {
  const Format& format = weight.format();
  return (format.is_quantized() || format.codec().traits().real) && weight.size() > 0 &&
         (weight.shape().size() == 2 || weight.shape().size() == 3) &&
         scale.format().codec().traits().real && scale.shape().size() <= 1 &&
         (scale.size() == 1 || scale.size() == matrix_count(weight));
}

Tensor scaled(const Tensor& weight, const Tensor& scale) {
  std::vector<float> scales(scale.size());
  scale.format().codec().decode_row(packed_matrix(scale), 0, scales);
  const std::int64_t rows = rows_of(weight.shape());
  std::string of_rows;
  of_rows.reserve(rows * sizeof(float));
  for (const float each : scales) {
    for (std::int64_t row = rows / scale.size(); row > 0; --row) of_rows += bytes_of_number(each);
  }
  return stored_tensor(weight.shape(),
                       Format(make_scaled_codec(find_codec(weight.format().name()))),
                       {weight.state().parts.front(), region_of(std::move(of_rows))});
}

}  // namespace

void fold_scales(std::vector<Entry>& entries, std::string_view architecture) {
  // A file without one is a set of arrays, whose names mean nothing.
  if (architecture.empty()) return;
  std::unordered_map<std::string, Tensor> scales;
  for (const auto& [info, tensor] : entries) {
    if (info.name.ends_with(kScale) && tensor && !scales.emplace(info.name, *tensor).second)
      fail("it has two tensors named {}", quote(info.name));
  }
  if (scales.empty()) return;

  std::unordered_set<std::string> folded;
  for (auto& [info, weight] : entries) {
    if (!weight || !info.name.ends_with(kWeight) || is_model_parameter(architecture, info))
      continue;
    const auto scale = scales.find(scale_name(info.name));
    if (scale == scales.end() || !can_scale(*weight, scale->second)) continue;
    weight = scaled(*weight, scale->second);
    info.format = weight->format().name();
    info.bytes += scale->second.bytes();
    folded.insert(scale->first);
  }
  std::erase_if(entries, [&](const Entry& entry) { return folded.contains(entry.info.name); });
}

std::vector<NamedTensor> unfold_scale(const std::string& name, const Tensor& weight) {
  const std::vector<Region>& parts = weight.state().parts;
  const std::string_view of_rows = text_of(parts.back());
  std::string scales;
  for (std::size_t at = 0; at < of_rows.size(); at += of_rows.size() / matrix_count(weight))
    scales += of_rows.substr(at, sizeof(float));
  const Format base(scaled_base(weight.format().codec()));
  return {{name, stored_tensor(weight.shape(), base, {parts.front()})},
          {scale_name(name),
           stored_tensor({matrix_count(weight)}, "f32", {region_of(std::move(scales))})}};
}

}  // namespace subtile::io
