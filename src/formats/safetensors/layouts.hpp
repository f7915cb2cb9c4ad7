#pragma once

// The formats that keep codes and scales in separate arrays, as safetensors models do. A layout
// says how; its codec takes the arrays as parts, in the order given here, as the file holds them.
// Every codec's name spells its whole layout, so `find_codec` gives it back.

#include <cstdint>
#include <memory>

#include "formats/codec.hpp"

namespace subtile {

/// In place of a group's size: one scale for a row, or one for the whole tensor.
inline constexpr std::int64_t kWholeRow = 0;
inline constexpr std::int64_t kWholeTensor = -1;

/// Where integer codes and their zero points lie. Words are 32 bits, filled from the lowest bit.
enum class Packing {
  /// compressed-tensors' `pack-quantized`: codes [N, ⌈K·b/32⌉], scales [N, groups], zero points
  /// [⌈N·b/32⌉, groups]. The one zero point of a whole tensor is a signed byte.
  kRows,
  /// The same as it was until June 2026, with ⌊32/b⌋ fields a word. Differs at 3, 5, 6 and 7 bits.
  kPaddedRows,
  /// compressed-tensors' `int-quantized`: a signed byte for each code [N, K] and zero point.
  kBytes,
  /// Codes [⌈K·b/32⌉, N], scales [groups, N], zero points [groups, ⌈N·b/32⌉], stored less one.
  kGptqV1,
  /// The same with zero points stored as they are.
  kGptqV2,
  /// AWQ's `gemm`: codes [K, N/8], scales [groups, N], zero points [groups, N/8].
  kAwq,
};

constexpr bool is_gptq(Packing packing) {
  return packing == Packing::kGptqV1 || packing == Packing::kGptqV2;
}

/// GPTQ and AWQ store Wᵀ.
constexpr bool is_transposed(Packing packing) {
  return is_gptq(packing) || packing == Packing::kAwq;
}

/// `w = scale · (code − zero point)`. Parts: codes, scales, then zero points and I32 group indices
/// [K] where the layout has them.
struct IntegerLayout {
  Packing packing = Packing::kRows;
  int bits = 4;
  /// Columns that share a scale, of any number; the last group may be short.
  std::int64_t group = kWholeRow;
  /// f16, bf16 or f32.
  Scales scales = Scales::kF16;
  /// Without them the zero point is 2^(b−1). GPTQ and AWQ always have them.
  bool has_zero_points = false;
  /// Without them column k is in group k / `group`.
  bool has_group_indices = false;
};

/// `w = scale · code` for FP8 codes. Parts: codes [N, K], scales [⌈N/group_rows⌉, groups].
struct Fp8Layout {
  /// `kE4M3` or `kE5M2`.
  Values values = Values::kE4M3;
  std::int64_t group = kWholeRow;
  /// Rows that share a scale: 128, like `group`, in block FP8.
  std::int64_t group_rows = 1;
  /// f16, bf16, f32 or E8M0.
  Scales scales = Scales::kF32;
};

// FP4 has three layouts, found by name. Parts: codes [N, K/2], scales [N, groups], and for NVFP4
// one f32.

/// gpt-oss and compressed-tensors.
inline constexpr std::string_view kMxfp4Safetensors = "mxfp4-safetensors";
/// Times `weight_scale_2`.
inline constexpr std::string_view kNvfp4ModelOpt = "nvfp4-modelopt";
/// Divided by `weight_global_scale`.
inline constexpr std::string_view kNvfp4Compressed = "nvfp4-compressed";

/// bitsandbytes' 4-bit weights. Parts: codes, `absmax`, `quant_map`; if nested, also
/// `nested_absmax`, `nested_quant_map` and the JSON's `nested_offset` as one f32.
struct BitsAndBytesLayout {
  /// Scales that share one `nested_absmax`.
  static constexpr int kNestedBlock = 256;

  /// Picks the name, and the table that is written. Reading uses the stored table.
  bool is_nf4 = true;
  std::int64_t block = 64;
  bool is_nested = false;
};

/// These throw for a layout that does not exist, such as AWQ at 3 bits.
std::shared_ptr<const Codec> make_codec(const IntegerLayout& layout);
std::shared_ptr<const Codec> make_codec(const Fp8Layout& layout);
std::shared_ptr<const Codec> make_codec(const BitsAndBytesLayout& layout);

/// The layout that a codec was made from, or null if it is of another kind.
const IntegerLayout* integer_layout(const Codec& codec);
const Fp8Layout* fp8_layout(const Codec& codec);
const BitsAndBytesLayout* bitsandbytes_layout(const Codec& codec);

/// The simplest `kRows` layout that holds this matrix exactly: it leaves out zero points that are
/// all 2^(b−1) and group indices that are in order.
IntegerLayout exact_row_layout(const IntegerLayout& layout, const PackedMatrix& matrix);

/// Whether `target` holds this matrix's own codes, scales and zero points. Where it does,
/// `quantize` moves them with `repack_rows`, and changes no value.
bool can_repack(const IntegerLayout& layout, const PackedMatrix& matrix,
                const IntegerLayout& target);

/// Moves `count` rows from `first`, a multiple of the target codec's `row_multiple`.
void repack_rows(const IntegerLayout& source_layout, const PackedMatrix& source,
                 const IntegerLayout& target_layout, const PackedMatrix& target, std::int64_t first,
                 std::int64_t count);

}  // namespace subtile
