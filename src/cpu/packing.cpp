#include "cpu/packing.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>
#include <span>
#include <utility>

#include <subtile/core/narrow_float.hpp>

#include "base/arithmetic.hpp"
#include "cpu/decode_params.hpp"
#include "cpu/four_words.hpp"
#include "cpu/rows.hpp"
#include "cpu/tasks.hpp"
#include "formats/packed_codewords.hpp"
#include "runtime/threads/thread_pool.hpp"

namespace subtile::cpu {
namespace {

static_assert(std::endian::native == std::endian::little, "a vec4's first column is its low byte");

using Panel = std::span<const LoweredRow>;
/// One scale, zero point or minimum for each row of a panel.
using PanelValues = std::array<float, kPanelRows>;

PanelValues gather(Panel rows, std::vector<float> LoweredRow::* array, std::int64_t index) {
  PanelValues values;
  for (int row = 0; row < kPanelRows; ++row) values[row] = (rows[row].*array)[index];
  return values;
}

template <class Encode>
void write_bytes(const PanelValues& values, std::byte* target, const Encode& encode) {
  for (int row = 0; row < kPanelRows; ++row)
    target[row] = static_cast<std::byte>(encode(values[row]));
}

void write_integers(const PanelValues& values, std::byte* target) {
  write_bytes(values, target, [](float value) { return static_cast<int>(value); });
}

void write_odd_nibbles(const PanelValues& values, std::byte* target) {
  constexpr int kHalf = kPanelRows / 2;
  const auto nibble = [&](int row) { return static_cast<int>(values[row]) / 2; };
  for (int row = 0; row < kHalf; ++row)
    target[row] = static_cast<std::byte>(nibble(row) | nibble(row + kHalf) << 4);
}

/// Each value is one that the type holds exactly.
void write_array(const Kernel& kernel, Scales type, const PanelValues& values, std::byte* target) {
  switch (type) {
    case Scales::kNone: return;
    case Scales::kF16: return kernel.from_f32(Real::kF16, values.data(), kPanelRows, target);
    case Scales::kBF16: return kernel.from_f32(Real::kBF16, values.data(), kPanelRows, target);
    case Scales::kF32: return kernel.from_f32(Real::kF32, values.data(), kPanelRows, target);
    case Scales::kE8M0:
      return write_bytes(values, target,
                         [](float scale) { return std::bit_cast<int>(scale) >> 23; });
    case Scales::kE4M3:
      return write_bytes(values, target, [](float scale) { return float_e4m3_t(scale).bits(); });
    case Scales::kInt8UnderF16:
    case Scales::kUint4UnderF16: return write_integers(values, target);
    case Scales::kOddUnderF16: return write_odd_nibbles(values, target);
  }
}

void pack_header(const Layout& layout, Panel rows, std::int64_t chunk, std::byte* header) {
  const Encoding& encoding = layout.encoding;
  const Kernel& kernel = best_real_kernel();
  const int columns = layout.chunk_columns(chunk);
  std::memset(header, 0, layout.header_bytes(columns));
  if (encoding.has_two_levels()) {
    write_array(kernel, Scales::kF16, gather(rows, &LoweredRow::super_scales, chunk), header);
    if (encoding.offsets == Offsets::kMinimums) {
      write_array(kernel, Scales::kF16, gather(rows, &LoweredRow::super_minimums, chunk),
                  header + layout.super_bytes / 2);
    }
  }
  for (int stored = 0; stored < layout.chunk_groups(columns); ++stored) {
    const auto group = (chunk * kChunkColumns + (stored << layout.group_shift)) / encoding.group;
    std::byte* target = header + layout.super_bytes + stored * layout.group_bytes;
    PanelValues scales = gather(rows, &LoweredRow::scales, group);
    if (encoding.offsets != Offsets::kNone) {
      const PanelValues offsets = gather(rows, &LoweredRow::offsets, group);
      if (encoding.offsets == Offsets::kZeroPoints) {
        write_integers(offsets, target + layout.scale_bytes);
      } else if (encoding.scales == Scales::kUint4UnderF16) {
        for (int row = 0; row < kPanelRows; ++row) scales[row] += 16 * offsets[row];
      } else {
        write_array(kernel, encoding.scales, offsets, target + layout.scale_bytes);
      }
    }
    write_array(kernel, encoding.scales, scales, target);
  }
}

/// Four successive vec4s of four rows, transposed so that each vector is one vec4 of all four.
std::array<FourWords, 4> load_vec4s(const LoweredRow* rows, std::int64_t column) {
  std::array<FourWords, 4> in;
  for (int row = 0; row < 4; ++row) std::memcpy(&in[row], &rows[row].codes[column], sizeof in[row]);
  return transpose_words(in);
}

/// The inverse of the kernels' `read_vec4`, for one block.
template <int kBits>
void pack_planes(Panel rows, std::int64_t column, std::byte* block) {
  for (int row = 0; row < kPanelRows; row += 4) {
    const std::array loaded = {load_vec4s(&rows[row], column),
                               load_vec4s(&rows[row], column + kBlockColumns / 2)};
    std::array<FourWords, kBits> lines{};
    int bits_written = 0;
#pragma GCC unroll 4
    for (int width = 8; width >= 1; width /= 2) {
      if ((kBits & width) == 0) continue;
#pragma GCC unroll 8
      for (int vec4 = 0; vec4 < kBlockVec4s; ++vec4) {
        const std::uint32_t mask = ((1U << width) - 1) * 0x01010101;
        const FourWords field = loaded[vec4 / 4][vec4 % 4] >> bits_written & mask;
        lines[bits_written + vec4 * width / 8] |= field << (vec4 * width % 8);
      }
      bits_written += width;
    }
    for (int line = 0; line < kBits; ++line) {
      std::memcpy(block + line * kLineBytes + row * kVec4Columns, &lines[line], sizeof(FourWords));
    }
  }
}

template <int kBytes>
void pack_numbers(Panel rows, std::int64_t column, std::byte* block) {
  for (int row = 0; row < kPanelRows; ++row) {
    const std::uint8_t* codes = &rows[row].codes[column * kBytes];
#pragma GCC unroll 8
    for (int index = 0; index < kBlockColumns; ++index) {
      std::memcpy(block + (index * kPanelRows + row) * kBytes, codes + index * kBytes, kBytes);
    }
  }
}

auto block_packer(const Layout& layout) {
  constexpr std::array kPlanePackers = {pack_planes<1>, pack_planes<2>, pack_planes<3>,
                                        pack_planes<4>, pack_planes<5>, pack_planes<6>,
                                        pack_planes<7>, pack_planes<8>};
  const int bits = layout.encoding.bits;
  if (layout.has_planes) return kPlanePackers.at(bits - 1);
  if (bits == 8) return pack_numbers<1>;
  return bits == 16 ? pack_numbers<2> : pack_numbers<4>;
}

void pack_blocks(const Layout& layout, Panel rows, std::int64_t chunk, std::byte* target) {
  const auto pack_block = block_packer(layout);
  const int columns = layout.chunk_columns(chunk);
  for (int column = 0; column < columns; column += kBlockColumns) {
    pack_block(rows, chunk * kChunkColumns + column, target);
    target += layout.encoding.bits * kLineBytes;
  }
}

void pack_codeword_lines(const Layout& layout, Panel rows, std::int64_t chunk, std::byte* target) {
  for (int row = 0; row < kPanelRows; ++row) {
    const PackedCodewords words = pack_codewords(layout.encoding.codebook, rows[row].codes, chunk);
    for (int line = 0; line < layout.codeword_lines; ++line)
      std::memcpy(target + line * kLineBytes + row * kVec4Columns, &words[line], kVec4Columns);
  }
}

void pack_panel(const Layout& layout, Panel rows, std::int64_t panel, std::byte* weights) {
  const auto pack_codes = layout.codeword_lines > 0 ? pack_codeword_lines : pack_blocks;
  for (std::int64_t chunk = 0; chunk < layout.chunks; ++chunk) {
    std::byte* target = weights + layout.chunk_offset(panel, chunk);
    pack_header(layout, rows, chunk, target);
    pack_codes(layout, rows, chunk, target + layout.header_bytes(layout.chunk_columns(chunk)));
  }
  if (layout.encoding.has_factors) {
    auto* factors = reinterpret_cast<float*>(weights + layout.factors_offset(panel));
    std::ranges::transform(rows, factors, &LoweredRow::factor);
  }
}

bool has_wide_range(const Encoding& encoding) {
  return encoding.has_factors || encoding.scales == Scales::kBF16 ||
         encoding.scales == Scales::kF32 || encoding.scales == Scales::kE8M0;
}

/// The limit leaves room for d, and for a sum of 2^24.
bool has_huge_scales(const Encoding& encoding, const LoweredRow& row) {
  const auto is_huge = [&](float scale) { return std::abs(scale * row.factor) > 0x1p80F; };
  return has_wide_range(encoding) &&
         (std::ranges::any_of(row.scales, is_huge) ||
          (encoding.offsets == Offsets::kMinimums && std::ranges::any_of(row.offsets, is_huge)));
}

/// Files give a group of zeros the least scale, so a tiny scale alone is no reason to say yes.
bool has_subnormals(const LoweredMatrix& matrix, const LoweredRow& row) {
  const Encoding& encoding = matrix.encoding;
  // No code, and no d, is small enough to take a larger scale below 2^-126.
  const auto is_tiny = [&](float scale) { return std::abs(scale * row.factor) < 0x1p-100F; };
  if (!has_wide_range(encoding) || std::ranges::none_of(row.scales, is_tiny)) return false;
  for (std::int64_t start = 0; start < matrix.columns; start += encoding.group) {
    if (!is_tiny(row.scales[start / encoding.group])) continue;
    for (auto column = start; column < std::min(matrix.columns, start + encoding.group); ++column) {
      const double size = std::abs(weight_value(encoding, row, column));
      if (size > 0 && size < std::numeric_limits<float>::min()) return true;
    }
  }
  return false;
}

/// Decodes a panel's chunks, and writes them to dense rows of one type.
class PanelReader {
 public:
  PanelReader(const PackedWeights& weights, Real type)
      : weights_(weights), params_(make_decode_params(weights.layout, kernel_)), type_(type) {}

