#include "opencl/layout.hpp"

#include <bit>
#include <cstring>

#include <subtile/core/narrow_float.hpp>

#include "base/arithmetic.hpp"
#include "formats/packed_codewords.hpp"

namespace subtile::opencl {
namespace {

/// One row's view of one array of a panel.
class Lane {
 public:
  Lane(std::byte* array, int lane, int panel_rows)
      : array_(array), lane_(lane), panel_rows_(panel_rows) {}

  template <class T>
  void set(std::size_t index, T value) const {
    std::memcpy(array_ + (index * panel_rows_ + lane_) * sizeof value, &value, sizeof value);
  }

 private:
  std::byte* array_;
  int lane_;
  int panel_rows_;
};

template <class Word>
void copy_codes(std::span<const std::uint8_t> codes, const Lane& target) {
  for (std::size_t index = 0; index < codes.size() / sizeof(Word); ++index) {
    Word word = 0;
    std::memcpy(&word, &codes[index * sizeof word], sizeof word);
    target.set(index, word);
  }
}

void pack_codes(std::span<const std::uint8_t> codes, int bits, const Lane target) {
  if (bits == 16) return copy_codes<std::uint16_t>(codes, target);
  if (bits == 32) return copy_codes<std::uint32_t>(codes, target);
  std::uint64_t pending = 0;
  int pending_bits = 0;
  std::size_t index = 0;
  const auto append = [&](std::uint64_t code) {
    pending |= code << pending_bits;
    pending_bits += bits;
    if (pending_bits < 32) return;
    target.set(index++, static_cast<std::uint32_t>(pending));
    pending >>= 32;
    pending_bits -= 32;
  };
  for (std::size_t first = 0; first < codes.size(); first += kChunk) {
    for (int strand = 0; strand < kStrands; ++strand) {
      for (int column = strand; column < kChunk; column += kStrands) append(codes[first + column]);
    }
  }
}

void pack_codeword_row(std::span<const std::uint8_t> codes, Codebook codebook, const Lane& target) {
  const int count = CodewordPacking(codebook).words;
  for (std::int64_t block = 0; block * kSuperblock < std::ssize(codes); ++block) {
    const PackedCodewords words = pack_codewords(codebook, codes, block);
    for (int word = 0; word < count; ++word) target.set(block * count + word, words[word]);
  }
}

void pack_scales(std::span<const float> values, Scales type, const Lane& target) {
  for (std::size_t index = 0; index < values.size(); ++index) {
    const float value = values[index];
    switch (type) {
      case Scales::kF16: target.set(index, half_t(value)); break;
      case Scales::kBF16: target.set(index, bfloat16_t(value)); break;
      case Scales::kF32: target.set(index, value); break;
      case Scales::kE4M3: target.set(index, float_e4m3_t(value)); break;
      case Scales::kInt8UnderF16: target.set(index, static_cast<std::int8_t>(value)); break;
      case Scales::kE8M0:  // The exponent field, which also suits the zero scale of padding.
        target.set(index, static_cast<std::uint8_t>(std::bit_cast<std::uint32_t>(value) >> 23));
        break;
      case Scales::kOddUnderF16: {
        const int low = static_cast<int>(values[index / 2 * 2]) / 2;
        const int high = index % 2 == 1 ? static_cast<int>(value) / 2 : 0;
        target.set(index / 2, static_cast<std::uint8_t>(low | high << 4));
        break;
      }
      case Scales::kNone:
      case Scales::kUint4UnderF16: return;
    }
  }
}

}  // namespace

Layout::Layout(const LoweredMatrix& matrix, const Properties& device)
    : encoding(matrix.encoding),
      panel_rows(device.is_cpu ? 16 : 32),
      panels(divide_up(matrix.rows, panel_rows)),
      lowered_columns(matrix.columns),
      source_columns(matrix.source_columns),
      has_sources(!matrix.column_sources.empty()) {
  geometry.rows = matrix.rows;
  geometry.chunks = divide_up(matrix.columns, kChunk);

  const std::int64_t groups = divide_up(columns(), encoding.group);
  const std::int64_t superblocks =
      encoding.has_two_levels() ? divide_up(columns(), kSuperblock) : 0;
  std::int64_t row_bytes = encoding.values == Values::kCodebook
                               ? superblocks * CodewordPacking(encoding.codebook).words * 4
                               : columns() * encoding.bits / 8;
  // Each array starts on a multiple of its element, and so suits a vector load of any width.
  const auto add_array = [&](std::int64_t count, int element_bytes) {
    if (element_bytes > 0) row_bytes = round_up(row_bytes, element_bytes);
    const std::int64_t start = row_bytes * panel_rows;
    row_bytes += count * element_bytes;
    return start;
  };
  geometry.factors = add_array(encoding.has_factors ? 1 : 0, 4);
  geometry.super_scales = add_array(superblocks, 2);
  geometry.super_minimums = add_array(encoding.offsets == Offsets::kMinimums ? superblocks : 0, 2);
  geometry.scales =
      add_array(encoding.scales == Scales::kOddUnderF16 ? divide_up(groups, 2) : groups,
                bytes_of(encoding.scales));
  geometry.offsets = add_array(groups, encoding.offset_bytes());
  geometry.panel_bytes = round_up(row_bytes, 4) * panel_rows;
}

void pack_row(const Layout& layout, const LoweredRow& row, int lane, std::span<std::byte> panel) {
  const Encoding& encoding = layout.encoding;
  const Geometry& geometry = layout.geometry;
  const auto array_at = [&](std::uint64_t start) {
    return Lane(panel.data() + start, lane, layout.panel_rows);
  };

  if (encoding.values == Values::kCodebook) {
    pack_codeword_row(row.codes, encoding.codebook, array_at(0));
  } else {
    pack_codes(row.codes, encoding.bits, array_at(0));
  }
  if (encoding.has_factors) array_at(geometry.factors).set(0, row.factor);
  if (encoding.has_two_levels()) {
    pack_scales(row.super_scales, Scales::kF16, array_at(geometry.super_scales));
    if (encoding.offsets == Offsets::kMinimums) {
      pack_scales(row.super_minimums, Scales::kF16, array_at(geometry.super_minimums));
    }
  }

  if (encoding.scales == Scales::kUint4UnderF16) {
    for (std::size_t group = 0; group < row.scales.size(); ++group) {
      const auto both = static_cast<std::uint8_t>(row.scales[group] + (16 * row.offsets[group]));
      array_at(geometry.scales).set(group, both);
    }
    return;
  }
  pack_scales(row.scales, encoding.scales, array_at(geometry.scales));
  if (encoding.offsets == Offsets::kMinimums) {
    pack_scales(row.offsets, encoding.scales, array_at(geometry.offsets));
  } else if (encoding.offsets == Offsets::kZeroPoints) {
    for (std::size_t group = 0; group < row.offsets.size(); ++group) {
      array_at(geometry.offsets).set(group, static_cast<std::uint8_t>(row.offsets[group]));
    }
  }
}

}  // namespace subtile::opencl
