#include <subtile/convert.hpp>

#include <algorithm>
#include <cmath>
#include <map>
#include <set>
#include <unordered_set>
#include <utility>

#include <subtile/quantize.hpp>

#include "base/fail.hpp"
#include "formats/safetensors/layouts.hpp"
#include "io/checkpoints/read/gguf_scales.hpp"
#include "io/input_file.hpp"
#include "io/text.hpp"
#include "ops/convert/activation_scales.hpp"
#include "ops/convert/convert_choice.hpp"
#include "ops/convert/importance_file.hpp"
#include "ops/convert/relative_error.hpp"
#include "ops/convert/wide_values.hpp"
#include "runtime/mapped_file.hpp"
#include "runtime/out_of_memory.hpp"
#include "runtime/tensor.hpp"

namespace subtile {
namespace {

// Pages of the source are given back after this many bytes, so they never add up to the model.
constexpr std::int64_t kReleaseBytes = std::int64_t{16} << 20;

Tensor in_format(const Tensor& source, const Format& format,
                 const std::optional<Tensor>& importance) {
  if (!format.is_quantized() && (is_wide(format) || is_wide(source.format())))
    return convert_wide(source.format().is_quantized() ? dequantize(source) : source, format);
  if (importance) {
    const Extents shape = importance->shape().size() == 1
                              ? source.shape()
                              : Extents{importance->shape().front(), -1, source.shape().back()};
    return quantize(source.reshape(shape), format, {.importance = importance})
        .reshape(source.shape());
  }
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
  const bool changes_container = !io::lower_case(path).ends_with("." + model.container());
  const bool contradicts_settings =
      model.state().is_quantized_checkpoint ||
      (!model.state().config.is_null() &&
       std::ranges::any_of(tensors, &Format::is_quantized, &io::PlannedTensor::format));
  if (changes_container || contradicts_settings) {
    fail("{} is the model's own file, and replacing it would {}; choose another name",
         printable(path), changes_container ? "lose its metadata" : "contradict its config.json");
  }
}

/// One conversion: first a plan from the headers, and then a tensor at a time.
class Conversion {
 public:
  Conversion(const Model& model, const std::string& path, const ConvertOptions& options)
      : model_(model), path_(path), options_(options), request_(model, path, options) {
    const std::vector<const TensorInfo*> chosen = chosen_tensors(model, options.tensors);
    check_nothing_is_lost(model, path, chosen.size());
    check_permutation(chosen, options.permute);
    if (!options.imatrix.empty()) read_importance();
    if (options.tensors.empty() || io::is_folder(request_.container()))
      activation_scales_ = find_activation_scales(model);

    std::set<std::string> folded;
    for (const auto& [weights, scales] : activation_scales_) folded.insert(scales);
    std::erase_if(activation_scales_,
                  [&](const auto& entry) { return model.is_harmless(entry.second); });
    for (const TensorInfo* info : chosen) {
      if (!folded.contains(info->name)) plan(*info);
    }
    request_.check(planned_);
    check_still_fits(model, path, planned_);
  }

  std::vector<ConvertedTensor> run() {
    std::vector<io::GgufSetting> settings;
    if (importance_) settings = importance_->settings();
    if (const Mixture* mixture = request_.mixture())
      settings.push_back({"general.file_type", mixture->file_type});
    const auto source = [&](std::size_t index) { return produce(index); };
    const io::Output output{planned_, source, model_.state(), request_.format(), settings};
    if (options_.dry_run) {
      io::check_output(path_, output);
      for (std::size_t index = 0; index < reports_.size(); ++index) announce(index);
    } else {
      io::write_model(path_, output);
    }
    return std::move(reports_);
  }

 private:
  void read_importance() {
    if (!request_.format()) fail("an importance matrix needs a format or a mixture to quantise to");
    if (!std::ranges::is_sorted(options_.permute))
      fail("an importance matrix does not fit permuted tensors");
    if (io::is_same_file(options_.imatrix, path_)) {
      fail("{} is the importance matrix, which the result would replace; choose another name",
           printable(path_));
    }
    importance_.emplace(options_.imatrix, model_);
  }

