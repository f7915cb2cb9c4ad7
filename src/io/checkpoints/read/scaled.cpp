// Layers of FP4, FP8 or int8 codes that lie in rows, beside an array of scales.

#include "base/arithmetic.hpp"
#include "base/fail.hpp"
#include "formats/safetensors/layouts.hpp"
#include "formats/scale_array.hpp"
#include "io/checkpoints/read/layer.hpp"
#include "io/input_file.hpp"
#include "io/text.hpp"
#include "runtime/tensor.hpp"

namespace subtile::io {
namespace {

constexpr std::int64_t kMxfp4Group = 32;
constexpr std::int64_t kNvfp4Group = 16;

bool is_e8m0(const StoredArray& scales) { return scales.type == "u8" || scales.type == "f8_e8m0"; }

void refuse_mxfp6(const StoredArray& codes, const StoredArray& scales) {
  if (is_e8m0(scales) && codes.data.bytes * 8 == scales.size() * kMxfp4Group * 6)
    fail("it is MXFP6, which this version cannot read");
}

Extents fp4_shape(const StoredArray& codes) {
  expect_matrices(codes, "u8");
  return with_columns(codes.shape, 2 * codes.shape.back());
}

Tensor read_modelopt_nvfp4(Layer& layer, const StoredArray& codes, const StoredArray& scales) {
  const StoredArray& global_scale = layer.take("_scale_2");
  const QuantizationConfig& config = layer.config();
  Tensor weight = nvfp4_weight(kNvfp4ModelOpt, codes, scales, global_scale);
  // ModelOpt can put scales in cuBLAS's tiles of 128 by 4, and does not record that it has.
  const bool could_be_tiled = scales.shape.front() % 128 == 0 && scales.shape.back() % 4 == 0;
  if (could_be_tiled && config.was_postprocessed) {
    fail(
        "the file does not say whether its NVFP4 scales are in rows or in cuBLAS's tiles; export "
        "it without padding, swizzling or merging");
  }
  if (could_be_tiled && !config.is_present) {
    fail("no config.json or hf_quant_config.json beside it says that its NVFP4 scales are in rows");
  }
  return weight;
}

// Settles `group` and `group_rows`.
Fp8Layout fp8_tiles(const Extents& shape, const StoredArray& scales,
                    const QuantizationConfig& config) {
  const std::size_t row_axis = shape.size() - 2;
  const std::int64_t rows = shape[row_axis];
  const Extents stack(shape.begin(), shape.end() - 2);
  const auto tiles_of = [&](std::int64_t height, std::int64_t width) {
    Extents tiles = with_columns(shape, (shape.back() - 1) / width + 1);
    tiles[row_axis] = (rows - 1) / height + 1;
    return tiles;
  };
  if (scales.size() == 1) return {.group = kWholeTensor};
  if (scales.shape == stack || scales.shape == tiles_of(rows, shape.back())) {
    return {.group = shape.back(), .group_rows = rows};
  }
  std::vector<Extents> fitting(config.blocks.begin(), config.blocks.end());
  // A stack is read as one matrix, so no tile may lie across two of its members.
  std::erase_if(fitting, [&](const Extents& block) {
    return scales.shape != tiles_of(block[0], block[1]) || (!stack.empty() && rows % block[0] != 0);
  });
  if (fitting.size() == 1) return {.group = fitting[0][1], .group_rows = fitting[0][0]};
  if (scales.shape.size() == shape.size() && scales.shape[row_axis] != rows) {
    fail(
        "its scales, {}, are for tiles of {}, and the configuration lacks one weight_block_size "
        "that "
        "fits them",
        describe(scales.shape), describe(shape));
  }
  return {.group = group_of_scales(shape, scales, config)};
}

Region reciprocals(const StoredArray& scales) {
  const ScaleArray stored({scales.data.address(), static_cast<std::size_t>(scales.data.bytes)},
                          float_scales(scales));
  std::string bytes;
  for (std::int64_t index = 0; index < scales.size(); ++index)
    bytes += bytes_of_number(1 / stored[index]);
  return region_of(std::move(bytes));
}

// Llama 4 and gpt-oss keep their experts as [E, K, N], so a scale for each output is one for each
// column.
bool has_column_scales(const StoredArray& codes, const StoredArray& scales) {
  if (codes.shape.size() != 3 || !scales.name.ends_with("_weight_scale")) return false;
  const std::int64_t experts = codes.shape[0];
  const std::int64_t columns = codes.shape[2];
  if (scales.shape == Extents{experts, columns} && codes.shape[1] == columns)
    fail("its matrices are square, so its scales could be those of the rows or of the columns");
  return scales.shape == Extents{experts, columns} || scales.shape == Extents{experts, 1, columns};
}

Tensor read_fp8(const Layer& layer, const StoredArray& codes, StoredArray scales) {
  const QuantizationConfig& config = layer.config();
  if (config.method == "fbgemm_fp8" && codes.shape.size() == 3)
    fail("it is FBGEMM's layout of fused experts, which this version cannot read");
  // ModelOpt leaves two extents of 1 between those of its tiles.
  if (codes.shape.size() == 2 && scales.shape.size() == 4 && scales.shape[1] * scales.shape[3] == 1)
    scales.shape = {scales.shape[0], scales.shape[2]};
  Fp8Layout layout = has_column_scales(codes, scales)
                         ? Fp8Layout{.group = 1, .group_rows = codes.shape[1]}
                         : fp8_tiles(codes.shape, scales, config);
  layout.values = codes.type == "f8_e4m3" ? Values::kE4M3 : Values::kE5M2;
  if (config.has_inverse_scales && scales.name.ends_with("_scale_inv")) {
    scales.data = reciprocals(scales);
    scales.type = "f32";
  }
  layout.scales = is_e8m0(scales) ? Scales::kE8M0 : float_scales(scales);
  return stored_tensor(codes.shape, Format(make_codec(layout)), {codes.data, scales.data});
}

Tensor read_int8(Layer& layer, const StoredArray& codes, const StoredArray& scales) {
  const StoredArray* zeros = layer.take_if_present("_zero_point");
  const QuantizationConfig& config = layer.config();
  if (zeros == nullptr && config.asymmetric_bits.any() && config.symmetric_bits.none()) {
    fail("it is not symmetric, but its weight_zero_point is missing");
  }
  const StoredArray* indices = layer.take_if_present("_g_idx");
  const IntegerLayout layout{.packing = Packing::kBytes,
                             .bits = 8,
                             .group = group_of_scales(codes.shape, scales, config),
                             .scales = float_scales(scales),
                             .has_zero_points = zeros != nullptr,
                             .has_group_indices = indices != nullptr};
  std::vector<Region> parts = {codes.data, scales.data};
  if (zeros != nullptr) {
    expect_array(*zeros, "i8", scales.shape);
    parts.push_back(zeros->data);
  }
  if (indices != nullptr) {
    expect_array(*indices, "i32", {codes.shape.back()});
    parts.push_back(indices->data);
  }
  return stored_tensor(codes.shape, Format(make_codec(layout)), std::move(parts));
}

}  // namespace

Tensor mxfp4_weight(const StoredArray& codes, const StoredArray& scales) {
  const Extents shape = fp4_shape(codes);
  refuse_mxfp6(codes, scales);
  expect_array(scales, is_e8m0(scales) ? scales.type : "u8",
               with_columns(shape, divide_up(shape.back(), kMxfp4Group)));
  return stored_tensor(shape, kMxfp4Safetensors, {codes.data, scales.data});
}

Tensor nvfp4_weight(std::string_view format, const StoredArray& codes, const StoredArray& scales,
                    const StoredArray& global_scale) {
  const Extents shape = fp4_shape(codes);
  expect_array(scales, "f8_e4m3", with_columns(shape, divide_up(shape.back(), kNvfp4Group)));
  if (global_scale.type != "f32" || global_scale.size() != 1) refuse_array(global_scale, "one f32");
  return stored_tensor(shape, format, {codes.data, scales.data, global_scale.data});
}

Tensor read_gpt_oss(Layer& layer) {
  StoredArray codes = layer.take("blocks");
  const StoredArray& scales = layer.take("scales");
  if (codes.shape.size() < 3 || codes.shape.back() != kMxfp4Group / 2) {
    refuse_array(codes, "blocks of 16 bytes");
  }
  codes.shape.pop_back();
  codes.shape.back() *= kMxfp4Group / 2;
  return mxfp4_weight(codes, scales);
}

Tensor read_scaled(Layer& layer, const StoredArray& codes, const StoredArray& scales) {
  expect_matrices(codes, codes.type);
  if (codes.type == "f8_e4m3" || codes.type == "f8_e5m2") return read_fp8(layer, codes, scales);
  if (!codes.name.ends_with(".weight"))
    fail("it holds fused experts in {} codes, of which only FP8 can be read", codes.type);
  if (codes.type == "i8" && scales.name.ends_with("_scale_inv") && !is_e8m0(scales))
    fail("it is block int8, which this version cannot read");
  if (codes.type == "i8" && scales.name == codes.name + "_scale")
    return read_int8(layer, codes, scales);
  if (codes.type == "u8" && scales.type == "f8_e4m3")
    return read_modelopt_nvfp4(layer, codes, scales);
  refuse_mxfp6(codes, scales);
  fail("codes of {} under {}, of {}, are a layout that this version cannot read", codes.type,
       quote(scales.name), scales.type);
}

}  // namespace subtile::io
