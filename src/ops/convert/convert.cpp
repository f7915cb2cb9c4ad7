#include <subtile/convert.hpp>

#include <algorithm>
#include <unordered_set>

#include <subtile/quantize.hpp>

#include "base/fail.hpp"
#include "formats/safetensors/layouts.hpp"
#include "io/input_file.hpp"
#include "io/text.hpp"
#include "ops/convert/convert_choice.hpp"
#include "ops/convert/relative_error.hpp"
#include "runtime/mapped_file.hpp"
#include "runtime/out_of_memory.hpp"
#include "runtime/tensor.hpp"

namespace subtile {
namespace {

// Pages of the source are given back after this many bytes, so they never add up to the model.
constexpr std::int64_t kReleaseBytes = std::int64_t{16} << 20;

Tensor in_format(const Tensor& source, const Format& format) {
  if (source.format().name() != kNvfp4ModelOpt || format.name() != kNvfp4Compressed)
    return quantize(source, format);
  // The two differ only in that one multiplies by its last part and the other divides.
  std::vector<Region> parts = source.state().parts;
  const float inverse = 1 / io::number_at<float>(parts.back().address());
  parts.back() = io::region_of(std::string(io::bytes_of_number(inverse)));
  return io::stored_tensor(source.shape(), format, std::move(parts));
}

bool is_permuted(const Extents& shape, const std::vector<int>& order) {
  return shape.size() == order.size() && !std::ranges::is_sorted(order);
}

/// A tensor of the shape and format that permuting gives, which holds no values yet. Values that
/// share scales cannot be moved apart, so they become f32.
Tensor outline_after(const Tensor& tensor, const std::vector<int>& order) {
  const Format format = tensor.format().is_quantized() ? "f32" : tensor.format();
  return empty({}, format).broadcast(tensor.shape()).permute(order);
}

void check_permutation(const std::vector<const TensorInfo*>& chosen,
                       const std::vector<int>& order) {
  if (order.empty()) return;
  const auto fits = std::ranges::find(chosen, order.size(),
                                      [](const TensorInfo* info) { return info->shape.size(); });
  if (fits == chosen.end())
    fail("no tensor to convert has the {} dimensions of the permutation", order.size());
  empty({}, "u8").broadcast((*fits)->shape).permute(order);
}

std::vector<const TensorInfo*> chosen_tensors(const Model& model,
                                              const std::vector<std::string>& names) {
  std::vector<const TensorInfo*> chosen;
  std::unordered_set<const TensorInfo*> seen;
  for (const std::string& name : names) {
    if (const TensorInfo* info = &model.info(name); seen.insert(info).second)
      chosen.push_back(info);
  }
  if (!names.empty()) return chosen;
  for (const TensorInfo& info : model.tensors()) chosen.push_back(&info);
  return chosen;
}

void check_nothing_is_lost(const Model& model, const std::string& path, std::size_t tensor_count) {
  const bool is_whole = model.files().size() == 1 && tensor_count == model.tensors().size();
  for (const std::string& file : model.files()) {
    if (is_whole || !io::is_same_file(file, path)) continue;
    fail(
        "{} is the model's own file, and replacing it would lose other tensors; choose another "
        "name",
        printable(path));
  }
}

/// A model may be converted in place, but not into something that its neighbours do not describe.
void check_still_fits(const Model& model, const std::string& path,
                      const std::vector<io::PlannedTensor>& tensors) {
  if (!io::is_same_file(model.files().front(), path)) return;
  const auto is_quantized = [](const auto& tensor) { return tensor.format.is_quantized(); };
  const bool changes_container = !io::lower_case(path).ends_with("." + model.container());
  if (changes_container ||
      (!model.state().config.is_null() && std::ranges::any_of(tensors, is_quantized))) {
    fail("{} is the model's own file, and replacing it would {}; choose another name",
         printable(path), changes_container ? "lose its metadata" : "contradict its config.json");
  }
}

}  // namespace

std::vector<ConvertedTensor> convert(const Model& model, const std::string& path,
                                     const ConvertOptions& options) try {
  const FileGuard guard(model.state().mappings);
  const std::vector<const TensorInfo*> chosen = chosen_tensors(model, options.tensors);
  const ConversionRequest request(io::container_of(path, options.format), options.format,
                                  !options.tensors.empty() || model.container() == "npy");
  check_nothing_is_lost(model, path, chosen.size());
  // A GGUF takes its keys along to another, and single tensors in a file are only arrays.
  const bool keeps_keys = model.container() == "gguf" && request.container == io::Container::kGguf;
  if (io::is_folder(request.container) || (options.tensors.empty() && !keeps_keys)) model.check();
  const std::vector<int>& order = options.permute;
  check_permutation(chosen, order);

  std::vector<io::PlannedTensor> planned;
  std::vector<ConvertedTensor> reports;
  for (const TensorInfo* info : chosen) {
    const Tensor stored = model[info->name];
    io::in_tensor(info->name, [&] {
      const Tensor tensor = is_permuted(info->shape, order) ? outline_after(stored, order) : stored;
      auto [format, note] = choose_format(request, info->name, tensor);
      if (note.empty() && !request.format && tensor.format() != stored.format()) {
        note = "permuting parts the values from their scales";
      }
      planned.push_back({info->name, tensor.shape(), format});
      reports.push_back({info->name, tensor.shape(), info->format, format.name(), 0, 0, note});
    });
  }

  check_still_fits(model, path, planned);

  std::int64_t bytes_read = 0;
  const auto produce = [&](std::size_t index) {
    if (bytes_read >= kReleaseBytes) {
      for (const Region& file : model.state().mappings) release_pages(file);
      bytes_read = 0;
    }
    ConvertedTensor& report = reports[index];
    Tensor source = model[report.name];
    bytes_read += source.bytes();
    if (is_permuted(source.shape(), order)) {
      source = dense((source.format().is_quantized() ? dequantize(source) : source).permute(order));
    }
    Tensor result = source;
    if (planned[index].format != source.format()) {
      io::in_tensor(report.name, [&] { result = in_format(source, planned[index].format); });
      report.error = relative_error(result, source);
    }
    report.bytes = result.bytes();
    if (options.progress) options.progress(report, index + 1, std::ssize(reports));
    return result;
  };
  io::write_model(path, {planned, produce, model.state(), request.format});
  return reports;
} catch (...) {
  rethrow_as_error();
}

}  // namespace subtile
