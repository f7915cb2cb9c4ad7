#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include <subtile/detail/export.hpp>
#include <subtile/format.hpp>
#include <subtile/model.hpp>

namespace subtile {

/// What a conversion did with one tensor.
struct ConvertedTensor {
  /// Its name in both models.
  std::string name;
  /// As written, so after any `permute`.
  Extents shape;
  /// The names of the format that it had, and of the one that it has now.
  std::string source_format;
  std::string format;
  /// What it takes in the output, scales included.
  std::int64_t bytes = 0;
  /// ‖written − source‖ / ‖source‖. Zero only if no value changed.
  double error = 0;
  /// Why it does not have the format that was asked for. Empty if it has.
  std::string note;
};

/// How `convert` changes a model. Set its fields by name: later versions add more.
struct ConvertOptions {
  /// The format of every tensor that it suits. Without one, values stay as they are, in their own
  /// format where the container has it and as f32 where it does not.
  std::optional<Format> format = {};
  /// The tensors to write. Empty means all.
  std::vector<std::string> tensors = {};
  /// A new order of dimensions, as in `Tensor::permute`, for each tensor that has so many. Empty
  /// keeps the order.
  std::vector<int> permute = {};
  /// Called as each tensor is written, with the number done and the number in all.
  std::function<void(const ConvertedTensor&, std::int64_t, std::int64_t)> progress = {};
  /// In place of `format`, one of `mixtures()`: each matrix of a GGUF model gets the type that
  /// llama-quantize gives it. A name that is also a format's, such as `q4_0`, stands for that one
  /// format unless a whole GGUF model is written as GGUF.
  std::string mixture = {};
  /// Whether every matrix gets the mixture's main format.
  bool pure = false;
  /// The path of an importance matrix that llama-imatrix wrote for this model, in either form.
  std::string imatrix = {};
  /// Called in place of `quantize` for each tensor whose format changes, in the model's order.
  /// Where it is set, a mixture has the types that it has under an importance matrix.
  std::function<Tensor(const std::string& name, const Tensor& source, const Format& format)>
      quantizer = {};
  /// Whether only to check the request and report each tensor's format and size. Nothing is
  /// written, and `error` is 0.
  bool dry_run = false;
};

/// The names of llama-quantize's mixtures whose types can all be written, in lower case.
SUBTILE_API std::vector<std::string> mixtures();

/// Writes a model, a tensor at a time, to a `.gguf`, `.safetensors` or `.npy` file, or, for a path
/// with none of those extensions, to a folder: bitsandbytes' for NF4, and otherwise
/// compressed-tensors'. The output appears whole or not at all, and may replace the model's file.
SUBTILE_API std::vector<ConvertedTensor> convert(const Model& model, const std::string& path,
                                                 const ConvertOptions& options = {});

}  // namespace subtile
