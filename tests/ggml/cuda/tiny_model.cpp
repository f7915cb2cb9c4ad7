#include "ggml/cuda/tiny_model.hpp"

#include <ggml-cpp.h>
#include <gguf.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <utility>
#include <vector>

#include "ggml/cuda/session.hpp"

namespace subtile::ggml::testing {
namespace {

constexpr int kHeads = 4;
constexpr int kCacheHeads = 2;
constexpr int kLayers = 3;
constexpr int kVocabulary = 320;
constexpr int kContext = 256;

class Writer {
 public:
  explicit Writer(const ModelShape& shape) : shape_(shape) {
    gguf_set_val_str(file_.get(), "general.architecture", shape.architecture.c_str());
  }

  void write_model(const char* path) {
    add_keys();
    add_matrix("token_embd.weight", {width_, kVocabulary}, shape_.type, 1);
    if (is("gpt2")) add_matrix("position_embd.weight", {width_, kContext}, shape_.type, 1);
    add_norm("output_norm", width_);
    add_linear("output", width_, kVocabulary, shape_.finer_type, false);
    for (int layer = 0; layer < kLayers; ++layer) {
      const std::string block = "blk." + std::to_string(layer) + ".";
      add_norm(block + "attn_norm", width_);
      if (is("mamba")) {
        add_state_space(block);
      } else {
        add_attention(block);
        add_feed_forward(block);
      }
    }
    require(gguf_write_to_file(file_.get(), path, false), "write a file");
  }

  void write_lora(const char* path) {
    add_lora();
    require(gguf_write_to_file(file_.get(), path, false), "write a file");
  }

 private:
  static constexpr int kStates = 16;
  static constexpr int kStepRank = 32;
  static constexpr int kTaps = 4;

  bool is(const char* prefix) const { return shape_.architecture.starts_with(prefix); }

  void add_keys() {
    const auto key = [&](const char* name) { return shape_.architecture + "." + name; };
    const std::pair<const char*, int> counts[] = {
        {"vocab_size", kVocabulary},
        {"context_length", kContext},
        {"block_count", kLayers},
        {"embedding_length", width_},
        {"feed_forward_length", is("mamba") ? 0 : hidden_},
        {"expert_feed_forward_length", hidden_},
        {"expert_count", shape_.experts},
        {"expert_used_count", shape_.experts / 4},
        {"attention.head_count", is("mamba") ? 0 : kHeads},
        {"attention.head_count_kv", is("mamba") ? 0 : kCacheHeads},
        {"attention.key_length", shape_.head_size},
        {"attention.value_length", shape_.head_size},
        {"ssm.conv_kernel", kTaps},
        {"ssm.inner_size", 2 * width_},
        {"ssm.state_size", kStates},
        {"ssm.time_step_rank", kStepRank}};
    gguf_context* const file = file_.get();
    for (const auto& [name, count] : counts) gguf_set_val_u32(file, key(name).c_str(), count);
    gguf_set_val_str(file, "tokenizer.ggml.model", "none");
    gguf_set_val_f32(file, key("attention.layer_norm_rms_epsilon").c_str(), 1e-5F);
    gguf_set_val_f32(file, key("attention.layer_norm_epsilon").c_str(), 1e-5F);
    if (is("gemma3") || is("gpt-oss"))
      gguf_set_val_u32(file, key("attention.sliding_window").c_str(), 24);
    if (is("gemma3")) gguf_set_val_f32(file, key("final_logit_softcapping").c_str(), 3);
    if (is("gpt-oss")) {
      gguf_set_val_str(file, key("rope.scaling.type").c_str(), "yarn");
      gguf_set_val_f32(file, key("rope.scaling.factor").c_str(), 4);
      gguf_set_val_u32(file, key("rope.scaling.original_context_length").c_str(), kContext / 4);
    }
  }

