// The product in bf16 with f32 sums, on AMX tiles or, without them, on AVX-512's dot product of
// pairs. Both take two neighbouring columns in each 32-bit lane, and read numbers below 2^-126 as
// 0.
//
// AMX could multiply the 8-bit codes themselves at twice the rate, but every 32 columns have scales
// of their own, and moving a tile of sums out to be scaled takes longer than computing it.

#include "cpu/kernels/decoder.hpp"

namespace subtile::cpu::SUBTILE_CPU_LEVEL {
namespace {

constexpr int kChunkPairs = kChunkColumns / 2;

/// One chunk of one row of x.
struct Record {
  std::uint32_t pairs[kChunkPairs];
  /// Keeps the rows of a tile in different sets of the cache.
  std::byte padding[kCacheLine];
};

/// A chunk's weights. Each block of each vector is one AMX tile, in 1 KiB of its own.
using Pairs = Words[kPanelVectors][kChunkPairs];

struct Scratch {
  DecoderScratch decoder;
  Pairs pairs;
};
static_assert(sizeof(Scratch) <= kKernelScratchBytes);

void pack(const DecodeParams& /*params*/, const float* x, int columns, std::byte* record) {
  for (int column = 0; column < columns; column += 2 * kLanes, record += sizeof(Words)) {
    store(record, _mm512_cvtne2ps_pbh(load<Floats>(x + column + kLanes), load<Floats>(x + column)));
  }
}

SUBTILE_CPU_INLINE Words round_to_pairs(Floats even, Floats odd) {
  constexpr Words kLane = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  const Words interleave = kLane | (kLane + kLanes) << 16;
  const auto rounded = as<__m512i>(_mm512_cvtne2ps_pbh(odd, even));
  return as<Words>(_mm512_permutexvar_epi16(as<__m512i>(interleave), rounded));
}

template <class Source>
[[gnu::noinline]] void decode_pairs(const Decoder<Source>& decoder, const Work& work,
                                    Pairs& pairs) {
  Prefetcher prefetcher(work.next_weights, decoder.columns / kBlockColumns);
  const auto keep = [&](int column, int vector, Floats even, Floats odd) {
    pairs[vector][column / 2] = round_to_pairs(even, odd);
  };
  decoder.template decode<kPanelVectors>(0, keep, [&] { prefetcher.advance(); });
}

#ifdef __AMX_BF16__

constexpr TaskCosts kCosts{.most_rows = 512, .decoding = 100, .fetching = 2};
constexpr int kTileRows = kRowMultiple;
constexpr int kBlockPairs = kBlockColumns / 2;

/// Makes all eight tiles 16 rows of 64 bytes while it lives. Afterwards the thread has its earlier
/// shapes again, since some libraries set theirs only once. If it had none, releasing the tiles
/// spares the system 8 KiB of state at every switch of threads.
class Tiles {
 public:
  // GCC's intrinsics claim to touch only the first eight bytes of the shapes.
  Tiles() {
    asm volatile("sttilecfg %0" : "=m"(earlier_));
    set(kShapes);
  }
  ~Tiles() { earlier_.palette[0] == 0 ? _tile_release() : set(earlier_); }
  Tiles(const Tiles&) = delete;
  Tiles& operator=(const Tiles&) = delete;

 private:
  struct alignas(kCacheLine) Shapes {
    std::uint8_t palette[16];
    std::uint16_t row_bytes[16];
    std::uint8_t rows[16];
  };
  static constexpr Shapes kShapes{.palette = {1},
                                  .row_bytes = {64, 64, 64, 64, 64, 64, 64, 64},
                                  .rows = {16, 16, 16, 16, 16, 16, 16, 16}};

  static void set(const Shapes& shapes) { asm volatile("ldtilecfg %0" : : "m"(shapes)); }

