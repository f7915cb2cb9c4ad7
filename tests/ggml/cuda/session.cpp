#include "ggml/cuda/session.hpp"

#include <cstdint>
#include <cstdio>
#include <memory>

namespace subtile::ggml::testing {

/// llama.cpp attends to multiples of 256 cells, so a sequence that grows past that gets a new
/// graph.
constexpr int kCellsInSequence = 512;

Session::Session(const std::string& path, const Settings& settings, ggml_backend_dev_t device) {
  ggml_backend_dev_t devices[] = {device, nullptr};
  const llama_model_tensor_buft_override experts[] = {{"_exps", ggml_backend_cpu_buffer_type()},
                                                      {}};
  llama_model_params loading = llama_model_default_params();
  loading.devices = devices;
  loading.n_gpu_layers = settings.gpu_layers;
  loading.load_mode = settings.maps_file ? LLAMA_LOAD_MODE_MMAP : LLAMA_LOAD_MODE_NONE;
  if (settings.keeps_experts_on_cpu) loading.tensor_buft_overrides = experts;
  model_.reset(llama_model_load_from_file(path.c_str(), loading));
  require(model_ != nullptr, "load the model");

  llama_context_params running = llama_context_default_params();
  running.n_ctx = kSequences * kCellsInSequence;
  running.n_seq_max = kSequences;
  running.n_threads = running.n_threads_batch = 1;
  running.flash_attn_type =
      settings.has_flash_attention ? LLAMA_FLASH_ATTN_TYPE_ENABLED : LLAMA_FLASH_ATTN_TYPE_DISABLED;
  running.type_k = settings.cache;
  running.type_v = settings.has_flash_attention ? settings.cache : GGML_TYPE_F16;
  running.kv_unified = settings.has_unified_cache;
  context_.reset(llama_init_from_model(model_.get(), running));
  require(context_ != nullptr, "make a context");

  if (settings.lora_path.empty()) return;
  lora_.reset(llama_adapter_lora_init(model_.get(), settings.lora_path.c_str()));
  llama_adapter_lora* adapter = lora_.get();
  float scale = 1;
  require(adapter != nullptr && llama_set_adapters_lora(context_.get(), &adapter, 1, &scale) == 0,
          "load the adapter");
}

void Session::decode(int sequences, int tokens) {
  llama_context* const context = context_.get();
  const int vocabulary = llama_vocab_n_tokens(llama_model_get_vocab(model_.get()));
  const std::unique_ptr<llama_batch_ext, decltype(&llama_batch_ext_free)> batch(
      llama_batch_ext_init(context), llama_batch_ext_free);
  for (int sequence = 0; sequence < sequences; ++sequence) {
    llama_pos position = llama_memory_seq_pos_max(llama_get_memory(context), sequence);
    for (int token = 0; token < tokens; ++token) {
      const auto id = (logits_.size() * 7 + sequence * 101 + token * 37) % vocabulary;
      const int index = llama_batch_ext_add_token(batch.get(), sequence, id);
      ++position;
      llama_batch_ext_set_pos(batch.get(), index, &position);
      llama_batch_ext_set_output_logits(batch.get(), index, true);
    }
  }
  require(llama_process(context, LLAMA_PROCESS_TYPE_DECODE, batch.get()) == 0, "decode a batch");
  for (int index = 0; index < sequences * tokens; ++index) {
    const float* const row = llama_get_logits_ith(context, index);
    logits_.emplace_back(row, row + vocabulary);
  }
}

void Session::shift() {
  llama_memory_t memory = llama_get_memory(context_.get());
  if (llama_model_is_recurrent(model_.get()) || !llama_memory_can_shift(memory)) return;
  llama_memory_seq_rm(memory, 0, 2, 12);
  llama_memory_seq_add(memory, 0, 12, -1, -10);
}

void Session::save_and_restore() {
  llama_context* const context = context_.get();
  std::vector<std::uint8_t> state(llama_state_seq_get_size(context, 0));
  require(llama_state_seq_get_data(context, state.data(), state.size(), 0) > 0, "save a sequence");
  llama_memory_clear(llama_get_memory(context), true);
  require(llama_state_seq_set_data(context, state.data(), state.size(), 0) > 0,
          "restore a sequence");
}

void start_llama() {
  [[maybe_unused]] static const bool is_started = [] {
    llama_log_set(
        [](ggml_log_level level, const char* text, void*) {
          if (level == GGML_LOG_LEVEL_ERROR) std::fputs(text, stderr);
        },
        nullptr);
    ggml_backend_load_all_from_path(SUBTILE_LLAMA_PROGRAMS);
    llama_backend_init();
    return true;
  }();
}

}  // namespace subtile::ggml::testing
