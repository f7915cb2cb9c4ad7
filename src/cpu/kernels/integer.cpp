// The product with x in 8 bits. Each step of 16 or 32 columns is an exact integer dot product,
// which then goes to floating point under the scales of x and of the weights. A row's operations
// are the same in every tile, so its result does not depend on the rows around it.

#include <type_traits>

#include "cpu/kernels/codes.hpp"
#include "cpu/kernels/k_quants.hpp"
#include "cpu/kernels/quant_params.hpp"
#include "cpu/kernels/quantize.hpp"

namespace subtile::cpu::SUBTILE_CPU_LEVEL {
namespace {

struct Scratch {
  std::byte unpacked[kUnpackedBytes];
  QuantParams quant;
};
static_assert(sizeof(Scratch) <= kKernelScratchBytes);

/// What all tiles of one call share.
struct Pass {
  const DecodeParams& params;
  const Work& work;
  const QuantParams& quant;
  /// What `quant.offsets` holds.
  Offsets offsets;
  const std::byte* codes;
  Prefetcher prefetcher;
};

/// `Dot::kLift`, 1.5 · 2^23, has two significant bits, so its product is exact with a scale that
/// has at most 22. Only an f32 scale or a factor can have more.
void shorten_scales(const Encoding& encoding, int groups, QuantParams& quant) {
  if (encoding.scales != Scales::kF32 && !encoding.has_factors) return;
  for (int group = 0; group < groups; ++group) {
    SUBTILE_CPU_UNROLL for (Floats& scale : quant.scales[group]) {
      scale = as<Floats>(as<Words>(scale) & ~3U);
    }
  }
}

/// Reads the header, and moves `DecodeParams::rest` into the offsets. Returns the kind of offset
/// that they then hold.
Offsets read_integer_header(const DecodeParams& params, const Chunk& chunk, QuantParams& quant) {
  const int groups = read_header(*params.layout, chunk, quant);
  shorten_scales(params.layout->encoding, groups, quant);
  const Offsets kind = params.layout->encoding.offsets;
  if (params.rest == 0) return kind;

  const Floats rest = broadcast(static_cast<float>(params.rest));
  for (int group = 0; group < groups; ++group) {
    SUBTILE_CPU_UNROLL for (int vector = 0; vector < kPanelVectors; ++vector) {
      Floats& offset = quant.offsets[group][vector];
      if (kind == Offsets::kMinimums) {
        offset = multiply_add(quant.scales[group][vector], -rest, offset);
      } else {
        offset = kind == Offsets::kZeroPoints ? offset + rest : rest;
      }
    }
  }
  return kind == Offsets::kNone ? Offsets::kZeroPoints : kind;
}

/// The product of `kRows` rows of x with `kVectors` vectors of a panel's rows. A branch on the
/// offsets inside the loop would make GCC copy most sums from register to register.
template <class Dot, Offsets kOffsets, int kStep, int kRows, int kVectors>
struct Microkernel {
  using Record = QuantizedRecord<kStep>;
  using Sums = Words[kRows][kVectors];
  using Totals = Floats[kRows][kVectors];
  static constexpr int kStepVec4s = kStep / kVec4Columns;

  SUBTILE_CPU_INLINE static void begin(const Record* x, int step, Sums& sums) {
    SUBTILE_CPU_UNROLL for (int row = 0; row < kRows; ++row) {
      const Words start = broadcast(x[row].steps[step].start);
      SUBTILE_CPU_UNROLL for (Words& sum : sums[row]) sum = start;
    }
  }

  SUBTILE_CPU_INLINE static void add(const Words (&bytes)[kVectors], const Record* x, int vec4,
                                     Sums& sums) {
    SUBTILE_CPU_UNROLL for (int row = 0; row < kRows; ++row) {
      const Words codes = broadcast(x[row].vec4s[vec4]);
      SUBTILE_CPU_UNROLL for (int vector = 0; vector < kVectors; ++vector) {
        sums[row][vector] = Dot::add(sums[row][vector], bytes[vector], codes);
      }
    }
  }

