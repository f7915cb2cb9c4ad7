#pragma once

// From a lowered pack block to its tiles. A row's exponent depends on all its blocks, so they leave
// it a tally, which a second kernel finishes.

#include <array>
#include <cmath>
#include <cstdint>

#include <subtile/core/bit_cast.hpp>
#include <subtile/tile/fragment.hpp>

#include "cuda/layout/store_params.hpp"
#include "cuda/pack/pack_block.hpp"
#include "cuda/pack/pack_codewords.hpp"

namespace subtile::cuda {

/// `Magnitudes` as words that start at zero and are merged by their maximum, which a card does
/// atomically. Doubles that are not negative are ordered as their bits are.
struct Tally {
  std::uint64_t largest;
  std::uint64_t inverted_smallest;

  SUBTILE_HOST_DEVICE static Tally of(const Magnitudes& magnitudes) {
    return {magnitudes.is_finite ? bit_cast<std::uint64_t>(magnitudes.largest) : kNotFiniteBits,
            kInfinity - bit_cast<std::uint64_t>(magnitudes.smallest)};
  }

  SUBTILE_HOST_DEVICE Magnitudes magnitudes() const {
    return {bit_cast<double>(kInfinity - inverted_smallest), bit_cast<double>(largest),
            largest != kNotFiniteBits};
  }

 private:
  static constexpr std::uint64_t kInfinity = 0x7FF0000000000000;
  static constexpr std::uint64_t kNotFiniteBits = kInfinity + 1;
};

/// `MatrixRanges` in the same way.
struct MatrixTally {
  std::array<std::uint64_t, 4> words;

  SUBTILE_HOST_DEVICE static MatrixTally of(const RowRange& row) {
    const Tally tally = Tally::of(row.magnitudes);
    return {{tally.largest, tally.inverted_smallest, !row.fits_f16, !row.fits_one_step}};
  }

