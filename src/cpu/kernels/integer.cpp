// The product with x in 8 bits. Each step of 16 or 32 columns is an exact integer dot product,
// which then goes to floating point under the scales of x and of the weights. A row's operations
// are the same in every tile, so its result does not depend on the rows around it.

#include <type_traits>

#include "cpu/kernels/codes.hpp"
#include "cpu/kernels/quantize.hpp"
#include "cpu/kernels/terms.hpp"

namespace subtile::cpu::SUBTILE_CPU_LEVEL {
namespace {

struct Scratch {
  std::byte unpacked[kUnpackedBytes];
  Terms terms;
};
static_assert(sizeof(Scratch) <= kKernelScratchBytes);

/// What all tiles of one call share.
struct Pass {
  const Recipe& recipe;
  const Work& work;
  const Terms& terms;
  /// What `terms.offsets` holds.
  Offsets offsets;
  const std::byte* codes;
  Prefetcher prefetcher;
};

/// Reads the header, and moves the recipe's rest into the offsets. Returns what they then are.
Offsets read_integer_terms(const Recipe& recipe, const Chunk& chunk, Terms& terms) {
  const int groups = read_terms(*recipe.layout, chunk, terms);
  const Offsets kind = recipe.layout->encoding.offsets;
  if (recipe.rest == 0) return kind;

  const Floats rest = broadcast(static_cast<float>(recipe.rest));
  for (int group = 0; group < groups; ++group) {
    SUBTILE_CPU_UNROLL for (int vector = 0; vector < kPanelVectors; ++vector) {
      Floats& offset = terms.offsets[group][vector];
      if (kind == Offsets::kMinimums) {
        offset = multiply_add(terms.scales[group][vector], -rest, offset);
      } else {
        offset = kind == Offsets::kZeroPoints ? offset + rest : rest;
      }
    }
  }
  return kind == Offsets::kNone ? Offsets::kZeroPoints : kind;
}

/// The product of `kRows` rows of x with `kVectors` vectors of a panel's rows.
template <class Dot, int kStep, int kRows, int kVectors>
struct Microkernel {
  using Record = QuantizedRecord<kStep>;
  using Sums = Words[kRows][kVectors];
  static constexpr int kStepQuads = kStep / kQuadColumns;

  SUBTILE_CPU_INLINE static void begin(const Record* x, int step, Sums& sums) {
    SUBTILE_CPU_UNROLL for (int row = 0; row < kRows; ++row) {
      const bool is_biased = std::is_same_v<Dot, BiasedDot>;
      const Words start = is_biased ? broadcast(x[row].steps[step].start) : Words{};
      SUBTILE_CPU_UNROLL for (Words& sum : sums[row]) sum = start;
    }
  }

  SUBTILE_CPU_INLINE static void add(const Words (&bytes)[kVectors], const Record* x, int quad,
                                     Sums& sums) {
    SUBTILE_CPU_UNROLL for (int row = 0; row < kRows; ++row) {
      const Words codes = broadcast(x[row].quads[quad]);
      SUBTILE_CPU_UNROLL for (int vector = 0; vector < kVectors; ++vector) {
        sums[row][vector] = Dot::add(sums[row][vector], bytes[vector], codes);
      }
    }
  }

  /// The totals stay in memory: that is one load and store to a dozen operations, and it leaves all
  /// registers to the integer sums.
  template <Offsets kOffsets>
  SUBTILE_CPU_INLINE static void end(const Sums& sums, const Record* x, int step,
                                     const Floats* group_scales, const Floats* group_offsets,
                                     Floats* totals) {
    Floats scales[kVectors];
    Floats offsets[kVectors];
    SUBTILE_CPU_UNROLL for (int vector = 0; vector < kVectors; ++vector) {
      scales[vector] = group_scales[vector];
      if (kOffsets != Offsets::kNone) offsets[vector] = group_offsets[vector];
    }
    SUBTILE_CPU_UNROLL for (int row = 0; row < kRows; ++row) {
      const Floats x_scale = broadcast(x[row].steps[step].scale);
      const Floats x_sum = broadcast(x[row].steps[step].sum);
      SUBTILE_CPU_UNROLL for (int vector = 0; vector < kVectors; ++vector) {
        Floats dot = to_floats(Dot::finish(sums[row][vector]));
        Floats& total = totals[row * kPanelVectors + vector];
        if constexpr (kOffsets == Offsets::kMinimums) {
          const Floats sum = multiply_add(dot, scales[vector], offsets[vector] * x_sum);
          total = multiply_add(sum, x_scale, total);
        } else {
          // These are whole numbers below 2^24, so a zero point comes off exactly.
          if (kOffsets == Offsets::kZeroPoints) dot = multiply_add(-offsets[vector], x_sum, dot);
          // The scales meet first, since a huge one may cancel a tiny one.
          total = multiply_add(dot, scales[vector] * x_scale, total);
        }
      }
    }
  }

