#include "cpu/read_back.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <limits>
#include <span>

#include <subtile/core/narrow_float.hpp>

#include "formats/packed_codewords.hpp"

namespace subtile::cpu {
namespace {

/// One row's element of an array that has one for each row of a panel.
template <class Element>
Element element_of(const std::byte* array, int lane) {
  Element element;
  std::memcpy(&element, array + lane * sizeof element, sizeof element);
  return element;
}

float power_of_two(std::uint32_t exponent) {
  if (exponent == 0xFF) return std::numeric_limits<float>::quiet_NaN();
  return exponent == 0 ? 0x1p-127F : std::bit_cast<float>(exponent << 23);
}

float read_scale(Scales type, const std::byte* array, int lane) {
  switch (type) {
    case Scales::kF16: return element_of<half_t>(array, lane);
    case Scales::kBF16: return element_of<bfloat16_t>(array, lane);
    case Scales::kF32: return element_of<float>(array, lane);
    case Scales::kE8M0: return power_of_two(element_of<std::uint8_t>(array, lane));
    case Scales::kE4M3: return element_of<float_e4m3_t>(array, lane);
    case Scales::kInt8UnderF16: return element_of<std::int8_t>(array, lane);
    case Scales::kUint4UnderF16: return element_of<std::uint8_t>(array, lane) & 0xF;
    case Scales::kOddUnderF16: {
      constexpr int kHalf = kPanelRows / 2;
      return 2 * (element_of<std::uint8_t>(array, lane % kHalf) >> lane / kHalf * 4 & 0xF) + 1;
    }
    case Scales::kNone: break;
  }
  return 1;
}

/// The z or m of the group whose part of the header starts at `entry`.
float read_offset(const Layout& layout, const std::byte* entry, int lane) {
  const Encoding& encoding = layout.encoding;
  if (encoding.offsets == Offsets::kZeroPoints) {
    return element_of<std::uint8_t>(entry + layout.scale_bytes, lane);
  }
  if (encoding.scales == Scales::kUint4UnderF16) return element_of<std::uint8_t>(entry, lane) >> 4;
  return read_scale(encoding.scales, entry + layout.scale_bytes, lane);
}

/// One row's codes of one block, a byte each.
std::array<std::uint32_t, kBlockVec4s> join_planes(int bits, const std::byte* block, int lane) {
  std::array<std::uint32_t, kBlockVec4s> vec4s{};
  int bits_read = 0;
  for (int width = 8; width >= 1; width /= 2) {
    if ((bits & width) == 0) continue;
    const std::uint32_t mask = ((1U << width) - 1) * 0x01010101;
    for (int vec4 = 0; vec4 < kBlockVec4s; ++vec4) {
      const std::byte* line = block + (bits_read + vec4 * width / 8) * kLineBytes;
      const auto word = element_of<std::uint32_t>(line, lane);
      vec4s[vec4] |= (word >> (vec4 * width % 8) & mask) << bits_read;
    }
    bits_read += width;
  }
  return vec4s;
}

template <class Code>
void read_numbers(const std::byte* block, int lane, int count, std::uint8_t* codes) {
  for (int column = 0; column < count; ++column) {
    const auto code = element_of<Code>(block, column * kPanelRows + lane);
    std::memcpy(codes + column * sizeof code, &code, sizeof code);
  }
}

void read_block(const Layout& layout, const std::byte* block, int lane, int count,
                std::uint8_t* codes) {
  const int bits = layout.encoding.bits;
  if (layout.has_planes) {
    std::memcpy(codes, join_planes(bits, block, lane).data(), count);
  } else if (bits == 8) {
    read_numbers<std::uint8_t>(block, lane, count, codes);
  } else if (bits == 16) {
    read_numbers<std::uint16_t>(block, lane, count, codes);
  } else {
    read_numbers<std::uint32_t>(block, lane, count, codes);
  }
}

class PackedLowering final : public Lowering {
 public:
  explicit PackedLowering(const PackedWeights& weights)
      : Lowering(weights.matrix), weights_(weights) {}

  void lower_row(std::int64_t row, LoweredRow& target) const override {
    const Layout& layout = weights_.layout;
    const int lane = static_cast<int>(row % kPanelRows);
    for (std::int64_t index = 0; index < layout.chunks; ++index) {
      const Chunk chunk = weights_.chunk(row / kPanelRows, index);
      const int count =
          std::min<std::int64_t>(kChunkColumns, matrix().columns - index * kChunkColumns);
      read_codes(chunk.codes, lane, index, count, target);
      read_header(chunk.header, lane, index, count, target);
      if (chunk.factors != nullptr) target.factor = chunk.factors[lane];
    }
  }

 private:
  void read_codes(const std::byte* lines, int lane, std::int64_t chunk, int count,
                  LoweredRow& target) const {
    const Layout& layout = weights_.layout;
    const Encoding& encoding = layout.encoding;
    if (layout.codeword_lines > 0) {
      PackedCodewords words{};
      for (int line = 0; line < layout.codeword_lines; ++line)
        words[line] = element_of<std::uint32_t>(lines + line * kLineBytes, lane);
      return unpack_codewords(encoding.codebook, words, chunk,
                              std::span(target.codes).first(matrix().columns));
    }
    for (int column = 0; column < count; column += kBlockColumns) {
      read_block(layout, lines + column / kBlockColumns * encoding.bits * kLineBytes, lane,
                 std::min(kBlockColumns, count - column),
                 &target.codes[(chunk * kChunkColumns + column) * encoding.code_bytes()]);
    }
  }

  void read_header(const std::byte* header, int lane, std::int64_t chunk, int count,
                   LoweredRow& target) const {
    const Layout& layout = weights_.layout;
    const Encoding& encoding = layout.encoding;
    if (encoding.has_two_levels()) {
      target.super_scales[chunk] = element_of<half_t>(header, lane);
      if (encoding.offsets == Offsets::kMinimums) {
        target.super_minimums[chunk] = element_of<half_t>(header + layout.super_bytes / 2, lane);
      }
    }
    // A group that is stored as several is read as often, and all its copies are equal.
    for (int stored = 0; stored < layout.chunk_groups(count); ++stored) {
      const auto group = (chunk * kChunkColumns + (stored << layout.group_shift)) / encoding.group;
      const std::byte* entry = header + layout.super_bytes + stored * layout.group_bytes;
      target.scales[group] = read_scale(encoding.scales, entry, lane);
      if (encoding.offsets == Offsets::kNone) continue;
      target.offsets[group] = read_offset(layout, entry, lane);
    }
  }

  const PackedWeights& weights_;
};

}  // namespace

std::unique_ptr<Lowering> read_back_weights(const PackedWeights& weights) {
  return std::make_unique<PackedLowering>(weights);
}

}  // namespace subtile::cpu
