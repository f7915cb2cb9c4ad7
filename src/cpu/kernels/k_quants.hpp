#pragma once

// The int8 product of ggml's K-quants, for an instruction set whose dot product sums in 16 bits.
//
// The instruction that widens those sums also multiplies them, so a group's integer scale costs
// nothing, and d and dmin are applied once for a chunk. That leaves 19 to 22 operations for each 32
// columns, where the kernel for any encoding needs 21 to 26.

#include <cstddef>

#include "cpu/four_words.hpp"
#include "cpu/kernels/codes.hpp"
#include "cpu/kernels/numbers.hpp"
#include "cpu/kernels/quantize.hpp"

namespace subtile::cpu::SUBTILE_CPU_LEVEL {

/// The kernel for the K-quant with codes of `kBits`.
template <class Dot, int kBits>
class KQuant {
  static constexpr int kGroup = kBits == 4 || kBits == 5 ? kBlockColumns : kSmallestGroup;
  static constexpr bool kHasMinimums = kBits != 3 && kBits != 6;
  static constexpr int kZero = kHasMinimums ? 0 : 1 << (kBits - 1);
  static constexpr Scales kScales = kBits == 2 ? Scales::kUint4UnderF16 : Scales::kInt8UnderF16;
  /// The columns of one dot product.
  static constexpr int kStep =
      kDotLimits.takes((1 << kBits) - 1, kZero, kBlockColumns) ? kBlockColumns : kSmallestGroup;
  /// Whether a step has two groups, one in each 16-bit sum. See `read_vec4`.
  static constexpr bool kIsInterleaved = kStep > kGroup;
  static constexpr int kStepVec4s = kStep / kVec4Columns;
  static constexpr int kTileRows = 5;

  /// Each `scale` is relative to the largest, so that no sum overflows before it has met d. Each
  /// `sum` has been multiplied by that relative scale.
  struct Record : QuantizedRecord<kGroup> {
    float largest_scale;
  };

  struct Scratch {
    std::byte unpacked[kUnpackedBytes];
    /// For each step, the scale of each of its 16-bit sums.
    Words scales[kChunkColumns / kStep][kPanelVectors];
    Floats minimums[kChunkColumns / kGroup][kPanelVectors];
    /// `factor · d`, and `−factor · dmin`.
    Floats super_scales[kPanelVectors];
    Floats super_minimums[kPanelVectors];
  };
  static_assert(sizeof(Scratch) <= kKernelScratchBytes);

  /// Puts x's codes in the order that `read_vec4` gives the weights', and sets the steps' starts.
  static void interleave(Record& record, int columns) {
    for (int block = 0; block < columns / kBlockColumns; ++block) {
      std::uint32_t* vec4s = record.vec4s + block * kBlockVec4s;
      const auto first = load<FourWords>(vec4s);
      const auto second = load<FourWords>(vec4s + kBlockVec4s / 2);
      store(vec4s, (first & 0xFFFF) | second << 16);
      store(vec4s + kBlockVec4s / 2, first >> 16 | (second & 0xFFFF0000));
      auto* groups = record.steps + 2 * block;
      groups[0].start =
          Dot::start(kZero, static_cast<int>(groups[0].sum), static_cast<int>(groups[1].sum));
    }
  }

  static void pack(const DecodeParams& params, const float* x, int columns, std::byte* memory) {
    quantize<kGroup>(params, x, columns, memory);
    auto& record = *reinterpret_cast<Record*>(memory);
    if constexpr (kIsInterleaved) interleave(record, columns);
    float largest = 0;
    for (int group = 0; group < columns / kGroup; group += kBlockColumns / kGroup) {
      largest = record.steps[group].scale > largest ? record.steps[group].scale : largest;
    }
    record.largest_scale = largest;
    for (int group = 0; group < columns / kGroup; ++group) {
      record.steps[group].scale /= largest > 0 ? largest : 1;
      record.steps[group].sum *= record.steps[group].scale;
    }
  }

