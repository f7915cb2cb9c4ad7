// bitsandbytes keeps a layer's settings as JSON in one of its arrays, and needs no configuration.

#include "base/fail.hpp"
#include "formats/safetensors/layouts.hpp"
#include "io/checkpoints/read/layer.hpp"
#include "io/input_file.hpp"
#include "io/limits.hpp"
#include "io/text.hpp"

namespace subtile::io {
namespace {

// It has six short members.
constexpr std::int64_t kMostStateBytes = 4096;

const Region& data_of(const StoredArray& array, std::string_view type) {
  if (array.type != type) refuse_array(array, fmt::format("of {}", type));
  return array.data;
}

}  // namespace

Tensor read_bitsandbytes(Layer& layer) {
  const bool is_nf4 = layer.has(".quant_state.bitsandbytes__nf4");
  const StoredArray& text =
      layer.take(is_nf4 ? ".quant_state.bitsandbytes__nf4" : ".quant_state.bitsandbytes__fp4");
  const StoredArray& codes = layer.take("");
  const StoredArray& scales = layer.take(".absmax");
  const StoredArray& table = layer.take(".quant_map");
  check_limit(text.data.bytes, kMostStateBytes, "bytes of quant_state");
  const Json state = Json::parse(text_of(text.data));

  const BitsAndBytesLayout layout{.is_nf4 = is_nf4,
                                  .block = state["blocksize"].integer().value_or(0),
                                  .is_nested = !state["nested_blocksize"].is_null()};
  if (layout.block < 1) fail("its quant_state lacks a blocksize");
  // The codes may be stored as any type, which only changes how their bytes are counted.
  std::vector<Region> parts = {codes.data, data_of(scales, layout.is_nested ? "u8" : "f32"),
                               data_of(table, "f32")};
  if (layout.is_nested) {
    parts.push_back(data_of(layer.take(".nested_absmax"), "f32"));
    parts.push_back(data_of(layer.take(".nested_quant_map"), "f32"));
    if (state["nested_blocksize"].integer() != BitsAndBytesLayout::kNestedBlock) {
      fail("its nested_blocksize is {}; only {} can be read",
           quote(state["nested_blocksize"].text()), BitsAndBytesLayout::kNestedBlock);
    }
    const std::optional<double> offset = state["nested_offset"].number();
    if (!offset) fail("its quant_state lacks a nested_offset");
    parts.push_back(region_of(std::string(bytes_of_number(static_cast<float>(*offset)))));
  }
  return stored_tensor(state["shape"].counts("the shape in its quant_state"),
                       Format(make_codec(layout)), std::move(parts));
}

}  // namespace subtile::io
