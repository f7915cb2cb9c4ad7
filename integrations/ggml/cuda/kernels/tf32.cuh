#pragma once

#include <cstdint>

namespace subtile::ggml::cuda {

/// Rounds to tf32, which has f16's mantissa and f32's exponent.
__device__ __forceinline__ std::uint32_t to_tf32(float value) {
  std::uint32_t bits;
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(value));
  return bits;
}

/// One warp's `d[16][8] += a[16][8] · b[8][8]ᵀ`. With g = lane / 4 and t = lane % 4, a lane holds
///
///     a: [g][t], [g + 8][t], [g][t + 4], [g + 8][t + 4]
///     b: [g][t], [g][t + 4]
///     d: [g][2t], [g][2t + 1], [g + 8][2t], [g + 8][2t + 1]
__device__ __forceinline__ void mma_tf32(float (&d)[4], const std::uint32_t (&a)[4],
                                         const std::uint32_t (&b)[2]) {
  asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, "
      "{%0,%1,%2,%3};"
      : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
}

}  // namespace subtile::ggml::cuda
