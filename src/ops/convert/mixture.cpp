#include "ops/convert/mixture.hpp"

#include <algorithm>
#include <charconv>
#include <tuple>
#include <utility>
#include <vector>

#include <subtile/convert.hpp>

#include "io/checkpoints/read/gguf_settings.hpp"
#include "io/model.hpp"
#include "io/text.hpp"
#include "runtime/tensor.hpp"

namespace subtile {
namespace {

using io::matches_any;
using io::Patterns;

constexpr Mixture kMixtures[] = {
    {"q2_k_s", "q2_k", 21},   {"q2_k", "q2_k", 10},   {"q3_k_s", "q3_k", 11},
    {"q3_k_m", "q3_k", 12},   {"q3_k_l", "q3_k", 13}, {"iq4_xs", "iq4_xs", 30},
    {"iq4_nl", "iq4_nl", 25}, {"q4_0", "q4_0", 2},    {"q4_1", "q4_1", 3},
    {"q4_k_s", "q4_k", 14},   {"q4_k_m", "q4_k", 15}, {"q5_0", "q5_0", 8},
    {"q5_1", "q5_1", 9},      {"q5_k_s", "q5_k", 16}, {"q5_k_m", "q5_k", 17},
    {"q6_k", "q6_k", 18},     {"q8_0", "q8_0", 7},    {"mxfp4_moe", "mxfp4", 38}};

constexpr std::pair<std::string_view, std::string_view> kFallbacks[] = {
    {"q2_k", "q4_0"}, {"q3_k", "q4_0"}, {"q4_k", "q5_0"},
    {"q5_k", "q5_1"}, {"q6_k", "q8_0"}, {"iq4_xs", "iq4_nl"}};

// Architectures, and the tensors that stay as they are in them.
constexpr std::pair<Patterns, Patterns> kUnquantized[] = {
    {"*",
     "*.bias *_norm.weight *ffn_gate_inp.weight *ffn_gate_tid2eid.weight *engram_gate.weight "
     "*altup* *laurel* *per_layer_model_proj* *indexer.k_proj.weight *indexer.q_proj.weight"},
    // Tables that are added.
    {"*",
     "position_embd.weight token_types.weight *attn_rel_b.weight *.position_embd* *sam.pos_embd* "
     "*.rel_pos* *a.rvq.codebook* *mm.a.code_embd* a.gen.wav.quant.*"},
    // Convolutions.
    {"*",
     "*ssm_conv1d* *shortconv.conv.weight *conv2d_spatial.weight a.conv1d.* *conv_dw* *sam.neck.* "
     "*sam.net_* *.patch_embd* *.patch_merger*"},
    // RWKV's low-rank mixers.
    {"*",
     "*time_mix_first.weight *time_mix_w0.* *time_mix_w1.* *time_mix_w2.* *time_mix_v0.* "
     "*time_mix_v1.* *time_mix_v2.* *time_mix_a0.* *time_mix_a1.* *time_mix_a2.* *time_mix_g1.* "
     "*time_mix_g2.* *time_mix_decay_w* *time_mix_lerp_fused.weight"},
    {"limite", "*attn_gate.weight *attn_ve_gate.weight *mudd_*"},
    {"inkling2*", "*_conv.weight *_clip.weight *_res_query.weight *attn_rel_bias.weight *.loop_*"},
    {"zaya1", "*ffn_router_* *cca_conv_grp*"},
    {"metis16", "depth_mem_* cont_* *stream_embd* *attn_pass_lora* *ffn_exp_embd*"},
    {"metis16 glm5-next xing4_0", "*hc_*"},
    {"kimi-k31 glm5-next", "*indexer.attn_q_b* *indexer.attn_k* *indexer.proj*"},
    {"glm5-next",
     "*indexer_compressor_gate* *indexer_compressor_ape* *ssm_f_a.* *ssm_f_b.* *ssm_g_a.* "
     "*ssm_g_b.* *ssm_beta.weight *attn_kv_a_mqa.weight *attn_k_b.weight *attn_v_b.weight"},
    {"vllm-decision2", "decision.*"}};

constexpr Patterns kOutput = "output.weight";
constexpr Patterns kEmbeddings = "token_embd.weight per_layer_token_embd.weight";
constexpr Patterns kValues =
    "*attn_v.weight *attn_qkv.weight *attn_qkv_gate.weight *attn_kv_b.weight";
constexpr Patterns kKeys = "*attn_k.weight";
constexpr Patterns kAttentionOutput = "*attn_output.weight";
constexpr Patterns kDown = "*ffn_down*";

/// What a rule may ask about a matrix and its model.
struct Site {
  std::string_view architecture;
  bool is_calibrated = false;
  /// Whether at least four query heads share each key head, which makes V cheap to keep exact.
  bool has_wide_gqa = false;
  bool has_eight_experts = false;
  bool is_70b = false;
  /// For V and the down projection, the matrix's place among the `count` of its kind.
  std::int64_t index = 0;
  std::int64_t count = 0;
};

bool always(const Site& /*site*/) { return true; }
bool is_falcon(const Site& site) { return site.architecture == "falcon"; }
bool has_wide_gqa(const Site& site) { return site.has_wide_gqa; }
bool has_eight_experts(const Site& site) { return site.has_eight_experts; }
bool in_first_eighth(const Site& site) { return site.index < site.count / 8; }
bool in_first_sixteenth(const Site& site) { return site.index < site.count / 16; }

/// The first and last eighths of the blocks, and every third one between them.
bool is_favoured(const Site& site) {
  return in_first_eighth(site) || site.index >= 7 * site.count / 8 ||
         (site.index - site.count / 8) % 3 == 2;
}

struct Rule {
  Patterns tensors;
  Patterns mixtures;
  /// Empty for the mixture's base.
  std::string_view format;
  bool (*applies)(const Site&) = always;
};

// The first rule that fits a matrix gives its format.
constexpr Rule kRules[] = {
    {"*attn_q_a* *attn_q_b* *nextn.eh_proj*", "*", "q8_0",
     [](const Site& site) { return site.architecture == "glm5-next"; }},
    {"*ffn_latent* *attn_gate.weight", "*", "q8_0",
     [](const Site& site) { return site.architecture == "muse-spark"; }},

    {"*_exps.* *_chexps.*", "mxfp4_moe", "mxfp4"},
    {"*", "mxfp4_moe q8_0", "q8_0"},

    {kOutput, "*", "q8_0", is_falcon},
    {kOutput, "*", "q6_k"},

    {kKeys, "*", "q8_0", has_eight_experts},
    {kValues, "*", "q8_0", has_eight_experts},
    {kValues, "q4_k_m q5_k_m", "q6_k", is_favoured},
    {kValues, "q2_k q3_k_* q4_k_*", "q5_k", [](const Site& site) { return site.is_70b; }},
    {kValues, "q2_k_s", "q5_k", [](const Site& site) { return site.is_70b && site.has_wide_gqa; }},
    {kValues, "q2_k*", "q4_k", has_wide_gqa},
    {kValues, "q2_k", "q3_k"},
    {kValues, "q3_k_m", "q5_k", [](const Site& site) { return site.index < 2; }},
    {kValues, "q3_k_m", "q4_k"},
    {kValues, "q3_k_l", "q5_k"},
    {kValues, "q4_k_s", "q5_k", [](const Site& site) { return site.index < 4; }},
    {kValues, "iq4_*", "q5_k", has_wide_gqa},

    {kDown, "q2_k", "q3_k"},
    {kDown, "q2_k_s", "q4_k", in_first_eighth},
    {kDown, "q3_k_m", "q5_k", in_first_sixteenth},
    {kDown, "q3_k_m", "q4_k",
     [](const Site& site) { return !is_falcon(site) || is_favoured(site); }},
    {kDown, "q3_k_l", "q4_k", is_falcon},
    {kDown, "q3_k_l", "q5_k"},
    {kDown, "q4_k_s", "q5_k",
     [](const Site& site) { return !is_falcon(site) && in_first_eighth(site); }},
    {kDown, "q4_k_m", "q5_k",
     [](const Site& site) {
       return is_falcon(site) && is_favoured(site) && !in_first_sixteenth(site);
     }},
    {kDown, "q4_k_m q5_k_m", "q6_k", is_favoured},
    {kDown, "iq4_*", "q5_k",
     [](const Site& site) { return !site.is_calibrated && in_first_eighth(site); }},
    {kDown, "q4_0", "q4_1",
     [](const Site& site) { return site.is_calibrated && in_first_eighth(site); }},
    {kDown, "q5_0", "q5_1",
     [](const Site& site) { return site.is_calibrated && in_first_eighth(site); }},

    {kAttentionOutput, "q3_k_l", "q4_k", is_falcon},
    {kAttentionOutput, "q2_k q3_k_*", "", is_falcon},
    {kAttentionOutput, "q2_k q3_k_s q3_k_m q4_k_* iq4_*", "q5_k", has_eight_experts},
    {kAttentionOutput, "q3_k_l", "", has_eight_experts},
    {kAttentionOutput, "q2_k", "q3_k"},
    {kAttentionOutput, "q3_k_m", "q4_k"},
    {kAttentionOutput, "q3_k_l", "q5_k"},
};

std::string_view format_at(const Mixture& mixture, std::string_view name, const Site& site) {
  for (const Rule& rule : kRules) {
    if (matches_any(name, rule.tensors) && matches_any(mixture.name, rule.mixtures) &&
        rule.applies(site)) {
      return rule.format.empty() ? mixture.base : rule.format;
    }
  }
  return mixture.base;
}

/// −1 for a tensor outside the blocks.
std::int64_t block_of(std::string_view name) {
  constexpr std::string_view kPrefix = "blk.";
  int block = -1;
  if (name.starts_with(kPrefix))
    std::from_chars(name.data() + kPrefix.size(), name.data() + name.size(), block);
  return block;
}

Site site_in(const io::Hyperparameters& keys, bool is_calibrated) {
  const std::string& architecture = keys.architecture();
  const double heads = keys.first_number("attention.head_count").value_or(0);
  const double key_heads = keys.first_number("attention.head_count_kv").value_or(heads);
  // llama.cpp tells a model's size from its depth.
  const double depth = keys.number("block_count").value_or(0);
  const bool is_70b = architecture == "jais2"
                          ? depth == 68
                          : depth == 80 && (matches_any(architecture, "qwen2 deci olmo") ||
                                            (architecture == "llama" && heads != key_heads));
  return {.architecture = architecture,
          .is_calibrated = is_calibrated,
          .has_wide_gqa = key_heads > 0 && heads >= 4 * key_heads,
          .has_eight_experts = keys.number("expert_count") == 8,
          .is_70b = is_70b};
}

}  // namespace

std::vector<std::string> mixtures() {
  std::vector<std::string> names;
  for (const Mixture& mixture : kMixtures) names.emplace_back(mixture.name);
  return names;
}

const Mixture* find_mixture(std::string_view name) {
  const auto* found = std::ranges::find(kMixtures, io::lower_case(name), &Mixture::name);
  return found == std::end(kMixtures) ? nullptr : found;
}

bool is_gguf_matrix(std::string_view architecture, std::string_view name, const Extents& shape) {
  if (shape.size() < 2 || rows_of(shape) == 1) return false;
  if (!architecture.empty() && !name.ends_with("weight")) return false;
  return std::ranges::none_of(kUnquantized, [&](const auto& entry) {
    return matches_any(architecture, entry.first) && matches_any(name, entry.second);
  });
}

std::unordered_map<std::string, Format> formats_in_mixture(const Mixture& mixture,
                                                           const Model& model, bool is_calibrated) {
  const io::Hyperparameters keys(model.state().gguf_keys);
  std::vector<std::tuple<std::int64_t, std::string_view>> matrices;
  std::int64_t value_count = 0;
  for (const TensorInfo& info : model.tensors()) {
    value_count += matches_any(info.name, kValues);
    if (is_gguf_matrix(keys.architecture(), info.name, info.shape))
      matrices.emplace_back(block_of(info.name), info.name);
  }
  if (matrices.empty()) return {};
  std::ranges::sort(matrices);
  const auto blocks = static_cast<std::int64_t>(std::clamp<double>(
      keys.number("block_count").value_or(std::get<0>(matrices.back()) + 1), 0, 0x1p31));
  const bool has_experts = keys.number("expert_count") > 1;
  const bool is_tied = !model.contains(kOutput);

  std::unordered_map<std::string, Format> formats;
  Site site = site_in(keys, is_calibrated);
  std::int64_t values_seen = 0;
  std::int64_t downs_seen = 0;
  for (const auto& [block, name] : matrices) {
    if (matches_any(name, kValues)) {
      site.index = values_seen++;
      site.count = value_count;
    } else if (matches_any(name, kDown)) {
      // A block with experts may have several down projections.
      site.index = has_experts ? block : downs_seen++;
      site.count = blocks;
    }
    const bool is_output = is_tied && matches_any(name, kEmbeddings);
    formats.emplace(name, format_at(mixture, is_output ? kOutput : name, site));
  }
  return formats;
}

std::optional<Format> fallback_of(const Format& format) {
  for (const auto& [wanted, fallback] : kFallbacks) {
    if (format.name() == wanted) return fallback;
  }
  return std::nullopt;
}

}  // namespace subtile