  SUBTILE_CPU_INLINE static void end(const Sums& sums, const Record* x, int step,
                                     const Floats* group_scales, const Floats* group_offsets,
                                     Totals& totals) {
    Floats scales[kVectors];
    Floats drops[kVectors];
    Floats offsets[kVectors];
    SUBTILE_CPU_UNROLL for (int vector = 0; vector < kVectors; ++vector) {
      scales[vector] = group_scales[vector];
      drops[vector] = scales[vector] * -Dot::kLift;
      if (kOffsets != Offsets::kNone) offsets[vector] = group_offsets[vector];
    }
    SUBTILE_CPU_UNROLL for (int row = 0; row < kRows; ++row) {
      const Floats x_scale = broadcast(x[row].steps[step].scale);
      const Floats x_sum = broadcast(x[row].steps[step].sum);
      SUBTILE_CPU_UNROLL for (int vector = 0; vector < kVectors; ++vector) {
        Floats dot = Dot::finish(sums[row][vector]);
        // These are whole numbers below 2^24, so a zero point comes off exactly.
        if (kOffsets == Offsets::kZeroPoints) dot = multiply_add(-offsets[vector], x_sum, dot);
        dot = Dot::kLift == 0 ? dot * scales[vector]
                              : multiply_add(dot, scales[vector], drops[vector]);
        if (kOffsets == Offsets::kMinimums) dot = multiply_add(offsets[vector], x_sum, dot);
        totals[row][vector] = multiply_add(dot, x_scale, totals[row][vector]);
      }
    }
  }

