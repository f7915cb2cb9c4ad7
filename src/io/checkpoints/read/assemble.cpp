#include "io/checkpoints/read/assemble.hpp"

#include <algorithm>
#include <array>
#include <map>
#include <unordered_set>

#include "base/fail.hpp"
#include "io/checkpoints/read/annotated.hpp"
#include "io/checkpoints/read/layer.hpp"
#include "io/checkpoints/read/vocabulary.hpp"
#include "io/text.hpp"
#include "runtime/out_of_memory.hpp"

namespace subtile::io {
namespace {

constexpr std::string_view kWeight = ".weight";

// An array whose name gives away its layer's family.
struct Landmark {
  std::string_view suffix;
  Tensor (*read)(Layer&);
};

constexpr std::array<Landmark, 4> kLandmarks = {{
    {".qweight", read_gptq_or_awq},
    {".weight_packed", read_compressed_tensors},
    {".quant_state.bitsandbytes__nf4", read_bitsandbytes},
    {".quant_state.bitsandbytes__fp4", read_bitsandbytes},
}};

// Arrays beside a `.weight` that change its meaning in a way that no format here has.
constexpr std::array<std::pair<std::string_view, std::string_view>, 2> kForeignSuffixes = {{
    {".SCB", "is bitsandbytes' 8-bit layout"},
    {".pre_quant_scale", "multiplies x by its pre_quant_scale first"},
}};

std::string_view without(std::string_view name, std::string_view suffix) {
  return name.ends_with(suffix) ? name.substr(0, name.size() - suffix.size()) : name;
}

std::string weight_name(std::string_view layer) {
  return std::string(without(layer, kWeight)).append(kWeight);
}

bool could_be_codes(std::string_view type, const Extents& shape) {
  return shape.size() >= 2 && matches_any(type, "f8_* u* i*");
}

bool is_fp8(std::string_view type) { return matches_any(type, "f8_e4m3* f8_e5m2*"); }

bool is_gpt_oss_blocks(std::string_view name, std::string_view type) {
  return type == "u8" && matches_any(name, "*.blocks *_blocks");
}

class Assembler {
 public:
  Assembler(const SafetensorsFile& contents, const QuantizationConfig& config)
      : arrays_(contents.arrays), config_(config), pool_(arrays_) {
    for (const auto& [key, value] : contents.metadata) {
      if (!key.starts_with(kTensorAnnotationPrefix)) continue;
      annotations_[std::string_view(key).substr(kTensorAnnotationPrefix.size())] = value;
    }
  }

  Checkpoint run() {
    // Codes are known by their type alone, so every layer with a telling name takes its arrays
    // first.
    for (const auto find :
         {&Assembler::find_annotated, &Assembler::find_by_name, &Assembler::find_by_type}) {
      for (position_ = 0; position_ < arrays_.size(); ++position_) {
        if (!pool_.is_taken(position_)) (this->*find)(arrays_[position_]);
      }
    }
    Checkpoint checkpoint{.problems = config_.unknowns.problems};
    std::vector<Entry>& entries = checkpoint.entries;
    for (std::size_t position = 0; position < arrays_.size(); ++position) {
      if (const auto layer = layers_.find(position); layer != layers_.end()) {
        entries.push_back(std::move(layer->second));
      } else if (!pool_.is_taken(position)) {
        const StoredArray& array = arrays_[position];
        entries.push_back(make_entry(array));
        if (is_stray(array) && !is_harmless(array.name, entries.back().tensor)) {
          checkpoint.problems.push_back(fmt::format(
              "the array {} belongs to a layer's quantisation in a way that is not implemented",
              quote(array.name)));
        }
      }
    }
    return checkpoint;
  }

 private:
  /// Whether an array that no layer took is part of the quantisation, and no weight of the model.
  bool is_stray(const StoredArray& array) const {
    const std::string_view name = array.name;
    if (config_.is_present && config_.method != "subtile" &&
        (is_quantization_parameter(name) || (is_fp8(array.type) && array.shape.size() >= 2))) {
      return true;
    }
    if (matches_any(name, "*.bias *.e_score_correction_bias")) return false;
    for (std::size_t dot = name.find('.'); dot != name.npos; dot = name.find('.', dot + 1)) {
      if (packed_layers_.contains(std::string(name.substr(0, dot)))) return true;
    }
    return false;
  }

