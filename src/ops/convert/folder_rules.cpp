#include "ops/convert/folder_rules.hpp"

#include <algorithm>
#include <set>

#include "base/fail.hpp"
#include "formats/safetensors/layouts.hpp"
#include "io/checkpoints/read/config.hpp"
#include "io/checkpoints/read/gguf_settings.hpp"
#include "io/checkpoints/write/plain_layers.hpp"
#include "io/model.hpp"
#include "io/text.hpp"

namespace subtile {
namespace {

using io::matches_any;
using io::Patterns;

constexpr Patterns kEmbeddings =
    "*embed* *wte.* *wpe.* *shared.weight *relative_attention_bias* *norm*";
// These are small, and a router's module is often no `Linear`.
constexpr Patterns kRouters = "*.gate.weight *.gate.wg.weight *router*";

// Transformers' `Conv1D` is a linear layer that keeps its weights as [K, N].
constexpr Patterns kConv1dModels = "gpt2 gpt-sw3 openai-gpt imagegpt decision_transformer clvp*";
constexpr Patterns kConv1dLayers = "*c_attn.weight *q_attn.weight *c_proj.weight *c_fc.weight";

// Under these names a stack of experts is another package's, and no parameter of Transformers.
constexpr Patterns kForeignExperts =
    "*experts.gate_up_proj.weight *experts.down_proj.weight *.switch_mlp.*";

std::vector<std::string> model_types_in(io::Json config) {
  std::vector<std::string> types;
  const auto add = [&](io::Json each) {
    if (each["model_type"].is_string()) types.push_back(each["model_type"].string());
  };
  add(config);
  config.for_each_member([&](std::string_view, io::Json inner) { add(inner); });
  return types;
}

// Transformers joins the experts' layers into stacks as it loads them, and decodes them for that
// with their scales alone.
bool can_join_experts(const Format& format) {
  if (const IntegerLayout* layout = integer_layout(format.codec())) return !layout->has_zero_points;
  const Fp8Layout* layout = fp8_layout(format.codec());
  return layout != nullptr && layout->group <= kWholeRow;
}

}  // namespace

FolderRules::FolderRules(const Model& model, const ConvertOptions& options)
    : model_types_(model_types_in(model.state().config)) {
  const ModelState& state = model.state();
  if (!io::Hyperparameters(state.gguf_keys).architecture().empty()) {
    fail(
        "a GGUF model cannot become a folder, since it has llama.cpp's names and no config.json; "
        "write a .safetensors file, or open it with subtile.torch.from_pretrained and save that");
  }
  has_blocks_ = std::ranges::any_of(model.tensors(), io::is_in_block, &TensorInfo::name);
  if (model_types_.empty()) return;

  const std::size_t named = std::set(options.tensors.begin(), options.tensors.end()).size();
  if ((named > 0 && named < model.tensors().size()) || !std::ranges::is_sorted(options.permute)) {
    fail(
        "a folder holds the whole model as its config.json describes it; write chosen or permuted "
        "tensors to a .safetensors file");
  }
  const bool is_own = io::quantization_section(state.config)["quant_method"].string() == "subtile";
  const bool is_from_mlx = std::ranges::any_of(state.safetensors_metadata, [](const auto& entry) {
    return entry.first == "format" && entry.second == "mlx";
  });
  for (const TensorInfo& info : model.tensors()) {
    const bool is_packed = model[info.name].format().is_quantized();
    // MLX also has the dimensions of its convolutions in another order.
    const bool is_foreign_stack =
        info.shape.size() > 2 &&
        (is_from_mlx || (is_packed && (is_own || matches_any(info.name, kForeignExperts))));
    if (is_foreign_stack || (is_packed && is_conv1d(info.name))) {
      fail(
          "Transformers has {} under another name or in another order of dimensions, so it could "
          "not load the folder; open the model with subtile.torch.from_pretrained",
          io::quote(info.name));
    }
  }
}

bool FolderRules::is_conv1d(const std::string& name) const {
  return matches_any(name, kConv1dLayers) &&
         std::ranges::any_of(model_types_,
                             [](const auto& type) { return matches_any(type, kConv1dModels); });
}

std::string FolderRules::reason_to_stay_dense(const std::string& name) const {
  if (io::contains(name, "lm_head") || matches_any(name, kRouters) ||
      matches_any(name, kEmbeddings))
    return "it is not a linear layer of a block";
  return {};
}

std::string FolderRules::objection(const io::PlannedTensor& tensor) const {
  const auto& [name, shape, format] = tensor;
  if (!format.is_quantized()) return {};
  if (is_conv1d(name)) return "it is a Conv1D, which Transformers does not unpack";
  if (matches_any(name, kEmbeddings) ||
      (has_blocks_ && !io::is_in_block(name) && name != "lm_head.weight")) {
    return "it is not a linear layer of a block";
  }
  if (!model_types_.empty() && io::contains(name, ".experts.") && !can_join_experts(format))
    return "Transformers unpacks experts only from symmetric integers and FP8 by rows";
  return {};
}

}  // namespace subtile
