#pragma once

// Rounds Q to the 16-bit type of the products. A query too large for f16 is first divided by a
// power of two, which its scores get back.

#include <climits>
#include <cstdint>

#include "block.cuh"

namespace subtile::attention {

template <int Rows, int HeadSize>
struct SharedQueries {
  SharedTile<Rows, HeadSize> tile;
  /// What turns a row's products with K into scores, as logarithms to base 2. Never negative.
  float factors[Rows];
};

/// A warp loads `Passes` runs of `kPassRows` rows, with eight elements of each run in each lane.
/// Finding, loading and storing the rows are apart, so that other work can lie between them.
template <typename T, int HeadSize, int Passes>
class QueryLoader {
  static constexpr int kRowLanes = HeadSize / kChunkElements;

 public:
  static constexpr int kPassRows = kWarpSize / kRowLanes;

  /// The runs start `row_step` apart from `first_row` on. Those from `end_row` on are left out.
  __device__ QueryLoader(const QueryTile& queries, int first_row, int row_step, int end_row)
      : problem_(queries.arguments.problem),
        first_row_(first_row),
        row_step_(row_step),
        end_row_(end_row) {
#pragma unroll
    for (int pass = 0; pass < Passes; ++pass) {
      const Query query = queries.query(row(pass));
      sources_[pass] = reinterpret_cast<const Chunk*>(queries.rows_of(problem_.q, query.head) +
                                                      query.token * problem_.q.row_stride) +
                       (is_f32() ? 2 * chunk() : chunk());
    }
  }

  __device__ void load() {
#pragma unroll
    for (int pass = 0; pass < Passes; ++pass) {
      const bool is_read = has(pass) && chunk() * kChunkElements < problem_.key_size;
      raw_[pass] = {};
      if (is_read) raw_[pass][0] = sources_[pass][0];
      if (is_read && is_f32()) raw_[pass][1] = sources_[pass][1];
    }
  }

  template <int Rows>
  __device__ void store(SharedQueries<Rows, HeadSize>& target) const {
#pragma unroll
    for (int pass = 0; pass < Passes; ++pass) {
      if (!has(pass)) return;
      Array<float, kChunkElements> values = widened(raw_[pass]);
      const float excess = excess_of(values);
      // The scale's sign goes into Q, so that the largest product is the largest score.
      const float shrink = copysignf(inverse_of_power(excess), problem_.scale);
#pragma unroll
      for (float& value : values) value *= shrink;
      target.tile.at(row(pass), chunk()) = bit_cast<Chunk>(convert<T>(values));
      if (chunk() == 0) target.factors[row(pass)] = fabsf(problem_.scale) * kLog2E * excess;
    }
  }

 private:
  __device__ bool is_f32() const { return problem_.q.type == Type::kF32; }
  __device__ bool has(int pass) const { return first_row_ + pass * row_step_ < end_row_; }
  __device__ int row(int pass) const {
    return first_row_ + pass * row_step_ + ptx::lane_id() / kRowLanes;
  }
  __device__ static int chunk() { return ptx::lane_id() % kRowLanes; }

  __device__ Array<float, kChunkElements> widened(const Array<Chunk, 2>& raw) const {
    if (is_f32()) return bit_cast<Array<float, kChunkElements>>(raw);
    if (problem_.q.type == Type::kF16) {
      return convert<float>(bit_cast<Array<half_t, kChunkElements>>(raw[0]));
    }
    return convert<float>(bit_cast<Array<bfloat16_t, kChunkElements>>(raw[0]));
  }

  __device__ static float inverse_of_power(float power) {
    return bit_cast<float>(2 * bit_cast<std::uint32_t>(1.0F) - bit_cast<std::uint32_t>(power));
  }

  /// The least power of two, from 1 up, that divides the whole row to below 2^15.
  __device__ static float excess_of(const Array<float, kChunkElements>& values) {
    constexpr float kLimit = 0x1p15F;
    constexpr std::uint32_t kExponentBits = 0x7f800000;
    float largest = 0;
#pragma unroll
    for (const float value : values) largest = fmaxf(largest, fabsf(value));
    if (!__any_sync(kAllLanes, largest >= kLimit)) return 1;
#pragma unroll 1
    for (int distance = 1; distance < kRowLanes; distance *= 2) {
      largest = fmaxf(largest, __shfl_xor_sync(kAllLanes, largest, distance));
    }
    const auto power = bit_cast<float>(bit_cast<std::uint32_t>(largest) & kExponentBits);
    return fmaxf(1, power * (2 / kLimit));
  }

  const Problem& problem_;
  int first_row_;
  int row_step_;
  int end_row_;
  const Chunk* sources_[Passes];
  Array<Chunk, 2> raw_[Passes];
};

/// A warp of a prompt's block stages its own 16 rows, from `first_row` on.
template <typename T, int HeadSize>
__device__ void stage_warp_queries(SharedQueries<kPromptQueries, HeadSize>& target,
                                   const QueryTile& queries, int first_row) {
  constexpr int kPasses = HeadSize == 64 ? 4 : 8;
  using Loader = QueryLoader<T, HeadSize, kPasses>;
#pragma unroll 1
  for (int row = 0; row < kWarpQueries; row += kPasses * Loader::kPassRows) {
    Loader loader(queries, first_row + row, Loader::kPassRows, INT_MAX);
    loader.load();
    loader.store(target);
  }
}

}  // namespace subtile::attention
