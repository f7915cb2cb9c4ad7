#pragma once

#include <cuda.h>  // For types only: the one driver call is looked up at run time.
#include <cuda_runtime_api.h>

#include <cstdint>
#include <stdexcept>
#include <string>

#include "subtile/core/assert.hpp"
#include "subtile/ptx/cp_async_bulk.cuh"
#include "subtile/tile/barrier.cuh"
#include "subtile/tile/tile_swizzle.hpp"

namespace subtile {

using ptx::L2Hint;

/// A row-major tensor in global memory and the tile that one load takes from it. Every list is
/// outermost first, and the last dimension is contiguous.
template <int Rank>
struct TiledTensor {
  static_assert(Rank == 2 || Rank == 3, "a tensor map has 2 or 3 dimensions");

  const void* data;                 ///< A multiple of 16.
  uint32_t element_bytes;           ///< 1, 2, 4 or 8. Elements are moved as bits.
  uint64_t extents[Rank];           ///< In elements, 1 to 2^32.
  uint64_t stride_bytes[Rank - 1];  ///< Of all but the last dimension; multiples of 16.
  uint32_t tile[Rank];              ///< In elements, 1 to 256; a row is a multiple of 16 bytes.
  TileSwizzle swizzle = TileSwizzle::kNone;  ///< If any, a tile's row is exactly that long.
};

/// TMA's form of a `TiledTensor`. Pass it to a kernel by value, as (part of) a
/// `const __grid_constant__` parameter.
template <int Rank>
struct TensorMap {
  /// Opaque. Its address is the `map` of `ptx::cp_async_bulk_tensor`.
  CUtensorMap encoded;
};

namespace detail {

/// The driver answers every one of these faults with the same "invalid value".
template <int Rank>
void check_tiled_tensor(const TiledTensor<Rank>& tensor) {
  const auto require = [](bool holds, const char* rule, uint64_t value) {
    if (holds) return;
    throw std::invalid_argument(std::string("tensor map: ") + rule + ", not " +
                                std::to_string(value));
  };
  const auto address = reinterpret_cast<uintptr_t>(tensor.data);
  const uint32_t element = tensor.element_bytes;
  require(address != 0 && address % 16 == 0, "the address must be a non-zero multiple of 16",
          address);
  require(element == 1 || element == 2 || element == 4 || element == 8,
          "an element must have 1, 2, 4 or 8 bytes", element);
  for (const uint64_t extent : tensor.extents) {
    require(extent >= 1 && extent <= uint64_t{1} << 32, "an extent must be 1 to 2^32", extent);
  }
  for (const uint64_t stride : tensor.stride_bytes) {
    require(stride % 16 == 0 && stride < uint64_t{1} << 40,
            "a stride must be a multiple of 16 bytes below 2^40", stride);
  }
  for (const uint32_t extent : tensor.tile) {
    require(extent >= 1 && extent <= 256, "a tile's extent must be 1 to 256", extent);
  }
  const uint32_t row_bytes = tensor.tile[Rank - 1] * element;
  require(row_bytes % 16 == 0, "a tile's row must be a multiple of 16 bytes", row_bytes);
  require(
      tensor.swizzle == TileSwizzle::kNone || row_bytes == static_cast<uint32_t>(tensor.swizzle),
      "a swizzled tile's row must have as many bytes as the swizzle", row_bytes);
}

inline auto find_tensor_map_encoder() {
  void* entry = nullptr;
#if CUDART_VERSION >= 12050
  const cudaError_t status =
      cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &entry, 12000, cudaEnableDefault);
#else
  const cudaError_t status =
      cudaGetDriverEntryPoint("cuTensorMapEncodeTiled", &entry, cudaEnableDefault);
#endif
  if (status != cudaSuccess || entry == nullptr) {
    throw std::runtime_error(std::string("tensor map: no cuTensorMapEncodeTiled in the driver: ") +
                             cudaGetErrorString(status));
  }
  return reinterpret_cast<decltype(&cuTensorMapEncodeTiled)>(entry);
}

constexpr CUtensorMapDataType driver_element(uint32_t bytes) {
  switch (bytes) {
    case 1: return CU_TENSOR_MAP_DATA_TYPE_UINT8;
    case 2: return CU_TENSOR_MAP_DATA_TYPE_UINT16;
    case 4: return CU_TENSOR_MAP_DATA_TYPE_UINT32;
    default: return CU_TENSOR_MAP_DATA_TYPE_UINT64;
  }
}

constexpr CUtensorMapSwizzle driver_swizzle(TileSwizzle swizzle) {
  switch (swizzle) {
    case TileSwizzle::k32: return CU_TENSOR_MAP_SWIZZLE_32B;
    case TileSwizzle::k64: return CU_TENSOR_MAP_SWIZZLE_64B;
    case TileSwizzle::k128: return CU_TENSOR_MAP_SWIZZLE_128B;
    default: return CU_TENSOR_MAP_SWIZZLE_NONE;
  }
}

}  // namespace detail

