#include "cpu/layout.hpp"

#include <algorithm>
#include <bit>
#include <numeric>

#include "base/arithmetic.hpp"
#include "formats/packed_codewords.hpp"

namespace subtile::cpu {
namespace {

int super_size(const Encoding& encoding) {
  if (!encoding.has_two_levels()) return 0;
  return bytes_of(Real::kF16) * (encoding.offsets == Offsets::kMinimums ? 2 : 1);
}

unsigned stored_group(const LoweredMatrix& matrix) {
  const Encoding& encoding = matrix.encoding;
  const bool has_one_group = encoding.scales == Scales::kNone || encoding.group >= matrix.columns;
  return has_one_group ? kChunkColumns : std::gcd(encoding.group, kChunkColumns);
}

}  // namespace

Layout::Layout(const LoweredMatrix& matrix)
    : encoding(matrix.encoding),
      has_planes(encoding.values == Values::kInteger || encoding.values == Values::kTable),
      codeword_lines(encoding.values == Values::kCodebook ? CodewordPacking(encoding.codebook).words
                                                          : 0),
      columns(round_up(matrix.columns, kBlockColumns)),
      panels(divide_up(matrix.rows, kPanelRows)),
      chunks(divide_up(columns, kChunkColumns)),
      group_shift(std::countr_zero(stored_group(matrix))),
      super_bytes(kPanelRows * super_size(encoding)),
      scale_bytes(encoding.scales == Scales::kOddUnderF16 ? kPanelRows / 2
                                                          : kPanelRows * bytes_of(encoding.scales)),
      group_bytes(scale_bytes + kPanelRows * encoding.offset_bytes()),
      full_chunk_bytes(chunk_bytes(kChunkColumns)),
      panel_bytes((chunks - 1) * full_chunk_bytes + chunk_bytes(chunk_columns(chunks - 1))) {}

int Layout::chunk_columns(std::int64_t chunk) const {
  return static_cast<int>(std::min<std::int64_t>(kChunkColumns, columns - chunk * kChunkColumns));
}

int Layout::header_bytes(int width) const {
  return round_up(super_bytes + chunk_groups(width) * group_bytes, kCacheLine);
}

int Layout::chunk_bytes(int width) const {
  const int lines = codeword_lines > 0 ? codeword_lines : width / kBlockColumns * encoding.bits;
  return header_bytes(width) + lines * kLineBytes;
}

std::int64_t Layout::factors_offset(std::int64_t panel) const {
  return panels * panel_bytes + (encoding.has_factors ? panel * kPanelRows * sizeof(float) : 0);
}

Chunk Layout::chunk(const std::byte* weights, std::int64_t panel, std::int64_t chunk) const {
  const int width = chunk_columns(chunk);
  const std::byte* header = weights + chunk_offset(panel, chunk);
  const auto* factors = reinterpret_cast<const float*>(weights + factors_offset(panel));
  return {.header = header,
          .codes = header + header_bytes(width),
          .factors = encoding.has_factors ? factors : nullptr,
          .columns = width};
}

}  // namespace subtile::cpu
