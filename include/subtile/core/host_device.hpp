#pragma once

/// Marks a function as callable from both host and device code. Empty outside CUDA.
#ifdef __CUDACC__
#define SUBTILE_HOST_DEVICE __host__ __device__
#else
#define SUBTILE_HOST_DEVICE
#endif

/// Unrolls the next loop in device code, where only constant indices keep an array in registers.
#ifdef __CUDA_ARCH__
#define SUBTILE_UNROLL _Pragma("unroll")
#else
#define SUBTILE_UNROLL
#endif
