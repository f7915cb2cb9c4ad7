#pragma once

// A ggml block type is a struct with the layout of the bytes in the file. That struct is the only
// description of them: lowering, writing and a device's kernels all go through the functions here,
// which find its arrays by their names.
//
//     codes                  a `Plane` of codes; or two, `low` and `high`, of some bits of each
//     codeword(i)            in their place with a codebook, and its reverse `set_codeword(i, c)`
//     scale                  the block's scale, which is `d` if it has several groups
//     lowest, minimum        if it has one: the value of code 0, or `dmin`
//     group(g)               if it has several groups: the scale and minimum of one
//     set_group(g, p)        the reverse, into bytes that are zero
//     lower(t), store(s)     in place of all the above, for codes that are not in planes
//
// Beside those it has:
//
//     kSize, kEncoding       its weights, and what they are lowered to
//     kFactor                if the encoding has a factor
//     kQuantizer             if it can be written
//     kReach                 the largest weight under a `scale` of 1
//     kLargest               the largest that can be written, unless it is `kReach` · 65504
//     value(i)               the reference decoder, which uses none of the functions here
//     set_scale(s)           for random blocks, unless the scale is just a half called `scale`

#include <cstdint>

#include <subtile/core/narrow_float.hpp>

#include "formats/codebook.hpp"
#include "formats/encoding.hpp"
#include "formats/ggml/plane.hpp"
#include "formats/lowered_block.hpp"
#include "formats/quantize/quantizer.hpp"

namespace subtile::ggml {

template <class Block>
concept Writable = requires { Block::kQuantizer; };

template <class Block>
concept HasHighPlane = requires(Block block) { block.high; };

template <class Block>
concept HasLowest = requires(Block block) { block.lowest; };

template <class Block>
concept HasMinimum = requires(Block block) { block.minimum; };

template <class Block>
concept HasCodebook = Block::kEncoding.values == Values::kCodebook;

template <class Block>
concept LowersItself = requires { &Block::lower; };

template <class Block>
inline constexpr int kGroupsIn = Block::kSize / Block::kEncoding.group;

/// The eight codes from `first`, a multiple of 8, or their codeword.
template <class Block>
SUBTILE_HOST_DEVICE std::uint64_t codes_of(const Block& block, unsigned first) {
  if constexpr (HasCodebook<Block>) {
    const Codeword codeword = block.codeword(first / kCodewordColumns);
    return codeword.points[0] | std::uint32_t{codeword.points[1]} << 16 |
           std::uint64_t{codeword.signs} << 32;
  } else if constexpr (HasHighPlane<Block>) {
    return block.low.vec8(first) | block.high.vec8(first) << decltype(block.low)::kBits;
  } else {
    return block.codes.vec8(first);
  }
}

template <class Block>
SUBTILE_HOST_DEVICE GroupParameters group_of(const Block& block, [[maybe_unused]] unsigned group) {
  if constexpr (kGroupsIn<Block> > 1) {
    return block.group(group);
  } else if constexpr (HasLowest<Block>) {
    return {block.scale, -block.lowest};
  } else {
    return {block.scale};
  }
}

/// A group's scale from −32 to 31, whose low four and high two bits lie in two planes.
template <class Low, class High>
SUBTILE_HOST_DEVICE GroupParameters six_bit_scale(const Low& low, const High& high,
                                                  unsigned group) {
  return {static_cast<float>((low[group] | high[group] << 4) - 32)};
}

template <class Low, class High>
SUBTILE_HOST_DEVICE void set_six_bit_scale(Low& low, High& high, unsigned group,
                                           GroupParameters parameters) {
  const int biased = static_cast<int>(parameters.scale) + 32;
  low.set(group, biased);
  high.set(group, biased >> 4);
}

/// A block whose `d` is scattered over other fields has the functions `scale` and `set_scale`.
template <class Block>
concept HasScatteredScale = requires(Block block) { block.scale(); };

template <class Block>
SUBTILE_HOST_DEVICE void lower_block(const Block& block, const LoweredBlock& target) {
  if constexpr (LowersItself<Block>) {
    block.lower(target);
  } else {
    store_vec8s<Block::kSize>(target.codes, [&](int first) { return codes_of(block, first); });
#ifndef __CUDACC__
#pragma GCC unroll 16
#endif
    for (int group = 0; group < kGroupsIn<Block>; ++group) {
      const GroupParameters parameters = group_of(block, group);
      target.scales[group] = parameters.scale;
      if constexpr (HasLowest<Block> || HasMinimum<Block>)
        target.offsets[group] = parameters.offset;
    }
    if constexpr (HasScatteredScale<Block>) {
      *target.super_scale = block.scale();
    } else if constexpr (Block::kEncoding.has_two_levels()) {
      *target.super_scale = block.scale;
    }
    if constexpr (HasMinimum<Block>) *target.super_minimum = block.minimum;
  }
}

/// The inverse of `lower_block`.
template <class Block>
SUBTILE_HOST_DEVICE void store_block(const LoweredBlock& source, Block& block) {
  block = {};
  if constexpr (LowersItself<Block>) {
    block.store(source);
  } else {
    if constexpr (HasCodebook<Block>) {
      for (int first = 0; first < Block::kSize; first += kCodewordColumns)
        block.set_codeword(first / kCodewordColumns, load_codeword(source.codes, first));
    } else if constexpr (HasHighPlane<Block>) {
      block.low.pack(source.codes);
      block.high.pack(source.codes, decltype(block.low)::kBits);
    } else {
      block.codes.pack(source.codes);
    }
    if constexpr (kGroupsIn<Block> > 1) {
      SUBTILE_ROLLED
      for (int group = 0; group < kGroupsIn<Block>; ++group)
        block.set_group(group, {source.scales[group], source.offsets[group]});
    } else {
      block.scale = decltype(block.scale)(*source.scales);
    }
    if constexpr (HasLowest<Block>) block.lowest = half_t(-*source.offsets);
    if constexpr (HasScatteredScale<Block>) {
      block.set_scale(*source.super_scale);
    } else if constexpr (Block::kEncoding.has_two_levels()) {
      block.scale = half_t(*source.super_scale);
    }
    if constexpr (HasMinimum<Block>) block.minimum = half_t(*source.super_minimum);
  }
}

}  // namespace subtile::ggml
