#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <subtile/detail/export.hpp>
#include <subtile/tensor.hpp>

namespace subtile {

/// What a model's headers say about one tensor.
struct TensorInfo {
  /// As the file spells it, so it can hold any bytes. Pass it through `printable` to show it.
  std::string name;
  /// Row-major, whatever the file's order.
  Extents shape;
  /// A format's name, or the file's own word for a type that is not known here.
  std::string format;
  /// What it takes in the file, scales included. Zero where the type is not known.
  std::int64_t bytes = 0;
  /// Why the tensor cannot be read. Empty if it can.
  std::string problem;
};

/// One setting of a model: a GGUF key, a safetensors `__metadata__` entry, or a key of
/// `config.json`.
struct MetadataEntry {
  /// As the file spells it.
  std::string key;
  /// The value as JSON text, in ASCII.
  std::string json;
};

namespace detail {
struct ModelState;
}

/// Named tensors in memory-mapped files. Copies share the mapping, and any number of threads may
/// use a model at once. A call that reads a file which has since been changed in place throws.
class SUBTILE_API Model {
 public:
  /// A read-only view on the CPU, which keeps its file mapped. The name may be in another letter
  /// case if only one tensor fits. Throws if the tensor has a `problem`, or, naming the near ones,
  /// if there is no such name.
  Tensor operator[](std::string_view name) const;
  /// What the headers say of the tensor that `[]` finds, even if it cannot be read.
  const TensorInfo& info(std::string_view name) const;
  /// Whether `info` would find the name.
  bool contains(std::string_view name) const;
  /// The tensor of a model that has just one, as an npy file does. Throws for any other model.
  Tensor only_tensor() const;

  /// Every tensor, in the files' order. A weight that is stored as several arrays is one tensor,
  /// named `<layer>.weight`.
  const std::vector<TensorInfo>& tensors() const;
  /// `gguf`, `safetensors` or `npy`.
  const std::string& container() const;
  /// The files that hold the tensors.
  const std::vector<std::string>& files() const;
  /// Builds the list on each call; with a tokenizer in it, it takes megabytes.
  std::vector<MetadataEntry> metadata() const;

  /// Why running these tensors would not give the model's results: a sentence for each method,
  /// setting or array that is not implemented, and for each tensor that cannot be read.
  std::vector<std::string> problems() const;
  /// Whether the model gives the same results without that tensor, as without a bias of zeros or
  /// the scale of an activation.
  bool is_harmless(std::string_view name) const;
  /// What a program calls before it runs the model. Throws if there are `problems`, if one of the
  /// tensors that the program leaves `unused` is not harmless, or if a GGUF's keys contradict
  /// `config`, which is the text of a Transformers configuration.
  void check(const std::vector<std::string>& unused = {}, std::string_view config = {}) const;

  // For the library's own use, like all that names a `detail` type.
  explicit Model(std::shared_ptr<const detail::ModelState> state) : state_(std::move(state)) {}
  const detail::ModelState& state() const { return *state_; }

 private:
  std::shared_ptr<const detail::ModelState> state_;
};

/// What `load` takes beside the path. Set its fields by name: later versions add more.
struct LoadOptions {
  /// 1 if a GPTQ model stores each zero point less one, 2 if it stores it as it is, and 0 to
  /// follow the model's configuration.
  int gptq_version = 0;
};

/// Opens a GGUF, safetensors or npy file, or a model folder, and reads only headers. A split model
/// opens whole from any one part, its index or its `config.json`.
SUBTILE_API Model load(const std::string& path, const LoadOptions& options = {});

/// A tensor to `save`, under a name that no other in the file has.
struct NamedTensor {
  std::string name;
  Tensor tensor;
};

/// Writes tensors from any device, unchanged, to a `.gguf`, `.safetensors` or `.npy` file. The file
/// appears whole or not at all. Throws if that container cannot hold them.
SUBTILE_API void save(const std::string& path, const std::vector<NamedTensor>& tensors);

/// The same for one tensor, which is named `tensor` in a container that has names.
SUBTILE_API void save(const std::string& path, const Tensor& tensor);

/// Text from a file made safe for a terminal: control codes, direction overrides and bytes that
/// are not UTF-8 become escapes such as `\x1b` and `\u202e`.
SUBTILE_API std::string printable(std::string_view text);

}  // namespace subtile
