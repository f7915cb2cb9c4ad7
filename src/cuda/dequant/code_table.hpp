#pragma once

// The two ways to look up eight codes, one a nibble, in an encoding's table.

#include <cstddef>
#include <cstdint>
#include <vector>

#include <subtile/core/array.hpp>
#include <subtile/numeric/pair.hpp>
#include <subtile/ptx/dp4a.hpp>
#include <subtile/ptx/lop3.hpp>
#include <subtile/ptx/prmt.hpp>

#include "cuda/dequant/bf16x3.hpp"
#include "cuda/layout/layout.hpp"

namespace subtile::cuda {

/// The four registers of a `FragmentA`. The even ones are of the lane's first row.
template <class T>
using StepValues = Array<Pair<T>, 4>;

/// `mask`'s bits from `a` and the others from `b`.
SUBTILE_HOST_DEVICE inline std::uint32_t select_bits(std::uint32_t mask, std::uint32_t a,
                                                     std::uint32_t b) {
  return ptx::lop3<(ptx::kLop3A & ptx::kLop3B) | (~ptx::kLop3A & ptx::kLop3C)>(mask, a, b);
}

/// Sixteen 16-bit values, kept as low and high bytes because `prmt` looks up bytes.
struct ByteTables {
  Array<std::uint32_t, 4> low;
  Array<std::uint32_t, 4> high;

  /// `prmt` picks four of eight bytes by the low three bits of four nibbles. A table of sixteen
  /// takes one pick from each half, and a third that chooses between them by the fourth bit.
  template <class T, int Bits>
  SUBTILE_HOST_DEVICE StepValues<T> look_up(std::uint32_t codes) const {
    const std::uint32_t entries = codes & 0x11111111U * (Bits < 3 ? (1 << Bits) - 1 : 7);
    const std::uint32_t halves = select_bits(0x44444444, codes >> 1, 0x32103210);
    StepValues<T> values;
    SUBTILE_UNROLL
    for (int i = 0; i < 2; ++i) {
      const auto pick = [&](const Array<std::uint32_t, 4>& column) {
        const std::uint32_t lower = ptx::prmt(column[0], column[1], entries >> 16 * i);
        if constexpr (Bits < 4) return lower;
        return ptx::prmt(lower, ptx::prmt(column[2], column[3], entries >> 16 * i),
                         halves >> 16 * i);
      };
      const std::uint32_t low_bytes = pick(low);
      const std::uint32_t high_bytes = pick(high);
      values[2 * i] = pair_from_bits<T>(ptx::prmt(low_bytes, high_bytes, 0x5140));
      values[2 * i + 1] = pair_from_bits<T>(ptx::prmt(low_bytes, high_bytes, 0x7362));
    }
    return values;
  }
};

/// A codebook's points in the activations' type, each `copies` times in a row. Copies that fill
/// 128 bytes let all of a warp's lanes read from shared memory without a bank conflict.
struct PointTable {
  const std::byte* points;
  std::uint32_t copies = 1;
};

/// The same in shared memory, which `ldmatrix` can read.
struct SharedPointTable : PointTable {
  /// The reader's place in its warp. Under GLU that is not the lane whose weights it decodes.
  int lane;
};

/// An encoding's table in the activations' type. bf16x3 products use every part, which add up to
/// the exact values; the others use the first.
struct CodeTable {
  ByteTables parts[kBf16Parts];
  int part_count;
  /// In global memory, if the encoding has a codebook.
  PointTable codebook;

  template <class T, int Bits>
  SUBTILE_HOST_DEVICE StepValues<T> look_up(std::uint32_t codes) const {
    return parts[0].look_up<T, Bits>(codes);
  }
};

/// A codebook's points in type T, which holds them exactly.
template <class T>
std::vector<T> points_as(Codebook codebook) {
  std::vector<T> points;
  if (codebook == Codebook::kNone) return points;
  for (const std::int8_t weight : weights_of(codebook))
    points.emplace_back(static_cast<float>(weight));
  return points;
}

/// An encoding's table in type T, in `parts` parts at most. Only bf16 can be split. `points` is its
/// codebook in that type, or null.
template <class T>
CodeTable make_code_table(const Encoding& encoding, int parts, const T* points) {
  CodeTable table{{}, 1, {reinterpret_cast<const std::byte*>(points)}};
  for (int code = 0; code < 16; ++code) {
    const Array<bfloat16_t, kBf16Parts> split = split_bf16x3(encoding.table[code]);
    for (int part = 0; part < parts; ++part) {
      const std::uint32_t bits = parts == 1 ? T(encoding.table[code]).bits() : split[part].bits();
      table.parts[part].low[code / 4] |= (bits & 0xff) << code % 4 * 8;
      table.parts[part].high[code / 4] |= (bits >> 8) << code % 4 * 8;
      if (split[part] != 0 && part >= table.part_count) table.part_count = part + 1;
    }
  }
  return table;
}

/// Both values of every byte of codes, in shared memory. Each lane has a copy in its own bank, so
/// that no two conflict.
///
/// Four-bit codes take 21 instructions a step by `prmt`, all on the integer unit, which on an H100
/// makes decoding twice as slow as memory. This takes 8, and none there.
struct PairTable {
  static constexpr int kEntries = 256;
  static constexpr std::uint32_t kEntryBytes = kWarpSize * 4;
  static constexpr int kBytes = kEntries * kEntryBytes;

  const std::byte* entries;
  int lane;

  /// One thread's share of making the table.
  template <class T, int Bits>
  SUBTILE_HOST_DEVICE static void fill(std::byte* memory, const CodeTable& table, int thread,
                                       int threads) {
    using Copies = Array<std::uint32_t, 4>;
    constexpr int kStores = kEntryBytes / sizeof(Copies);
    for (int entry = thread; entry < kEntries; entry += threads) {
      Copies copies;
      copies.fill(pair_bits(table.look_up<T, Bits>(entry)[0]));
      SUBTILE_UNROLL
      for (int i = 0; i < kStores; ++i) {  // Neighbours start in different banks.
        reinterpret_cast<Copies*>(memory)[entry * kStores + (i ^ entry % kStores)] = copies;
      }
    }
  }

  template <class T, int Bits>
  SUBTILE_HOST_DEVICE StepValues<T> look_up(std::uint32_t codes) const {
    StepValues<T> values;
    SUBTILE_UNROLL
    for (int i = 0; i < 4; ++i) {
      // One dot product picks the byte, scales it and adds the lane's place.
      const std::uint32_t offset = ptx::dp4a(codes, kEntryBytes << 8 * i, lane * 4U);
      values[i] = *reinterpret_cast<const Pair<T>*>(entries + offset);
    }
    return values;
  }
};

}  // namespace subtile::cuda