  MatrixRanges ranges(int bits) const {
    return {{.fits_f16 = words[2] == 0, .fits_one_step = words[3] == 0},
            range_of(Tally{words[0], words[1]}.magnitudes(), bits)};
  }
};

/// Writes one lane's stream of a plane, from the bits at `shift` of the codes of its two rows.
template <int Width, Values Kind>
SUBTILE_HOST_DEVICE void pack_lane(const std::uint8_t* first_row, const std::uint8_t* second_row,
                                   int shift, int lane, std::byte* target) {
  using Code = detail::UnsignedOfSize<divide_up(Width, 8)>;
  using Fragment = FragmentA<half_t>;
  constexpr Plane kPlane{Width};
  constexpr int kVectorWords = kPlane.vector_words();
  struct [[gnu::may_alias]] alignas(4 * kVectorWords) Vector {
    std::uint32_t words[kVectorWords];
  };
  using AliasingCode [[gnu::may_alias]] = Code;

  Vector vectors[kPlane.lane_words() / kVectorWords] = {};
  const int first_column = Fragment::position(lane, 0).column;
  SUBTILE_UNROLL
  for (int step = 0; step < kStepsInSlice; ++step) {
    SUBTILE_UNROLL
    for (int element = 0; element < kLaneCodesInStep; ++element) {
      const Position position = Fragment::position(0, element);
      const auto* row =
          reinterpret_cast<const AliasingCode*>(position.row == 0 ? first_row : second_row);
      const std::uint32_t code = row[first_column + step * Step::kC + position.column];
      const int bit = kPlane.bit_of_code(Kind, step, element);
      vectors[bit / 32 / kVectorWords].words[bit / 32 % kVectorWords] |=
          (code >> shift & ~0U >> (32 - Width)) << bit % 32;
    }
  }
  SUBTILE_UNROLL
  for (int word = 0; word < kPlane.lane_words(); word += kVectorWords) {
    *reinterpret_cast<Vector*>(target + kPlane.byte_of_word(lane, word)) =
        vectors[word / kVectorWords];
  }
}

/// The same for a plane that is known at run time. Only with constant positions does a stream stay
/// in registers.
template <class... Arguments>
SUBTILE_HOST_DEVICE void pack_lane(Plane plane, Values values, Arguments... arguments) {
  constexpr Values kInteger = Values::kInteger;
  const bool is_integer = values == kInteger;
  switch (plane.width) {
    case 1:
      return is_integer ? pack_lane<1, kInteger>(arguments...)
                        : pack_lane<1, Values::kTable>(arguments...);
    case 2:
      return is_integer ? pack_lane<2, kInteger>(arguments...)
                        : pack_lane<2, Values::kTable>(arguments...);
    case 4:
      return is_integer ? pack_lane<4, kInteger>(arguments...)
                        : pack_lane<4, Values::kTable>(arguments...);
    case 8:
      return is_integer ? pack_lane<8, kInteger>(arguments...)
                        : pack_lane<8, Values::kE4M3>(arguments...);
    case 16: return pack_lane<16, Values::kF16>(arguments...);
    case 32: return pack_lane<32, Values::kF32>(arguments...);
    default: return;
  }
}

/// What a row of a pack block adds to its row's range.
SUBTILE_HOST_DEVICE inline Magnitudes measure(const PackingJob& job, const SharedBlock& block,
                                              int row) {
  const BlockRow& params = block.params(row);
  Magnitudes span;
  if (job.encoding.bits > 8) {
    for (const float largest : params.scales) span.add(largest, largest);
    return span;
  }
  const bool has_two_levels = job.encoding.has_two_levels();
  const float super_scale = has_two_levels ? params.super_scale : 1;
  const float super_minimum = has_two_levels ? params.super_minimum : 1;
  for (int group = 0; group * block.group < block.columns; ++group) {
    const float scale = job.encoding.scales == Scales::kNone ? 1 : params.scales[group];
    job.ranges.add_group(span, super_scale, scale, super_minimum, params.offsets[group]);
  }
  job.ranges.add_superblock(span, super_scale, super_minimum);
  return span;
}

/// Lowers and packs the `index`-th pack block of a row of tiles, whose rows' tallies are `tallies`.
template <class Source, class Threads>
SUBTILE_HOST_DEVICE void pack_block(const PackingJob& job, const Source& source,
                                    const Threads& threads, std::byte* memory, int tile_row,
                                    int index, Tally* tallies) {
  const SharedBlock block(job, memory, tile_row, index, source.group(job));
  source.lower(block, threads);

  const Geometry& geometry = job.geometry;
  const Layout& layout = geometry.layout;
  const int tiles = std::min(geometry.tile_columns - index * kTilesInBlock, +kTilesInBlock);
  const auto target = [&](int tile) {
    return TileTarget(layout, job.target + tile_row * geometry.tile_row_bytes,
                      index * kTilesInBlock + tile);
  };
  const int width = job.encoding.code_bytes();
  threads.each(tiles * kSlicesInTile * kWarpSize, [&](int thread) {
    const int lane = thread % kWarpSize;
    const int slice = thread / kWarpSize % kSlicesInTile;
    const int tile = thread / kWarpSize / kSlicesInTile;
    const int row = slice * Step::kH + first_row_of_lane(lane);
    const int start = tile * Tile::kC * width;
    std::byte* plane_start = target(tile).slice(slice);
    if (layout.values == Values::kCodebook) {
      const CodewordPacker packer(block, slice * Step::kH, start);
      for (int word = lane; word < layout.slice_bytes / 4; word += kWarpSize)
        reinterpret_cast<std::uint32_t*>(plane_start)[word] = packer.word_at(word * 4);
      return;
    }
    for (int shift = 0; shift < layout.bits;) {
      const Plane plane = shift == 0 ? low_plane(layout.bits) : high_plane(layout.bits);
      pack_lane(plane, layout.values, block.codes(row) + start, block.codes(row + 1) + start, shift,
                lane, plane_start);
      shift += plane.width;
      plane_start += plane.bytes();
    }
  });

  if (layout.scales != Scales::kNone) {
    threads.each(tiles * PackBlock::kH << layout.groups_shift, [&](int item) {
      const int row = item % PackBlock::kH;
      const int group = item / PackBlock::kH;
      const int from = group * layout.group() / block.group;
      const TileTarget tile = target(group >> layout.groups_shift);
      const int in_tile = group & ((1 << layout.groups_shift) - 1);
      const BlockRow& params = block.params(row);
      if (layout.scales != Scales::kOddUnderF16) {
        tile.store_group(row, in_tile, params.scales[from], params.offsets[from]);
      } else if (row % 2 == 0) {
        tile.store_odd_scales(row, in_tile, params.scales[from],
                              block.params(row + 1).scales[from]);
      }
    });
  } else if (job.encoding.bits > 8 && job.ranges.has_exponents()) {
    // Dense floats have no scales, which leaves room for the largest of each run.
    threads.each(PackBlock::kH * kMostGroupsInBlock, [&](int run) {
      const int row = run % PackBlock::kH;
      block.params(row).scales[run / PackBlock::kH] = job.ranges.largest_of_run(
          block.codes(row) + run / PackBlock::kH * kSmallestGroup * width);
    });
  }

  threads.each(PackBlock::kH, [&](int row) {
    const BlockRow& params = block.params(row);
    if (job.encoding.has_two_levels())
      target(0).store_superblock(row, params.super_scale, params.super_minimum);
    if (geometry.has_factors && index == 0)
      store_float(job.target + geometry.factors_start(), tile_row * PackBlock::kH + row,
                  params.factor);
    if (row >= block.rows) return;
    const Tally tally = Tally::of(measure(job, block, row));
    threads.raise(tallies[row].largest, tally.largest);
    threads.raise(tallies[row].inverted_smallest, tally.inverted_smallest);
  });
}

/// Writes the exponent of a row, which may be padding, once all its pack blocks are packed.
SUBTILE_HOST_DEVICE inline MatrixTally finish_row(const PackingJob& job, int row,
                                                  const Tally& tally) {
  const Geometry& geometry = job.geometry;
  float factor = 1;
  if (geometry.has_factors)
    memcpy(&factor, job.target + geometry.factors_start() + row * sizeof factor, sizeof factor);
  const RowRange range =
      row < geometry.rows ? job.ranges.finish(tally.magnitudes(), factor) : RowRange();
  store(job.target + geometry.exponents_start(), row, range.exponent);
  return MatrixTally::of(range);
}

}  // namespace subtile::cuda
