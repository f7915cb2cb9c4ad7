#pragma once

// `transform_heads` for the usual head sizes and caches, in registers and with vector accesses.
//
// A lane holds four columns from each half of a head, so the pairs of either kind of RoPE lie
// within a lane, and eight lanes hold a block of a packed cache. For a head of 128:
//
//     columns   0-3  4-7  ...  60-63 | 64-67  68-71  ...  124-127
//     lane       0    1   ...   15   |   0      1    ...    15

#include <bit>

#include <subtile/numeric/convert_array.hpp>

#include "ggml/cuda/kernels/heads.cuh"

namespace subtile::ggml::cuda {

struct VecHeadsConfig {
  static constexpr int kWarps = 4;
  static constexpr int kColumnsInLane = 8;
  static constexpr int kMostColumns = kLanes * kColumnsInLane;

  /// A power of two, of which the last few may be idle.
  SUBTILE_HOST_DEVICE static int lanes_in_head(const Heads& heads) {
    int lanes = 1;
    while (lanes * kColumnsInLane < heads.x.ne[0]) lanes *= 2;
    return lanes;
  }

  static bool serves(const Heads& heads) {
    const auto columns = static_cast<unsigned>(heads.x.ne[0]);
    const bool is_packed = heads.y.type == GGML_TYPE_Q8_0 || heads.y.type == GGML_TYPE_Q4_0;
    return columns <= kMostColumns && columns % kColumnsInLane == 0 && heads.x.ne[3] == 1 &&
           heads.x.type == GGML_TYPE_F32 && has_vec4_rows(heads.x) && has_vec4_rows(heads.bias) &&
           has_vec4_rows(heads.weight) &&
           (is_packed ? columns % (2 * kBlockValues) == 0 : has_vec4_rows(heads.y)) &&
           (!heads.positions || heads.rope.columns == heads.x.ne[0]) &&
           (heads.hadamard == 0 || (heads.hadamard >= 4 && std::has_single_bit(columns)));
  }
};

using HeadHalves = Array<Vec4, 2>;

__device__ inline void butterfly(float& a, float& b) {
  const float difference = a - b;
  a += b;
  b = difference;
}

/// Without the factor that makes it orthonormal.
__device__ inline void walsh_hadamard(int size, int columns, HeadHalves& halves) {
  for (Vec4& values : halves) {
    butterfly(values[0], values[1]);
    butterfly(values[2], values[3]);
    butterfly(values[0], values[2]);
    butterfly(values[1], values[3]);
  }
#pragma unroll 1
  for (int distance = 1; 4 * distance < min(size, columns / 2); distance *= 2) {
    const float sign = (threadIdx.x & distance) != 0 ? -1 : 1;
    for (Vec4& values : halves) {
      for (float& value : values)
        value = sign * value + __shfl_xor_sync(kAllLanes, value, distance);
    }
  }
  if (size < columns) return;
#pragma unroll
  for (int i = 0; i < 4; ++i) butterfly(halves[0][i], halves[1][i]);
}

/// Of the values in eight neighbouring lanes, the one of the largest magnitude, or of two the
/// positive one. A whole warp calls this.
__device__ inline float extreme_of_block(const Vec4& values) {
  // With the sign as its lowest bit, and inverted, a float sorts by magnitude as an integer does.
  unsigned key = 0;
  for (const float value : values) {
    const auto bits = bit_cast<unsigned>(value);
    key = max(key, __funnelshift_l(~bits, bits, 1));
  }
#pragma unroll
  for (int distance = 1; distance < kBlockValues / 4; distance *= 2) {
    key = max(key, __shfl_xor_sync(kAllLanes, key, distance));
  }
  return bit_cast<float>(__funnelshift_r(key, ~key, 1));
}

/// Eight lanes write a block of Q8_0 or Q4_0 from each half of a head. A whole warp calls this.
///
/// Its latency is on the graph's critical path, and no instruction moves past a division. So the
/// even lanes divide for the first half while the odd ones do for the second.
template <bool kHasBytes>
__device__ void store_vec_blocks(std::byte* first, std::int64_t distance, const HeadHalves& halves,
                                 bool has_work) {
  constexpr int kLanesInBlock = kBlockValues / 4;
  const int lane = threadIdx.x % kLanesInBlock;
  const float extremes[] = {extreme_of_block(halves[0]), extreme_of_block(halves[1])};
  const float extreme = lane % 2 == 0 ? extremes[0] : extremes[1];
  const float own_inverse =
      kHasBytes ? ratio_or_zero(127, fabsf(extreme)) : inverse_or_zero(extreme / -8);
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const float inverse = __shfl_sync(kAllLanes, own_inverse, half, kLanesInBlock);
    unsigned codes = 0;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int code = kHasBytes ? __float2int_rn(halves[half][i] * inverse)
                                 : min(15, truncate_scaled(halves[half][i], inverse, 8.5F));
      codes |= (code & 255U) << 8 * i;
    }
    if (!kHasBytes) codes |= __shfl_xor_sync(kAllLanes, codes, kLanesInBlock / 2) << 4;
    auto* const pairs = reinterpret_cast<std::uint16_t*>(first + half * distance) + 1 + 2 * lane;
    if (has_work && (kHasBytes || lane < kLanesInBlock / 2)) {
      pairs[0] = codes;
      pairs[1] = codes >> 16;
    }
  }
  const half_t scale(kHasBytes ? fabsf(extreme) / 127 : extreme / -8);
  if (has_work && lane < 2) *reinterpret_cast<half_t*>(first + lane * distance) = scale;
}

