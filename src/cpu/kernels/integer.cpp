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
  if (BiasedDot::kLift + SignedDot::kLift == 0) return;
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

template <class Dot>
concept CanAddParted = requires { &Dot::add_parted; };

/// Makes a microkernel take its vec4s in pairs, through `add_parted`.
struct PartedDot : SignedDot {};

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

  /// Two vec4s from a plane of 8 bits, whose lines start at `lines`.
  SUBTILE_CPU_INLINE static void add_pair(const std::byte* lines, const Record* x, int vec4,
                                          Sums& sums) {
    const auto bytes = [&](int line, int vector) {
      return load<Words>(lines + line * kLineBytes + vector * sizeof(Words));
    };
    Words magnitudes[kVectors][2];
    SUBTILE_CPU_UNROLL for (int vector = 0; vector < kVectors; ++vector) {
      magnitudes[vector][0] = Dot::magnitudes(bytes(0, vector));
      magnitudes[vector][1] = Dot::magnitudes(bytes(1, vector));
    }
    SUBTILE_CPU_UNROLL for (int row = 0; row < kRows; ++row) {
      // No registers are left for the signs, so each row must read them from memory again.
      asm("" : "+r"(lines));
      const Words codes[2] = {broadcast(x[row].vec4s[vec4]), broadcast(x[row].vec4s[vec4 + 1])};
      SUBTILE_CPU_UNROLL for (int vector = 0; vector < kVectors; ++vector) {
        sums[row][vector] = Dot::add_parted(sums[row][vector], magnitudes[vector],
                                            {bytes(0, vector), bytes(1, vector)}, codes);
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
          if constexpr (std::is_same_v<Dot, PartedDot>) {
            if (index % 2 == 0)
              add_pair(lines + vec4 * kLineBytes, x, first_step * kStepVec4s + vec4, sums);
            continue;
          }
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
  // Tables and codebooks have no offsets.
  if constexpr (!std::is_same_v<ToByte, LookUp> && !std::is_same_v<Dot, PartedDot>) {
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

/// Look-ups in a codebook take longer than any sum's latency, so a narrow tile will do.
constexpr int kCodewordVectors = 2;

/// One row of x by a chunk of codewords, which go from the codebook straight into the dot product.
template <Codebook kCodebook, int kStep>
struct CodewordRow {
  static constexpr CodebookShape kShape = shape_of(kCodebook);
  /// The one that `make_decode_params` chooses for the codebook's levels.
  using Dot = std::conditional_t<kDotLimits.takes(2 * kShape.largest, kShape.largest, kStep),
                                 BiasedDot, SignedDot>;
  static_assert(kShape.largest <= 64, "`add_parted` would overflow");
  using Tile = Microkernel<Dot, Offsets::kNone, kStep, 1, kCodewordVectors>;
  using Reader = CodewordReader<kCodebook>;

  SUBTILE_CPU_INLINE static Words add(Words sums, const Reader& reader, const LookUp& to_byte,
                                      long block, int codeword, long offset, const Words (&x)[2]) {
    if constexpr (kShape.has_signs && CanAddParted<Dot>) {
      Words codes[2];
      reader.magnitudes(block, codeword, offset, codes);
      // A sign moves to the top of its byte, above some bits that are set.
      const Words signs = reader.signs(block, offset);
      const int shift = kBlockCodewords - 1 - codeword;
      return Dot::add_parted(sums, {to_byte(codes[0]), to_byte(codes[1])},
                             {(signs << 4 | kLowNibbles) << shift, (signs | kLowNibbles) << shift},
                             x);
    } else {
      const Words codes = reader.codes(block, codeword, offset);
      sums = Dot::add(sums, to_byte(codes & kLowNibbles), x[0]);
      return Dot::add(sums, to_byte(codes >> kLevelCodeBits & kLowNibbles), x[1]);
    }
  }

  [[gnu::noinline]] static void run(Pass& pass) {
    constexpr int kStepCodewords = kStep / kCodewordColumns;
    const Reader reader(pass.params, pass.work.chunk);
    const LookUp to_byte(pass.params);
    const QuantParams& quant = pass.quant;
    const int group_shift = pass.params.layout->group_shift;
    const long blocks = pass.work.chunk.columns / kBlockColumns;
    const auto* x = reinterpret_cast<const typename Tile::Record*>(pass.work.records);
    for (long first = 0; first < kPanelVectors; first += kCodewordVectors) {
      typename Tile::Totals totals = {};
      for (long block = 0; block < blocks; ++block) {
        pass.prefetcher.advance();
        SUBTILE_CPU_UNROLL for (int part = 0; part < kBlockColumns / kStep; ++part) {
          const int step = block * (kBlockColumns / kStep) + part;
          typename Tile::Sums sums;
          Tile::begin(x, step, sums);
          SUBTILE_CPU_UNROLL for (int index = 0; index < kStepCodewords; ++index) {
            const int codeword = part * kStepCodewords + index;
            const std::uint32_t* vec4s = x->vec4s + block * kBlockVec4s + 2 * codeword;
            SUBTILE_CPU_UNROLL for (int vector = 0; vector < kCodewordVectors; ++vector) {
              sums[0][vector] =
                  add(sums[0][vector], reader, to_byte, block, codeword,
                      (first + vector) * sizeof(Words), {broadcast(vec4s[0]), broadcast(vec4s[1])});
            }
          }
          Tile::end(sums, x, step, &quant.scales[step * kStep >> group_shift][first], nullptr,
                    totals);
        }
      }
      SUBTILE_CPU_UNROLL for (int vector = 0; vector < kCodewordVectors; ++vector) {
        reinterpret_cast<Floats*>(pass.work.totals)[first + vector] += totals[0][vector];
      }
    }
  }
};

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
  if (work.rows == 1 && params.points != nullptr) {
    Pass pass = make_pass(kPanelVectors / kCodewordVectors);
    return with_codebook(params,
                         [&]<Codebook kCodebook>() { CodewordRow<kCodebook, kStep>::run(pass); });
  }
  if (work.rows == 1) {
    Pass pass = make_pass(kPanelVectors / kSingleRowVectors);
    return multiply_row<kStep>(pass);
  }
  const RowTiles<kIntegerTile.rows> tiles(work.rows);
  Pass pass = make_pass(tiles.count() * (kPanelVectors / kIntegerTile.vectors));
  pass.codes = unpack(params, work.chunk, scratch.unpacked);
  if constexpr (CanAddParted<SignedDot>) {
    if (params.is_signed && params.points != nullptr)
      return multiply_tiles<PartedDot, kStep>(pass, tiles);
  }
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
