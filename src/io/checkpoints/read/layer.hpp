#pragma once

// A quantised layer in safetensors is several arrays whose names share a prefix. Each reader below
// knows one family's names and shapes, and gives the layer's weight as one tensor over those bytes.
// A reader throws where it cannot be sure of the layout.

#include <initializer_list>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "formats/encoding.hpp"
#include "io/checkpoints/read/config.hpp"
#include "io/containers/stored_array.hpp"

namespace subtile::io {

/// A model's arrays by name, and which of them a layer has taken.
class ArrayPool {
 public:
  /// Throws if a name occurs twice.
  explicit ArrayPool(const std::vector<StoredArray>& arrays);

  bool contains(std::string_view name) const { return positions_.contains(name); }
  /// Null if there is none.
  const StoredArray* take(std::string_view name);
  bool is_taken(std::size_t position) const { return is_taken_[position]; }

 private:
  const std::vector<StoredArray>& arrays_;
  std::unordered_map<std::string_view, std::size_t> positions_;
  std::vector<bool> is_taken_;
};

/// The arrays under one prefix.
class Layer {
 public:
  Layer(ArrayPool& pool, std::string_view prefix, const QuantizationConfig& config)
      : pool_(pool), prefix_(prefix), config_(config) {}

  const std::string& prefix() const { return prefix_; }
  /// Throws if the configuration could not be read.
  const QuantizationConfig& config() const;

  bool has(std::string_view suffix) const { return pool_.contains(prefix_ + std::string(suffix)); }
  /// These make the array a part of the weight. If it is absent, one gives null and the other
  /// throws.
  const StoredArray* take_if_present(std::string_view suffix);
  const StoredArray& take(std::string_view suffix);

  /// The size of all that has been taken.
  std::int64_t bytes() const { return bytes_; }

 private:
  ArrayPool& pool_;
  std::string prefix_;
  const QuantizationConfig& config_;
  std::int64_t bytes_ = 0;
};

/// Throws, saying what was `expected` of the array.
[[noreturn]] void refuse_array(const StoredArray& array, std::string_view expected);
/// Throws unless the array has that type and shape.
void expect_array(const StoredArray& array, std::string_view type, const Extents& shape);
/// Throws unless the array has that type and is a matrix, or a stack of them, that is not empty.
void expect_matrices(const StoredArray& array, std::string_view type);

/// The shape with another last extent.
Extents with_columns(Extents shape, std::int64_t columns);

/// The type of an array of scales. Throws unless it is f16, bf16 or f32.
Scales float_scales(const StoredArray& scales);

/// How many of `columns` share each of `groups` scales, or `kWholeRow`. The count alone does not
/// settle that, since the last group may be short: it takes the configuration, or a power of two.
std::int64_t group_size(std::int64_t columns, std::int64_t groups,
                        const QuantizationConfig& config);

/// The same for scales that lie like the rows of a weight of that shape, or `kWholeTensor`.
std::int64_t group_of_scales(const Extents& shape, const StoredArray& scales,
                             const QuantizationConfig& config);

/// FP4 from codes `[..., N, K/2]` and their scales.
Tensor mxfp4_weight(const StoredArray& codes, const StoredArray& scales);
Tensor nvfp4_weight(std::string_view format, const StoredArray& codes, const StoredArray& scales,
                    const StoredArray& global_scale);

// The prefix is the layer's name.
Tensor read_gptq_or_awq(Layer& layer);
Tensor read_compressed_tensors(Layer& layer);
Tensor read_mlx(Layer& layer);
// The prefix ends just before `blocks` and `scales`.
Tensor read_gpt_oss(Layer& layer);
// The prefix is the name of the codes.
Tensor read_bitsandbytes(Layer& layer);
/// FP8 or int8 codes, or ModelOpt's FP4, with their scales.
Tensor read_scaled(Layer& layer, const StoredArray& codes, const StoredArray& scales);

}  // namespace subtile::io
