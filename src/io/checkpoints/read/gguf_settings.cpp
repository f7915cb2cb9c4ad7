#include "io/checkpoints/read/gguf_settings.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

#include <fmt/core.h>

#include "io/checkpoints/read/settings.hpp"
#include "io/text.hpp"
#include "runtime/tensor.hpp"

namespace subtile::io {
namespace {

const GgufKey* find_key(const std::vector<GgufKey>& keys, std::string_view name) {
  const auto found = std::ranges::find(keys, name, &GgufKey::name);
  return found == keys.end() ? nullptr : &*found;
}

std::string string_of(const GgufKey* key) {
  const bool is_text = key != nullptr && key->type == GgufType::kString;
  return is_text ? std::string(key->value.substr(sizeof(std::uint64_t))) : "";
}

// A GGUF keeps its real numbers as f32.
bool are_close(double a, double b) { return std::abs(a - b) <= 1e-4 * std::abs(b); }

// The keys that llama.cpp's converter copies from a configuration unchanged. The widths of the
// matrices are left to their shapes.
constexpr std::array<std::pair<std::string_view, Patterns>, 15> kCopiedKeys = {{
    {"embedding_length", "hidden_size n_embd"},
    {"attention.head_count", "num_attention_heads n_head n_heads"},
    {"attention.layer_norm_rms_epsilon", "rms_norm_eps"},
    {"attention.layer_norm_epsilon", "layer_norm_eps layer_norm_epsilon"},
    {"attention.sliding_window", "sliding_window"},
    {"attention.scale", "attention_multiplier"},
    {"attention.clamp_kqv", "clip_qkv"},
    {"expert_count", "num_local_experts num_experts n_routed_experts"},
    {"expert_used_count", "num_experts_per_tok"},
    {"expert_weights_scale", "routed_scaling_factor"},
    {"attn_logit_softcapping", "attn_logit_softcapping"},
    {"final_logit_softcapping", "final_logit_softcapping"},
    {"logit_scale", "logit_scale logits_scaling"},
    {"embedding_scale", "embedding_multiplier"},
    {"residual_scale", "residual_multiplier"},
}};

// Architectures whose tensors have the same names, with the model types that each stands for.
constexpr std::array<std::pair<std::string_view, Patterns>, 11> kLookalikes = {{
    {"llama", "llama mistral mixtral"},
    {"qwen2", "qwen2"},
    {"qwen3", "qwen3"},
    {"qwen2moe", "qwen2_moe"},
    {"qwen3moe", "qwen3_moe"},
    {"gemma", "gemma"},
    {"gemma2", "gemma2"},
    {"gemma3", "gemma3_text"},
    {"granite", "granite"},
    {"olmo2", "olmo2 olmo3"},
    {"smollm3", "smollm3"},
}};

class Comparison {
 public:
  Comparison(const std::vector<GgufKey>& keys, Json config) : file_(keys), config_(config) {}

  void compare_shape() {
    const std::string type = config_.word({"model_type"});
    const auto own = std::ranges::find(kLookalikes, file_.architecture(),
                                       &std::pair<std::string_view, Patterns>::first);
    const auto has_type = [&](const auto& family) { return matches_any(type, family.second); };
    if (own != kLookalikes.end() && !has_type(*own) && std::ranges::any_of(kLookalikes, has_type))
      report("architecture", quote(file_.architecture()), "model_type", quote(type));
    const std::string activation = config_.word({"hidden_act"});
    if (matches_any(file_.architecture(), "llama qwen2* qwen3*") && !activation.empty() &&
        !matches_any(activation, "silu swish")) {
      report("activation", "'silu'", "hidden_act", quote(activation));
    }

    // The layers that predict further tokens may or may not be counted.
    const std::optional<double> blocks = file_.number("block_count");
    const double extra = file_.number("nextn_predict_layers").value_or(0);
    if (blocks && config_.value({"num_hidden_layers"}).number() != *blocks - extra)
      compare("block_count", config_, "num_hidden_layers n_layer n_layers");
    for (const auto& [key, names] : kCopiedKeys) compare(key, config_, names);
    // Latent attention is stored as one wide head, and some models have two sizes of head.
    if (config_.value({"kv_lora_rank", "global_head_dim"}).is_null()) {
      compare("attention.head_count_kv", config_, "num_key_value_heads");
      compare("attention.key_length", config_, "head_dim");
    }
    if (file_.architecture() == "llama") compare("rope.dimension_count", config_, "head_dim");
  }