  void plan(const TensorInfo& info) {
    const Tensor stored = model_[info.name];
    if (!is_permuted(info.shape, options_.permute) && request_.keeps_scale(info.name, stored)) {
      for (const auto& [name, tensor] : io::unfold_scale(info.name, stored)) {
        unfolded_.emplace(name, tensor);
        add({name, tensor.shape(), tensor.format()}, tensor.format().name(), {});
      }
      return;
    }
    io::in_tensor(info.name, [&] {
      const auto scales = activation_scales_.find(info.name);
      Tensor tensor = stored;
      if (scales != activation_scales_.end()) tensor = empty({}, "f32").broadcast(info.shape);
      if (is_permuted(info.shape, options_.permute))
        tensor = outline_after(tensor, options_.permute);
      auto [format, note] = request_.choose(info.name, tensor);
      const auto add_note = [&own = note](const std::string& text) {
        own += (own.empty() ? "" : "; ") + text;
      };
      if (scales != activation_scales_.end()) {
        add_note("its columns are divided by " + io::quote(scales->second));
      } else if (note.empty() && !request_.format() && tensor.format() != stored.format()) {
        add_note("permuting parts the values from their scales");
      }
      // llama-imatrix measures only the blocks' layers unless it is told otherwise.
      if (importance_ && format.is_quantized() && format != stored.format() &&
          io::contains(info.name, "blk.") && !importance_->contains(info.name)) {
        add_note("the importance matrix has no entry for it");
      }
      add({info.name, tensor.shape(), format}, info.format, note);
    });
  }

  void add(const io::PlannedTensor& tensor, const std::string& source_format,
           const std::string& note) {
    const auto& [name, shape, format] = tensor;
    std::int64_t bytes = 0;
    for (const std::int64_t part : part_bytes(shape, format)) bytes += part;
    planned_.push_back(tensor);
    reports_.push_back({name, shape, source_format, format.name(), bytes, 0, note});
  }

  Tensor encode(const Tensor& source, const io::PlannedTensor& planned) const {
    const auto& [name, shape, format] = planned;
    if (!options_.quantizer) {
      const bool is_weighed = importance_ && format.is_quantized() && source.size() > 0;
      return in_format(source, format,
                       is_weighed ? importance_->importance_of(name, shape) : std::nullopt);
    }
    const Tensor given = options_.quantizer(name, source, format);
    if (given.shape() != shape || given.format() != format) {
      fail("the quantizer gave {} {}, not {} {}", given.format().name(), describe(given.shape()),
           format.name(), describe(shape));
    }
    return dense(to(given, Device()));
  }

  Tensor produce(std::size_t index) {
    if (bytes_read_ >= kReleaseBytes) {
      for (const Region& file : model_.state().mappings) release_pages(file);
      bytes_read_ = 0;
    }
    ConvertedTensor& report = reports_[index];
    const auto unfolded = unfolded_.find(report.name);
    Tensor result = unfolded != unfolded_.end() ? unfolded->second : model_[report.name];
    bytes_read_ += result.bytes();
    io::in_tensor(report.name, [&] {
      if (const auto scales = activation_scales_.find(report.name);
          scales != activation_scales_.end()) {
        const FoldedWeights folded = divide_columns(result, model_[scales->second]);
        result = folded.values;
        report.error = folded.error;
      }
      if (unfolded == unfolded_.end() && is_permuted(result.shape(), options_.permute)) {
        result = dense((result.format().is_quantized() ? dequantize(result) : result)
                           .permute(options_.permute));
      }
      if (planned_[index].format == result.format()) return;
      const Tensor source = std::exchange(result, encode(result, planned_[index]));
      report.error = std::hypot(report.error, relative_error(result, source));
    });
    announce(index);
    return result;
  }

  void announce(std::size_t index) const {
    if (options_.progress) options_.progress(reports_[index], index + 1, std::ssize(reports_));
  }

  const Model& model_;
  const std::string& path_;
  const ConvertOptions& options_;
  ConversionRequest request_;
  std::optional<ImportanceFile> importance_;
  std::map<std::string, std::string> activation_scales_;
  /// The two tensors that a GGUF has for each scaled weight.
  std::map<std::string, Tensor> unfolded_;
  /// One of each for each tensor that is written.
  std::vector<io::PlannedTensor> planned_;
  std::vector<ConvertedTensor> reports_;
  std::int64_t bytes_read_ = 0;
};

}  // namespace

std::vector<ConvertedTensor> convert(const Model& model, const std::string& path,
                                     const ConvertOptions& options) try {
  const FileGuard guard(model.state().mappings);
  return Conversion(model, path, options).run();
} catch (...) {
  rethrow_as_error();
}

}  // namespace subtile
