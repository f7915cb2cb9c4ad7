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
    "*embed* *_emb.weight *wte.* *wpe.* *shared.weight *relative_attention_bias* *norm*";
// These are small, and a router's module is often no `Linear`.
constexpr Patterns kRouters = "*.gate.weight *.gate.wg.weight *router*";

// The parts of a language model that take other inputs than text.
constexpr Patterns kTowers = "*vision* *visual* *audio* *image* *projector*";

// Transformers' `Conv1D` is a linear layer that keeps its weights as [K, N].
constexpr Patterns kConv1dModels = "gpt2 gpt-sw3 openai-gpt imagegpt decision_transformer clvp*";
constexpr Patterns kConv1dLayers = "*c_attn.weight *q_attn.weight *c_proj.weight *c_fc.weight";

// Under these names a stack of experts is another package's, and no parameter of Transformers.
constexpr Patterns kForeignExperts =
    "*experts.gate_up_proj.weight *experts.down_proj.weight *.switch_mlp.*";

// The model types below are those of Transformers 5.27 whose packed folders it cannot load.
// Initialising these reads the `weight` of a layer, which integers and FP4 do not have.
constexpr Patterns kModelsThatReadWeights =
    "blt bridgetower chinese_clip_vision_model clap clipseg cvt d_fine deimv2 depth_pro "
    "dinov3_vit falcon falcon_mamba fastspeech2_conformer fastspeech2_conformer_with_hifigan "
    "gpt_bigcode grounding-dino groupvit hiera ijepa kosmos-2 longt5 lw_detr mamba mamba2 "
    "mask2former mgp-str mlcd mlcd_vision_model mm-grounding-dino modernbert modernbert-decoder "
    "modernvbert mt5 nanochat neomme oneformer owlv2 owlvit pe_audio pi0 pi05 pp_doclayout_v3 "
    "pp_doclayout_v4 pvt pvt_v2 recurrent_gemma rf_detr rt_detr rt_detr_v2 rwkv seggpt siglip "
    "siglip2 siglip2_vision_model siglip_vision_model swiftformer swin2sr switch_transformers t5 "
    "t5gemma2 timesformer udop umt5 videoprism videoprism_vision_model vitdet vjepa2 xclip xlstm";
// Loading these splits, joins or renames layers in a way that packed ones do not survive.
constexpr Patterns kModelsThatRearrange =
    "axk2 bailing_hybrid dinov2 dinov2_with_registers ergo gte hrm_text ibert inkling2_loop_text "
    "inkling2_text inkling_mm_model jina_embeddings_v3 kimi_k25 kimi_linear lara_mini llama4 "
    "llama4_text minimax_m3_vl mistral_large4 molmo2_text molmo3_text nomic_bert olmo_hybrid "
    "ovis2_5 param2moe qianfan_ocr radio sapiens2 sarvam_moe step3p7 tipsv2 tipsv2_text_model "
    "tipsv2_vision_model unlimited_ocr vision-text-dual-encoder";

std::vector<std::string> model_types_in(io::Json config, bool has_towers) {
  std::vector<std::string> types;
  const auto add = [&](std::string_view key, io::Json each) {
    if (each["model_type"].is_string() && !(has_towers && matches_any(key, kTowers)))
      types.push_back(each["model_type"].string());
  };
  add({}, config);
  config.for_each_member(add);
  return types;
}

bool is_expert(const io::PlannedTensor& tensor) {
  return tensor.shape.size() == 2 && tensor.name.ends_with(".weight") &&
         io::contains(tensor.name, ".experts.");
}

// Transformers joins the experts' layers into stacks as it loads them, and decodes them for that
// with their scales alone.
bool can_join_experts(const Format& format) {
  if (const IntegerLayout* layout = integer_layout(format.codec())) return !layout->has_zero_points;
  const Fp8Layout* layout = fp8_layout(format.codec());
  return layout != nullptr ? layout->group <= kWholeRow : format.name() == kMxfp4Safetensors;
}

}  // namespace

FolderRules::FolderRules(const Model& model, const ConvertOptions& options)
    : has_towers_(model.state().config["text_config"].is_object()),
      model_types_(model_types_in(model.state().config, has_towers_)) {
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
    const bool is_conv1d = matches_any(info.name, kConv1dLayers) && find_type(kConv1dModels);
    // MLX also has the dimensions of its convolutions in another order.
    const bool is_foreign_stack =
        info.shape.size() > 2 &&
        (is_from_mlx || (is_packed && (is_own || matches_any(info.name, kForeignExperts))));
    if (is_foreign_stack || (is_packed && is_conv1d)) {
      fail(
          "Transformers has {} under another name or in another order of dimensions, so it could "
          "not load the folder; open the model with subtile.torch.from_pretrained",
          io::quote(info.name));
    }
  }
}

const std::string* FolderRules::find_type(std::string_view patterns) const {
  const auto found = std::ranges::find_if(
      model_types_, [&](const std::string& type) { return matches_any(type, patterns); });
  return found == model_types_.end() ? nullptr : &*found;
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
  if (matches_any(name, kEmbeddings) ||
      (has_blocks_ && !io::is_in_block(name) && name != "lm_head.weight")) {
    return "it is not a linear layer of a block";
  }
  if (has_towers_ && matches_any(name, kTowers)) return "it is not a part of the language model";
  if (!model_types_.empty() && is_expert(tensor) && bitsandbytes_layout(format.codec()) != nullptr)
    return "Transformers does not unpack experts from bitsandbytes";
  return {};
}

void FolderRules::check(const std::vector<io::PlannedTensor>& tensors) const {
  const auto packed =
      std::ranges::find_if(tensors, &Format::is_quantized, &io::PlannedTensor::format);
  if (packed == tensors.end() || model_types_.empty()) return;
  const Codec& codec = packed->format.codec();
  const bool is_bitsandbytes = bitsandbytes_layout(codec) != nullptr;
  const bool keeps_weight = is_bitsandbytes || fp8_layout(codec) != nullptr;
  for (const Patterns types :
       {kConv1dModels, kModelsThatRearrange, keeps_weight ? "" : kModelsThatReadWeights}) {
    if (const std::string* type = find_type(types)) {
      fail(
          "Transformers cannot load a folder of a {} model in {}; quantise it with subtile.torch, "
          "and call save_pretrained",
          io::quote(*type), packed->format.name());
    }
  }
  for (const io::PlannedTensor& tensor : tensors) {
    if (is_bitsandbytes || !is_expert(tensor) || can_join_experts(tensor.format)) continue;
    fail(
        "{} would be {}, but in a packed folder Transformers takes experts only as symmetric "
        "integers, fp8 or mxfp4; give such a format, whose groups fit its {} columns",
        io::quote(tensor.name), tensor.format.name(), tensor.shape.back());
  }
}

}  // namespace subtile
