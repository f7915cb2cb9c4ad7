#pragma once

// A decoding warp's own 16 keys or values in shared memory, and its products with them.
//
// Each element is used once, so a packed cache is copied as it is and decoded straight into
// fragments. Blocks are aligned only to 2 bytes, so a row is copied as the aligned chunks that it
// touches, and read 2 bytes at a time:
//
//     chunks   |               |               |               |               |
//     q4_0           s c c c c c c c c s c c c c c c c c s c c c c c c c c         (2 bytes each)
//              ^lead ^

#include <cstdint>

#include "block.cuh"
#include "cache_head.cuh"
#include "cell_tiles.cuh"
#include "tile_cursor.cuh"

namespace subtile::attention {

inline constexpr int kWarpCells = tile_cells(Mainloop::kDecode, kMaxHeadSize);

/// Rows 0 to 7 are the queries. The others are not used.
using WarpScores = Accumulator<float, kWarpCells>;

/// Eight queries fill half of A, so A takes two steps along k: the first in rows 0 to 7 and the
/// second in rows 8 to 15. Each product with it is right in one of those halves.
template <typename T, int HeadSize>
using QueryFragments = FragmentA<T>[HeadSize / 32];

/// The weighted sums of V, transposed: a row is an element and a column a query.
template <int HeadSize>
using WarpSums = Accumulator<float>[HeadSize / 16];

template <int HeadSize>
union WarpTile {
  /// Room for q8_0 and its lead, in an odd number of chunks, so that 8 rows use all banks.
  static constexpr int kPackedRowBytes = HeadSize + 3 * sizeof(Chunk);

  SharedTile<kWarpCells, HeadSize> floats;
  char packed[kWarpCells][kPackedRowBytes];
};

template <typename T, int HeadSize, bool MayBePacked>
class WarpCache {
  static constexpr int kRowBytes = WarpTile<HeadSize>::kPackedRowBytes;
  static constexpr int kRowLanes = HeadSize / kChunkElements;
  static constexpr int kPassRows = kWarpSize / kRowLanes;
  /// Four lanes copy a packed row, in runs of a chunk each. A lane then has only two rows'
  /// addresses to work out, which is most of what copying costs.
  static constexpr int kPackedRowLanes = 4;
  static constexpr int kRunBytes = kPackedRowLanes * sizeof(Chunk);
  using Cursor = TileCursor<kWarpCells>;

 public:
  /// Works out the lane's addresses for copying and for reading.
  __device__ WarpCache(WarpTile<HeadSize>& tile, const QueryTile& queries, bool is_values) {
    const CacheHead head(queries, is_values);
    type_ = head.type;
    size_ = head.size;
    stride_ = head.row_stride;
    const unsigned lane = ptx::lane_id();
    if (!is_packed()) {
      const unsigned row = lane / kRowLanes;
      const int byte = lane % kRowLanes * sizeof(Chunk);
      copies_ = settled(byte < head.bytes ? 1U << row : 0);
      source_ = settled(head.row(row) + byte);
      target_ = Cursor::start(tile.floats, row, lane % kRowLanes);
      reads_[0] = is_values ? Cursor::start(tile.floats, lane % 8 + lane / 16 * 8, lane / 8 % 2)
                            : Cursor::start(tile.floats, lane % 8, lane / 8);
      return;
    }
    // Strides are even, so rows that lie 8 cells apart have the same lead.
    const auto lead = [&](unsigned cell) -> int {
      return reinterpret_cast<std::uintptr_t>(head.row(cell)) % sizeof(Chunk);
    };
    const auto start = [&](unsigned cell) {
      return settled(ptx::shared_address(tile.packed[cell] + lead(cell)));
    };
    const unsigned row = lane / kPackedRowLanes;
    const int byte = lane % kPackedRowLanes * sizeof(Chunk);
    const int runs = (lead(row) + head.bytes - byte + kRunBytes - 1) / kRunBytes;
    copies_ = settled(1U << row | ((1U << runs) - 1) << kWarpCells);
    source_ = settled(head.row(row) - lead(row) + byte);
    target_ = settled(ptx::shared_address(&tile.packed[row][byte]));
    reads_[0] = start(is_values ? lane % 4 * 2 : lane / 4);
    reads_[1] = start(lane % 4 * 2 + 1);
    codes_ = settled(is_values ? lane / 4 * 2 : lane % 4 * 2);
  }

