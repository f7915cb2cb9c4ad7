#include "io/checkpoints/read/vocabulary.hpp"

#include <algorithm>
#include <array>

#include <fmt/core.h>

#include "io/checkpoints/read/settings.hpp"
#include "io/text.hpp"
#include "runtime/tensor.hpp"

namespace subtile::io {
namespace {

constexpr Patterns kMethods =
    "gptq awq auto-round auto_round intel/auto-round compressed-tensors compressed_tensors "
    "sparseml fp8 mxfp8 fbgemm_fp8 w8a8_fp8 w8a8_int8 modelopt* quark mxfp4 bitsandbytes mlx "
    "subtile";

// The reader acts on these, or checks their values below.
constexpr Patterns kReadSettings =
    "quant_method method version format checkpoint_format is_marlin_format pack_dtype bits w_bit "
    "wbits group_size q_group_size desc_act static_groups dynamic weight_block_size "
    "block_structure weight_scale_method weight_scale_semantics config_groups targets weights "
    "num_bits type symmetric transform_config sparsity_config quant_algo quantized_layers "
    "quantization packing_format backend data_type extra_config algo_config mode expert_dtype";

// The arrays themselves show what these say: which layers are packed, and how.
constexpr Patterns kRedundantSettings =
    "sym zero_point has_zero_point pre_quant_scale strategy actorder scale_dtype zp_dtype fmt "
    "scale_fmt store_dtype weight_per_tensor fp8_dtype_flavor quantization_status lm_head ignore "
    "ignored_layers ignore_layers fp_layers exclude exclude_modules modules_to_not_convert "
    "modules_to_convert block_name_to_quantize to_quant_block_names quant_block_list regex_config "
    "modules_in_block_to_quantize inside_layer_modules outside_layer_modules layers_block_name "
    "supported_types quant_lm_head load_in_* _load_in_* bnb_* llm_int8_* block_size "
    "compress_statistics global_quant_config layer_quant_config layer_type_quant_config export "
    "quant_mode skip embeddings";

// These round activations or the KV cache, which only comes nearer to the dense model if not done.
constexpr Patterns kActivationSettings =
    "activation activations activation_scheme activation_scale_ub act_bits act_data_type "
    "act_group_size act_sym act_dynamic act_per_tensor *input_activations output_activations "
    "kv_cache_* static_kv_* static_attention_* softmax_quant_spec";

// These pick another program's kernels.
constexpr Patterns kKernelSettings =
    "use_exllama* disable_exllama* exllama_config use_cuda_fp16 max_input_length do_fuse "
    "fuse_max_seq_len modules_to_fuse run_compressed dequantize use_optimized_inference "
    "target_backend device";

// These record how the weights were found, and by whom.
constexpr Patterns kProvenanceSettings =
    "meta producer provider quantizer *_version model_name_or_path model_file_base_name "
    "global_compression_ratio dataset tokenizer pad_token_id model_seqlen seqlen nsamples "
    "n_samples "
    "batch_size train_bs cache_block_outputs module_name_preceding_first_block damp_percent "
    "damp_auto_increment true_sequential mse act_group_aware hyb_act gptaq* v2 v2_* foem hessian "
    "fallback failsafe pack_impl parallel_packing offload_to_disk* mock_quantization observer "
    "observer_kwargs iters lr minmax_lr amp gradient_accumulate_steps low_gpu_mem_usage "
    "enable_minmax_tuning enable_norm_bias_tuning enable_quanted_input use_quant_input "
    "enable_alg_ext model_free";

constexpr Patterns kCompressedTensorsFormats =
    "dense fakequant int-quantized float-quantized naive-quantized pack-quantized mixed-precision "
    "nvfp4-pack-quantized mxfp4-pack-quantized mxfp8-quantized";
// Those of them that rescale x leave a `pre_quant_scale`, which fails its layer.
constexpr Patterns kModelOptAlgorithms =
    "fp8 fp8_per_channel_per_token fp8_pb_wo mxfp8 nvfp4 w4a16_nvfp4 nvfp4_awq w8a16 "
    "w8a8_sq_per_channel mixed_precision";
constexpr Patterns kAutoRoundPackings =
    "auto auto_round auto_round:gptq auto_round:auto_gptq auto_round:gptqmodel auto_round:awq "
    "auto_round:auto_awq auto_round:llm_compressor auto_round:fp8* auto_round:fake *mlx";
constexpr Patterns kAutoRoundTypes =
    "int int_sym int_asym rtn_int* fp float bf16 bfloat16 fp16 float16 fp8* block_fp8* mx_fp "
    "mx_fp4* "
    "mx_fp8* mx_fp_rceil nv_fp nv_fp4 nv_fp4_with_static_gs";
// Quark's algorithms that fold all of their work into the weights.
constexpr Patterns kQuarkAlgorithms = "awq smooth autosmoothquant gptq gptaq qronos autoround";

// These arrays say how to round activations or the KV cache.
constexpr Patterns kActivationArrays =
    "*input_scale *input_global_scale *input_zero_point *input_scale_ub *output_scale "
    "*output_zero_point *activation_scale *.activation_global_scale_bits *.qscale_act *.act_scales "
    "*.q_scale *.k_scale *.v_scale *.kv_scale *.prob_scale *.q_zero_point *.k_zero_point "
    "*.v_zero_point *.k_global_scale *.v_global_scale *.k_proj.k_bias *.v_proj.v_bias "
    "*_quantizer._amax";
// A model computes these from its configuration.
constexpr Patterns kRecomputedArrays =
    "rope_freqs.weight rope_factors_long.weight rope_factors_short.weight *inv_freq *.cos_cached "
    "*.sin_cached *.position_ids *.masked_bias *.causal_mask *.weight_shape";

// More would tell the user nothing, and a hostile file can hold millions.
constexpr std::size_t kMostProblems = 16;

bool is_off(Json value) {
  bool is_empty = value.is_object() || value.is_array();
  value.for_each_member([&](std::string_view, Json) { is_empty = false; });
  value.for_each_item([&](Json) { is_empty = false; });
  return is_empty || value.is_null() || value.boolean() == false || value.text() == "\"\"" ||
         equal_ignoring_case(value.text(), "\"none\"");
}

bool is_mlx_layer(Json value) { return !value["bits"].is_null() && !value["group_size"].is_null(); }

bool is_filled_with(const Tensor& tensor, float wanted) {
  if (tensor.format().is_quantized() || tensor.format().name() == "c64") return false;
  const PackedMatrix matrix = packed_matrix(tensor);
  std::vector<float> values(tensor.size() == 0 ? 0 : matrix.columns);
  for (std::int64_t row = 0; row < matrix.rows && !values.empty(); ++row) {
    tensor.format().codec().decode_row(matrix, row, values);
    if (std::ranges::count(values, wanted) != matrix.columns) return false;
  }
  return true;
}

class Survey {
 public:
  explicit Survey(Unknowns& unknowns) : unknowns_(unknowns) {}

