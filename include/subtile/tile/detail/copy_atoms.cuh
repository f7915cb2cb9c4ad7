#pragma once

// How `memcpy_async` cuts a copy into instructions and deals them out to a group's threads.

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "subtile/ptx/cp_async.cuh"
#include "subtile/tile/group.cuh"

namespace subtile::detail {

/// Calls `copy(offset)` for the calling thread's share of the `Width`-byte atoms of `bytes`.
/// Neighbouring threads get neighbouring atoms.
template <int Width, typename Group, typename Size, typename Copy>
__device__ __forceinline__ void for_each_atom(const Group& group, Size bytes, Copy copy) {
  const Size mine = static_cast<Size>(group.thread_rank()) * Width;
  const Size round = static_cast<Size>(group.size()) * Width;
  if constexpr (kHasConstantSize<Group>) {
    // Whole rounds do not test the rank, so a constant `bytes` unrolls into bare instructions.
    Size done = 0;
    for (; done + round <= bytes; done += round) copy(done + mine);
    if (done < bytes && done + mine < bytes) copy(done + mine);
  } else {
    for (Size offset = mine; offset < bytes; offset += round) copy(offset);
  }
}

template <int Width>
using Atom = std::conditional_t<
    Width == 16, uint4,
    std::conditional_t<Width == 8, uint2,
                       std::conditional_t<Width == 4, uint32_t,
                                          std::conditional_t<Width == 2, uint16_t, uint8_t>>>>;

/// Ordinary loads and stores, between any two memory spaces. A store waits for its load, so a few
/// loads go out before the first store.
template <int Width, typename Group, typename Size>
__device__ __forceinline__ void copy_plain(const Group& group, char* to, const char* from,
                                           Size bytes) {
  constexpr int kBatch = 4;
  const Size round = static_cast<Size>(group.size()) * Width;
#pragma unroll 1
  for (Size first = static_cast<Size>(group.thread_rank()) * Width; first < bytes;
       first += kBatch * round) {
    Atom<Width> atoms[kBatch];
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      const Size offset = first + i * round;
      if (offset < bytes) atoms[i] = *reinterpret_cast<const Atom<Width>*>(from + offset);
    }
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      const Size offset = first + i * round;
      if (offset < bytes) *reinterpret_cast<Atom<Width>*>(to + offset) = atoms[i];
    }
  }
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
    for_each_atom<Width>(group, static_cast<uint32_t>(bytes), [&](uint32_t offset) {
      ptx::cp_async<Width>(to + offset, from + offset);
    });
  }
}

/// Copies anything. The middle moves in the widest atoms on which both addresses agree, and the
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

/// How many of `bytes` a mask leaves to be read.
template <typename Mask>
__device__ __forceinline__ size_t valid_bytes(Mask mask, size_t bytes) {
  if constexpr (std::is_same_v<Mask, bool>) {
    return mask ? bytes : 0;
  } else {
    const size_t left = mask > 0 ? static_cast<size_t>(mask) : 0;
    return left < bytes ? left : bytes;
  }
}

/// Bytes `first` to `last` of a masked copy, one by one.
template <typename Group, typename Size>
__device__ __forceinline__ void copy_masked_bytes(const Group& group, char* to, const char* from,
                                                  Size first, Size last, Size valid) {
#pragma unroll 1
  for (Size at = first + group.thread_rank(); at < last; at += group.size()) {
    to[at] = at < valid ? from[at] : 0;
  }
}

/// A masked copy from global to shared memory. `cp.async` could read part of an atom, but
/// compute-sanitizer reports that as a read of all of it, so the atom that a count cuts goes by
/// bytes.
template <uint32_t Width, typename Group, typename Mask>
__device__ __forceinline__ void copy_masked_atoms(const Group& group, char* to, const char* from,
                                                  uint32_t bytes, Mask mask) {
  const auto valid = static_cast<uint32_t>(valid_bytes(mask, bytes));
  const bool cuts = !std::is_same_v<Mask, bool> && valid % Width != 0;
  const uint32_t whole = valid - valid % Width;
  for_each_atom<Width>(group, bytes, [&](uint32_t at) {
    if (!cuts || at != whole) ptx::cp_async<Width>(to + at, from + at, at < valid ? Width : 0);
  });
  if (cuts) copy_masked_bytes(group, to, from, whole, whole + Width, valid);
}

}  // namespace subtile::detail
