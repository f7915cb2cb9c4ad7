#include "ops/convert/convert_choice.hpp"

#include "base/fail.hpp"
#include "formats/ggml/scaled.hpp"
#include "formats/safetensors/layouts.hpp"
#include "io/checkpoints/read/gguf_settings.hpp"
#include "io/text.hpp"
#include "runtime/tensor.hpp"

namespace subtile {
namespace {

using io::Container;

bool holds_floats(const Format& format) {
  return format.is_quantized() || format.name().starts_with('f') || format.name() == "bf16";
}

std::optional<Format> main_format(const ConvertOptions& options) {
  if (options.mixture.empty()) return options.format;
  if (options.format) fail("give a format or a mixture, not both");
  if (const Mixture* mixture = find_mixture(options.mixture)) return mixture->base;
  std::string known;
  for (const std::string& name : mixtures()) known += " " + name;
  fail("unknown mixture {}; the mixtures are{}", io::quote(options.mixture), known);
}

// compressed-tensors' way to hold the tensor's own codes and scales.
Format in_compressed_tensors(const Tensor& tensor) {
  if (const IntegerLayout* layout = integer_layout(tensor.format().codec())) {
    return Format(make_codec(exact_row_layout(*layout, packed_matrix(tensor))));
  }
  return tensor.format().name() == kNvfp4ModelOpt ? kNvfp4Compressed : tensor.format();
}

}  // namespace

ConversionRequest::ConversionRequest(const Model& model, const std::string& path,
                                     const ConvertOptions& options)
    : format_(main_format(options)),
      container_(io::container_of(path, format_)),
      are_tensors_named_(!options.tensors.empty() || model.container() == "npy"),
      architecture_(io::Hyperparameters(model.state().gguf_keys).architecture()) {
  if (format_) {
    if (io::is_folder(container_) && format_->name() == "mxfp4") format_ = kMxfp4Safetensors;
    if (io::is_folder(container_) && format_->name() == "nvfp4") format_ = kNvfp4Compressed;
    // An empty matrix is a whole number of any blocks, so only the format can be objected to.
    const std::string objection = io::objection(container_, {"layer.weight", {0, 0}, *format_});
    if (!objection.empty()) fail("{}; a .safetensors file holds every format", objection);
  }

  // A name such as q4_0 is also a format's, and means the mixture only for a whole GGUF model.
  const Mixture* named = options.pure ? nullptr : find_mixture(options.mixture);
  const bool is_whole_gguf =
      !architecture_.empty() && container_ == Container::kGguf && !are_tensors_named_;
  if (named != nullptr && (named->name != named->base || is_whole_gguf)) {
    if (architecture_.empty()) {
      fail(
          "the mixture {} needs a GGUF model; make one with llama.cpp's convert_hf_to_gguf.py, and "
          "convert that",
          named->name);
    }
    mixture_ = named;
    const bool is_calibrated = !options.imatrix.empty() || options.quantizer;
    formats_in_mixture_ = formats_in_mixture(*named, model, is_calibrated);
  }

  // A GGUF takes its keys along to another, and single tensors in a file are only arrays.
  const bool keeps_keys = model.container() == "gguf" && container_ == Container::kGguf;
  if (io::is_folder(container_) || (options.tensors.empty() && !keeps_keys)) model.check();
  if (io::is_folder(container_)) folder_.emplace(model, options);
}

std::string ConversionRequest::reason_to_keep(const std::string& name, const Tensor& tensor) const {
  if (!format_ || (are_tensors_named_ && mixture_ == nullptr)) return {};
  if (!holds_floats(tensor.format())) return "it does not hold floats";
  const bool is_narrow = !format_->codec().traits().real && format_->name() != "f64";
  // llama.cpp wants its vectors in f32 even beside f16 matrices.
  const bool is_strict =
      mixture_ != nullptr || (container_ == Container::kGguf && format_->name() != "f32");
  if ((is_narrow || is_strict) && tensor.shape().size() < 2) return "it is not a matrix";
  if (is_strict && !is_gguf_matrix(architecture_, name, tensor.shape()))
    return "it is not a linear layer";
  if (is_strict && name == "token_embd.weight" && format_->name() == "nvfp4")
    return "llama.cpp refuses nvfp4 embeddings where they are the output layer too";
  return is_narrow && folder_ ? folder_->reason_to_stay_dense(name) : "";
}

FormatChoice ConversionRequest::fitted_to_rows(const Format& wanted, std::int64_t columns) const {
  if (columns % wanted.block_size() == 0) return {wanted};
  std::string note =
      fmt::format("{} columns are no whole number of blocks of {}", columns, wanted.block_size());
  const std::optional<Format> fallback = fallback_of(wanted);
  if (fallback && columns % fallback->block_size() == 0) return {*fallback, std::move(note)};
  return {mixture_ != nullptr ? "f16" : wanted, std::move(note)};
}

std::string ConversionRequest::objection(const io::PlannedTensor& tensor) const {
  std::string reason = io::objection(container_, tensor);
  if (!reason.empty() || !folder_) return reason;
  const IntegerLayout* layout = integer_layout(tensor.format.codec());
  if (layout != nullptr && layout->has_group_indices && tensor.format != format_)
    return "compressed-tensors no longer reads the group indices of act-order";
  return folder_->objection(tensor);
}

FormatChoice ConversionRequest::keep(const std::string& name, const Tensor& tensor,
                                     const std::string& note) const {
  const Format own =
      container_ == Container::kCompressedTensors ? in_compressed_tensors(tensor) : tensor.format();
  const std::string reason = objection({name, tensor.shape(), own});
  if (reason.empty()) return {own, note};
  return {"f32", note.empty() || note == reason ? reason : note + "; " + reason};
}

std::optional<Format> ConversionRequest::wanted_format(const std::string& name) const {
  const auto mixed = formats_in_mixture_.find(name);
  return mixed == formats_in_mixture_.end() ? format_ : mixed->second;
}

bool ConversionRequest::keeps_scale(const std::string& name, const Tensor& tensor) const {
  const auto base = scaled_base(tensor.format().codec());
  if (!base || architecture_.empty() || container_ != Container::kGguf) return false;
  const std::optional<Format> wanted = wanted_format(name);
  return !wanted || (base->traits().is_quantized && *wanted == Format(base));
}

FormatChoice ConversionRequest::choose(const std::string& name, const Tensor& tensor) const {
  const std::optional<Format> wanted = wanted_format(name);
  if (!wanted || *wanted == tensor.format()) return keep(name, tensor, {});
  if (const std::string reason = reason_to_keep(name, tensor); !reason.empty())
    return keep(name, tensor, reason);

  const std::int64_t columns = tensor.shape().empty() ? 1 : tensor.shape().back();
  FormatChoice choice = fitted_to_rows(*wanted, columns);
  if (columns % choice.format.block_size() != 0) return keep(name, tensor, choice.note);
  const std::string reason = objection({name, tensor.shape(), choice.format});
  return reason.empty() ? choice : keep(name, tensor, reason);
}

}  // namespace subtile
