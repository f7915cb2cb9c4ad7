// The narrow floats behind a C interface, which test_floats.py builds and loads.

#include <cstddef>
#include <cstdint>

#include "subtile/core/narrow_float.hpp"
#include "subtile/numeric/pair.hpp"

#define EXPORT_FLOAT(T)                                                                      \
  extern "C" void decode_##T(const std::uint32_t* codes, float* values, std::size_t count) { \
    for (std::size_t i = 0; i < count; ++i) values[i] = subtile::T::from_bits(codes[i]);     \
  }                                                                                          \
  extern "C" void encode_##T(const float* values, std::uint32_t* codes, std::size_t count) { \
    for (std::size_t i = 0; i < count; ++i) codes[i] = subtile::T(values[i]).bits();         \
  }

EXPORT_FLOAT(float_e2m1_t)
EXPORT_FLOAT(float_e2m3_t)
EXPORT_FLOAT(float_e3m2_t)
EXPORT_FLOAT(float_e4m3_t)
EXPORT_FLOAT(float_e5m2_t)
EXPORT_FLOAT(float_ue8m0_t)
EXPORT_FLOAT(half_t)
EXPORT_FLOAT(bfloat16_t)

#define EXPORT_FMA(T)                                           \
  extern "C" float fma_##T(float a, float b, float c) {         \
    using Pair = subtile::Pair<subtile::T>;                     \
    return subtile::fma(Pair{0, a}, Pair{0, b}, Pair{0, c})[1]; \
  }

EXPORT_FMA(half_t)
EXPORT_FMA(bfloat16_t)
