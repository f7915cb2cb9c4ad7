#pragma once

// A warpgroup (four warps, starting at a multiple of four) multiplies in the background:
//
//     write a;  pin_registers(a);  ptx::wgmma_fence();
//     wgmma(sum, a, b) ...;  ptx::wgmma_commit_group();
//     ptx::wgmma_wait_group<0>();  pin_registers(sum);  read sum, reuse a, release b's stage

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "subtile/core/assert.hpp"
#include "subtile/ptx/cvta.cuh"
#include "subtile/ptx/wgmma.cuh"
#include "subtile/tile/fragment.hpp"
#include "subtile/tile/tile_swizzle.hpp"

namespace subtile {

/// An operand of `wgmma`: names a tile in shared memory with k contiguous, so that each of its
/// `Rows` rows is a column of B or a row of A. A longer k continues in further panels of `Rows`
/// swizzled rows, back to back, each being what one `load_tile` writes.
template <typename T, int Rows, TileSwizzle Layout = TileSwizzle::k128>
class TileDescriptor {
  static_assert(Layout != TileSwizzle::kNone, "a TileDescriptor names a swizzled tile");
  static_assert(Rows > 0 && Rows % 8 == 0, "a TileDescriptor has a multiple of 8 rows");

 public:
  /// The bytes of one swizzled row, and of one panel.
  static constexpr uint32_t kRowBytes = static_cast<uint32_t>(Layout);
  static constexpr uint32_t kPanelBytes = Rows * kRowBytes;

  /// Names the first k step of `tile`, which is aligned to `tile_alignment(Layout)`.
  __device__ __forceinline__ explicit TileDescriptor(const void* tile)
      : bits_((ptx::shared_address(tile) & kAddressMask) / kUnitBytes | kLayoutBits) {
    SUBTILE_ASSERT(ptx::shared_address(tile) % tile_alignment(Layout) == 0,
                   "a swizzled tile must be aligned to eight of its rows");
  }

  /// Step `index` along k, counted from the start of a panel, where this descriptor must be. A step
  /// is one instruction's depth, 32 bytes.
  __device__ __forceinline__ TileDescriptor step(uint32_t index) const {
    constexpr uint32_t kStepsInPanel = kRowBytes / kStepBytes;
    return advanced(index / kStepsInPanel * kPanelBytes + index % kStepsInPanel * kStepBytes);
  }

  /// The same place in a tile that lies `bytes` further on, a multiple of the tile's alignment:
  /// another stage, or a later group of eight rows.
  __device__ __forceinline__ TileDescriptor advanced(uint32_t bytes) const {
    TileDescriptor moved = *this;
    moved.bits_ += bytes / kUnitBytes;
    return moved;
  }

  /// The operand for `ptx::wgmma`.
  __device__ __forceinline__ uint64_t bits() const { return bits_; }

 private:
  // Bits 0-13: address. 16-29: leading offset, which swizzled layouts leave at 1. 32-45: distance
  // between groups of eight rows. 62-63: swizzle.
  static constexpr uint32_t kUnitBytes = 16;
  static constexpr uint32_t kStepBytes = 32;
  static constexpr uint32_t kAddressMask = 0x3ffff;  // Drops the block's rank in its cluster.
  static constexpr uint64_t kMode = kRowBytes == 128 ? 1 : kRowBytes == 64 ? 2 : 3;
  static constexpr uint64_t kLayoutBits =
      1 << 16 | uint64_t{8 * kRowBytes / kUnitBytes} << 32 | kMode << 62;

  uint64_t bits_;  // Whole, because Hopper advances it with one 64-bit uniform addition.
};

/// B of `wgmma` in the same panels, read the other way: the tile's `Rows` rows are k, and B's
/// columns run along them from panel to panel. V in attention is such a tile. 16-bit elements only.
template <typename T, int Rows, TileSwizzle Layout = TileSwizzle::k128>
class TransposedTileDescriptor {
  static_assert(Rows % 16 == 0, "a TransposedTileDescriptor has a multiple of 16 rows");
  using Panels = TileDescriptor<T, Rows, Layout>;