/// Encodes `tensor` on the host, without touching the device or a stream. The calling thread needs
/// a current context, which `cudaSetDevice` gives it. Throws `std::invalid_argument` with the rule
/// that it breaks, or `std::runtime_error` if the driver fails.
template <int Rank>
TensorMap<Rank> make_tensor_map(const TiledTensor<Rank>& tensor) {
  detail::check_tiled_tensor(tensor);
  static const auto encode = detail::find_tensor_map_encoder();

  // The driver lists dimensions innermost first.
  cuuint64_t extents[Rank];
  cuuint64_t strides[Rank - 1];
  cuuint32_t tile[Rank];
  cuuint32_t steps[Rank];
  for (int i = 0; i < Rank; ++i) {
    extents[i] = tensor.extents[Rank - 1 - i];
    tile[i] = tensor.tile[Rank - 1 - i];
    steps[i] = 1;
    if (i > 0) strides[i - 1] = tensor.stride_bytes[Rank - 1 - i];
  }
  TensorMap<Rank> map{};
  const CUresult status =
      encode(&map.encoded, detail::driver_element(tensor.element_bytes), Rank,
             const_cast<void*>(tensor.data), extents, strides, tile, steps,
             CU_TENSOR_MAP_INTERLEAVE_NONE, detail::driver_swizzle(tensor.swizzle),
             CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  if (status != CUDA_SUCCESS) {
    throw std::runtime_error("tensor map: cuTensorMapEncodeTiled failed with CUresult " +
                             std::to_string(status));
  }
  return map;
}

/// Hides the latency of the first load through `map`. One thread calls it early. sm_90.
template <int Rank>
__device__ __forceinline__ void prefetch(const TensorMap<Rank>& map) {
  ptx::prefetch_tensormap(&map.encoded);
}

/// One thread starts a copy of the tile whose first element is at `origin`, outermost index first,
/// to a `tile_alignment` boundary in shared memory. The last index is a multiple of 16 bytes.
/// Elements outside the tensor arrive as zeros, and count towards the announced bytes. sm_90.
template <int Rank, int Indices>
__device__ __forceinline__ void load_tile(void* destination, const TensorMap<Rank>& map,
                                          const int (&origin)[Indices], AnnouncedBytes announced,
                                          L2Hint hint = L2Hint::kNone) {
  static_assert(Indices == Rank, "a tile's origin has one index for each dimension of the map");
  SUBTILE_ASSERT(ptx::shared_address(destination) % 128 == 0, "a tile must be 128-byte aligned");
  ptx::cp_async_bulk_tensor(destination, &map.encoded, origin, announced.barrier_address, hint);
}

/// The same, read once and written to every block of the cluster whose bit is set in `blocks`. Each
/// gets the tile at the same offset, and counts the bytes on its own twin of the barrier. sm_90.
template <int Rank, int Indices>
__device__ __forceinline__ void load_tile_multicast(void* destination, const TensorMap<Rank>& map,
                                                    const int (&origin)[Indices],
                                                    AnnouncedBytes announced, uint16_t blocks,
                                                    L2Hint hint = L2Hint::kNone) {
  static_assert(Indices == Rank, "a tile's origin has one index for each dimension of the map");
  SUBTILE_ASSERT(ptx::shared_address(destination) % 128 == 0, "a tile must be 128-byte aligned");
  ptx::cp_async_bulk_tensor_multicast(destination, &map.encoded, origin, announced.barrier_address,
                                      blocks, hint);
}

}  // namespace subtile
