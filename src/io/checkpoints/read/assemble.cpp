#include "io/checkpoints/read/assemble.hpp"

#include <array>
#include <map>

#include "base/fail.hpp"
#include "io/checkpoints/read/annotated.hpp"
#include "io/checkpoints/read/layer.hpp"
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
constexpr std::array<std::pair<std::string_view, std::string_view>, 3> kForeignSuffixes = {{
    {".SCB", "is bitsandbytes' 8-bit layout"},
    {".biases", "is MLX's layout"},
    {".pre_quant_scale", "multiplies x by its pre_quant_scale first"},
}};

std::string_view without(std::string_view name, std::string_view suffix) {
  return name.ends_with(suffix) ? name.substr(0, name.size() - suffix.size()) : name;
}

std::string weight_name(std::string_view layer) {
  return std::string(without(layer, kWeight)).append(kWeight);
}

bool could_be_codes(const StoredArray& array) {
  return array.is_known && array.shape.size() >= 2 &&
         (array.type.starts_with("f8_") || array.type.starts_with('u') ||
          array.type.starts_with('i'));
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

  std::vector<Entry> run() {
    // Codes are known by their type alone, so every layer with a telling name takes its arrays
    // first.
    for (const auto find :
         {&Assembler::find_annotated, &Assembler::find_by_name, &Assembler::find_by_type}) {
      for (position_ = 0; position_ < arrays_.size(); ++position_) {
        if (!pool_.is_taken(position_)) (this->*find)(arrays_[position_]);
      }
    }
    std::vector<Entry> entries;
    for (std::size_t position = 0; position < arrays_.size(); ++position) {
      if (const auto layer = layers_.find(position); layer != layers_.end()) {
        entries.push_back(std::move(layer->second));
      } else if (!pool_.is_taken(position)) {
        entries.push_back(make_entry(arrays_[position]));
      }
    }
    return entries;
  }

 private:
  void add_layer(std::string name, std::string_view prefix, FunctionRef<Tensor(Layer&)> read) {
    Layer layer(pool_, prefix, config_);
    Entry& entry = layers_[position_];
    try {
      entry = make_entry(name, read(layer));
    } catch (const OutOfMemory&) {
      throw;
    } catch (const Error& error) {
      entry.info = {std::move(name), {}, "unknown", layer.bytes(), printable(error.what())};
    }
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
    if (array.type == "u8" &&
        (array.name.ends_with(".blocks") || array.name.ends_with("_blocks"))) {
      const std::string prefix(without(array.name, "blocks"));
      if (!pool_.contains(prefix + "scales") && config_.method != "mxfp4") return;
      add_layer(weight_name(prefix.substr(0, prefix.size() - 1)), prefix,
                [](Layer& layer) { return read_gpt_oss(layer); });
    }
  }

  void find_by_type(const StoredArray& codes) {
    if (!could_be_codes(codes)) return;
    const std::string stem(without(codes.name, kWeight));
    const auto add = [&](FunctionRef<Tensor(Layer&)> read) {
      add_layer(weight_name(stem), codes.name, [&](Layer& layer) {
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
    // Any integers may have a neighbour that ends in `_scale`, so only a weight's count.
    if (!is_weight && !codes.type.starts_with("f8_e4m3") && codes.type != "f8_e5m2") return;
    for (const std::string& name : {codes.name + "_scale_inv", codes.name + "_scale",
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
  std::size_t position_ = 0;
};

}  // namespace

std::vector<Entry> assemble(const SafetensorsFile& contents, const QuantizationConfig& config) {
  return Assembler(contents, config).run();
}

}  // namespace subtile::io