  Shapes earlier_;
};

/// One or two tiles of x by the panel's two. The intrinsics take only literal numbers: tiles 0 to 3
/// are sums, 4 and 5 are x, 6 and 7 are weights.
template <bool kHasSecond>
void multiply_tiles(const Pairs& pairs, const Record* x, int columns, float* totals,
                    Prefetcher& prefetcher) {
  constexpr int kTotalsStride = kPanelRows * sizeof(float);
  float* second = totals + kTileRows * kPanelRows;
  _tile_loadd(0, totals, kTotalsStride);
  _tile_loadd(1, totals + kLanes, kTotalsStride);
  if (kHasSecond) {
    _tile_loadd(2, second, kTotalsStride);
    _tile_loadd(3, second + kLanes, kTotalsStride);
  }
  for (int pair = 0; pair < columns / 2; pair += kBlockPairs) {
    prefetcher.advance<Cache::kSecond>();
    // x passes through once, and must not push the weights out of the first cache.
    _tile_stream_loadd(4, &x[0].pairs[pair], sizeof(Record));
    _tile_loadd(6, &pairs[0][pair], sizeof(Words));
    _tile_dpbf16ps(0, 4, 6);
    _tile_loadd(7, &pairs[1][pair], sizeof(Words));
    _tile_dpbf16ps(1, 4, 7);
    if (kHasSecond) {
      _tile_stream_loadd(5, &x[kTileRows].pairs[pair], sizeof(Record));
      _tile_dpbf16ps(2, 5, 6);
      _tile_dpbf16ps(3, 5, 7);
    }
  }
  _tile_stored(0, totals, kTotalsStride);
  _tile_stored(1, totals + kLanes, kTotalsStride);
  if (kHasSecond) {
    _tile_stored(2, second, kTotalsStride);
    _tile_stored(3, second + kLanes, kTotalsStride);
  }
}

/// The last tile runs into the spare rows. What it reads there reaches only other spare rows.
void multiply_pairs(const Pairs& pairs, const Work& work) {
  const auto* x = reinterpret_cast<const Record*>(work.records);
  asm volatile("" ::: "memory");  // GCC's tile loads do not say that they read memory.
  const Tiles tiles;
  const int calls = (work.rows - 1) / (2 * kTileRows) + 1;
  Prefetcher prefetcher(work.next_records, calls * work.chunk.columns / kBlockColumns);
  for (int row = 0; row < work.rows; row += 2 * kTileRows) {
    const auto multiply =
        work.rows - row > kTileRows ? multiply_tiles<true> : multiply_tiles<false>;
    multiply(pairs, x + row, work.chunk.columns, work.totals + row * kPanelRows, prefetcher);
  }
}

std::int64_t spin(int rounds) {
  constexpr int kSums = 4;
  const Tiles tiles;
  for (int round = 0; round < rounds; ++round) {
    _tile_dpbf16ps(0, 4, 6);
    _tile_dpbf16ps(1, 4, 7);
    _tile_dpbf16ps(2, 5, 6);
    _tile_dpbf16ps(3, 5, 7);
  }
  return std::int64_t{rounds} * kSums * kTileRows * kLanes * kBlockColumns;
}

#else

constexpr TaskCosts kCosts{.most_rows = 256, .decoding = 12, .fetching = 0.2F};

SUBTILE_CPU_INLINE Floats add_pairs(Floats sums, Words weights, Words x) {
  return _mm512_dpbf16_ps(sums, as<__m512bh>(weights), as<__m512bh>(x));
}

template <int kRows>
[[gnu::noinline]] void multiply_tile(const Pairs& pairs, const Record* x, int columns,
                                     Floats* totals) {
  Floats sums[kRows][kPanelVectors] = {};
  for (int pair = 0; pair < columns / 2; ++pair) {
    SUBTILE_CPU_UNROLL for (int row = 0; row < kRows; ++row) {
      const Words values = broadcast(x[row].pairs[pair]);
      SUBTILE_CPU_UNROLL for (int vector = 0; vector < kPanelVectors; ++vector) {
        sums[row][vector] = add_pairs(sums[row][vector], pairs[vector][pair], values);
      }
    }
  }
  SUBTILE_CPU_UNROLL for (int row = 0; row < kRows; ++row) {
    SUBTILE_CPU_UNROLL for (int vector = 0; vector < kPanelVectors; ++vector) {
      totals[row * kPanelVectors + vector] += sums[row][vector];
    }
  }
}

void multiply_pairs(const Pairs& pairs, const Work& work) {
  const auto* x = reinterpret_cast<const Record*>(work.records);
  auto* totals = reinterpret_cast<Floats*>(work.totals);
  RowTiles<kRealTile.rows>(work.rows).for_each([&]<int kRows>(int row) {
    multiply_tile<kRows>(pairs, x + row, work.chunk.columns, totals + row * kPanelVectors);
  });
}

std::int64_t spin(int rounds) {
  const auto add = [](Floats sums, Floats weights, Floats x) {
    return add_pairs(sums, as<Words>(weights), as<Words>(x));
  };
  return spin_on<Floats, kRealTile>(rounds, add) * 2 * kLanes;
}

#endif

void multiply(const DecodeParams& params, const Work& work) {
  auto& scratch = *reinterpret_cast<Scratch*>(work.scratch);
  with_decoder<true>(params, work.chunk, scratch.decoder,
                     [&](const auto& decoder) { decode_pairs(decoder, work, scratch.pairs); });
  multiply_pairs(scratch.pairs, work);
}

Routines select(const DecodeParams& /*params*/) { return {sizeof(Record), pack, multiply}; }

}  // namespace

extern constinit const Kernel kBfloatKernel{.name = SUBTILE_CPU_LEVEL_NAME "-bf16",
                                            .arithmetic = Arithmetic::kBF16,
                                            .costs = kCosts,
                                            .select = select,
                                            .to_f32 = to_f32,
                                            .from_f32 = from_f32,
                                            .read = read_memory,
                                            .spin = spin};

}  // namespace subtile::cpu::SUBTILE_CPU_LEVEL
