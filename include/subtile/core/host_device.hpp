#pragma once

/// Marks a function as callable from both host and device code. Empty outside CUDA.
#ifdef __CUDACC__
#define SUBTILE_HOST_DEVICE __host__ __device__
#else
#define SUBTILE_HOST_DEVICE
#endif
