#pragma once

// Small random models of real architectures, as GGUF files.

#include <ggml.h>

#include <string>

namespace subtile::ggml::testing {

struct ModelShape {
  std::string architecture = "llama";
  int experts = 0;
  int head_size = 64;
  ggml_type type = GGML_TYPE_Q4_0;
  /// Of v and the down projection, to which llama-quantize's mixtures give more bits.
  ggml_type finer_type = type;
  /// Multiplies the weight of the norm before each feed-forward layer.
  float ffn_gain = 1;
};

/// The same shape gives the same file.
void write_model(const ModelShape& shape, const std::string& path);

/// An adapter for that model.
void write_lora(const ModelShape& shape, const std::string& path);

/// Copies any model, with its values in f32.
void write_dequantised(const std::string& source, const std::string& path);

}  // namespace subtile::ggml::testing