  __device__ bool is_packed() const { return MayBePacked && attention::is_packed(type_); }

  /// Starts the copies. Cells that are not live become zeros, and so do their scales.
  __device__ void fetch(const CellTile<kWarpCells>& cells) const {
    const std::uint64_t first =
        source_ + std::uint64_t{stride_} * static_cast<unsigned>(cells.first);
    const auto copy = [&](void* target, unsigned row, int byte) {
      const std::uint64_t source = first + std::uint64_t{stride_} * row + byte;
      ptx::cp_async<sizeof(Chunk)>(target, __cvta_global_to_generic(source),
                                   cells.live[0] >> row & copies_ ? sizeof(Chunk) : 0);
    };
    if (!is_packed()) {
#pragma unroll
      for (int row = 0; row < kWarpCells; row += kPassRows)
        copy(Cursor::at(target_, row, 0), row, 0);
      return;
    }
#pragma unroll
    for (int run = 0; run * kRunBytes < kRowBytes; ++run) {
      if ((copies_ >> (kWarpCells + run) & 1) == 0) continue;
#pragma unroll
      for (int row = 0; row < kWarpCells; row += kWarpSize / kPackedRowLanes) {
        const int byte = run * kRunBytes;
        copy(shared_pointer<char>(target_) + row * kRowBytes + byte, row, byte);
      }
    }
  }

  /// Q K^T, for a tile of keys.
  __device__ WarpScores multiply_keys(const QueryFragments<T, HeadSize>& queries) const {
    if constexpr (MayBePacked) {
      if (type_ == Type::kQ8_0)
        return multiply(
            queries, [&](int block, int group) { return packed_keys<Type::kQ8_0>(block, group); });
      if (type_ == Type::kQ4_0)
        return multiply(
            queries, [&](int block, int group) { return packed_keys<Type::kQ4_0>(block, group); });
    }
    return multiply(queries, [&](int block, int group) {
      return ptx::ldmatrix<4>(Cursor::at(reads_[0], 8 * group, 4 * block));
    });
  }

  /// sums += V^T weights^T, for a tile of values. If it `is_packed`, each 16 rows of the sums hold
  /// the even elements and then the odd ones.
  __device__ void add_values(WarpSums<HeadSize>& sums, const WarpScores& weights) const {
    const FragmentA<T> rounded = to_fragment<T>(weights, 0);
    const auto add = [&](auto values) {
#pragma unroll
      for (int step = 0; step < HeadSize / 16; ++step) {
        FragmentA<T> a;
        a.registers = values(step);
        mma(sums[step], a, FragmentB<T>{rounded.registers[0], rounded.registers[2]});
      }
    };
    if constexpr (MayBePacked) {
      if (type_ == Type::kQ8_0) return add([&](int i) { return packed_values<Type::kQ8_0>(i); });
      if (type_ == Type::kQ4_0) return add([&](int i) { return packed_values<Type::kQ4_0>(i); });
    }
    add([&](int step) { return ptx::ldmatrix<4, true>(Cursor::at(reads_[0], 0, 2 * step)); });
  }

 private:
  /// `keys(block, group)` gives B of two steps, for cells `8 * group` and on.
  template <typename Keys>
  __device__ static WarpScores multiply(const QueryFragments<T, HeadSize>& queries, Keys keys) {
    WarpScores upper{}, lower{};
#pragma unroll
    for (int block = 0; block < HeadSize / 32; ++block) {
#pragma unroll
      for (int group = 0; group < 2; ++group) {
        const Chunk b = keys(block, group);
        mma(upper, group, queries[block], FragmentB<T>{b[0], b[1]});
        mma(lower, group, queries[block], FragmentB<T>{b[2], b[3]});
      }
    }
#pragma unroll
    for (const int i : {0, 1, 4, 5}) upper[i] += lower[i + 2];
    return upper;
  }

