#pragma once

#include <subtile/core.hpp>

#include "cuda/dequant/code_table.hpp"
#include "cuda/dequant/decoder_traits.hpp"
#include "cuda/gemm/configs.hpp"

namespace subtile::cuda {

/// For products whose decoders read the table in the kernel's arguments.
class ArgumentTable {
 public:
  static constexpr bool kIsShared = false;

  __device__ ArgumentTable(const CodeTable& table, const Layout&, std::byte*) : table_(table) {}

  __device__ static int bytes() { return 0; }
  __device__ void fill(int, int) const {}
  __device__ const CodeTable& of_lane(int) const { return table_; }

 private:
  const CodeTable& table_;
};

/// A `PairTable`, or copies of a codebook's points, at the start of a block's shared memory.
template <class KernelConfig, class Kind, class T>
class SharedTable {
  using Traits = DecoderTraits<Kind>;
  static constexpr bool kIsCodebook = Traits::kValues == Values::kCodebook;

 public:
  static constexpr bool kIsShared = true;

  __device__ SharedTable(const CodeTable& table, const Layout& layout, std::byte* memory)
      : table_(table), codewords_(layout.codewords), bytes_(bytes_for(layout)), memory_(memory) {}

  __device__ int bytes() const { return bytes_; }

  /// One thread's share of making it. It may be read after a barrier.
  __device__ void fill(int thread, int threads) const {
    if constexpr (kIsCodebook) {
      using Point = std::conditional_t<Kind::kValue.layout.codewords.parts == 1, uint4, uint2>;
      const int count = copies();
#pragma unroll 1
      for (int index = thread; index < 1 << codewords_.point_bits(); index += threads) {
        const Point point = __ldg(reinterpret_cast<const Point*>(table_.codebook.points) + index);
#pragma unroll 1
        for (int i = 0; i < count; ++i)  // Neighbours start in different banks.
          reinterpret_cast<Point*>(memory_)[index * count + ((i + index) & (count - 1))] = point;
      }
    } else {
      PairTable::fill<T, Traits::kBits>(memory_, table_, thread, threads);
    }
  }

  __device__ auto of_lane(int lane) const {
    if constexpr (kIsCodebook) {
      return CodebookView{{{memory_, copies()}, lane}};
    } else {
      return PairTable{memory_, lane};
    }
  }

 private:
  struct CodebookView {
    SharedPointTable codebook;
  };

  __device__ static int bytes_for(const Layout& layout) {
    constexpr Config kConfig = KernelConfig::kValue;
    return kConfig.table_bytes(layout);
  }

  __device__ std::uint32_t copies() const {
    return (static_cast<unsigned>(bytes()) >> codewords_.point_bits()) / codewords_.point_bytes();
  }

  const CodeTable& table_;
  CodewordPlanes codewords_;
  int bytes_;
  std::byte* memory_;
};

/// The table that a block's decoders read.
template <class KernelConfig, class Kind, class T>
using BlockTable = std::conditional_t<KernelConfig::kValue.table_bytes(Kind::kValue.layout) != 0,
                                      SharedTable<KernelConfig, Kind, T>, ArgumentTable>;

}  // namespace subtile::cuda