  void look_at(Json object) {
    const Settings settings(object);
    check_values(settings);
    for (const auto& [key, value] : settings.members()) {
      // MLX lists single layers by their paths, among its settings.
      const bool is_layer =
          !is_listed(key) && (method_.empty() || contains(key, ".")) &&
          (value.text() == "true" ? matches_any(key, "*.* *embed*") : is_mlx_layer(value));
      if (is_layer || matches_any(key, "weights quantization lm_head")) {
        look_at(value);
      } else if (matches_any(key, "dynamic extra_config config_groups quantized_layers")) {
        value.for_each_member([&](std::string_view, Json layers) { look_at(layers); });
      } else if (!is_listed(key) && !is_off(value)) {
        report(fmt::format("the quantisation setting {}, which is {},", quote(key),
                           quote(value.string())));
      }
    }
  }

 private:
  static bool is_listed(std::string_view key) {
    return std::ranges::any_of(std::array{kReadSettings, kRedundantSettings, kActivationSettings,
                                          kKernelSettings, kProvenanceSettings},
                               [&](Patterns list) { return matches_any(key, list); });
  }

  void report(const std::string& subject) {
    std::vector<std::string>& problems = unknowns_.problems;
    const std::string problem = subject + " is not implemented";
    if (problems.size() < kMostProblems && std::ranges::count(problems, problem) == 0)
      problems.push_back(problem);
  }

