// compressed-tensors' layers that have a `weight_packed`: integers of 1 to 8 bits, and FP4.

#include <charconv>

#include "base/arithmetic.hpp"
#include "base/fail.hpp"
#include "formats/safetensors/layouts.hpp"
#include "io/checkpoints/read/layer.hpp"
#include "io/input_file.hpp"
#include "runtime/tensor.hpp"

namespace subtile::io {
namespace {

constexpr int kWordBits = 32;

struct Width {
  Packing packing;
  int bits;

  std::int64_t words_for(std::int64_t count) const {
    return packing == Packing::kRows ? divide_up(count * bits, kWordBits)
                                     : divide_up(count, kWordBits / bits);
  }
};

// Releases up to 0.17.1 let no code straddle two words, and 0.18.0 began to. A development build
// between them could do either.
std::optional<Packing> packing_of_release(const std::string& version) {
  if (version.empty() || version.front() < '0' || version.front() > '9') return {};
  if (!version.starts_with("0.")) return Packing::kRows;
  int minor = 0;
  std::from_chars(&version[2], &version[version.size()], minor);
  if (minor == 17 && version != "0.17.0" && version != "0.17.1") return {};
  return minor <= 17 ? Packing::kPaddedRows : Packing::kRows;
}

// A group's targets can be regular expressions or PyTorch classes, so a layer's group is found from
// its size: of the widths that the configuration has, the one that fills that many words.
Width find_width(const Layer& layer, std::int64_t columns, std::int64_t words) {
  const QuantizationConfig& config = layer.config();
  std::bitset<9> allowed = config.symmetric_bits | config.asymmetric_bits;
  if (allowed.none()) allowed.set();
  if (const auto named = config.bits_of_target.find(layer.prefix());
      named != config.bits_of_target.end()) {
    allowed.reset().set(named->second);
  }

  std::vector<Width> fitting;
  for (int bits = 1; bits <= 8; ++bits) {
    for (const Width width : {Width{Packing::kRows, bits}, Width{Packing::kPaddedRows, bits}}) {
      const bool is_repeat = width.packing == Packing::kPaddedRows && kWordBits % bits == 0;
      if (allowed[bits] && !is_repeat && width.words_for(columns) == words)
        fitting.push_back(width);
    }
  }
  if (fitting.empty()) {
    fail("its rows have {} words, which no num_bits of the configuration makes of {} columns",
         words, columns);
  }
  if (const auto packing = packing_of_release(config.version); packing && fitting.size() > 1) {
    std::erase_if(fitting, [&](Width width) {
      return width.packing != *packing && kWordBits % width.bits != 0;
    });
  }
  if (fitting.size() != 1) {
    fail(
        "{} columns in {} words fit several layouts; config.json must give its num_bits, and the "
        "version of compressed-tensors that wrote it",
        columns, words);
  }
  return fitting.front();
}

Extents read_shape(const StoredArray& array, const StoredArray& codes) {
  const bool is_wide = array.type == "i64";
  expect_array(array, is_wide ? "i64" : "i32", {std::ssize(codes.shape)});
  Extents shape;
  for (std::int64_t axis = 0; axis < array.size(); ++axis) {
    shape.push_back(is_wide ? number_at<std::int64_t>(array.data.address() + 8 * axis)
                            : number_at<std::int32_t>(array.data.address() + 4 * axis));
  }
  if (with_columns(shape, codes.shape.back()) != codes.shape || shape.back() < 1 ||
      shape.back() > codes.shape.back() * kWordBits) {
    fail("its weight_shape, {}, does not fit its weight_packed, {}", describe(shape),
         describe(codes.shape));
  }
  return shape;
}

void check_zero_points(const StoredArray& zeros, const Extents& shape, const StoredArray& scales,
                       Width width) {
  if (scales.size() == 1 && zeros.type == "i8") return expect_array(zeros, "i8", scales.shape);
  Extents expected =
      with_columns(shape, scales.shape.size() == shape.size() ? scales.shape.back() : 1);
  std::int64_t& rows = expected[expected.size() - 2];
  // Each matrix of a stack starts on a new word, but the stack is read as one matrix.
  if (shape.size() > 2 && width.words_for(rows + 1) == width.words_for(rows)) {
    fail("the zero points of its stacked matrices do not fill whole words, which cannot be read");
  }
  rows = width.words_for(rows);
  expect_array(zeros, "i32", expected);
}

Tensor read_integers(Layer& layer, const StoredArray& codes, const StoredArray& scales) {
  const StoredArray& stored_shape = layer.take(".weight_shape");
  const StoredArray* zeros = layer.take_if_present(".weight_zero_point");
  const StoredArray* indices = layer.take_if_present(".weight_g_idx");
  const QuantizationConfig& config = layer.config();
  expect_matrices(codes, "i32");
  const Extents shape = read_shape(stored_shape, codes);
  const Width width = find_width(layer, shape.back(), codes.shape.back());

  const bool is_symmetric = config.symmetric_bits[width.bits];
  const bool is_asymmetric = config.asymmetric_bits[width.bits];
  if (zeros == nullptr && is_asymmetric && !is_symmetric) {
    fail("it is not symmetric, but its weight_zero_point is missing");
  }
  // Early releases saved zero points that a symmetric layer does not use.
  if (is_symmetric && !is_asymmetric) zeros = nullptr;
  if (indices != nullptr) {
    expect_array(*indices, "i32", {shape.back()});
    // They start as -1, and stay so in a layer that was never reordered.
    if (number_at<std::int32_t>(indices->data.address()) == -1) indices = nullptr;
  }

  IntegerLayout layout{.packing = width.packing,
                       .bits = width.bits,
                       .group = group_of_scales(shape, scales, config),
                       .scales = float_scales(scales),
                       .has_zero_points = zeros != nullptr,
                       .has_group_indices = indices != nullptr};
  std::vector<Region> parts = {codes.data, scales.data};
  if (zeros != nullptr) {
    check_zero_points(*zeros, shape, scales, width);
    if (layout.group == kWholeTensor && zeros->type != "i8") layout.group = kWholeRow;
    parts.push_back(zeros->data);
  }
  if (indices != nullptr) parts.push_back(indices->data);
  return stored_tensor(shape, Format(make_codec(layout)), std::move(parts));
}

}  // namespace

Tensor read_compressed_tensors(Layer& layer) {
  const StoredArray& codes = layer.take(".weight_packed");
  const StoredArray& scales = layer.take(".weight_scale");
  if (codes.type != "u8") return read_integers(layer, codes, scales);
  // Other 4-bit types have the very shapes of FP4.
  if (!layer.config().unknowns.layout.empty()) fail("its codes may not be FP4");
  if (scales.type != "f8_e4m3") return mxfp4_weight(codes, scales);
  return nvfp4_weight(kNvfp4Compressed, codes, scales, layer.take(".weight_global_scale"));
}

}  // namespace subtile::io