  template <int kBits, class ToByte>
  [[gnu::noinline]] static void run(Pass& pass, int first_row, int first_vector) {
    // An iteration of the loop takes whole lines, so that every shift is a constant.
    constexpr int kIterationSteps = kBits == 8 ? 1 : kBlockColumns / kStep;
    const ToByte to_byte(pass.params);
    const QuantParams& quant = pass.quant;
    const int group_shift = pass.params.layout->group_shift;
    const int steps = pass.work.chunk.columns / kStep;
    const Record* x = reinterpret_cast<const Record*>(pass.work.records) + first_row;
    // Stored after each step, these would cost a fifth of the speed on Ice Lake.
    Totals totals = {};
    const std::byte* lines = pass.codes + first_vector * sizeof(Words);

    for (int first_step = 0; first_step < steps; first_step += kIterationSteps) {
      if (first_step * kStep % kBlockColumns == 0) pass.prefetcher.advance();
      SUBTILE_CPU_UNROLL for (int part = 0; part < kIterationSteps; ++part) {
        const int step = first_step + part;
        Sums sums;
        begin(x, step, sums);
        SUBTILE_CPU_UNROLL for (int index = 0; index < kStepVec4s; ++index) {
          const int vec4 = part * kStepVec4s + index;
          Words bytes[kVectors];
          SUBTILE_CPU_UNROLL for (int vector = 0; vector < kVectors; ++vector) {
            bytes[vector] = to_byte(read_vec4<kBits>(lines + vector * sizeof(Words), vec4));
          }
          add(bytes, x, first_step * kStepVec4s + vec4, sums);
        }
        const int group = step * kStep >> group_shift;
        end(sums, x, step, &quant.scales[group][first_vector], &quant.offsets[group][first_vector],
            totals);
      }
      lines += kBits * kLineBytes * kIterationSteps * kStep / kBlockColumns;
    }
    Floats* target =
        reinterpret_cast<Floats*>(pass.work.totals) + first_row * kPanelVectors + first_vector;
    SUBTILE_CPU_UNROLL for (int row = 0; row < kRows; ++row) {
      SUBTILE_CPU_UNROLL for (int vector = 0; vector < kVectors; ++vector) {
        target[row * kPanelVectors + vector] += totals[row][vector];
      }
    }
  }
};

/// `kRows` rows of x by the whole panel.
template <class Dot, int kStep, int kRows, int kVectors, int kBits, class ToByte>
SUBTILE_CPU_INLINE void multiply_panel(Pass& pass, int row) {
  const auto run = [&]<Offsets kOffsets>() {
    for (int vector = 0; vector < kPanelVectors; vector += kVectors) {
      Microkernel<Dot, kOffsets, kStep, kRows, kVectors>::template run<kBits, ToByte>(pass, row,
                                                                                      vector);
    }
  };
  if constexpr (!std::is_same_v<ToByte, LookUp>) {  // Tables have no offsets.
    if (pass.offsets == Offsets::kMinimums) return run.template operator()<Offsets::kMinimums>();
    if (pass.offsets == Offsets::kZeroPoints)
      return run.template operator()<Offsets::kZeroPoints>();
  }
  run.template operator()<Offsets::kNone>();
}

/// One row of x uses each code once, so it goes from its planes straight into the dot product.
template <int kStep>
void multiply_row(Pass& pass) {
  const auto run = [&]<class Dot, int kBits, class ToByte>() {
    multiply_panel<Dot, kStep, 1, kSingleRowVectors, kBits, ToByte>(pass, 0);
  };
  const int bits = pass.params.layout->encoding.bits;
  if (pass.params.has_table) {
    return with_constant<kMostTableBits>(bits, [&]<int kBits>() {
      if (pass.params.is_signed) return run.template operator()<SignedDot, kBits, LookUp>();
      return run.template operator()<BiasedDot, kBits, LookUp>();
    });
  }
  with_constant<8>(bits, [&]<int kBits>() {
    // For integers the width settles `is_signed`, so only one of the two is compiled.
    if constexpr (kDotLimits.takes_integers(kBits, kStep)) {
      run.template operator()<BiasedDot, kBits, Identity>();
    } else {
      run.template operator()<SignedDot, kBits, Subtract>();
    }
  });
}

template <class Dot, int kStep>
void multiply_tiles(Pass& pass, const RowTiles<kIntegerTile.rows>& tiles) {
  tiles.for_each([&]<int kRows>(int row) {
    multiply_panel<Dot, kStep, kRows, kIntegerTile.vectors, 8, Identity>(pass, row);
  });
}

template <int kStep>
void multiply(const DecodeParams& params, const Work& work) {
  auto& scratch = *reinterpret_cast<Scratch*>(work.scratch);
  const auto make_pass = [&](int runs) {
    const Prefetcher prefetcher = start_prefetching(work, runs);
    const Offsets offsets = read_integer_header(params, work.chunk, scratch.quant);
    return Pass{params, work, scratch.quant, offsets, work.chunk.codes, prefetcher};
  };
  if (work.rows == 1) {
    Pass pass = make_pass(kPanelVectors / kSingleRowVectors);
    return multiply_row<kStep>(pass);
  }
  const RowTiles<kIntegerTile.rows> tiles(work.rows);
  Pass pass = make_pass(tiles.count() * (kPanelVectors / kIntegerTile.vectors));
  pass.codes = unpack(params, work.chunk, scratch.unpacked);
  if (params.is_signed) return multiply_tiles<SignedDot, kStep>(pass, tiles);
  multiply_tiles<BiasedDot, kStep>(pass, tiles);
}

template <int kStep>
constexpr Routines kRoutines{sizeof(QuantizedRecord<kStep>), quantize<kStep>, multiply<kStep>};

Routines select(const DecodeParams& params) {
  if (const Routines* routines = find_k_quant<BiasedDot>(*params.layout)) return *routines;
  return params.step == kBlockColumns ? kRoutines<kBlockColumns> : kRoutines<kSmallestGroup>;
}

std::int64_t spin(int rounds) {
  const auto add = [](Words sums, Words bytes, Words x) { return BiasedDot::add(sums, bytes, x); };
  return spin_on<Words, kIntegerTile>(rounds, add) * kLanes * kVec4Columns;
}

}  // namespace

extern constinit const Kernel kIntegerKernel{
    .name = SUBTILE_CPU_LEVEL_NAME "-int8",
    .arithmetic = Arithmetic::kInt8,
    .costs = {.most_rows = 256, .decoding = 3, .fetching = 0.1F},
    .limits = kDotLimits,
    .select = select,
    .to_f32 = to_f32,
    .from_f32 = from_f32,
    .read = read_memory,
    .spin = spin};

}  // namespace subtile::cpu::SUBTILE_CPU_LEVEL
