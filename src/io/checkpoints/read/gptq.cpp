// GPTQ and AWQ give their arrays the same names, but pack `qweight` along different dimensions.

#include "base/arithmetic.hpp"
#include "base/fail.hpp"
#include "formats/safetensors/layouts.hpp"
#include "io/checkpoints/read/layer.hpp"
#include "io/text.hpp"

namespace subtile::io {
namespace {

constexpr int kWordBits = 32;
constexpr int kAwqCodesInWord = 8;

struct Arrays {
  const StoredArray& codes;
  const StoredArray& scales;
  const StoredArray& zeros;
  const StoredArray* group_indices;

  std::int64_t rows() const { return scales.shape[1]; }
  std::int64_t groups() const { return scales.shape[0]; }
};

std::int64_t words_for(std::int64_t count, int bits) { return divide_up(count * bits, kWordBits); }

Tensor make_weight(const Arrays& arrays, Packing packing, int bits, std::int64_t columns,
                   const QuantizationConfig& config) {
  const IntegerLayout layout{.packing = packing,
                             .bits = bits,
                             .group = group_size(columns, arrays.groups(), config),
                             .scales = float_scales(arrays.scales),
                             .has_zero_points = true,
                             .has_group_indices = arrays.group_indices != nullptr};
  expect_array(arrays.zeros, "i32", {arrays.groups(), words_for(arrays.rows(), bits)});
  std::vector<Region> parts = {arrays.codes.data, arrays.scales.data, arrays.zeros.data};
  if (arrays.group_indices != nullptr) {
    expect_array(*arrays.group_indices, "i32", {columns});
    parts.push_back(arrays.group_indices->data);
  }
  return stored_tensor({arrays.rows(), columns}, Format(make_codec(layout)), std::move(parts));
}

Packing gptq_packing(const QuantizationConfig& config) {
  for (const std::string& format : config.formats) {
    if (format != "gptq" && format != "gptq_v2") {
      fail("its checkpoint format is {}; only gptq and gptq_v2 can be read", quote(format));
    }
  }
  if (config.gptq_version != 0)
    return config.gptq_version == 1 ? Packing::kGptqV1 : Packing::kGptqV2;

  constexpr std::string_view kRemedy = "give the GPTQ version, 1 or 2, as an option";
  if (config.method != "gptq" && !config.method.empty()) {
    fail("its arrays are like GPTQ's, but quant_method is {}; if they are GPTQ's, {}",
         quote(config.method), kRemedy);
  }
  if (config.method.empty() && config.bits == 0) {
    fail(
        "no config.json or quantize_config.json beside it says how GPTQ's zero points are stored; "
        "add that file, or {}",
        kRemedy);
  }
  if (config.formats.size() > 1) fail("the configuration says both gptq and gptq_v2; {}", kRemedy);
  return config.formats.contains("gptq_v2") ? Packing::kGptqV2 : Packing::kGptqV1;
}

// Layers may differ from the configuration's width, so the shapes come first.
int gptq_bits(const Arrays& arrays, const QuantizationConfig& config) {
  std::vector<int> fitting;
  for (int bits = 1; bits <= 8; ++bits) {
    const bool fits_codes = arrays.group_indices == nullptr ||
                            words_for(arrays.group_indices->size(), bits) == arrays.codes.shape[0];
    if (!fits_codes || words_for(arrays.rows(), bits) != arrays.zeros.shape[1]) continue;
    if (bits == config.bits) return bits;
    fitting.push_back(bits);
  }
  if (fitting.size() != 1)
    fail("the shapes of its qweight and qzeros do not give one number of bits");
  return fitting.front();
}

Tensor read_gptq(const Arrays& arrays, const QuantizationConfig& config) {
  const Packing packing = gptq_packing(config);
  const int bits = gptq_bits(arrays, config);
  if (bits != 2 && bits != 3 && bits != 4 && bits != 8) {
    fail("it is GPTQ of {} bits; only 2, 3, 4 and 8 can be read", bits);
  }
  if (arrays.group_indices != nullptr) {
    return make_weight(arrays, packing, bits, arrays.group_indices->size(), config);
  }
  if (config.has_act_order && arrays.groups() > 1)
    fail("desc_act is set, but its g_idx is missing");
  return make_weight(arrays, packing, bits, arrays.codes.shape[0] * kWordBits / bits, config);
}

Tensor read_awq(const Arrays& arrays, const QuantizationConfig& config) {
  if (config.method == "gptq" || (config.method == "awq" && config.bits != 0 && config.bits != 4) ||
      arrays.codes.shape[1] * kAwqCodesInWord != arrays.rows()) {
    refuse_array(arrays.codes,
                 fmt::format("{} columns wide for GPTQ, or an eighth of that for 4-bit AWQ, "
                             "as the configuration says",
                             arrays.rows()));
  }
  return make_weight(arrays, Packing::kAwq, 4, arrays.codes.shape[0], config);
}

void check_awq_version(const QuantizationConfig& config) {
  std::set<std::string> versions = config.formats;
  versions.insert(config.version);
  for (const std::string& version : versions) {
    if (!version.empty() && !version.ends_with("gemm") && version != "awq") {
      fail("it is AWQ version {}; only gemm can be read", quote(version));
    }
  }
}

}  // namespace

Tensor read_gptq_or_awq(Layer& layer) {
  const Arrays arrays{layer.take(".qweight"), layer.take(".scales"), layer.take(".qzeros"),
                      layer.take_if_present(".g_idx")};
  const QuantizationConfig& config = layer.config();
  if (config.method == "awq") check_awq_version(config);
  if (!config.pack_type.empty() && !config.pack_type.ends_with("int32")) {
    fail("its pack_dtype is {}; only int32 can be read", quote(config.pack_type));
  }
  for (const StoredArray* array : {&arrays.codes, &arrays.scales, &arrays.zeros}) {
    if (array->shape.size() != 2 || array->size() == 0) refuse_array(*array, "a matrix");
  }
  expect_matrices(arrays.codes, "i32");
  const bool is_gptq = config.method != "awq" && arrays.codes.shape[1] == arrays.rows();
  return is_gptq ? read_gptq(arrays, config) : read_awq(arrays, config);
}

}  // namespace subtile::io
