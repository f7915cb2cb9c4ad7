#pragma once

#include <cstddef>

#include "cpu/kernels/codes.hpp"
#include "cpu/kernels/terms.hpp"

namespace subtile::cpu::SUBTILE_CPU_LEVEL {

/// How a source's zeros come off.
enum class Zeros { kNone, kSubtracted, kFolded };

// The sources of `T[code]`. Each gives it for one column of a quad, on one vector of rows.

/// Unpacked bytes. Folding their zeros into the addend saves one operation in five.
template <Zeros kHow>
struct ByteValues {
  static constexpr Zeros kZeros = kHow;
  SUBTILE_CPU_INLINE Floats operator()(int quad, int column, int vector) const {
    const auto codes = load<Words>(bytes + quad * kLineBytes + vector * sizeof(Words));
    return to_floats(byte_of(codes, column));
  }
  const std::byte* bytes;
};

/// Unpacked codes into a table that bytes cannot hold.
struct TableValues {
  static constexpr Zeros kZeros = Zeros::kNone;
  SUBTILE_CPU_INLINE Floats operator()(int quad, int column, int vector) const {
    return table(byte_of(load<Words>(bytes + quad * kLineBytes + vector * sizeof(Words)), column));
  }
  const std::byte* bytes;
  RealTable table;
};

/// Codes that are floating-point numbers.
template <class Number>
struct NumberValues {
  static constexpr Zeros kZeros = Zeros::kNone;
  SUBTILE_CPU_INLINE Floats operator()(int quad, int column, int vector) const {
    const int index = (quad * kQuadColumns + column) * kPanelRows + vector * kLanes;
    return Number::read(codes + index * Number::kBytes);
  }
  const std::byte* codes;
};

struct DecoderScratch {
  std::byte unpacked[kUnpackedBytes];
  Terms terms;
};

/// The weights of one chunk as floats.
template <class Source>
struct Decoder {
  /// Calls `sink(column, vector, even, odd)` with the weights of each pair of columns, in rising
  /// order, on `kVectors` vectors of rows; `vector` counts from `first_vector`. `on_block()` is
  /// called at the start of each block.
  template <int kVectors, class Sink, class OnBlock>
  SUBTILE_CPU_INLINE void decode(int first_vector, const Sink& sink,
                                 const OnBlock& on_block) const {
    const Source values = source;
    const int shift = recipe.layout->group_shift;
    const int step = recipe.step;
    const Offsets kind = recipe.layout->encoding.offsets;
    const Floats rest = broadcast(static_cast<float>(recipe.rest));
    for (int start = 0; start < columns; start += step) {
      if (start % kBlockColumns == 0) on_block();
      Floats scales[kVectors];
      Floats zeros[kVectors];
      Floats addends[kVectors];
      SUBTILE_CPU_UNROLL for (int vector = 0; vector < kVectors; ++vector) {
        const Floats& offset = terms.offsets[start >> shift][first_vector + vector];
        scales[vector] = terms.scales[start >> shift][first_vector + vector];
        zeros[vector] = kind == Offsets::kZeroPoints ? offset : rest;
        // Adding -0 keeps the sign of a weight that is zero.
        addends[vector] = -Floats{};
        if (Source::kZeros != Zeros::kNone && kind == Offsets::kMinimums) {
          addends[vector] = offset;
        } else if (Source::kZeros == Zeros::kFolded) {
          addends[vector] = -zeros[vector] * scales[vector];
        }
      }
      const auto weight = [&](int quad, int column, int vector) __attribute__((always_inline)) {
        Floats value = values(quad, column, first_vector + vector);
        if (Source::kZeros == Zeros::kSubtracted) value -= zeros[vector];
        return multiply_add(value, scales[vector], addends[vector]);
      };
      for (int quad = start / kQuadColumns; quad < (start + step) / kQuadColumns; ++quad) {
        SUBTILE_CPU_UNROLL for (int column = 0; column < kQuadColumns; column += 2) {
          SUBTILE_CPU_UNROLL for (int vector = 0; vector < kVectors; ++vector) {
            sink(quad * kQuadColumns + column, vector, weight(quad, column, vector),
                 weight(quad, column + 1, vector));
          }
        }
      }
    }
  }

  const Recipe& recipe;
  const Terms& terms;
  int columns;
  Source source;
};

/// Calls `body(decoder)` with the chunk's kind of `Decoder`. Folding loses the sign of a zero and
/// makes a NaN of an infinite scale, which matters to `dequantize` but not to a sum.
template <bool kMayFold, class Body>
SUBTILE_CPU_INLINE void with_decoder(const Recipe& recipe, const Chunk& chunk,
                                     DecoderScratch& scratch, const Body& body) {
  read_terms(*recipe.layout, chunk, scratch.terms);
  const auto run = [&]<class Source>(const Source& source) {
    body(Decoder<Source>{recipe, scratch.terms, chunk.columns, source});
  };
  switch (recipe.layout->encoding.values) {
    case Values::kE4M3: return run(NumberValues<E4M3>{chunk.codes});
    case Values::kE5M2: return run(NumberValues<E5M2>{chunk.codes});
    case Values::kF16: return run(NumberValues<F16>{chunk.codes});
    case Values::kBF16: return run(NumberValues<BF16>{chunk.codes});
    case Values::kF32: return run(NumberValues<F32>{chunk.codes});
    case Values::kInteger:
    case Values::kTable: break;
  }
  const std::byte* bytes = unpack(recipe, chunk, scratch.unpacked);
  if (!recipe.has_bytes) return run(TableValues{bytes, RealTable(recipe.real_table)});
  if constexpr (kMayFold) {
    if (recipe.can_fold_zeros) return run(ByteValues<Zeros::kFolded>{bytes});
  }
  run(ByteValues<Zeros::kSubtracted>{bytes});
}

}  // namespace subtile::cpu::SUBTILE_CPU_LEVEL
