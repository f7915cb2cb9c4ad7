// The product in f32. Each weight is decoded in full before it meets x, so no intermediate value is
// larger than the products that make up the result. Every tile adds a chunk's products in the order
// of their columns, so a row's result does not depend on the rows around it.

#include "cpu/kernels/decoder.hpp"
#include "cpu/kernels/gate.hpp"

namespace subtile::cpu::SUBTILE_CPU_LEVEL {
namespace {

constexpr int kVectors = kRealTile.vectors;

/// One chunk of one row of x.
struct Record {
  float values[kChunkColumns];
  /// Keeps the rows of a tile in different sets of the cache.
  std::byte padding[kCacheLine];
};

/// The decoded weights that one microkernel reads: a chunk's columns by a register tile's width.
using MicroPanel = Floats[kChunkColumns][kVectors];

struct Scratch {
  DecoderScratch decoder;
  MicroPanel micro_panel;
};
static_assert(sizeof(Scratch) <= kKernelScratchBytes);

void pack(const DecodeParams& /*params*/, const float* x, int columns, std::byte* record) {
  convert<F32, F32>(x, columns, record);
}

template <class Source>
[[gnu::noinline]] void decode_micro_panel(const Decoder<Source>& decoder, int first_vector,
                                          Floats* weights, int column_stride) {
  const auto keep = [&](int column, int vector, Floats even, Floats odd) {
    weights[column * column_stride + vector] = even;
    weights[(column + 1) * column_stride + vector] = odd;
  };
  decoder.template decode<kVectors>(first_vector, keep, [] {});
}

/// One row of x uses each weight once, so the weights never leave the registers.
template <class Source>
[[gnu::noinline]] void multiply_row(const Decoder<Source>& decoder, const Work& work) {
  const float* x = reinterpret_cast<const Record*>(work.records)->values;
  auto* totals = reinterpret_cast<Floats*>(work.totals);
  Prefetcher prefetcher(work.next_weights,
                        kPanelVectors / kSingleRowVectors * decoder.columns / kBlockColumns);
  for (int first = 0; first < kPanelVectors; first += kSingleRowVectors) {
    Floats sums[kSingleRowVectors] = {};
    const auto add = [&](int column, int vector, Floats even, Floats odd) {
      sums[vector] = multiply_add(even, broadcast(x[column]), sums[vector]);
      sums[vector] = multiply_add(odd, broadcast(x[column + 1]), sums[vector]);
    };
    decoder.template decode<kSingleRowVectors>(first, add, [&] { prefetcher.advance(); });
    SUBTILE_CPU_UNROLL for (int vector = 0; vector < kSingleRowVectors; ++vector) {
      totals[first + vector] += sums[vector];
    }
  }
}

template <int kRows>
[[gnu::noinline]] void multiply_tile(const MicroPanel& micro_panel, const Record* x, int columns,
                                     Floats* totals, Prefetcher& prefetcher) {
  Floats sums[kRows][kVectors] = {};
  for (int block = 0; block < columns; block += kBlockColumns) {
    prefetcher.advance();
#pragma GCC unroll 4
    for (int index = 0; index < kBlockColumns; ++index) {
      SUBTILE_CPU_UNROLL for (int row = 0; row < kRows; ++row) {
        const Floats value = broadcast(x[row].values[block + index]);
        SUBTILE_CPU_UNROLL for (int vector = 0; vector < kVectors; ++vector) {
          sums[row][vector] =
              multiply_add(micro_panel[block + index][vector], value, sums[row][vector]);
        }
      }
    }
  }
  SUBTILE_CPU_UNROLL for (int row = 0; row < kRows; ++row) {
    SUBTILE_CPU_UNROLL for (int vector = 0; vector < kVectors; ++vector) {
      totals[row * kPanelVectors + vector] += sums[row][vector];
    }
  }
}

void multiply_micro_panel(const MicroPanel& micro_panel, const RowTiles<kRealTile.rows>& tiles,
                          const Work& work, int first_vector, Prefetcher& prefetcher) {
  const auto* x = reinterpret_cast<const Record*>(work.records);
  Floats* totals = reinterpret_cast<Floats*>(work.totals) + first_vector;
  tiles.for_each([&]<int kRows>(int row) {
    multiply_tile<kRows>(micro_panel, x + row, work.chunk.columns, totals + row * kPanelVectors,
                         prefetcher);
  });
}

void multiply(const DecodeParams& params, const Work& work) {
  auto& scratch = *reinterpret_cast<Scratch*>(work.scratch);
  with_decoder<true>(params, work.chunk, scratch.decoder, [&](const auto& decoder) {
    if (work.rows == 1) return multiply_row(decoder, work);
    const RowTiles<kRealTile.rows> tiles(work.rows);
    const int blocks = work.chunk.columns / kBlockColumns;
    Prefetcher prefetcher(work.next_weights, kPanelVectors / kVectors * tiles.count() * blocks);
    for (int first = 0; first < kPanelVectors; first += kVectors) {
      decode_micro_panel(decoder, first, scratch.micro_panel[0], kVectors);
      multiply_micro_panel(scratch.micro_panel, tiles, work, first, prefetcher);
    }
  });
}

Routines select(const DecodeParams& /*params*/) { return {sizeof(Record), pack, multiply}; }

void decode(const DecodeParams& params, const Chunk& chunk, std::byte* scratch, float* weights) {
  with_decoder<false>(
      params, chunk, *reinterpret_cast<DecoderScratch*>(scratch), [&](const auto& decoder) {
        for (int first = 0; first < kPanelVectors; first += kVectors) {
          decode_micro_panel(decoder, first, reinterpret_cast<Floats*>(weights) + first,
                             kPanelVectors);
        }
      });
}

std::int64_t spin(int rounds) {
  const auto add = [](Floats sum, Floats weight, Floats x) { return multiply_add(weight, x, sum); };
  return spin_on<Floats, kRealTile>(rounds, add) * kLanes;
}

}  // namespace

extern constinit const Kernel kRealKernel{
    .name = SUBTILE_CPU_LEVEL_NAME "-f32",
    .arithmetic = Arithmetic::kF32,
    .costs = {.most_rows = 192, .decoding = 6, .fetching = 0.2F},
    .select = select,
    .to_f32 = to_f32,
    .from_f32 = from_f32,
    .decode = decode,
    .gate = gate,
    .read = read_memory,
    .spin = spin};

}  // namespace subtile::cpu::SUBTILE_CPU_LEVEL