  std::int64_t row_bytes() const { return weights_.matrix.source_columns * bytes_of(type_); }

  /// One chunk of `count` rows from `first` on, all of one panel. `target` is the first's place.
  void read(std::int64_t first, int count, std::int64_t chunk, std::byte* target) const {
    alignas(kCacheLine) std::byte scratch[kKernelScratchBytes];
    alignas(kCacheLine) float decoded[kChunkColumns][kPanelRows];
    kernel_.decode(params_, weights_.chunk(first / kPanelRows, chunk), scratch, decoded[0]);
    const Columns columns = columns_of_chunk(weights_.matrix, chunk);
    for (int row = 0; row < count; ++row) {
      std::array<float, kChunkColumns> values;
      for (int column = 0; column < columns.count; ++column) {
        values[column] = decoded[column][first % kPanelRows + row];
      }
      write_columns(kernel_, type_, values.data(), columns, target + row * row_bytes());
    }
  }

 private:
  const PackedWeights& weights_;
  const Kernel& kernel_ = best_real_kernel();
  DecodeParams params_;
  Real type_;
};

}  // namespace

PackedWeights pack_weights(const Lowering& lowering, Region memory) {
  const LoweredMatrix& matrix = lowering.matrix();
  const Layout layout(matrix);

  const int workers = threads();
  std::vector<std::vector<LoweredRow>> panels(workers);
  std::atomic<bool> is_any_subnormal = false;
  std::atomic<bool> is_any_huge = false;
  parallel_for(layout.panels, workers, [&](std::int64_t panel, int worker) {
    const auto count = std::min<std::int64_t>(kPanelRows, matrix.rows - panel * kPanelRows);
    std::vector<LoweredRow>& rows = panels[worker];
    if (rows.empty() || count < kPanelRows) {  // Rows past the matrix's last stay blank.
      rows.assign(kPanelRows, LoweredRow(matrix.encoding, layout.columns));
    }
    for (int row = 0; row < count; ++row) {
      lowering.lower_row(panel * kPanelRows + row, rows[row]);
      if (!is_any_subnormal && has_subnormals(matrix, rows[row])) is_any_subnormal = true;
      if (!is_any_huge && has_huge_scales(matrix.encoding, rows[row])) is_any_huge = true;
    }
    pack_panel(layout, rows, panel, memory.address());
  });
  const WeightTraits traits{has_byte_values(matrix.encoding), is_any_subnormal, is_any_huge};
  return {matrix, layout, traits, std::move(memory)};
}

void unpack_weights(const PackedWeights& weights, Real type, std::byte* target) {
  const PanelReader reader(weights, type);
  parallel_for(weights.layout.panels, threads(), [&](std::int64_t panel, int) {
    const std::int64_t first = panel * kPanelRows;
    const int rows = std::min<std::int64_t>(kPanelRows, weights.matrix.rows - first);
    for (std::int64_t chunk = 0; chunk < weights.layout.chunks; ++chunk) {
      reader.read(first, rows, chunk, target + first * reader.row_bytes());
    }
  });
}

void unpack_rows(const PackedWeights& weights, const Gathering& gathering) {
  // Handing work to a thread costs about as much as decoding one chunk.
  constexpr int kLeastChunks = 8;
  const PanelReader reader(weights, gathering.type);
  const int workers = workers_for(gathering.count * weights.layout.chunks, kLeastChunks, threads());
  parallel_for(gathering.count, workers, [&](std::int64_t place, int) {
    const std::int64_t index = read_index(gathering.indices, gathering.index_bytes, place);
    std::byte* target = gathering.target.address() + place * reader.row_bytes();
    if (index < gathering.first_row || index - gathering.first_row >= weights.matrix.rows) {
      if (gathering.zeroes_others) std::memset(target, 0, reader.row_bytes());
      return;
    }
    for (std::int64_t chunk = 0; chunk < weights.layout.chunks; ++chunk) {
      reader.read(index - gathering.first_row, 1, chunk, target);
    }
  });
}

}  // namespace subtile::cpu
