#pragma once

// How `memcpy_async` cuts a copy into instructions and deals them out to a group's threads.

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "subtile/ptx/cp_async.cuh"

namespace subtile::detail {

/// Calls `copy(offset)` for the calling thread's share of the `Width`-byte pieces of `bytes`.
/// Neighbouring threads get neighbouring pieces. Whole rounds do not test the rank, so constant
/// sizes unroll into bare instructions.
template <int Width, typename Group, typename Size, typename Copy>
__device__ __forceinline__ void for_each_piece(const Group& group, Size bytes, Copy copy) {
  const Size mine = static_cast<Size>(group.thread_rank()) * Width;
  const Size round = static_cast<Size>(group.size()) * Width;
  Size done = 0;
  for (; done + round <= bytes; done += round) copy(done + mine);
  if (done < bytes && done + mine < bytes) copy(done + mine);
}

template <int Width>
using Piece = std::conditional_t<
    Width == 16, uint4,
    std::conditional_t<Width == 8, uint2,
                       std::conditional_t<Width == 4, uint32_t,
                                          std::conditional_t<Width == 2, uint16_t, uint8_t>>>>;

/// Ordinary loads and stores, between any two memory spaces.
template <int Width, typename Group, typename Size>
__device__ __forceinline__ void copy_plain(const Group& group, char* to, const char* from,
                                           Size bytes) {
  for_each_piece<Width>(group, bytes, [&](Size offset) {
    *reinterpret_cast<Piece<Width>*>(to + offset) =
        *reinterpret_cast<const Piece<Width>*>(from + offset);
  });
}

/// Whether the hardware can copy in the background. It folds to a constant when the compiler sees
/// where the pointers come from, as it does for kernel arguments and `__shared__` variables.
__device__ __forceinline__ bool is_global_to_shared(const void* to, const void* from) {
  return __isShared(to) && __isGlobal(from);
}

/// Copies `bytes`, which like both addresses is a multiple of `Width`.
template <int Width, typename Group>
__device__ __forceinline__ void copy_aligned(const Group& group, char* to, const char* from,
                                             size_t bytes) {
  if (!is_global_to_shared(to, from)) {
    copy_plain<Width>(group, to, from, bytes);
  } else if constexpr (Width < 4) {
    copy_plain<Width>(group, to, from, static_cast<uint32_t>(bytes));
  } else {
    for_each_piece<Width>(group, static_cast<uint32_t>(bytes), [&](uint32_t offset) {
      ptx::cp_async<Width>(to + offset, from + offset);
    });
  }
}

/// Copies anything. The middle moves in the widest pieces on which both addresses agree, and the
/// ragged ends byte by byte.
template <int Width = 16, typename Group>
__device__ __forceinline__ void copy_unaligned(const Group& group, char* to, const char* from,
                                               size_t bytes) {
  const auto address = reinterpret_cast<uintptr_t>(from);
  if constexpr (Width == 1) {
    copy_aligned<1>(group, to, from, bytes);
  } else if ((address ^ reinterpret_cast<uintptr_t>(to)) % Width != 0) {
    copy_unaligned<Width / 2>(group, to, from, bytes);
  } else {
    const size_t to_boundary = -address % Width;
    const uint32_t head = to_boundary < bytes ? to_boundary : bytes;
    const uint32_t tail = (bytes - head) % Width;
    const size_t middle = bytes - head - tail;
    copy_aligned<Width>(group, to + head, from + head, middle);
#pragma unroll 1
    for (uint32_t i = group.thread_rank(); i < head + tail; i += group.size()) {
      const size_t offset = i < head ? i : i + middle;
      to[offset] = from[offset];
    }
  }
}

/// How many of the `size` bytes at `offset` the mask leaves to be read.
template <typename Size, typename Mask>
__device__ __forceinline__ Size valid_bytes(Mask mask, Size offset, Size size) {
  if constexpr (std::is_same_v<Mask, bool>) {
    return mask ? size : 0;
  } else {
    using Count = std::common_type_t<std::make_unsigned_t<Mask>, Size>;
    const Count end = mask > 0 ? static_cast<Count>(mask) : 0;
    const Count left = end > offset ? end - offset : 0;
    return left < size ? static_cast<Size>(left) : size;
  }
}

}  // namespace subtile::detail
