#pragma once

// From a lane's share of a slice's codewords to their unscaled weights. It takes the place of
// `CodeReader` for a vector codebook.

#include <cstdint>

#include <subtile/numeric/pair.hpp>
#include <subtile/ptx/prmt.hpp>

#include "cuda/dequant/plane_reader.hpp"

namespace subtile::cuda {

/// `Parts` is the points of a codeword.
template <int Parts, bool MayHaveSigns, Arrangement Lanes>
class CodewordReader {
 public:
  /// Without signs, the plane that would hold them is read and masked away.
  SUBTILE_HOST_DEVICE CodewordReader(const Layout& layout, const SlicePlace& place)
      : planes_(layout.codewords),
        slice_(place.codes(layout)),
        lane_(place.lane),
        signs_(slice_, place),
        sign_mask_(planes_.sign_bytes != 0 ? 0x80008000 : 0) {
    if constexpr (Lanes == Arrangement::kBlocked) {
      SUBTILE_UNROLL
      for (int part = 0; part < Parts; ++part) points_[part] = load_points(lane_ % 4, part);
    }
  }

  /// Call for each step in order, before reading its values.
  SUBTILE_HOST_DEVICE void fetch(int step) { signs_.fetch(step); }

  template <class T>
  SUBTILE_HOST_DEVICE static Pair<T> biased_zeros(float, float) {
    return {};
  }

  /// In the blocked arrangement, steps 0 and 1 look up what the other even and odd steps give, so
  /// either set must be finished before the other starts.
  template <class T, class Table>
  SUBTILE_HOST_DEVICE StepValues<T> values(int step, Pair<T>, const Table& table) {
    const Registers pairs = look_up(table.codebook, step);
    StepValues<T> values;
    SUBTILE_UNROLL
    for (int i = 0; i < 4; ++i) {
      const std::uint32_t signs = MayHaveSigns ? signs_.moved(step, 4 * i, 15) & sign_mask_ : 0;
      values[i] = pair_from_bits<T>(pairs[i] ^ signs);
    }
    return values;
  }

 private:
  using Registers = Array<std::uint32_t, 4>;
  static constexpr int kPairsInPoint = 4 / Parts;
  static constexpr int kPointBytes = kPairsInPoint * 4;

  /// Four points of each of the lane's rows, a byte of each in each word.
  struct Points {
    Array<std::uint32_t, 2> low;
    std::uint32_t high[2];

    /// The upper two bytes repeat the top bit of the high one, which is zero.
    SUBTILE_HOST_DEVICE std::uint32_t at(int row, int index) const {
      return ptx::prmt(low[row], high[row], 0xcc40 + 0x1111 * index);
    }
  };

  /// The other bits of the points in a word of low bytes, at the start of each byte.
  SUBTILE_HOST_DEVICE std::uint32_t load_high_bits(int word) const {
    return load_word(slice_ + planes_.high_start() + planes_.high_word(word) * 4) >>
           planes_.high_shift(word);
  }
  SUBTILE_HOST_DEVICE std::uint32_t high_mask() const {
    return 0x01010101U * ((1U << planes_.high_bits) - 1);
  }

  SUBTILE_HOST_DEVICE Points load_points(int quarter, int part) const {
    const int word = planes_.low_word(first_row_of_lane(lane_), quarter, part);
    const std::byte* const low = slice_ + planes_.low_start() + word * 4;
    const std::uint32_t high = load_high_bits(word);
    return {Lanes == Arrangement::kBlocked ? load_streaming<2>(low) : load_words<2>(low),
            {high & high_mask(), high >> planes_.high_bits & high_mask()}};
  }

  /// A step's registers, without their signs.
  SUBTILE_HOST_DEVICE Registers look_up(const PointTable& table, int step) {
    if (Lanes == Arrangement::kStriped && step % 2 == 0)
      points_[0] = load_points(step / 2, lane_ % 4 * Parts / 4);
    return {look_up(table, step, 0), look_up(table, step, 1), look_up(table, step, 2),
            look_up(table, step, 3)};
  }

#ifdef __CUDACC__
  /// A point of eight weights is one row of an `ldmatrix`, so a lane need only name one point for
  /// each step, where it would otherwise read a quarter of four. A quad's lane i finds the point of
  /// register i, and lane 8i + quad names it. The first step finds them all, since a later one
  /// would wait for its shuffle between two `wgmma`s.
  __device__ Registers look_up(const SharedPointTable& table, int step)
    requires(Parts == 1 && Lanes == Arrangement::kStriped)
  {
#pragma unroll
    for (int quarter = 0; quarter < 4 && step == 0; ++quarter) {
      const int word = planes_.low_word(first_row_of_lane(lane_) + (lane_ & 1), quarter, 0);
      const std::uint32_t low = load_word(slice_ + planes_.low_start() + word * 4);
      const std::uint32_t both_steps =
          ptx::prmt(low, load_high_bits(word) & high_mask(), (lane_ & 2) == 0 ? 0x6240 : 0x7351);
      named_[quarter] = __shfl_sync(~0U, both_steps, (table.lane & 7) * 4 + (table.lane >> 3));
    }
    const std::uint32_t point = step % 2 == 0 ? named_[step / 2] & 0xffff : named_[step / 2] >> 16;
    const std::uint32_t stride = table.copies * kPointBytes;
    return ptx::ldmatrix<4>(table.points +
                            (point * stride + (table.lane * kPointBytes & (stride - 1))));
  }
#endif

  /// Register `index` of a step. Lanes that read at once take different copies.
  SUBTILE_HOST_DEVICE std::uint32_t look_up(const PointTable& table, int step, int index) {
    const int row = index % 2;
    const int in_word = step % 2 * 2 + index / 2;
    const std::uint32_t stride = table.copies * kPointBytes;
    if constexpr (Lanes == Arrangement::kStriped) {
      return load_word(table.points +
                       (points_[0].at(row, in_word) * stride + (lane_ * 4 & (stride - 1))));
    } else {
      SUBTILE_UNROLL
      for (int part = 0; part < Parts && step < 2; ++part) {
        const auto point =
            load_words<kPairsInPoint>(table.points + (points_[part].at(row, in_word) * stride +
                                                      (lane_ * kPointBytes & (stride - 1))));
        SUBTILE_UNROLL
        for (int i = 0; i < kPairsInPoint; ++i) pairs_[index][part * kPairsInPoint + i] = point[i];
      }
      return pairs_[index][step / 2];
    }
  }

  CodewordPlanes planes_;
  const std::byte* slice_;
  int lane_;
  PlaneReader<1, Lanes> signs_;
  std::uint32_t sign_mask_;
  Points points_[Parts];
  std::uint32_t pairs_[4][4];
  /// For each quarter of the slice, the points that the lane names in its two steps.
  std::uint32_t named_[4];
};

}  // namespace subtile::cuda
