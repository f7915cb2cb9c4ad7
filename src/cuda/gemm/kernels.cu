// Puts scheduler, mainloop, decoder and epilogue together as kernels. The decoders are dealt in
// rotation to the files, and this one is number SUBTILE_KERNEL_FILE.

#include "cuda/gemm/kernel_table.cuh"
#include "cuda/gemm/mainloop/dgrad.cuh"
#include "cuda/gemm/mainloop/ldg.cuh"
#include "cuda/gemm/mainloop/mma.cuh"
#include "cuda/gemm/mainloop/wgmma_a8.cuh"
#include "cuda/gemm/mainloop/wgmma_bf16x3.cuh"
#include "cuda/gemm/mainloop/wgmma_rounded.cuh"
#include "cuda/gemm/prologue/dense_transpose.cuh"

namespace subtile::cuda {

/// The launch bounds that give a config's threads their registers.
template <class KernelConfig, class Kind>
struct Bounds {
  // A kind of int8 product is no `Decoder`, and its config has the same registers for any.
  static constexpr Decoder kDecoder = [] {
    if constexpr (KernelConfig::kValue.mainloop == Mainloop::kWgmmaA8)
      return Decoder{};
    else
      return Kind::kValue;
  }();
  static constexpr int kThreads = KernelConfig::kValue.most_threads(kDecoder, ptx::kHasSm90a);
  static constexpr int kBlocks = kRegistersInMultiprocessor /
                                 KernelConfig::kValue.registers(kDecoder, ptx::kHasSm90a) /
                                 kThreads;
};

/// `Kind` is one of `Decoders`, or for int8 activations of `A8Kinds`. `T` is x's type.
template <class KernelConfig, class Kind, class T>
__global__ void __launch_bounds__((Bounds<KernelConfig, Kind>::kThreads),
                                  (Bounds<KernelConfig, Kind>::kBlocks))
    gemm([[maybe_unused]] const __grid_constant__ GemmArguments arguments,
         [[maybe_unused]] const __grid_constant__ TensorMap<2> x) {
  constexpr Config kConfig = KernelConfig::kValue;
  if constexpr (!kConfig.is_compiled_for(ptx::kHasSm90a)) {
    return;
  } else if constexpr (kConfig.is_dgrad()) {
    DgradMainloop<KernelConfig, Kind, T>::run(arguments, x);
  } else if constexpr (kConfig.mainloop == Mainloop::kWgmmaBf16x3) {
    WgmmaMainloop<KernelConfig, Bf16x3WgmmaProduct<KernelConfig, Kind>>::run(arguments, x);
  } else if constexpr (kConfig.mainloop == Mainloop::kWgmmaA8) {
    WgmmaMainloop<KernelConfig, A8Product<KernelConfig, Kind>>::run(arguments, x);
  } else if constexpr (kConfig.is_warp_specialized()) {
    WgmmaMainloop<KernelConfig, RoundedWgmmaProduct<KernelConfig, Kind, T>>::run(arguments, x);
  } else if constexpr (kConfig.mainloop == Mainloop::kLdg) {
    LdgMainloop<KernelConfig, Kind, T>::run(arguments, x);
  } else {
    MmaMainloop<KernelConfig, Kind, T>::run(arguments, x);
  }
}

namespace {

template <class KernelConfig, class Kind, class T>
GemmKernel find_kernel() {
  constexpr Config kConfig = KernelConfig::kValue;
  if constexpr (!kConfig.serves(Kind::kValue) || kConfig.mainloop == Mainloop::kWgmmaA8) {
    return nullptr;
  } else if constexpr (kConfig.mainloop == Mainloop::kWgmmaFp8) {
    return gemm<KernelConfig, Kind, float_e4m3_t>;
  } else {
    return gemm<KernelConfig, Kind, std::conditional_t<kConfig.is_bf16x3(), bfloat16_t, T>>;
  }
}

template <class Kind, class... KernelConfigs>
DecoderKernels kernels_of(TypeList<KernelConfigs...>) {
  DecoderKernels kernels{{{{find_kernel<KernelConfigs, Kind, half_t>(),
                            find_kernel<KernelConfigs, Kind, bfloat16_t>()}...}}};
  if constexpr (Kind::kValue.has_bf16x3()) kernels.dense_transpose = write_dense_transpose<Kind>;
  return kernels;
}

template <class... Kinds>
std::array<GemmKernel, sizeof...(Kinds)> a8_kernels(TypeList<Kinds...>) {
  return {gemm<A8Wgmma128, Kinds, std::int8_t>...};
}

template <int Index>
void add_decoders_from(KernelTable& table) {
  if constexpr (Index < Decoders::kSize) {
    table.of_decoder[Index] = kernels_of<Decoders::At<Index>>(Configs());
    add_decoders_from<Index + SUBTILE_KERNEL_FILES>(table);
  }
}

}  // namespace

template <int File>
void add_kernels(KernelTable& table) {
  add_decoders_from<File>(table);
  // The first decoders have the most kernels, so the last file has the most time to spare.
#if SUBTILE_KERNEL_FILE == SUBTILE_KERNEL_FILES - 1
  table.a8 = a8_kernels(A8Kinds());
#endif
}

template void add_kernels<SUBTILE_KERNEL_FILE>(KernelTable& table);

}  // namespace subtile::cuda
