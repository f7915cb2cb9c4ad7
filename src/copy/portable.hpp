#pragma once

// The files in portable/ are written in what C++, CUDA and OpenCL C have in common, so that all
// three back ends run one text and give the same bits. This is what that text needs from C++ and
// CUDA; `opencl/kernels/portable.cl` is the same for OpenCL C.

#include <bit>
#include <cmath>
#include <cstdint>

#ifdef __CUDACC__
#define INLINE __host__ __device__ __forceinline__
#else
#define INLINE inline
#endif
#ifdef __CUDA_ARCH__
#define UNROLL _Pragma("unroll")
#define OVER_AXES _Pragma("unroll 1")
#else
#define UNROLL
#define OVER_AXES
#endif
#define GLOBAL
#define LOCAL

namespace subtile::portable {

using uchar = unsigned char;
using ushort = unsigned short;
using uint = unsigned;
using ulong = unsigned long;
static_assert(sizeof(long) == 8, "the portable text takes `long` to be OpenCL's");

INLINE ulong multiply_high(ulong a, ulong b) {
#ifdef __CUDA_ARCH__
  return __umul64hi(a, b);
#else
  return static_cast<unsigned __int128>(a) * b >> 64;
#endif
}

INLINE int leading_zeros(ulong value) {
#ifdef __CUDA_ARCH__
  return __clzll(static_cast<long long>(value));
#else
  return std::countl_zero(value);
#endif
}

// clang-format off: each uses those before it.
#include "copy/portable/element.h"
#include "copy/portable/walk.h"
#include "copy/portable/general.h"
#include "copy/portable/jobs.h"
// clang-format on

}  // namespace subtile::portable
