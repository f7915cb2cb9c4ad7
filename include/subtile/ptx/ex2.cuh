#pragma once

namespace subtile::ptx {

/// 2 to the power `x`, within two units in the last place, in one instruction. Results below 2^-126
/// are zero: `exp2f` spends three more instructions on them.
__device__ __forceinline__ float ex2_approx(float x) {
  float power;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(x));
  return power;
}

}  // namespace subtile::ptx
