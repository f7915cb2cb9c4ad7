#pragma once

// Runs a model in llama.cpp.

#include <llama-cpp.h>

#include <stdexcept>
#include <string>
#include <vector>

namespace subtile::ggml::testing {

inline void require(bool condition, const char* action) {
  if (!condition) throw std::runtime_error(std::string("llama.cpp could not ") + action);
}

struct Settings {
  bool has_flash_attention = true;
  ggml_type cache = GGML_TYPE_F16;
  int gpu_layers = 99;
  bool keeps_experts_on_cpu = false;
  std::string lora_path = {};
  bool maps_file = true;
  bool has_unified_cache = false;
};

using Logits = std::vector<float>;

/// A model and a context, on one device or else on the CPU alone.
class Session {
 public:
  static constexpr int kSequences = 4;

  Session(const std::string& path, const Settings& settings, ggml_backend_dev_t device);

  /// Adds `tokens` tokens to each of the first `sequences`, and keeps the logits of all of them.
  void decode(int sequences, int tokens);
  /// Drops some early tokens of the first sequence and moves the rest down, if the model can.
  void shift();
  /// Saves the first sequence, clears it and reads it back.
  void save_and_restore();

  const std::vector<Logits>& logits() const { return logits_; }

 private:
  llama_model_ptr model_;
  llama_adapter_lora_ptr lora_;
  llama_context_ptr context_;
  std::vector<Logits> logits_;
};

/// Loads ggml's own back ends, and keeps its log to errors.
void start_llama();

}  // namespace subtile::ggml::testing
