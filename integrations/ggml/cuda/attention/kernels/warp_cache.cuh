#pragma once

// A decoding warp's own 16 keys or values in shared memory, and its products with them.
//
// Each element is used once, so a packed cache is copied as it is and decoded straight into
// fragments. Decoding it to f16 in shared memory first, as prompts do, took twice as long on the
// H100. Blocks are aligned only to 2 bytes, so a row is copied as the aligned chunks that it
// touches, and read 2 bytes at a time:
//
//     chunks   |               |               |               |               |
//     q4_0           s c c c c c c c c s c c c c c c c c s c c c c c c c c         (2 bytes each)
//              ^lead ^

#include <cstdint>

#include "block.cuh"
#include "cache_head.cuh"
#include "cell_tiles.cuh"
#include "warp_products.cuh"

namespace subtile::attention {

inline constexpr int kWarpCells = tile_cells(Mainloop::kDecode, kMaxHeadSize);

template <int HeadSize>
union WarpTile {
  /// Room for q8_0 and its lead, in an odd number of chunks, so that 8 rows use all banks.
  static constexpr int kPackedRowBytes = HeadSize + 3 * sizeof(Chunk);

  SharedTile<kWarpCells, HeadSize> floats;
  char packed[kWarpCells][kPackedRowBytes];
};

template <typename T, int HeadSize>
class WarpCache {
  static constexpr int kRowBytes = WarpTile<HeadSize>::kPackedRowBytes;
  static constexpr int kBlocks = HeadSize / kBlockElements;

 public:
  __device__ WarpCache(WarpTile<HeadSize>& tile, const CacheHead& head)
      : tile_(tile), head_(head) {}

  __device__ bool is_packed() const { return head_.is_packed<T>(); }

  /// Starts the copies. Cells that are not live become zeros, and so do their scales.
  __device__ void fetch(const CellTile<kWarpCells>& cells) const {
    if (is_packed()) {
      copy_packed(cells);
    } else {
      copy_cells<kWarpSize>(tile_.floats, head_, cells, ptx::lane_id());
    }
  }

  /// As the free function of this name, for a tile of keys.
  __device__ Accumulator<float, kWarpCells> multiply_keys(
      SharedTile<kWarpQueries, HeadSize>& queries, unsigned query_row) const {
    if (!is_packed()) return attention::multiply_keys<T>(queries, query_row, tile_.floats);
    return head_.type == Type::kQ8_0 ? multiply_packed<Type::kQ8_0>(queries, query_row)
                                     : multiply_packed<Type::kQ4_0>(queries, query_row);
  }

  /// sums += weights V, for a tile of values. If it `is_packed`, each 16 columns of the sums hold
  /// the even elements and then the odd ones.
  __device__ void add_values(Accumulator<float, HeadSize>& sums,
                             const Accumulator<float, kWarpCells>& weights) const {
    if (!is_packed()) {
      attention::add_values<T>(sums, weights, tile_.floats);
    } else if (head_.type == Type::kQ8_0) {
      add_packed<Type::kQ8_0>(sums, weights);
    } else {
      add_packed<Type::kQ4_0>(sums, weights);
    }
  }

 private:
  __device__ void copy_packed(const CellTile<kWarpCells>& cells) const {
    constexpr int kRowLanes = HeadSize / kChunkElements;
    constexpr int kPassRows = kWarpSize / kRowLanes;
    const int first_row = ptx::lane_id() / kRowLanes;
    const int byte = ptx::lane_id() % kRowLanes * sizeof(Chunk);
    if (byte >= head_.bytes + static_cast<int>(sizeof(Chunk))) return;
    // The last lane takes the chunk of the row's last byte, which the one before may have too.
    auto source = reinterpret_cast<std::uintptr_t>(head_.row(cells.first + first_row)) +
                  min(byte, head_.bytes - 1);
    const std::uint32_t live = cells.live[0] >> first_row;
#pragma unroll
    for (int row = 0; row < kWarpCells; row += kPassRows, source += kPassRows * head_.row_stride) {
      ptx::cp_async<sizeof(Chunk)>(&tile_.packed[first_row + row][byte],
                                   reinterpret_cast<const void*>(source & -sizeof(Chunk)),
                                   live & 1U << row ? sizeof(Chunk) : 0);
    }
  }

  /// Where a row starts. Strides are even, so rows that lie 8 cells apart have the same lead.
  __device__ const char* packed_row(unsigned row) const {
    return tile_.packed[row] + reinterpret_cast<std::uintptr_t>(head_.row(row)) % sizeof(Chunk);
  }

