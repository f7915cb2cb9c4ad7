#include "ops/convert/activation_scales.hpp"

#include <cmath>
#include <span>
#include <string_view>

#include <subtile/quantize.hpp>

#include "base/fail.hpp"
#include "io/model.hpp"
#include "io/text.hpp"

namespace subtile {

std::map<std::string, std::string> find_activation_scales(const Model& model) {
  std::map<std::string, std::string> found;
  if (!model.state().is_quantized_checkpoint) return found;
  for (const TensorInfo& info : model.tensors()) {
    if (!io::matches_any(info.name, "*.act.scales *.gelu_impl.scales")) continue;
    const std::string mlp = info.name.substr(0, info.name.rfind('.', info.name.rfind('.') - 1));
    const std::size_t before = found.size();
    for (const char* layer : {"c_proj", "dense_4h_to_h", "down_proj", "fc_out"}) {
      const std::string name = fmt::format("{}.{}.weight", mlp, layer);
      if (!model.contains(name)) continue;
      const TensorInfo& weights = model.info(name);
      if (weights.shape.size() == 2 && info.shape == Extents{weights.shape.back()})
        found.emplace(weights.name, info.name);
    }
    if (found.size() != before + 1)
      fail("it is not known which layer AWQ's {} belongs to", io::quote(info.name));
  }
  return found;
}

FoldedWeights divide_columns(const Tensor& weights, const Tensor& scales) {
  const Tensor values = dequantize(weights);
  const Tensor divisors = dequantize(scales);
  const auto* const of_columns = static_cast<const float*>(divisors.data());
  auto* value = static_cast<float*>(values.data());
  double rounding = 0;
  double total = 0;
  for (std::int64_t row = 0; row < weights.shape().front(); ++row) {
    for (const double divisor : std::span(of_columns, divisors.size())) {
      if (divisor == 0 || !std::isfinite(divisor))
        fail("one of AWQ's activation scales for it is {}", divisor);
      const double exact = *value / divisor;
      *value = static_cast<float>(exact);
      rounding += (*value - exact) * (*value - exact);
      total += exact * exact;
      ++value;
    }
  }
  return {values, rounding == 0 ? 0 : std::sqrt(rounding / total)};
}

}  // namespace subtile
