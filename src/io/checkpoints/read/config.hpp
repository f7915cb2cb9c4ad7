#pragma once

#include <array>
#include <bitset>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include <subtile/tensor.hpp>

#include "io/checkpoints/read/vocabulary.hpp"
#include "io/json.hpp"

namespace subtile::io {

/// The files of a model folder that can say how it is quantised. Earlier ones take precedence.
inline constexpr std::array<std::string_view, 4> kConfigNames = {
    "config.json", "quantize_config.json", "quant_config.json", "hf_quant_config.json"};

/// The quantisation settings inside a model's `config.json`, or null.
Json quantization_section(Json model_config);

/// What a model's configuration says that its arrays cannot. Words are in lower case, and what the
/// configuration leaves out is empty or zero.
struct QuantizationConfig {
  /// Takes in one file's settings. Throws if a value is of the wrong kind.
  void add(Json object);

  /// Why a configuration file could not be read.
  std::string problem;
  /// Whether there were any settings.
  bool is_present = false;
  Unknowns unknowns;
  /// For AutoRound, the method whose arrays it writes.
  std::string method;
  /// Every value of `checkpoint_format` and `format`.
  std::set<std::string> formats;
  /// AWQ's layout, or the release of compressed-tensors.
  std::string version;
  std::string pack_type;
  /// ModelOpt's `quant_algo`.
  std::string algorithm;
  /// From `LoadOptions`.
  int gptq_version = 0;
  /// Whether ModelOpt went over the file again after exporting it, which can reorder scales.
  bool was_postprocessed = false;

  std::int64_t bits = 0;
  bool has_act_order = false;
  /// Every group size that some layer may have.
  std::set<std::int64_t> groups;
  /// The rows and columns that share a scale in block FP8.
  std::set<Extents> blocks;
  /// Whether FP8 codes are divided by their `weight_scale_inv`, where DeepSeek's are multiplied.
  bool has_inverse_scales = false;

  /// The integer widths that compressed-tensors' groups have, without and with zero points.
  std::bitset<9> symmetric_bits;
  std::bitset<9> asymmetric_bits;
  /// The width of each layer that the configuration names in full.
  std::map<std::string, int, std::less<>> bits_of_target;

  struct MlxSettings {
    std::int64_t bits = 0;
    std::int64_t group = 0;
  };
  /// MLX's settings for the model, and those of the layers that have their own.
  MlxSettings mlx_default;
  std::map<std::string, MlxSettings, std::less<>> mlx_layers;
};

}  // namespace subtile::io
