#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "subtile/core/aligned_size.hpp"
#include "subtile/core/assert.hpp"
#include "subtile/ptx/cp_async_bulk.cuh"
#include "subtile/ptx/target.cuh"
#include "subtile/tile/barrier.cuh"
#include "subtile/tile/detail/copy_atoms.cuh"
#include "subtile/tile/group.cuh"
#include "subtile/tile/pipeline.cuh"

namespace subtile {

using ptx::L2Hint;

namespace detail {

/// The alignment that a shape promises, or 0 for a plain size.
template <typename Size>
inline constexpr size_t kPromisedAlignment = 0;
template <size_t Alignment>
inline constexpr size_t kPromisedAlignment<aligned_size_t<Alignment>> = Alignment;

/// What the argument types of a copy decide. Naming it also rejects the wrong ones.
template <typename Group, typename Size, typename Completion>
struct CopyTraits {
  static constexpr size_t kAlignment = kPromisedAlignment<Size>;
  static constexpr int kWidth = kAlignment < 16 ? kAlignment : 16;
  static constexpr bool kBarrier = std::is_same_v<Completion, Barrier&>;
  static constexpr bool kAnnounced = std::is_same_v<std::decay_t<Completion>, AnnouncedBytes>;

  static_assert(kIsGroup<Group>, "a group needs the members size() and thread_rank()");
  static_assert(kAlignment != 0 || std::is_integral_v<Size>,
                "the shape of a copy is a size_t or a subtile::aligned_size_t");
  static_assert(kBarrier || kAnnounced || std::is_same_v<std::decay_t<Completion>, Pipeline>,
                "a copy completes on a Barrier, a Pipeline or AnnouncedBytes");
  static_assert(!kAnnounced || kWidth == 16,
                "only bulk copies count towards AnnouncedBytes, and they need aligned_size_t<16>");

  __device__ __forceinline__ static void check([[maybe_unused]] const void* destination,
                                               [[maybe_unused]] const void* source,
                                               [[maybe_unused]] size_t bytes) {
    if constexpr (kAlignment > 1) {
      SUBTILE_ASSERT(reinterpret_cast<uintptr_t>(destination) % kAlignment == 0,
                     "the destination is not aligned as the aligned_size_t promises");
      SUBTILE_ASSERT(reinterpret_cast<uintptr_t>(source) % kAlignment == 0,
                     "the source is not aligned as the aligned_size_t promises");
      SUBTILE_ASSERT(bytes % kAlignment == 0,
                     "the size is not aligned as the aligned_size_t promises");
    }
  }

