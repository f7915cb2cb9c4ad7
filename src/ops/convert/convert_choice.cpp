#include "ops/convert/convert_choice.hpp"

#include <algorithm>
#include <array>
#include <span>

#include "base/fail.hpp"
#include "formats/safetensors/layouts.hpp"
#include "io/text.hpp"
#include "runtime/tensor.hpp"

namespace subtile {
namespace {

using io::Container;

// Parts of the names of matrices that llama.cpp adds, scales or convolves by, in operations that
// take only floats, and of its expert routers, which are small and sensitive.
constexpr std::array<std::string_view, 16> kFloatsInGguf = {
    "norm",           ".bias",      "ffn_gate_inp", "conv",      "position_embd",  "pos_embd",
    "token_types",    "attn_rel_b", "ssm_a",        "ssm_d",     "time_mix_first", "time_mix_w",
    "time_mix_decay", "_mix_lerp",  "altup",        "patch_embd"};

// The same for modules that a folder's readers do not unpack: all but the linear layers.
constexpr std::array<std::string_view, 9> kFloatsInFolder = {
    "norm",         "embed", "wte.", "wpe.", "shared.weight", "lm_head", "relative_attention_bias",
    ".gate.weight", "router"};

bool has_any_part(std::string_view name, std::span<const std::string_view> parts) {
  return std::ranges::any_of(parts,
                             [&](std::string_view part) { return io::contains(name, part); });
}

bool holds_floats(const Format& format) {
  return format.is_quantized() || format.name().starts_with('f') || format.name() == "bf16";
}

// Why the tensor should not take the format that was asked for. Empty if it should.
std::string reason_to_keep(const ConversionRequest& request, const io::PlannedTensor& wanted,
                           const Format& own) {
  const auto& [name, shape, format] = wanted;
  const bool is_narrow = !format.codec().traits().real && format.name() != "f64";
  if (!request.are_tensors_named) {
    if (!holds_floats(own)) return "it does not hold floats";
    // llama.cpp wants its vectors in f32 even beside f16 matrices.
    const bool is_strict = request.container == Container::kGguf && format.name() != "f32";
    if ((is_narrow || is_strict) && shape.size() < 2) return "it is not a matrix";
    const bool is_other_layer = is_strict ? has_any_part(name, kFloatsInGguf)
                                          : is_narrow && io::is_folder(request.container) &&
                                                has_any_part(name, kFloatsInFolder);
    if (is_other_layer) return "it is not a linear layer";
    if (is_strict && name == "token_embd.weight" && format.name() == "nvfp4")
      return "llama.cpp refuses nvfp4 embeddings where they are the output layer too";
  }
  const std::int64_t columns = shape.empty() ? 1 : shape.back();
  if (columns % format.block_size() != 0) {
    return fmt::format("{} columns are no whole number of blocks of {}", columns,
                       format.block_size());
  }
  return io::objection(request.container, wanted);
}

// compressed-tensors' way to hold the tensor's own codes and scales.
Format in_compressed_tensors(const Tensor& tensor) {
  if (const IntegerLayout* layout = integer_layout(tensor.format().codec())) {
    return Format(make_codec(exact_row_layout(*layout, packed_matrix(tensor))));
  }
  return tensor.format().name() == kNvfp4ModelOpt ? kNvfp4Compressed : tensor.format();
}

}  // namespace

ConversionRequest::ConversionRequest(Container target, const std::optional<Format>& wanted,
                                     bool named)
    : container(target), format(wanted), are_tensors_named(named) {
  if (!format) return;
  if (io::is_folder(container) && format->name() == "mxfp4") format = kMxfp4Safetensors;
  if (io::is_folder(container) && format->name() == "nvfp4") format = kNvfp4Compressed;
  // An empty matrix is a whole number of any blocks, so only the format can be objected to.
  const std::string objection = io::objection(container, {"layer.weight", {0, 0}, *format});
  if (!objection.empty()) fail("{}; a .safetensors file holds every format", objection);
}

FormatChoice choose_format(const ConversionRequest& request, const std::string& name,
                           const Tensor& tensor) {
  std::string note;
  if (request.format && *request.format != tensor.format()) {
    note = reason_to_keep(request, {name, tensor.shape(), *request.format}, tensor.format());
    if (note.empty()) return {*request.format};
  }
  const Format own = request.container == Container::kCompressedTensors
                         ? in_compressed_tensors(tensor)
                         : tensor.format();
  const std::string objection = io::objection(request.container, {name, tensor.shape(), own});
  if (objection.empty()) return {own, note};
  return {"f32", note.empty() || note == objection ? objection : note + "; " + objection};
}

}  // namespace subtile
