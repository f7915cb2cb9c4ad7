#pragma once

namespace subtile::ptx {

/// Whether the current compilation pass has bulk copies, clusters and the other instructions marked
/// "sm_90" here. For `if constexpr` inside device functions only: the value differs between passes.
/// Using such an instruction on an older target is an error from ptxas that names it.
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 900
inline constexpr bool kHasSm90 = true;
#else
inline constexpr bool kHasSm90 = false;
#endif

/// The same for `wgmma` and `setmaxnreg`, which exist on sm_90a and on nothing later.
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
inline constexpr bool kHasSm90a = true;
#else
inline constexpr bool kHasSm90a = false;
#endif

}  // namespace subtile::ptx
