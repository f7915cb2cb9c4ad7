#pragma once

// Views of lowered weights that device code can use too.

#include <cstdint>

#include <subtile/core/host_device.hpp>

/// Keeps the next loop rolled in device code, where unrolling it would only cost compile time.
#ifdef __CUDA_ARCH__
#define SUBTILE_ROLLED _Pragma("unroll 1")
#else
#define SUBTILE_ROLLED
#endif

namespace subtile {

/// The quantisation parameters of one group: `s`, and `z` or `m`, in `Encoding`'s formula.
struct GroupParameters {
  float scale = 0;
  float offset = 0;
};

/// Where some consecutive columns lie in the arrays of a `LoweredRow`.
struct LoweredBlock {
  std::uint8_t* codes;
  float* scales;
  float* offsets;
  float* super_scale;
  float* super_minimum;
};

}  // namespace subtile