  __device__ static std::uint32_t two_bytes(const char* at) {
    return *reinterpret_cast<const std::uint16_t*>(at);
  }

  /// The bits of a block's scale. The blocks that pad a short row have a scale of zero.
  template <Type Packed>
  __device__ std::uint32_t scale_bits(const char* row, int block) const {
    const bool is_in_row = block * kBlockElements < head_.size;
    return is_in_row ? two_bytes(row + row_bytes(Packed, block * kBlockElements)) : 0;
  }

  /// Where the codes of elements `16 * step` and on start in a row. A byte of q4_0 holds element i
  /// in its low half and element 16 + i in its high half.
  template <Type Packed>
  __device__ static constexpr int codes_offset(int step) {
    return row_bytes(Packed, step / 2 * kBlockElements) + sizeof(half_t) +
           (Packed == Type::kQ8_0 ? step % 2 * 16 : 0);
  }

  /// Decodes the codes in the low bytes of the halves of `bytes`.
  template <Type Packed>
  __device__ static std::uint32_t decode(std::uint32_t bytes, int step, std::uint32_t scales) {
    const auto integers = Packed == Type::kQ8_0 ? signed_fields_to_pair<half_t, 8, 0>(bytes)
                          : step % 2 == 0       ? fields_to_pair<half_t, 4, 0, 8>(bytes)
                                                : fields_to_pair<half_t, 4, 4, 8>(bytes);
    return pair_bits(multiply(integers, pair_from_bits<half_t>(scales)));
  }

  /// A register of B has two neighbouring elements of cell `lane / 4`.
  template <Type Packed>
  __device__ Accumulator<float, kWarpCells> multiply_packed(
      SharedTile<kWarpQueries, HeadSize>& queries, unsigned query_row) const {
    const unsigned lane = ptx::lane_id();
    const char* const first = packed_row(lane / 4);
    Accumulator<float, kWarpCells> scores{};
#pragma unroll
    for (int step = 0; step < 2 * kBlocks; ++step) {
      FragmentA<half_t> a;
      a.registers = ptx::ldmatrix<4>(&queries.at(query_row, 2 * step + lane / 16));
#pragma unroll
      for (int group = 0; group < 2; ++group) {
        const char* const row = first + 8 * group * kRowBytes;
        const std::uint32_t scales = ptx::prmt(scale_bits<Packed>(row, step / 2), 0, 0x1010);
        const char* const codes = row + codes_offset<Packed>(step) + lane % 4 * 2;
        FragmentB<half_t> b;
#pragma unroll
        for (int i = 0; i < 2; ++i) {
          const std::uint32_t bytes = ptx::prmt(two_bytes(codes + 8 * i), 0, 0x1100);
          b.registers[i] = decode<Packed>(bytes, step, scales);
        }
        mma(scores, group, a, b);
      }
    }
    return scores;
  }

  /// A register of B has one element of two neighbouring cells. A load brings two elements of one
  /// cell, and the second goes to the next group of columns.
  template <Type Packed>
  __device__ void add_packed(Accumulator<float, HeadSize>& sums,
                             const Accumulator<float, kWarpCells>& weights) const {
    const unsigned lane = ptx::lane_id();
    const char* const first[2] = {packed_row(lane % 4 * 2), packed_row(lane % 4 * 2 + 1)};
    const FragmentA<half_t> a = to_fragment<half_t>(weights, 0);
#pragma unroll
    for (int step = 0; step < 2 * kBlocks; ++step) {
      FragmentB<half_t> even, odd;
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        const char* const rows[2] = {first[0] + 8 * i * kRowBytes, first[1] + 8 * i * kRowBytes};
        const std::uint32_t scales = ptx::prmt(scale_bits<Packed>(rows[0], step / 2),
                                               scale_bits<Packed>(rows[1], step / 2), 0x5410);
        const int at = codes_offset<Packed>(step) + lane / 4 * 2;
        const std::uint32_t low = two_bytes(rows[0] + at), high = two_bytes(rows[1] + at);
        even.registers[i] = decode<Packed>(ptx::prmt(low, high, 0x4400), step, scales);
        odd.registers[i] = decode<Packed>(ptx::prmt(low, high, 0x5511), step, scales);
      }
      mma(sums, 2 * step, a, even);
      mma(sums, 2 * step + 1, a, odd);
    }
  }

  WarpTile<HeadSize>& tile_;
  CacheHead head_;
};

}  // namespace subtile::attention