  template <int kBits, class ToByte>
  [[gnu::noinline]] static void run(Pass& pass, int first_row, int first_vector) {
    const ToByte to_byte(pass.recipe);
    const Terms& terms = pass.terms;
    const Offsets kind = pass.offsets;
    const int group_shift = pass.recipe.layout->group_shift;
    const int blocks = pass.work.chunk.columns / kBlockColumns;
    const Record* x = reinterpret_cast<const Record*>(pass.work.records) + first_row;
    Floats* totals =
        reinterpret_cast<Floats*>(pass.work.totals) + first_row * kPanelVectors + first_vector;
    const std::byte* lines = pass.codes + first_vector * sizeof(Words);

    for (int block = 0; block < blocks; ++block, lines += kBits * kLineBytes) {
      pass.prefetcher.advance();
      SUBTILE_CPU_UNROLL for (int part = 0; part < kBlockColumns / kStep; ++part) {
        const int step = block * (kBlockColumns / kStep) + part;
        Sums sums;
        begin(x, step, sums);
        SUBTILE_CPU_UNROLL for (int index = 0; index < kStepQuads; ++index) {
          const int quad = part * kStepQuads + index;
          Words bytes[kVectors];
          SUBTILE_CPU_UNROLL for (int vector = 0; vector < kVectors; ++vector) {
            bytes[vector] = to_byte(read_quad<kBits>(lines + vector * sizeof(Words), quad));
          }
          add(bytes, x, block * kBlockQuads + quad, sums);
        }
        const int group = step * kStep >> group_shift;
        const Floats* scales = &terms.scales[group][first_vector];
        const Floats* offsets = &terms.offsets[group][first_vector];
        if (kind == Offsets::kNone) {
          end<Offsets::kNone>(sums, x, step, scales, offsets, totals);
        } else if (kind == Offsets::kMinimums) {
          end<Offsets::kMinimums>(sums, x, step, scales, offsets, totals);
        } else {
          end<Offsets::kZeroPoints>(sums, x, step, scales, offsets, totals);
        }
      }
    }
  }
};

/// One row of x uses each code once, so it goes from its planes straight into the dot product.
template <int kStep>
void multiply_row(Pass& pass) {
  const auto run = [&]<class Dot, int kBits, class ToByte>() {
    for (int vector = 0; vector < kPanelVectors; vector += kSingleRowVectors) {
      Microkernel<Dot, kStep, 1, kSingleRowVectors>::template run<kBits, ToByte>(pass, 0, vector);
    }
  };
  const int bits = pass.recipe.layout->encoding.bits;
  if (pass.recipe.has_table) {
    return with_constant<kMostTableBits>(bits, [&]<int kBits>() {
      if (pass.recipe.is_signed) return run.template operator()<SignedDot, kBits, LookUp>();
      return run.template operator()<BiasedDot, kBits, LookUp>();
    });
  }
  with_constant<8>(bits, [&]<int kBits>() {
    // For integers the width settles `is_signed`, so only one of the two is compiled.
    if constexpr (kDotLimits.takes_integers(kBits, kStep)) {
      run.template operator()<BiasedDot, kBits, Keep>();
    } else {
      run.template operator()<SignedDot, kBits, Subtract>();
    }
  });
}

template <class Dot, int kStep>
void multiply_tiles(Pass& pass, const RowTiles<kIntegerTile.rows>& tiles) {
  tiles.for_each([&]<int kRows>(int row) {
    for (int vector = 0; vector < kPanelVectors; vector += kIntegerTile.vectors) {
      Microkernel<Dot, kStep, kRows, kIntegerTile.vectors>::template run<8, Keep>(pass, row,
                                                                                  vector);
    }
  });
}

template <int kStep>
void multiply(const Recipe& recipe, const Work& work) {
  auto& scratch = *reinterpret_cast<Scratch*>(work.scratch);
  const Offsets offsets = read_integer_terms(recipe, work.chunk, scratch.terms);
  const auto make_pass = [&](const std::byte* codes, int runs) {
    const Prefetcher prefetcher(work.next_weights, runs * (work.chunk.columns / kBlockColumns));
    return Pass{recipe, work, scratch.terms, offsets, codes, prefetcher};
  };
  if (work.rows == 1) {
    Pass pass = make_pass(work.chunk.codes, kPanelVectors / kSingleRowVectors);
    return multiply_row<kStep>(pass);
  }
  const RowTiles<kIntegerTile.rows> tiles(work.rows);
  Pass pass = make_pass(unpack(recipe, work.chunk, scratch.unpacked),
                        tiles.count() * (kPanelVectors / kIntegerTile.vectors));
  if (recipe.is_signed) return multiply_tiles<SignedDot, kStep>(pass, tiles);
  multiply_tiles<BiasedDot, kStep>(pass, tiles);
}

template <int kStep>
constexpr Routines kRoutines{sizeof(QuantizedRecord<kStep>), quantize<kStep>, multiply<kStep>};

Routines select(const Recipe& recipe) {
  return recipe.step == kBlockColumns ? kRoutines<kBlockColumns> : kRoutines<kSmallestGroup>;
}

std::int64_t spin(int rounds) {
  const auto add = [](Words sums, Words bytes, Words x) { return BiasedDot::add(sums, bytes, x); };
  return spin_on<Words>(rounds, add) * kLanes * kQuadColumns;
}

}  // namespace

extern constinit const Kernel kIntegerKernel{
    .name = SUBTILE_CPU_LEVEL_NAME "-int8",
    .arithmetic = Arithmetic::kInt8,
    .costs = {.most_rows = 256, .decoding = 3, .fetching = 0.1F},
    .limits = kDotLimits,
    .select = select,
    .widen = widen,
    .narrow = narrow,
    .read = read_memory,
    .spin = spin};

}  // namespace subtile::cpu::SUBTILE_CPU_LEVEL