  /// Ties this thread's `cp.async` copies to a barrier. Plain stores need nothing: the thread's own
  /// arrival releases them.
  __device__ __forceinline__ static void complete_on([[maybe_unused]] Completion& completion) {
    if constexpr (kBarrier && (kWidth == 0 || kWidth >= 4)) {
      ptx::cp_async_mbarrier_arrive(completion.address());
    }
  }
};

}  // namespace detail

/// Starts a copy of `shape` bytes, shared among `group`, all of whose threads make the same call.
/// It does not synchronise them. The ranges must not overlap.
///
/// `completion` says when the data may be read:
/// - a `Barrier`: when the current phase ends. Each calling thread arrives in it after this call.
/// - a `Pipeline`: when each calling thread has committed the stage and waited for it.
/// - `AnnouncedBytes`: when that phase ends. Global to shared memory only; sm_90.
///
/// From global to shared memory the shape's type picks the instruction:
///
///     aligned_size_t<16> or more   one bulk copy (sm_90, not on a Pipeline), else 16-byte cp.async
///     aligned_size_t<8>, <4>       cp.async of that width
///     aligned_size_t<2>, <1>       plain loads and stores
///     size_t                       the widest cp.async or plain copy that the addresses allow
///
/// Between other spaces the copy is plain. `hint` affects bulk copies only. A bulk copy is not
/// ordered after ordinary writes of its source or destination without `ptx::fence_proxy_async`.
template <typename Group, typename Size, typename Completion>
__device__ __forceinline__ void memcpy_async(const Group& group, void* destination,
                                             const void* source, Size shape,
                                             Completion&& completion,
                                             [[maybe_unused]] L2Hint hint = L2Hint::kNone) {
  using Traits = detail::CopyTraits<Group, Size, Completion>;
  auto* const to = static_cast<char*>(destination);
  auto* const from = static_cast<const char*>(source);
  const size_t bytes = shape;
  Traits::check(to, from, bytes);

  if constexpr (Traits::kAnnounced) {
    SUBTILE_ASSERT(detail::is_global_to_shared(to, from),
                   "an announced copy goes from global to shared memory");
    if (group.thread_rank() == 0) {
      ptx::cp_async_bulk(to, from, bytes, completion.barrier_address, hint);
    }
  } else if constexpr (ptx::kHasSm90 && Traits::kBarrier && Traits::kWidth == 16) {
    if (!detail::is_global_to_shared(to, from)) {
      detail::copy_plain<16>(group, to, from, bytes);
    } else if (group.thread_rank() == 0) {
      // The copy goes first, as it is the slow part. The phase cannot end in between, because this
      // thread has yet to arrive.
      ptx::cp_async_bulk(to, from, bytes, completion.address(), hint);
      ptx::mbarrier_expect_tx(completion.address(), bytes);
    }
  } else {
    if constexpr (Traits::kWidth == 0) {
      detail::copy_unaligned(group, to, from, bytes);
    } else {
      detail::copy_aligned<Traits::kWidth>(group, to, from, bytes);
    }
    Traits::complete_on(completion);
  }
}

/// The same by the calling thread alone; no other thread need take part.
template <typename Size, typename Completion>
__device__ __forceinline__ void memcpy_async(void* destination, const void* source, Size shape,
                                             Completion&& completion, L2Hint hint = L2Hint::kNone) {
  subtile::memcpy_async(ThisThread{}, destination, source, shape,
                        static_cast<Completion&&>(completion), hint);
}

/// Writes all `shape` bytes like `memcpy_async`, but reads only as many as `mask` says and fills
/// the rest with zeros. `mask` is the number of bytes left in the source, of any sign and
/// alignment, or a `bool` for all or nothing. Only a count needs a branch. It is never a bulk copy.
template <typename Group, typename Size, typename Mask, typename Completion>
__device__ __forceinline__ void memcpy_async_masked(const Group& group, void* destination,
                                                    const void* source, Size shape, Mask mask,
                                                    Completion&& completion) {
  using Traits = detail::CopyTraits<Group, Size, Completion>;
  static_assert(std::is_integral_v<Mask>, "the mask of a copy is a number of bytes or a bool");
  static_assert(!Traits::kAnnounced, "a masked copy does not count towards AnnouncedBytes");
  constexpr uint32_t kWidth = Traits::kWidth;
  auto* const to = static_cast<char*>(destination);
  auto* const from = static_cast<const char*>(source);
  const size_t bytes = shape;
  Traits::check(to, from, bytes);

  const size_t valid = detail::valid_bytes(mask, bytes);
  if constexpr (kWidth == 0) {
    detail::copy_unaligned(group, to, from, valid);
    detail::copy_masked_bytes(group, to, from, valid, bytes, valid);
  } else if (kWidth < 4 || !detail::is_global_to_shared(to, from)) {
    detail::copy_masked_bytes(group, to, from, size_t{0}, bytes, valid);
  } else if constexpr (kWidth >= 4) {
    detail::copy_masked_atoms<kWidth>(group, to, from, bytes, mask);
  }
  Traits::complete_on(completion);
}

/// The same by the calling thread alone.
template <typename Size, typename Mask, typename Completion>
__device__ __forceinline__ void memcpy_async_masked(void* destination, const void* source,
                                                    Size shape, Mask mask,
                                                    Completion&& completion) {
  subtile::memcpy_async_masked(ThisThread{}, destination, source, shape, mask,
                               static_cast<Completion&&>(completion));
}

}  // namespace subtile
