#pragma once

// All that an instruction set must supply, beyond the operators of `vector.hpp`:
//
//   kIntegerTile, kRealTile      the outputs that a microkernel keeps in registers
//   multiply_add(a, b, c)        a · b + c
//   load_int8, load_uint8, load_uint16, load_f16      `kLanes` 8- or 16-bit numbers into lanes
//   store_int8, store_uint16, store_f16               and back; the integers must fit
//   make_words(word)             `word(lane)` in each lane
//   byte_of(words, index)        one byte of each lane
//   ByteTable, RealTable         look-ups in 16 entries: by each byte, and by each lane
//   BiasedDot, SignedDot         add to each lane the dot product of its four bytes with four of x
//   kDotLimits                   the bytes that `BiasedDot` takes
//
// A dot product begins at `start(bias, low, high)`, runs `add` over a step's vec4s and then
// `finish`, which gives the sums plus `kLift` as floats. `low` is the sum of x over the first two
// columns of each vec4, and `high` over the others. x is in -127..127. `SignedDot` takes any signed
// bytes and no bias. `BiasedDot` takes unsigned bytes that stand for `byte − bias`.
//
// A `BiasedDot` that sums in 16 bits may also have `finish(sums, scales)`, which first multiplies
// each sum by the signed 16 bits beside it. The K-quants then get a kernel of their own.
// A `SignedDot` that has to part weights into magnitudes and signs may have `magnitudes` and
// `add_parted`, which is faster on the small weights of codebooks.

#include "cpu/simd/avx2.hpp"
#include "cpu/simd/avx512.hpp"
#include "cpu/simd/neon.hpp"
#include "cpu/simd/portable.hpp"