  SUBTILE_CPU_INLINE static void read_header(const Chunk& chunk, Scratch& scratch) {
    constexpr bool kSharesBytes = kScales == Scales::kUint4UnderF16;
    constexpr int kSuperBytes = kPanelRows * F16::kBytes;
    constexpr int kGroupBytes = kPanelRows * (kHasMinimums && !kSharesBytes ? 2 : 1);
    SUBTILE_CPU_UNROLL for (int vector = 0; vector < kPanelVectors; ++vector) {
      const int row = vector * kLanes;
      const Floats factors =
          chunk.factors != nullptr ? F32::read(chunk.factors + row) : broadcast(1.0F);
      const std::byte* supers = chunk.header + row * F16::kBytes;
      scratch.super_scales[vector] = F16::read(supers) * factors;
      if (kHasMinimums) scratch.super_minimums[vector] = F16::read(supers + kSuperBytes) * -factors;
    }
    const std::byte* groups = chunk.header + kSuperBytes * (kHasMinimums ? 2 : 1);
    const int columns = chunk.columns;
    for (int column = 0; column < columns; column += kStep) {
      SUBTILE_CPU_UNROLL for (int vector = 0; vector < kPanelVectors; ++vector) {
        const auto read_group = [&](int group) {
          const std::byte* bytes = groups + group * kGroupBytes + vector * kLanes;
          if constexpr (kSharesBytes) {
            const Words both = load_uint8(bytes);
            scratch.minimums[group][vector] = to_floats(both >> 4);
            return both & 0xF;
          } else {
            if (kHasMinimums) scratch.minimums[group][vector] = Int8::read(bytes + kPanelRows);
            return load_int8(bytes);
          }
        };
        const Words first = read_group(column / kGroup);
        const Words second = kIsInterleaved ? read_group(column / kGroup + 1) : first;
        scratch.scales[column / kStep][vector] = join_halves(first, second << 16);
      }
    }
  }

  /// `kRows` rows of x by `kVectors` vectors of the panel's rows. One row reads the chunk's own
  /// planes, and more read the bytes that were unpacked for them.
  template <int kRows, int kVectors, bool kIsUnpacked>
  [[gnu::noinline]] static void multiply_tile(const Work& work, Prefetcher& prefetcher,
                                              int first_row, int first_vector) {
    constexpr int kLineBits = kIsUnpacked ? 8 : kBits;
    constexpr bool kNeedsInterleaving = kIsInterleaved && !kIsUnpacked;
    const auto& scratch = *reinterpret_cast<const Scratch*>(work.scratch);
    const Record* x = reinterpret_cast<const Record*>(work.records) + first_row;
    const int blocks = work.chunk.columns / kBlockColumns;
    const std::byte* lines =
        (kIsUnpacked ? scratch.unpacked : work.chunk.codes) + first_vector * sizeof(Words);
    const auto for_each_sum = [](const auto& body) __attribute__((always_inline)) {
      SUBTILE_CPU_UNROLL for (int row = 0; row < kRows; ++row) {
        SUBTILE_CPU_UNROLL for (int vector = 0; vector < kVectors; ++vector) body(row, vector);
      }
    };

    Floats totals[kRows][kVectors] = {};
    for (long block = 0; block < blocks; ++block, lines += kLineBits * kLineBytes) {
      prefetcher.advance();
      SUBTILE_CPU_UNROLL for (int part = 0; part < kBlockColumns / kStep; ++part) {
        const long step = block * (kBlockColumns / kStep) + part;
        const long group = block * (kBlockColumns / kGroup) + part * kStep / kGroup;
        Words sums[kRows][kVectors];
        for_each_sum([&](int row, int vector) {
          sums[row][vector] = kZero == 0 ? Words{} : broadcast(x[row].steps[group].start);
        });
        SUBTILE_CPU_UNROLL for (int index = 0; index < kStepVec4s; ++index) {
          const int vec4 = part * kStepVec4s + index;
          Words bytes[kVectors];
          SUBTILE_CPU_UNROLL for (int vector = 0; vector < kVectors; ++vector) {
            bytes[vector] =
                read_vec4<kLineBits, kNeedsInterleaving>(lines + vector * sizeof(Words), vec4);
          }
          for_each_sum([&](int row, int vector) {
            const Words codes = broadcast(x[row].vec4s[block * kBlockVec4s + vec4]);
            sums[row][vector] = Dot::add(sums[row][vector], bytes[vector], codes);
          });
        }
        for_each_sum([&](int row, int vector) {
          const Floats dot =
              Dot::finish(sums[row][vector], scratch.scales[step][first_vector + vector]);
          totals[row][vector] =
              multiply_add(dot, broadcast(x[row].steps[group].scale), totals[row][vector]);
        });
      }
    }

    Floats minimums[kRows][kVectors] = {};
    for (long group = 0; kHasMinimums && group < blocks * (kBlockColumns / kGroup); ++group) {
      for_each_sum([&](int row, int vector) {
        minimums[row][vector] =
            multiply_add(scratch.minimums[group][first_vector + vector],
                         broadcast(x[row].steps[group].sum), minimums[row][vector]);
      });
    }
    auto* targets = reinterpret_cast<Floats*>(work.totals) + first_row * kPanelVectors;
    for_each_sum([&](int row, int vector) {
      const int place = first_vector + vector;
      Floats total = totals[row][vector] * scratch.super_scales[place];
      if (kHasMinimums) {
        total = multiply_add(minimums[row][vector], scratch.super_minimums[place], total);
      }
      Floats& target = targets[row * kPanelVectors + place];
      target = multiply_add(total, broadcast(x[row].largest_scale), target);
    });
  }