  void add_layer(const std::string& name, std::string_view prefix,
                 FunctionRef<Tensor(Layer&)> read) {
    Layer layer(pool_, prefix, config_);
    Entry& entry = layers_[position_];
    try {
      entry = make_entry(name, read(layer));
    } catch (const OutOfMemory&) {
      throw;
    } catch (const Error& error) {
      // A layout that the configuration names explains more than the shapes that it leads to.
      const std::string& layout = config_.unknowns.layout;
      entry.info = {name,
                    {},
                    "unknown",
                    layer.bytes(),
                    (layout.empty() ? "" : "the model has the " + layout + ", and ") +
                        printable(error.what())};
    }
    if (!annotations_.contains(name)) packed_layers_.emplace(without(name, kWeight));
  }

  void find_annotated(const StoredArray& array) {
    const auto annotation = annotations_.find(array.name);
    if (annotation == annotations_.end()) return;
    add_layer(array.name, array.name,
              [&](Layer& layer) { return read_annotated(layer, annotation->second); });
  }

  void find_by_name(const StoredArray& array) {
    for (const Landmark& landmark : kLandmarks) {
      if (!array.name.ends_with(landmark.suffix)) continue;
      const std::string_view prefix = without(array.name, landmark.suffix);
      return add_layer(weight_name(prefix), prefix,
                       [&](Layer& layer) { return landmark.read(layer); });
    }
    if (is_gpt_oss_blocks(array.name, array.type)) {
      const std::string prefix(without(array.name, "blocks"));
      if (!pool_.contains(prefix + "scales") && config_.method != "mxfp4") return;
      add_layer(weight_name(prefix.substr(0, prefix.size() - 1)), prefix,
                [](Layer& layer) { return read_gpt_oss(layer); });
    }
  }

  void find_by_type(const StoredArray& codes) {
    if (!codes.is_known || !could_be_codes(codes.type, codes.shape)) return;
    const std::string stem(without(codes.name, kWeight));
    // ModelOpt's fused experts are no layer's `weight`, and keep the model's own name and shape.
    const std::string fused_scales = codes.name + "_weight_scale";
    const bool is_fused = pool_.contains(fused_scales) && !annotations_.contains(fused_scales);
    const auto add = [&](FunctionRef<Tensor(Layer&)> read) {
      add_layer(is_fused ? codes.name : weight_name(stem), codes.name, [&](Layer& layer) {
        layer.take("");
        return read(layer);
      });
    };
    const bool is_weight = codes.name.ends_with(kWeight);
    for (const auto& foreign : kForeignSuffixes) {
      if (!is_weight || !pool_.contains(stem + std::string(foreign.first))) continue;
      return add([&](Layer&) -> Tensor {
        fail("the layer {}, which this version cannot read", foreign.second);
      });
    }
    if (is_weight && pool_.contains(stem + ".biases"))
      return add_layer(codes.name, stem, [](Layer& layer) { return read_mlx(layer); });
    // Any integers may have a neighbour that ends in `_scale`, so only a weight's count.
    if (!is_weight && !is_fused && !is_fp8(codes.type)) return;
    for (const std::string& name : {codes.name + "_scale_inv", codes.name + "_scale", fused_scales,
                                    stem + ".scale", stem + ".scales", stem + ".qscale_weight"}) {
      if (!pool_.contains(name)) continue;
      return add([&](Layer& layer) {
        return read_scaled(layer, codes, Layer(pool_, name, config_).take(""));
      });
    }
    if (is_weight && config_.is_present) {
      add([&](Layer&) -> Tensor {
        fail("it holds {} codes, but its scales are missing", codes.type);
      });
    }
  }

  const std::vector<StoredArray>& arrays_;
  const QuantizationConfig& config_;
  ArrayPool pool_;
  std::map<std::string_view, std::string_view> annotations_;
  /// By the position of the array that each was found from.
  std::map<std::size_t, Entry> layers_;
  /// The names of the modules that those belong to.
  std::unordered_set<std::string> packed_layers_;
  std::size_t position_ = 0;
};

}  // namespace

bool could_start_layer(std::string_view name, std::string_view type, const Extents& shape) {
  return std::ranges::any_of(kLandmarks,
                             [&](const Landmark& each) { return name.ends_with(each.suffix); }) ||
         is_gpt_oss_blocks(name, type) || name.ends_with("_weight_scale") ||
         (could_be_codes(type, shape) && (name.ends_with(kWeight) || is_fp8(type)));
}

Checkpoint assemble(const SafetensorsFile& contents, const QuantizationConfig& config) {
  return Assembler(contents, config).run();
}

}  // namespace subtile::io
