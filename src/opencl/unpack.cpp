// The inverse of `pack_row`.

#include <cstring>

#include <subtile/core/narrow_float.hpp>

#include "base/arithmetic.hpp"
#include "formats/packed_codewords.hpp"
#include "opencl/layout.hpp"

namespace subtile::opencl {
namespace {

/// One row's view of a panel.
struct PackedRow {
  template <class T>
  T get(std::uint64_t array, std::int64_t index) const {
    T value{};
    std::memcpy(&value, panel + array + (index * panel_rows + lane) * sizeof value, sizeof value);
    return value;
  }

  /// One s or m.
  float scale(Scales type, std::uint64_t array, std::int64_t index) const {
    switch (type) {
      case Scales::kF16: return get<half_t>(array, index);
      case Scales::kBF16: return get<bfloat16_t>(array, index);
      case Scales::kE8M0: return get<float_ue8m0_t>(array, index);
      case Scales::kE4M3: return get<float_e4m3_t>(array, index);
      case Scales::kInt8UnderF16: return get<std::int8_t>(array, index);
      case Scales::kOddUnderF16:
        return 2 * (get<std::uint8_t>(array, index / 2) >> index % 2 * 4 & 15) + 1;
      default: return get<float>(array, index);
    }
  }

  std::uint32_t code(int bits, std::int64_t column) const {
    if (bits == 16) return get<std::uint16_t>(0, column);
    if (bits == 32) return get<std::uint32_t>(0, column);
    const std::int64_t slot = column / kChunk * kChunk + column % kStrands * (kChunk / kStrands) +
                              column % kChunk / kStrands;
    const std::int64_t bit = slot * bits;
    std::uint64_t words = get<std::uint32_t>(0, bit / 32);
    if (bit % 32 + bits > 32) words |= std::uint64_t{get<std::uint32_t>(0, bit / 32 + 1)} << 32;
    return (words >> (bit % 32)) & ((1U << bits) - 1);
  }

  const std::byte* panel;
  std::int64_t lane;
  int panel_rows;
};

LoweredMatrix matrix_of(const Layout& layout, const std::vector<std::byte>& bytes) {
  LoweredMatrix matrix{.encoding = layout.encoding,
                       .rows = static_cast<std::int64_t>(layout.geometry.rows),
                       .columns = layout.lowered_columns,
                       .source_columns = layout.source_columns};
  if (layout.has_sources) {
    matrix.column_sources.resize(matrix.columns);
    std::memcpy(matrix.column_sources.data(), &bytes[layout.sources_offset()],
                std::span(matrix.column_sources).size_bytes());
  }
  return matrix;
}

class UnpackedLowering final : public Lowering {
 public:
  UnpackedLowering(const Layout& layout, std::vector<std::byte> bytes)
      : Lowering(matrix_of(layout, bytes)), layout_(layout), bytes_(std::move(bytes)) {}

  void lower_row(std::int64_t row, LoweredRow& target) const override {
    const Encoding& encoding = layout_.encoding;
    const Geometry& at = layout_.geometry;
    const std::int64_t columns = layout_.lowered_columns;
    const PackedRow packed{&bytes_[row / layout_.panel_rows * at.panel_bytes],
                           row % layout_.panel_rows, layout_.panel_rows};

    if (encoding.values == Values::kCodebook) {
      unpack_codeword_row(packed, target);
    } else {
      unpack_codes(packed, target);
    }
    if (encoding.has_factors) target.factor = packed.get<float>(at.factors, 0);
    for (std::int64_t group = 0; group < divide_up(columns, encoding.group); ++group) {
      unpack_group(packed, group, target);
    }
    if (!encoding.has_two_levels()) return;
    for (std::int64_t block = 0; block < divide_up(columns, kSuperblock); ++block) {
      target.super_scales[block] = packed.get<half_t>(at.super_scales, block);
      if (encoding.offsets == Offsets::kMinimums) {
        target.super_minimums[block] = packed.get<half_t>(at.super_minimums, block);
      }
    }
  }

 private:
  void unpack_codes(const PackedRow& packed, LoweredRow& target) const {
    const int code_bytes = layout_.encoding.code_bytes();
    for (std::int64_t column = 0; column < layout_.lowered_columns; ++column) {
      const std::uint32_t code = packed.code(layout_.encoding.bits, column);
      for (int byte = 0; byte < code_bytes; ++byte) {
        target.codes[column * code_bytes + byte] = static_cast<std::uint8_t>(code >> (8 * byte));
      }
    }
  }

  void unpack_codeword_row(const PackedRow& packed, LoweredRow& target) const {
    const Codebook codebook = layout_.encoding.codebook;
    const int count = CodewordPacking(codebook).words;
    const std::span codes = std::span(target.codes).first(layout_.lowered_columns);
    for (std::int64_t block = 0; block * kSuperblock < std::ssize(codes); ++block) {
      PackedCodewords words{};
      for (int word = 0; word < count; ++word)
        words[word] = packed.get<std::uint32_t>(0, block * count + word);
      unpack_codewords(codebook, words, block, codes);
    }
  }

  void unpack_group(const PackedRow& packed, std::int64_t group, LoweredRow& target) const {
    const Encoding& encoding = layout_.encoding;
    const Geometry& at = layout_.geometry;
    if (encoding.offsets == Offsets::kZeroPoints) {
      target.offsets[group] = packed.get<std::uint8_t>(at.offsets, group);
    }
    if (encoding.scales == Scales::kUint4UnderF16) {
      const auto both = packed.get<std::uint8_t>(at.scales, group);
      target.scales[group] = static_cast<float>(both & 15);
      target.offsets[group] = static_cast<float>(both >> 4);
    } else if (encoding.scales != Scales::kNone) {
      target.scales[group] = packed.scale(encoding.scales, at.scales, group);
      if (encoding.offsets == Offsets::kMinimums) {
        target.offsets[group] = packed.scale(encoding.scales, at.offsets, group);
      }
    }
  }

  Layout layout_;
  std::vector<std::byte> bytes_;
};

}  // namespace

std::unique_ptr<Lowering> unpack(const Layout& layout, std::vector<std::byte> bytes) {
  return std::make_unique<UnpackedLowering>(layout, std::move(bytes));
}

}  // namespace subtile::opencl
