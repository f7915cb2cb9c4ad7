#pragma once

// llama-quantize's mixtures: a name such as Q4_K_M stands for one type for most matrices, and more
// bits for those that a model is most sensitive to.

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>

#include <subtile/model.hpp>

namespace subtile {

struct Mixture {
  std::string_view name;
  /// The format of the matrices that no rule picks out.
  std::string_view base;
  /// llama.cpp's `llama_ftype`, which a file gives as `general.file_type`.
  std::uint32_t file_type;
};

/// The name may be in any letter case. Null if there is none.
const Mixture* find_mixture(std::string_view name);

/// Whether llama.cpp multiplies by such a tensor, and so takes it in any type. The others are
/// added, scaled or convolved by, or are small and sensitive, as routers are.
bool is_gguf_matrix(std::string_view architecture, std::string_view name, const Extents& shape);

/// The format of each of a GGUF model's matrices, before any `fallback_of` it. `is_calibrated` is
/// whether there is an importance matrix, which changes the choice in the first blocks.
std::unordered_map<std::string, Format> formats_in_mixture(const Mixture& mixture,
                                                           const Model& model, bool is_calibrated);

/// For a format with blocks of 256, the one with blocks of 32 that takes its place in rows of other
/// lengths.
std::optional<Format> fallback_of(const Format& format);

}  // namespace subtile
