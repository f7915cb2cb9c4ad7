#pragma once

#include <subtile/numeric/convert_array.hpp>

#include "ggml/cuda/kernels/row.cuh"
#include "ggml/cuda/pass/step.hpp"

namespace subtile::ggml::cuda {

struct NormConfig {
  /// A row stays in registers. With four vectors in a thread, 4,096 columns take 256 threads, which
  /// leave the next product room on the multiprocessor.
  static constexpr int kVectors = 4;
  static constexpr int kColumnsInThread = 4 * kVectors;
  static constexpr int kMostThreads = Norm::kMostColumns / kColumnsInThread;
};

/// Four neighbouring columns of a row of f32, with zeros beyond its end.
template <bool kIsAligned>
__device__ Vec4 load_vec4(const float* row, unsigned column, unsigned columns) {
  Vec4 values{};
  if constexpr (kIsAligned) {
    if (column < columns) values = *reinterpret_cast<const Vec4*>(row + column);
  } else {
#pragma unroll
    for (int i = 0; i < 4; ++i) values[i] = column + i < columns ? row[column + i] : 0;
  }
  return values;
}

template <bool kIsAligned, class T>
__device__ void store_vec4(T* row, unsigned column, unsigned columns, const Vec4& values) {
  if constexpr (kIsAligned) {
    if (column < columns) *reinterpret_cast<Array<T, 4>*>(row + column) = convert<T>(values);
  } else {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (column + i < columns) row[column + i] = T(values[i]);
    }
  }
}

/// One block for each row.
template <bool kIsAligned>
__global__ void __launch_bounds__(NormConfig::kMostThreads)
    normalize_rows(const __grid_constant__ Norm norm) {
  ptx::griddepcontrol_launch_dependents();
  const auto columns = static_cast<unsigned>(norm.x.ne[0]);
  const RowIndex index = unravel_row(blockIdx.x, norm.x);
  const auto for_each_vector = [&](auto visit) {
#pragma unroll
    for (int vector = 0; vector < NormConfig::kVectors; ++vector) {
      visit(vector, 4 * (vector * blockDim.x + threadIdx.x));
    }
  };

  // The weight has left L2 since the last token, so its latency is better spent before the wait.
  Vec4 weights[NormConfig::kVectors];
  const auto row_of = [&](const Operand& operand) { return Row(operand, index).data; };
  const auto* const weight = reinterpret_cast<const float*>(row_of(norm.weight));
  const auto* const x = computed_now(reinterpret_cast<const float*>(row_of(norm.x)));
  const bool has_f32 = norm.y.type == GGML_TYPE_F32;
  const Operand& narrow = has_f32 ? norm.y_copy : norm.y;
  auto* const y = computed_now(reinterpret_cast<float*>(row_of(norm.y)));
  auto* const narrow_y = computed_now(reinterpret_cast<bfloat16_t*>(row_of(narrow)));
  for_each_vector([&](int vector, unsigned column) {
    weights[vector] =
        norm.weight ? load_vec4<kIsAligned>(weight, column, columns) : Vec4{1.F, 1.F, 1.F, 1.F};
  });
  ptx::griddepcontrol_wait();

  Vec4 values[NormConfig::kVectors];
  for_each_vector([&](int vector, unsigned column) {
    values[vector] = load_vec4<kIsAligned>(x, column, columns);
  });
  if (norm.subtracts_mean) {
    float sum = 0;
    for_each_vector([&](int vector, unsigned) {
      for (const float value : values[vector]) sum += value;
    });
    const float mean = reduce_row<Sum>(sum) / columns;
    for_each_vector([&](int vector, unsigned column) {
#pragma unroll
      for (int i = 0; i < 4; ++i) values[vector][i] -= column + i < columns ? mean : 0;
    });
  }
  float squares = 0;
  for_each_vector([&](int vector, unsigned) {
    for (const float value : values[vector]) squares += value * value;
  });
  const float scale = rsqrtf(__fdividef(reduce_row<Sum>(squares), columns) + norm.epsilon);

  for_each_vector([&](int vector, unsigned) {
#pragma unroll
    for (int i = 0; i < 4; ++i) values[vector][i] *= scale * weights[vector][i];
  });
  if (norm.addend) {
    const auto* const addend = reinterpret_cast<const float*>(row_of(norm.addend));
    for_each_vector([&](int vector, unsigned column) {
      const Vec4 addends = load_vec4<kIsAligned>(addend, column, columns);
#pragma unroll
      for (int i = 0; i < 4; ++i) values[vector][i] += addends[i];
    });
  }
  const auto store = [&](auto* row) {
    for_each_vector([&](int vector, unsigned column) {
      store_vec4<kIsAligned>(row, column, columns, values[vector]);
    });
  };
  if (narrow) store(narrow_y);
  if (has_f32) store(y);
}

}  // namespace subtile::ggml::cuda