  /// Reports a value that is not among the `known` ones, and gives its description.
  std::string expect(const Settings& settings, Settings::Keys keys, Patterns known) {
    const std::string word = settings.word(keys);
    if (word.empty() || matches_any(word, known)) return {};
    const std::string subject = fmt::format("{} {}", *keys.begin(), quote(word));
    report(subject);
    return subject;
  }

  void expect_layout(const Settings& settings, std::string_view key, Patterns known) {
    const std::string subject = expect(settings, {key}, known);
    if (unknowns_.layout.empty()) unknowns_.layout = subject;
  }

  void check_values(const Settings& settings) {
    expect(settings, {"quant_method", "method"}, kMethods);
    if (method_.empty()) method_ = settings.word({"quant_method", "method"});
    // The readers of GPTQ and AWQ judge their own formats.
    if (method_.starts_with("compressed"))
      expect_layout(settings, "format", kCompressedTensorsFormats);
    expect_layout(settings, "type", "int float");
    expect_layout(settings, "quant_algo", kModelOptAlgorithms);
    expect_layout(settings, "packing_format", kAutoRoundPackings);
    expect_layout(settings, "data_type", kAutoRoundTypes);
    expect_layout(settings, "expert_dtype", "fp8");
    expect_layout(settings, "mode", "affine");
    expect_layout(settings, "weight_scale_semantics", "inverse");
    expect_layout(Settings(settings.value({"sparsity_config"})), "format", "dense");
    settings.value({"algo_config"}).for_each_item([&](Json step) {
      const std::string name = lower_case(step["name"].string());
      if (!matches_any(name, kQuarkAlgorithms)) report("the algo_config " + quote(name));
    });
    settings.value({"transform_config"})["config_groups"].for_each_member(
        [&](std::string_view name, Json scheme) { check_transform(name, scheme); });
  }

  // compressed-tensors folds a transform into the weights at two of its locations, unless it is
  // being trained. At all others it runs with the model.
  void check_transform(std::string_view name, Json scheme) {
    const bool is_trained = !is_off(scheme["requires_grad"]);
    scheme["apply"].for_each_item([&](Json step) {
      const std::string location = lower_case(step["location"].string());
      if (!is_trained && matches_any(location, "weight_input weight_output")) return;
      report(fmt::format("the transform_config's {} transform {}, at the location {},",
                         quote(scheme["type"].string()), quote(name), quote(location)));
    });
  }

  Unknowns& unknowns_;
  std::string method_;
};

}  // namespace

void Unknowns::add(Json settings) { Survey(*this).look_at(settings); }

bool is_harmless(std::string_view name, const std::optional<Tensor>& tensor) {
  if (matches_any(name, kActivationArrays) || matches_any(name, kRecomputedArrays)) return true;
  if (!tensor) return false;
  // GPT-2 and its kin saved their causal masks under the name of a bias.
  if (name.ends_with(".bias") && tensor->shape().size() == 4) return true;
  if (matches_any(name, "*.bias *.weight_zero_point")) return is_filled_with(*tensor, 0);
  return name.ends_with(".scales") && tensor->shape().size() == 1 && is_filled_with(*tensor, 1);
}

bool is_quantization_parameter(std::string_view name) {
  return matches_any(
      name,
      "*weight_scale *weight_scales *weight_scale_2 *_scale_inv *weight_global_scale "
      "*weight_zero_point *weight_g_idx *weight_codebook *.qzeros *.g_idx "
      "*pre_quant_scale *.smooth_scale *.channel_scales");
}

}  // namespace subtile::io