 public:
  /// Names the first 16 rows of `tile`, which is aligned to `tile_alignment(Layout)`.
  __device__ __forceinline__ explicit TransposedTileDescriptor(const void* tile) : start_(tile) {}

  /// Step `index` along k, which is 16 rows.
  __device__ __forceinline__ TransposedTileDescriptor step(uint32_t index) const {
    TransposedTileDescriptor moved = *this;
    moved.start_ = start_.advanced(index * 16 * Panels::kRowBytes);
    return moved;
  }

  /// The operand for `ptx::wgmma`. The leading offset in bits 16-29, which a `TileDescriptor`
  /// leaves at 1, is here the distance between panels in units of 16 bytes.
  __device__ __forceinline__ uint64_t bits() const {
    return start_.bits() + (uint64_t{Panels::kPanelBytes / 16 - 1} << 16);
  }

 private:
  Panels start_;
};

/// Starts sum = a * b, plus the old sum if `accumulate`, on the first `Columns` rows of b's tile.
/// `sum`, `a` and the tile belong to the tensor cores until a wait covers this product. It takes
/// the types of `mma`, and `float_e4m3_t` into `float`. sm_90a.
template <typename Sum, int Columns, typename A, typename B, int Rows, TileSwizzle Layout>
__device__ __forceinline__ void wgmma(Accumulator<Sum, Columns>& sum, const FragmentA<A>& a,
                                      TileDescriptor<B, Rows, Layout> b, bool accumulate = true) {
  static_assert(Columns <= Rows, "the accumulator has more columns than the tile has rows");
  ptx::wgmma<A, B, Columns, Sum>(sum, a.registers, b.bits(), accumulate);
}

/// The same with a transposed tile, which has as many panels as `Columns` take.
template <int Columns, typename T, int Rows, TileSwizzle Layout>
__device__ __forceinline__ void wgmma(Accumulator<float, Columns>& sum, const FragmentA<T>& a,
                                      TransposedTileDescriptor<T, Rows, Layout> b,
                                      bool accumulate = true) {
  ptx::wgmma<T, T, Columns, float, true>(sum, a.registers, b.bits(), accumulate);
}

/// The same with A in shared memory too: the first 64 rows of its tile. 16-bit elements only.
template <int Columns, typename T, int RowsOfA, int Rows, TileSwizzle Layout>
__device__ __forceinline__ void wgmma(Accumulator<float, Columns>& sum,
                                      TileDescriptor<T, RowsOfA, Layout> a,
                                      TileDescriptor<T, Rows, Layout> b, bool accumulate = true) {
  static_assert(RowsOfA >= 64, "A of wgmma has 64 rows");
  static_assert(Columns <= Rows, "the accumulator has more columns than the tile has rows");
  ptx::wgmma<T, T, Columns, float>(sum, a.bits(), b.bits(), accumulate);
}

/// Stops the compiler from moving arithmetic on these registers across this point, and so across
/// the fence or wait beside it. It emits no instruction.
template <typename T>
__device__ __forceinline__ void pin_registers(FragmentA<T>& a) {
#pragma unroll
  for (int i = 0; i < 4; ++i) asm volatile("" : "+r"(a.registers[i]));
}

/// The same for an accumulator.
template <typename Sum, int Columns>
__device__ __forceinline__ void pin_registers(Accumulator<Sum, Columns>& sum) {
#pragma unroll
  for (int i = 0; i < Columns / 2; ++i) {
    if constexpr (std::is_same_v<Sum, float>) {
      asm volatile("" : "+f"(sum[i])::"memory");
    } else {
      asm volatile("" : "+r"(sum[i])::"memory");
    }
  }
}

/// The same for an array of either, of any rank.
template <typename Fragment, size_t Count>
__device__ __forceinline__ void pin_registers(Fragment (&fragments)[Count]) {
#pragma unroll
  for (size_t i = 0; i < Count; ++i) pin_registers(fragments[i]);
}

}  // namespace subtile
