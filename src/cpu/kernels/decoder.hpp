#pragma once

#include <cstddef>

#include "cpu/kernels/codes.hpp"
#include "cpu/kernels/quant_params.hpp"

namespace subtile::cpu::SUBTILE_CPU_LEVEL {

/// How a source's zeros come off.
enum class Zeros { kNone, kSubtracted, kFolded };

// The sources of `T[code]`. Each gives it for one column of a vec4, on one vector of rows.

/// Unpacked bytes. Folding their zeros into the addend saves one operation in five.
template <Zeros kHow>
struct ByteValues {
  static constexpr Zeros kZeros = kHow;
  SUBTILE_CPU_INLINE Floats operator()(int vec4, int column, int vector) const {
    const auto codes = load<Words>(bytes + vec4 * kLineBytes + vector * sizeof(Words));
    return to_floats(byte_of(codes, column));
  }
  const std::byte* bytes;
};

/// Unpacked codes into a table that bytes cannot hold.
struct TableValues {
  static constexpr Zeros kZeros = Zeros::kNone;
  SUBTILE_CPU_INLINE Floats operator()(int vec4, int column, int vector) const {
    return table(byte_of(load<Words>(bytes + vec4 * kLineBytes + vector * sizeof(Words)), column));
  }
  const std::byte* bytes;
  RealTable table;
};

/// Codes that are floating-point numbers.
template <class Number>
struct NumberValues {
  static constexpr Zeros kZeros = Zeros::kNone;
  SUBTILE_CPU_INLINE Floats operator()(int vec4, int column, int vector) const {
    const int index = (vec4 * kVec4Columns + column) * kPanelRows + vector * kLanes;
    return Number::read(codes + index * Number::kBytes);
  }
  const std::byte* codes;
};

struct DecoderScratch {
  std::byte unpacked[kUnpackedBytes];
  QuantParams quant;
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
    const int shift = params.layout->group_shift;
    const int step = params.step;
    const Offsets kind = params.layout->encoding.offsets;
    const Floats rest = broadcast(static_cast<float>(params.rest));
    for (int start = 0; start < columns; start += step) {
      if (start % kBlockColumns == 0) on_block();
      Floats scales[kVectors];
      Floats zeros[kVectors];
      Floats addends[kVectors];
      SUBTILE_CPU_UNROLL for (int vector = 0; vector < kVectors; ++vector) {
        const Floats& offset = quant.offsets[start >> shift][first_vector + vector];
        scales[vector] = quant.scales[start >> shift][first_vector + vector];
        zeros[vector] = kind == Offsets::kZeroPoints ? offset : rest;
        // Adding -0 keeps the sign of a weight that is zero.
        addends[vector] = -Floats{};
        if (Source::kZeros != Zeros::kNone && kind == Offsets::kMinimums) {
          addends[vector] = offset;
        } else if (Source::kZeros == Zeros::kFolded) {
          addends[vector] = -zeros[vector] * scales[vector];
        }
      }
      const auto weight = [&](int vec4, int column, int vector) __attribute__((always_inline)) {
        Floats value = values(vec4, column, first_vector + vector);
        if (Source::kZeros == Zeros::kSubtracted) value -= zeros[vector];
        return multiply_add(value, scales[vector], addends[vector]);
      };
      for (int vec4 = start / kVec4Columns; vec4 < (start + step) / kVec4Columns; ++vec4) {
        SUBTILE_CPU_UNROLL for (int column = 0; column < kVec4Columns; column += 2) {
          SUBTILE_CPU_UNROLL for (int vector = 0; vector < kVectors; ++vector) {
            sink(vec4 * kVec4Columns + column, vector, weight(vec4, column, vector),
                 weight(vec4, column + 1, vector));
          }
        }
      }
    }
  }

  const DecodeParams& params;
  const QuantParams& quant;
  int columns;
  Source source;
};

/// Calls `body(decoder)` with the chunk's kind of `Decoder`. Folding loses the sign of a zero and
/// makes a NaN of an infinite scale, which matters to `dequantize` but not to a sum.
template <bool kMayFold, class Body>
SUBTILE_CPU_INLINE void with_decoder(const DecodeParams& params, const Chunk& chunk,
                                     DecoderScratch& scratch, const Body& body) {
  read_header(*params.layout, chunk, scratch.quant);
  const auto run = [&]<class Source>(const Source& source) {
    body(Decoder<Source>{params, scratch.quant, chunk.columns, source});
  };
  switch (params.layout->encoding.values) {
    case Values::kE4M3: return run(NumberValues<E4M3>{chunk.codes});
    case Values::kE5M2: return run(NumberValues<E5M2>{chunk.codes});
    case Values::kF16: return run(NumberValues<F16>{chunk.codes});
    case Values::kBF16: return run(NumberValues<BF16>{chunk.codes});
    case Values::kF32: return run(NumberValues<F32>{chunk.codes});
    case Values::kInteger:
    case Values::kTable:
    case Values::kCodebook: break;
  }
  const std::byte* bytes = unpack(params, chunk, scratch.unpacked);
  if (!params.has_bytes) return run(TableValues{bytes, RealTable(params.real_table)});
  if constexpr (kMayFold) {
    if (params.can_fold_zeros) return run(ByteValues<Zeros::kFolded>{bytes});
  }
  run(ByteValues<Zeros::kSubtracted>{bytes});
}

}  // namespace subtile::cpu::SUBTILE_CPU_LEVEL