  __device__ static std::uint32_t two_bytes(std::uint32_t address, int offset) {
    return *reinterpret_cast<const std::uint16_t*>(shared_pointer<char>(address) + offset);
  }

  /// Where a block starts, from the lane's row or, in the second `half` of the cells, 8 rows on.
  template <Type Packed>
  __device__ static constexpr int block_offset(int block, int half) {
    return 8 * half * kRowBytes + row_bytes(Packed, block * kBlockElements);
  }

  /// The bits of a block's scale.
  template <Type Packed>
  __device__ std::uint32_t scale_bits(std::uint32_t row, int block, int half) const {
    return two_bytes(row, block_offset<Packed>(block, half));
  }

  /// The lane's two bytes of codes among elements `16 * step + skip` and on. A byte of q4_0 holds
  /// element i of its block in its low half and element 16 + i in its high half.
  template <Type Packed>
  __device__ std::uint32_t code_bytes(std::uint32_t row, int step, int half, int skip) const {
    const int offset = sizeof(half_t) + (Packed == Type::kQ8_0 ? step % 2 * 16 : 0) + skip;
    return two_bytes(row + codes_, block_offset<Packed>(step / 2, half) + offset);
  }

  /// Decodes the codes in the low bytes of the halves of `bytes`.
  template <Type Packed>
  __device__ static std::uint32_t decode(std::uint32_t bytes, int step, std::uint32_t scales) {
    const auto integers = Packed == Type::kQ8_0 ? signed_fields_to_pair<half_t, 8, 0>(bytes)
                          : step % 2 == 0       ? fields_to_pair<half_t, 4, 0, 8>(bytes)
                                                : fields_to_pair<half_t, 4, 4, 8>(bytes);
    return pair_bits(subtile::multiply(integers, pair_from_bits<half_t>(scales)));
  }

  /// A register has two neighbouring elements of one cell.
  template <Type Packed>
  __device__ Chunk packed_keys(int block, int group) const {
    // The blocks that pad a short row get a scale of zero. Among values they reach no output.
    const bool is_padding = block > 0 && block * kBlockElements >= size_;
    const std::uint32_t scales =
        ptx::prmt(scale_bits<Packed>(reads_[0], block, group), 0, is_padding ? 0x4444 : 0x1010);
    Chunk b;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int step = 2 * block + i / 2;
      const std::uint32_t bytes = code_bytes<Packed>(reads_[0], step, group, i % 2 * 8);
      b[i] = decode<Packed>(ptx::prmt(bytes, 0, 0x1100), step, scales);
    }
    return b;
  }

  /// A register has one element of two neighbouring cells. A load brings two elements of one cell,
  /// and the second goes to the lower half of A.
  template <Type Packed>
  __device__ Chunk packed_values(int step) const {
    Chunk a;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const std::uint32_t scales = ptx::prmt(scale_bits<Packed>(reads_[0], step / 2, half),
                                             scale_bits<Packed>(reads_[1], step / 2, half), 0x5410);
      const std::uint32_t low = code_bytes<Packed>(reads_[0], step, half, 0);
      const std::uint32_t high = code_bytes<Packed>(reads_[1], step, half, 0);
      a[2 * half] = decode<Packed>(ptx::prmt(low, high, 0x4400), step, scales);
      a[2 * half + 1] = decode<Packed>(ptx::prmt(low, high, 0x5511), step, scales);
    }
    return a;
  }

  Type type_;
  int size_;
  std::uint32_t stride_;
  // The global address of the lane's first chunk, if the tile were at cell 0.
  std::uint64_t source_;
  // The live bit of that chunk's row, or 0 past the end of a 16-bit row. Above the live bits, a bit
  // for each run of a packed row in which the lane has a chunk.
  std::uint32_t copies_;
  std::uint32_t target_;    // The first chunk's place in the tile.
  std::uint32_t reads_[2];  // What the lane gives `ldmatrix`, or where its packed rows start.
  std::uint32_t codes_;     // The offset of its codes in a run of 16 elements.
};

}  // namespace subtile::attention
