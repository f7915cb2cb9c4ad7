#pragma once

// Brings a lane's share of one bit plane into registers.

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include <subtile/core/array.hpp>
#include <subtile/core/bit_cast.hpp>
#ifdef __CUDACC__
#include <subtile/ptx/ld_shared.cuh>
#include <subtile/ptx/ldmatrix.cuh>
#endif

#include "cuda/dequant/code_table.hpp"
#include "cuda/layout/layout.hpp"

namespace subtile::cuda {

/// How the four lanes of a quad share the 128 columns of their two rows. Either way a lane decodes
/// eight times, and gets two pairs of columns of both rows each time.
enum class Arrangement {
  /// As the tensor cores want it: each time a quarter of the next step. The tile is in shared
  /// memory.
  kStriped,
  /// Lane t takes steps 2t and 2t + 1 whole, and so needs no other lane's scales. Time 2j + h gives
  /// it what lane j would get of step 2t + h. A sum does not mind that order if x is read in it
  /// too.
  /// The tile is in global memory.
  kBlocked,
};

/// Where a decoder works: one lane's view of one slice of a tile.
struct SlicePlace {
  TileView view;
  int slice;
  int lane;
  /// From a plane's start to the row that this lane names in `ldmatrix`.
  int ldmatrix_offset = Plane::ldmatrix_offset(lane);

  SUBTILE_HOST_DEVICE int row() const { return slice * Step::kH + first_row_of_lane(lane); }
  SUBTILE_HOST_DEVICE const std::byte* codes(const Layout& layout) const {
    return view.tile + slice * layout.slice_bytes;
  }
};

/// One load of 2 or 4 words from shared memory. Left to itself, nvcc splits it into a load for each
/// word and moves those to their uses, which makes four times the trips.
template <int Count>
SUBTILE_HOST_DEVICE inline Array<std::uint32_t, Count> load_words(const std::byte* address) {
#ifdef __CUDA_ARCH__
  return ptx::ld_shared<Count>(address);
#else
  return *reinterpret_cast<const Array<std::uint32_t, Count>*>(address);
#endif
}

/// One load of 2 or 4 words from global memory that nothing will read again.
template <int Count>
SUBTILE_HOST_DEVICE inline Array<std::uint32_t, Count> load_streaming(const std::byte* address) {
#ifdef __CUDA_ARCH__
  using Vector = std::conditional_t<Count == 4, uint4, uint2>;
  return bit_cast<Array<std::uint32_t, Count>>(__ldcs(reinterpret_cast<const Vector*>(address)));
#else
  return load_words<Count>(address);
#endif
}

SUBTILE_HOST_DEVICE inline std::uint32_t load_word(const std::byte* address) {
  return *reinterpret_cast<const std::uint32_t*>(address);
}

/// It holds at most eight words at a time, so that wide codes fit in registers.
template <int Width, Arrangement Lanes>
class PlaneReader {
 public:
  SUBTILE_HOST_DEVICE PlaneReader(const std::byte* plane, const SlicePlace& place)
      : plane_(plane), lane_(place.lane), ldmatrix_offset_(place.ldmatrix_offset) {
    if constexpr (Lanes == Arrangement::kBlocked) load_blocked(plane, place.lane);
  }

  /// Steps must come in order.
  SUBTILE_HOST_DEVICE void fetch(int step) {
    if (Lanes == Arrangement::kBlocked || step * Width % (4 * kHeld) != 0) return;
    if constexpr (kPlane.has_chunks()) {
      load_striped();
    } else {
      constexpr int kVector = kPlane.vector_words();
      SUBTILE_UNROLL
      for (int i = 0; i < kHeld; i += kVector) {
        const auto words =
            load_words<kVector>(plane_ + Plane{Width}.byte_of_word(lane_, step * Width / 4 + i));
        SUBTILE_UNROLL
        for (int j = 0; j < kVector; ++j) held_[i + j] = words[j];
      }
    }
  }

  /// The step's `index`-th word. In a plane of up to four bits, its fields start each nibble.
  SUBTILE_HOST_DEVICE std::uint32_t word(int step, int index = 0) const {
    return raw_word(step, index) >> field_start(step);
  }

  /// The word of such a plane, with the bit that lies `from` above its first field moved to `to`.
  SUBTILE_HOST_DEVICE std::uint32_t moved(int step, int from, int to) const {
    const int distance = to - from - field_start(step);
    return distance >= 0 ? raw_word(step, 0) << distance : raw_word(step, 0) >> -distance;
  }

 private:
  static constexpr Plane kPlane{Width};
  static constexpr int kHeld = kPlane.lane_words() < 8 ? kPlane.lane_words() : 8;
  /// The 512-byte rounds of chunks, in each of which every lane has one.
  static constexpr int kRounds = kHeld / 4;

  SUBTILE_HOST_DEVICE static constexpr int field_start(int step) { return step * Width % 4; }
  SUBTILE_HOST_DEVICE std::uint32_t raw_word(int step, int index) const {
    return held_[(step * Width / 4 + index) % kHeld];
  }

  SUBTILE_HOST_DEVICE void load_striped() {
#ifdef __CUDA_ARCH__
#pragma unroll
    for (int round = 0; round < kRounds; ++round) {
      const auto words = ptx::ldmatrix<4>(plane_ + round * Plane::kRoundBytes + ldmatrix_offset_);
#pragma unroll
      for (int i = 0; i < 4; ++i) held_[i * kRounds + round] = words[i];
    }
#else
    for (int i = 0; i < kHeld; ++i) held_[i] = load_word(plane_ + kPlane.byte_of_word(lane_, i));
#endif
  }

  SUBTILE_HOST_DEVICE void load_blocked(const std::byte* plane, int lane) {
    static_assert(Width <= 4 || Lanes == Arrangement::kStriped);
    if constexpr (kPlane.has_chunks()) {
      SUBTILE_UNROLL
      for (int round = 0; round < kRounds; ++round) {
        const auto words = load_streaming<4>(plane + round * Plane::kRoundBytes +
                                             Plane::chunk_start(lane / 4, lane % 4));
        SUBTILE_UNROLL
        for (int j = 0; j < 4; ++j) held_[j * kRounds + round] = words[j];
      }
    } else {
      // A word of single bits has four steps, so the lane takes half of one from each of its quad.
      const std::byte* const first = plane + Plane{1}.byte_of_word(lane / 4 * 4, lane % 4 / 2);
      const int shift = lane % 2 * 2;
      SUBTILE_UNROLL
      for (int i = 0; i < 2; ++i) {
        held_[i] = select_bits(0x33333333, load_word(first + 16 * i) >> shift,
                               load_word(first + 16 * i + 8) << (2 - shift));
      }
    }
  }

  const std::byte* plane_;
  int lane_;
  int ldmatrix_offset_;
  std::uint32_t held_[kHeld];
};

template <Arrangement Lanes>
class PlaneReader<0, Lanes> {
 public:
  SUBTILE_HOST_DEVICE PlaneReader(const std::byte*, const SlicePlace&) {}
  SUBTILE_HOST_DEVICE void fetch(int) {}
};

}  // namespace subtile::cuda
