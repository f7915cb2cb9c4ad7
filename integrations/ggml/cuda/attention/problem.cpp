#include "problem.hpp"

#include <cstdint>
#include <utility>

#include "tiling.hpp"

namespace subtile::attention {
namespace {

/// Rows are read as vectors of 16 bytes, but for a packed cache's, which may start at any block.
bool is_aligned(const Operand& operand) {
  const auto address = static_cast<std::int64_t>(reinterpret_cast<std::uintptr_t>(operand.data));
  const std::int64_t bits =
      address | operand.row_stride | operand.head_stride | operand.sequence_stride;
  return bits % (is_packed(operand.type) ? 2 : 16) == 0;
}

bool is_head_size(int size, Type type) {
  return size > 0 && size <= kMaxHeadSize && size % (is_packed(type) ? kBlockElements : 8) == 0;
}

}  // namespace

const char* refusal(const Problem& p) {
  if (p.sequences < 1 || p.tokens < 1 || p.cells < 1 || p.heads < 1 || p.kv_heads < 1) {
    return "a dimension is empty";
  }
  if (p.heads % p.kv_heads != 0) return "the heads are not a multiple of the KV heads";
  if (is_packed(p.q.type) || is_packed(p.out_type)) return "Q or the output is packed";
  if (p.k.type == Type::kF32 || p.v.type == Type::kF32) return "the cache is f32";
  if ((p.k.type == Type::kBf16) != (p.v.type == Type::kBf16)) return "only one of K and V is bf16";
  if (!is_head_size(p.key_size, p.k.type) || !is_head_size(p.value_size, p.v.type)) {
    return "a head's size is over 256, or not a multiple of 8 (32 for a packed cache)";
  }
  if (p.rotates_output && p.value_size % kRotationSize != 0) {
    return "an output that is rotated needs heads of a multiple of 64";
  }
  if (!is_aligned(p.q) || !is_aligned(p.k) || !is_aligned(p.v) ||
      reinterpret_cast<std::uintptr_t>(p.out) % 16 != 0) {
    return "a row does not start on a multiple of 16 bytes";
  }
  if (!std::in_range<std::uint32_t>(p.k.row_stride) ||
      !std::in_range<std::uint32_t>(p.v.row_stride)) {
    return "the cache's stride from cell to cell does not fit 32 bits";
  }
  if (p.mask.heads < 0 || p.mask.heads > p.heads || p.mask.sequences < 1 ||
      p.mask.sequences > p.sequences) {
    return "the mask's heads or sequences do not fit Q's";
  }

  // The grid's y and z, and the ranges in which the kernels' 32-bit arithmetic is exact.
  constexpr std::int64_t kMaxGridExtent = 65535;
  const std::int64_t group = p.heads / p.kv_heads;
  const std::int64_t queries = group * p.tokens;
  if (queries > kMaxGridExtent * kDecodeQueries || group > 1 << 10 || p.heads > 1 << 15 ||
      p.sequences > 1 << 15 || std::int64_t{p.sequences} * p.kv_heads > kMaxGridExtent ||
      queries * p.kv_heads * p.sequences > 1 << 28 || p.cells > 1 << 28) {
    return "there are too many queries, heads, sequences or cells";
  }
  return nullptr;
}

}  // namespace subtile::attention