  void compare_rope(const std::optional<Tensor>& factors) {
    const Json all = config_.value({"rope_parameters", "rope_scaling"});
    const Settings rope(all["full_attention"].is_object() ? all["full_attention"] : all);
    const Settings& holder_of_base = rope.value({"rope_theta"}).is_null() ? config_ : rope;
    // The converter folds Hunyuan's `alpha` into the base.
    if (rope.value({"alpha"}).is_null()) compare("rope.freq_base", holder_of_base, "rope_theta");
    compare("rope.freq_base_swa", Settings(all["sliding_attention"]), "rope_theta");

    const std::string type = rope.word({"rope_type", "type"});
    const bool is_plain = type.empty() || type == "default";
    std::string stored = file_.text("rope.scaling.type");
    if (stored.empty() && file_.number("rope.scale_linear").value_or(1) != 1) stored = "linear";
    // Only these two kinds are keys. A file that does not even give its base says nothing.
    const bool is_stored = matches_any(stored, "linear yarn");
    const bool is_missing =
        !is_stored && matches_any(type, "linear yarn") && file_.find("rope.freq_base") != nullptr;
    if ((is_stored && stored != type) || is_missing) {
      report("rope.scaling.type", quote(is_stored ? stored : "none"), "rope_type",
             quote(is_plain ? "default" : type));
    } else if (is_stored) {
      compare("rope.scaling.factor", rope, "factor");
      compare("rope.scaling.original_context_length", rope, "original_max_position_embeddings");
    }
    if (factors && (is_plain || type == "llama3")) {
      compare_factors(*factors, rope, holder_of_base.value({"rope_theta"}).number().value_or(1e4));
    }
  }

  std::vector<std::string> problems;

 private:
  void report(std::string_view key, std::string_view stored, std::string_view name,
              std::string_view given) {
    problems.push_back(fmt::format("the GGUF's {} is {}, but the configuration's {} is {}", key,
                                   stored, name, given));
  }

  // Converters write zero for what an architecture does not use.
  void compare(std::string_view key, const Settings& settings, Patterns names) {
    const double stored = file_.number(key).value_or(0);
    for (const auto& [name, value] : settings.members()) {
      const std::optional<double> given = matches_any(name, names) ? value.number() : std::nullopt;
      if (stored != 0 && given && *given != 0 && !are_close(stored, *given))
        report(key, fmt::format("{:g}", stored), name, fmt::format("{:g}", *given));
    }
  }

  // Llama 3's scaling is stored as a divisor for each frequency. It is 1 for short wavelengths,
  // `factor` for long ones, and between those blends the two frequencies.
  void compare_factors(const Tensor& tensor, const Settings& rope, double base) {
    if (tensor.shape().size() != 1 || tensor.format().name() != "f32") return;
    std::vector<float> stored(tensor.size());
    tensor.format().codec().decode_row(packed_matrix(tensor), 0, stored);
    const auto setting = [&](std::string_view name, double absent) {
      return rope.value({name}).number().value_or(absent);
    };
    const double low = setting("low_freq_factor", 1);
    const double high = setting("high_freq_factor", 4);
    for (std::size_t index = 0; index < stored.size(); ++index) {
      const double wavelength = 2 * std::numbers::pi * std::pow(base, 1.0 * index / stored.size());
      const double turns = setting("original_max_position_embeddings", 8192) / wavelength;
      const double kept = std::max(0.0, std::min((turns - low) / (high - low), 1.0));
      const double given = 1 / (kept + (1 - kept) / setting("factor", 1));
      if (std::abs(stored[index] - given) <= 1e-3 * given) continue;
      return report(fmt::format("rope_freqs.weight[{}]", index), fmt::format("{:g}", stored[index]),
                    "RoPE scaling there", fmt::format("{:g}", given));
    }
  }

  Hyperparameters file_;
  Settings config_;
};

}  // namespace

Hyperparameters::Hyperparameters(const std::vector<GgufKey>& keys)
    : keys_(keys), architecture_(string_of(find_key(keys, "general.architecture"))) {
  if (architecture_ == "unknown") architecture_.clear();
}

const GgufKey* Hyperparameters::find(std::string_view name) const {
  return find_key(keys_, fmt::format("{}.{}", architecture_, name));
}

std::optional<double> Hyperparameters::number(std::string_view name) const {
  const GgufKey* key = find(name);
  return key == nullptr || key->type == GgufType::kArray ? std::nullopt : first_number(name);
}

std::optional<double> Hyperparameters::first_number(std::string_view name) const {
  const GgufKey* key = find(name);
  if (key == nullptr) return {};
  const std::string text = key->json();
  std::optional<double> first = Json::parse(text).number();
  Json::parse(text).for_each_item([&](Json item) { first = first ? first : item.number(); });
  return first;
}

std::string Hyperparameters::text(std::string_view name) const { return string_of(find(name)); }

// llama.cpp passes over keys that it does not know, and programs add many, so unlike a folder's
// settings these cannot be held to a list of the harmless.
std::vector<std::string> unknown_gguf_settings(const std::vector<GgufKey>& keys) {
  const auto rotation = std::ranges::find_if(
      keys, [](const GgufKey& key) { return matches_any(key.name, "prism.* *.hadamard.*"); });
  if (rotation == keys.end()) return {};
  return {fmt::format("the key {} asks for a transform of x, which is not implemented",
                      quote(rotation->name))};
}

std::vector<std::string> contradictions(const std::vector<GgufKey>& keys,
                                        const std::optional<Tensor>& rope_factors, Json config) {
  Comparison comparison(keys, config["text_config"].is_object() ? config["text_config"] : config);
  comparison.compare_shape();
  comparison.compare_rope(rope_factors);
  return comparison.problems;
}

}  // namespace subtile::io