  void add_attention(const std::string& block) {
    const int queries = kHeads * shape_.head_size;
    const int keys = kCacheHeads * shape_.head_size;
    const bool has_bias = is("qwen2") || is("gpt");
    if (is("gpt2")) {
      add_linear(block + "attn_qkv", width_, queries + 2 * keys, shape_.type, true);
    } else {
      add_linear(block + "attn_q", width_, queries, shape_.type, has_bias);
      add_linear(block + "attn_k", width_, keys, shape_.type, has_bias);
      add_linear(block + "attn_v", width_, keys, shape_.finer_type, has_bias);
    }
    add_linear(block + "attn_output", queries, width_, shape_.type, is("gpt"));
    if (is("qwen3") || is("gemma3")) {
      add_norm(block + "attn_q_norm", shape_.head_size);
      add_norm(block + "attn_k_norm", shape_.head_size);
    }
    if (is("gemma3") || is("gpt-oss")) add_norm(block + "post_attention_norm", width_);
    if (is("gpt-oss")) add_matrix(block + "attn_sinks.weight", {kHeads}, GGML_TYPE_F32, 2);
    if (is("llama") && block == "blk.0.") {
      add_matrix("rope_freqs.weight", {shape_.head_size / 2}, GGML_TYPE_F32, 0.5F, 2);
    }
  }

  void add_feed_forward(const std::string& block) {
    if (!is("gpt-oss")) add_norm(block + "ffn_norm", width_, shape_.ffn_gain);
    if (is("gemma3")) add_norm(block + "post_ffw_norm", width_);
    const auto add_projections = [&](const std::string& suffix, int experts) {
      const ggml_type type = is("gpt-oss") ? GGML_TYPE_MXFP4 : shape_.type;
      const ggml_type down_type = is("gpt-oss") ? type : shape_.finer_type;
      if (!is("gpt2"))
        add_linear(block + "ffn_gate" + suffix, width_, hidden_, type, is("gpt"), experts);
      add_linear(block + "ffn_up" + suffix, width_, hidden_, type, is("gpt"), experts);
      add_linear(block + "ffn_down" + suffix, hidden_, width_, down_type, is("gpt"), experts);
    };
    if (shape_.experts == 0) return add_projections("", 1);
    add_linear(block + "ffn_gate_inp", width_, shape_.experts, GGML_TYPE_F32, is("gpt"));
    add_projections("_exps", shape_.experts);
    if (is("qwen2moe")) {
      add_linear(block + "ffn_gate_inp_shexp", width_, 1, GGML_TYPE_F32, false);
      add_projections("_shexp", 1);
    }
  }

  void add_state_space(const std::string& block) {
    const int inner = 2 * width_;
    add_linear(block + "ssm_in", width_, 2 * inner, shape_.type, false);
    add_linear(block + "ssm_conv1d", kTaps, inner, GGML_TYPE_F32, true);
    add_linear(block + "ssm_x", inner, kStepRank + 2 * kStates, shape_.type, false);
    add_linear(block + "ssm_dt", kStepRank, inner, GGML_TYPE_F32, true);
    add_matrix(block + "ssm_a", {kStates, inner}, GGML_TYPE_F32, 0.2F, -1);
    add_matrix(block + "ssm_d", {inner}, GGML_TYPE_F32, 1);
    add_linear(block + "ssm_out", inner, width_, shape_.type, false);
  }

  void add_lora() {
    constexpr int kRank = 8;
    gguf_set_val_str(file_.get(), "general.type", "adapter");
    gguf_set_val_str(file_.get(), "adapter.type", "lora");
    gguf_set_val_f32(file_.get(), "adapter.lora.alpha", kRank);
    const int experts = std::max(shape_.experts, 1);
    const auto add_factors = [&](const std::string& name, int inputs, int outputs, int count) {
      add_matrix(name + ".weight.lora_a", {inputs, kRank, count}, GGML_TYPE_F16, 0.06F);
      add_matrix(name + ".weight.lora_b", {kRank, outputs, count}, GGML_TYPE_F16, 0.2F);
    };
    for (const std::string block : {"blk.0.", "blk.2."}) {
      add_factors(block + "attn_q", width_, kHeads * shape_.head_size, 1);
      add_factors(block + (experts > 1 ? "ffn_up_exps" : "ffn_up"), width_, hidden_, experts);
      add_factors(block + (experts > 1 ? "ffn_down_exps" : "ffn_down"), hidden_, width_, experts);
    }
  }