__global__ void __launch_bounds__(kLanes* VecHeadsConfig::kWarps)
    transform_vec_heads(const __grid_constant__ HeadsLaunch launch) {
  __shared__ float rotations[VecHeadsConfig::kMostColumns];
  ptx::griddepcontrol_launch_dependents();
  const HeadsLaunch::Block block = launch.own_block();
  const Heads& heads = block.heads;
  const int columns = heads.x.ne[0];
  const int half = columns / 2;
  const int lanes = VecHeadsConfig::lanes_in_head(heads);
  const unsigned thread = (block.index_in_token * blockDim.y + threadIdx.y) * kLanes + threadIdx.x;
  const unsigned head = thread >> (__ffs(lanes) - 1);
  const int column = 4 * (thread & (lanes - 1));
  const std::int64_t cell = heads.cells ? load_index(heads.cells, {block.token}) : 0;
  const bool has_work = head < heads.x.ne[1] && column < half && is_within(cell, heads.y.ne[1]);

  const auto load = [&](const std::byte* row, float otherwise) {
    HeadHalves halves = {Vec4{otherwise, otherwise, otherwise, otherwise},
                         Vec4{otherwise, otherwise, otherwise, otherwise}};
    if (has_work && row != nullptr) {
      halves[0] = reinterpret_cast<const Vec4*>(row)[column >> 2];
      halves[1] = reinterpret_cast<const Vec4*>(row)[(column + half) >> 2];
    }
    return halves;
  };
  // Adding minus zero changes no value, and not even the sign of a zero.
  const HeadHalves biases =
      load(heads.bias ? heads.bias.data + head * columns * sizeof(float) : nullptr, -0.F);
  const HeadHalves weights = load(heads.weight.data, 1);

  const ggml_type type = heads.y.type;
  const bool is_packed = type == GGML_TYPE_Q8_0 || type == GGML_TYPE_Q4_0;
  const auto offset_of = [&](unsigned index) {
    return (is_packed ? index / kBlockValues : index) * heads.y.nb[0];
  };
  std::byte* const y = computed_now(
      heads.y.data +
      (heads.cells ? cell * heads.y.nb[1] + offset_of(head * columns + column)
                   : head * heads.y.nb[1] + block.token * heads.y.nb[2] + offset_of(column)));
  const std::byte* const x =
      computed_now(heads.x.data + head * heads.x.nb[1] + block.token * heads.x.nb[2]);
  if (heads.positions) compute_rotations(heads, block.token, rotations);
  __syncthreads();
  ptx::griddepcontrol_wait();

  HeadHalves halves = load(x, 0);
  const auto for_each_value = [&](auto visit) {
#pragma unroll
    for (int i = 0; i < 8; ++i)
      visit(halves[i / 4][i % 4], biases[i / 4][i % 4], weights[i / 4][i % 4]);
  };
  for_each_value([](float& value, float bias, float) { value += bias; });
  // All the later stages are linear, so their factors can come first.
  float factor = heads.hadamard != 0 ? heads.scale * rsqrtf(heads.hadamard) : heads.scale;
  if (heads.has_norm) {
    float squares = 0;
    for_each_value([&](float value, float, float) { squares += value * value; });
#pragma unroll 1
    for (int distance = 1; distance < lanes; distance *= 2) {
      squares += __shfl_xor_sync(kAllLanes, squares, distance);
    }
    factor *= rsqrtf(__fdividef(squares, columns) + heads.epsilon);
  }
  for_each_value([&](float& value, float, float weight) { value *= factor * weight; });

  if (heads.positions && has_work) {
    const auto turn = [&](int pair, float& a, float& b) {
      const float cosine = rotations[pair], sine = rotations[half + pair];
      const float first = a * cosine - b * sine;
      b = a * sine + b * cosine;
      a = first;
    };
    if (heads.rope.mode == GGML_ROPE_TYPE_NORMAL) {
#pragma unroll
      for (int i = 0; i < 8; i += 2) {
        turn((i / 4 * half + column + i % 4) / 2, halves[i / 4][i % 4], halves[i / 4][i % 4 + 1]);
      }
    } else {
#pragma unroll
      for (int i = 0; i < 4; ++i) turn(column + i, halves[0][i], halves[1][i]);
    }
  }
  if (heads.hadamard != 0) walsh_hadamard(heads.hadamard, columns, halves);

  const auto store = [&]<class T>(T) {
    if (!has_work) return;
    reinterpret_cast<Array<T, 4>*>(y)[0] = convert<T>(halves[0]);
    reinterpret_cast<Array<T, 4>*>(y)[half / 4] = convert<T>(halves[1]);
  };
  if (type == GGML_TYPE_F32) return store(float());
  if (type == GGML_TYPE_F16) return store(half_t());
  if (type == GGML_TYPE_BF16) return store(bfloat16_t());
  if (type == GGML_TYPE_Q8_0) return store_vec_blocks<true>(y, offset_of(half), halves, has_work);
  store_vec_blocks<false>(y, offset_of(half), halves, has_work);
}

}  // namespace subtile::ggml::cuda