  static void multiply(const DecodeParams& params, const Work& work) {
    constexpr int kVectors = kIntegerTile.vectors;
    auto& scratch = *reinterpret_cast<Scratch*>(work.scratch);
    const RowTiles<kTileRows> tiles(work.rows);
    const int runs = tiles.count() * kPanelVectors / (work.rows > 1 ? kVectors : kSingleRowVectors);
    Prefetcher prefetcher = start_prefetching(work, runs);
    read_header(work.chunk, scratch);
    if (work.rows == 1) {
      for (int vector = 0; vector < kPanelVectors; vector += kSingleRowVectors) {
        multiply_tile<1, kSingleRowVectors, false>(work, prefetcher, 0, vector);
      }
      return;
    }
    unpack_as<kBits, Identity, kIsInterleaved>(params, work.chunk, scratch.unpacked);
    tiles.for_each([&]<int kRows>(int row) {
      // Tiles are of nearly equal height, so none has a single row.
      if constexpr (kRows > 1) {
        for (int vector = 0; vector < kPanelVectors; vector += kVectors) {
          multiply_tile<kRows, kVectors, true>(work, prefetcher, row, vector);
        }
      }
    });
  }

 public:
  static constexpr Routines kRoutines{sizeof(Record), pack, multiply};

  SUBTILE_CPU_INLINE static bool takes(const Encoding& encoding) {
    return encoding.values == Values::kInteger && encoding.bits == kBits &&
           encoding.zero == kZero && encoding.group == kGroup && encoding.scales == kScales &&
           encoding.offsets == (kHasMinimums ? Offsets::kMinimums : Offsets::kNone);
  }
};

/// The routines for a K-quant of at least `kBits`. Null for any other layout, and for any layout
/// if `Dot` cannot scale its sums.
template <class Dot, int kBits = 2>
const Routines* find_k_quant(const Layout& layout) {
  if constexpr (kBits <= 6 && requires(Words words) { Dot::finish(words, words); }) {
    using Kernel = KQuant<Dot, kBits>;
    // A matrix that is no wider than one group is stored with groups of a whole chunk.
    const bool has_own_groups = 1 << layout.group_shift == layout.encoding.group;
    return has_own_groups && Kernel::takes(layout.encoding) ? &Kernel::kRoutines
                                                            : find_k_quant<Dot, kBits + 1>(layout);
  }
  return nullptr;
}

}  // namespace subtile::cpu::SUBTILE_CPU_LEVEL