  void add_norm(const std::string& name, int columns, float gain = 1) {
    add_matrix(name + ".weight", {columns}, GGML_TYPE_F32, 0.2F * gain, gain);
    if (is("gpt2")) add_matrix(name + ".bias", {columns}, GGML_TYPE_F32, 0.3F);
  }

  void add_linear(const std::string& name, int inputs, int outputs, ggml_type type, bool has_bias,
                  int experts = 1) {
    add_matrix(name + ".weight", {inputs, outputs, experts}, type, 1 / std::sqrt(float(inputs)));
    if (has_bias) add_matrix(name + ".bias", {outputs, experts}, GGML_TYPE_F32, 0.3F);
  }

  void add_matrix(const std::string& name, std::vector<std::int64_t> extents, ggml_type type,
                  float deviation, float mean = 0) {
    extents.resize(3, 1);
    const std::int64_t rows = extents[1] * extents[2];
    std::vector<float> values(extents[0] * rows);
    for (float& value : values) {
      state_ = state_ * 6364136223846793005U + 1442695040888963407U;
      value = mean + deviation * std::sqrt(12.F) * (float(state_ >> 40) / (1 << 24) - 0.5F);
    }
    ggml_tensor* tensor = ggml_new_tensor(tensors_.get(), type, 3, extents.data());
    ggml_set_name(tensor, name.c_str());
    const std::vector<float> importance(extents[0], 1);
    ggml_quantize_chunk(type, values.data(), tensor->data, 0, rows, extents[0],
                        ggml_quantize_requires_imatrix(type) ? importance.data() : nullptr);
    gguf_add_tensor(file_.get(), tensor);
  }

  const ModelShape& shape_;
  /// gpt-oss's real width is no multiple of a tile either.
  int width_ = is("gpt-oss") ? 288 : 256;
  int hidden_ = shape_.experts > 0 ? width_ : 2 * width_;
  std::uint64_t state_ = 1;
  gguf_context_ptr file_{gguf_init_empty()};
  ggml_context_ptr tensors_{ggml_init({.mem_size = 96 << 20})};
};

}  // namespace

void write_model(const ModelShape& shape, const std::string& path) {
  Writer(shape).write_model(path.c_str());
}

void write_lora(const ModelShape& shape, const std::string& path) {
  Writer(shape).write_lora(path.c_str());
}

void write_dequantised(const std::string& source, const std::string& path) {
  ggml_context* loaded = nullptr;
  const gguf_context_ptr input(gguf_init_from_file(source.c_str(), {.ctx = &loaded}));
  require(input != nullptr, "read a file");
  const ggml_context_ptr stored(loaded);
  const std::int64_t count = gguf_get_n_tensors(input.get());
  const ggml_context_ptr headers(
      ggml_init({.mem_size = count * ggml_tensor_overhead(), .no_alloc = true}));
  const gguf_context_ptr output(gguf_init_empty());
  gguf_set_kv(output.get(), input.get());
  std::vector<std::vector<float>> values(count);
  for (std::int64_t index = 0; index < count; ++index) {
    ggml_tensor* tensor = ggml_get_tensor(loaded, gguf_get_tensor_name(input.get(), index));
    if (tensor->type != GGML_TYPE_F32) {
      std::vector<float>& own = values[index];
      own.resize(ggml_nelements(tensor));
      ggml_get_type_traits(tensor->type)->to_float(tensor->data, own.data(), std::ssize(own));
      tensor = ggml_set_name(
          ggml_new_tensor(headers.get(), GGML_TYPE_F32, GGML_MAX_DIMS, tensor->ne), tensor->name);
      tensor->data = own.data();
    }
    gguf_add_tensor(output.get(), tensor);
  }
  require(gguf_write_to_file(output.get(), path.c_str(), false), "write a file");
}

}  // namespace subtile::ggml::testing
