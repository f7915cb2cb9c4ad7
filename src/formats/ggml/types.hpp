#pragma once

// The table of block types. Their codecs, and a device's kernel for preparing them, come from it.

#include <cstddef>
#include <cstdint>
#include <tuple>
#include <utility>

#include "formats/ggml/grid_blocks.hpp"
#include "formats/ggml/k_blocks.hpp"
#include "formats/ggml/linear_blocks.hpp"
#include "formats/ggml/table_blocks.hpp"

namespace subtile::ggml {

template <class Struct, std::size_t Bytes>
struct BlockType {
  static_assert(sizeof(Struct) == Bytes, "a block must have the layout of its bytes in a file");
  static_assert(kSuperblock % Struct::kSize == 0, "a superblock is a whole number of blocks");
  using Block = Struct;

  std::uint32_t number;
  const char* name;
};

inline constexpr std::tuple kBlockTypes{
    BlockType<Q1_0, 18>{41, "q1_0"},       BlockType<Q2_0, 18>{42, "q2_0"},
    BlockType<Q4_0, 18>{2, "q4_0"},        BlockType<Q4_1, 20>{3, "q4_1"},
    BlockType<Q5_0, 22>{6, "q5_0"},        BlockType<Q5_1, 24>{7, "q5_1"},
    BlockType<Q8_0, 34>{8, "q8_0"},        BlockType<Q2_K, 84>{10, "q2_k"},
    BlockType<Q3_K, 110>{11, "q3_k"},      BlockType<Q4_K, 144>{12, "q4_k"},
    BlockType<Q5_K, 176>{13, "q5_k"},      BlockType<Q6_K, 210>{14, "q6_k"},
    BlockType<IQ1_S, 50>{19, "iq1_s"},     BlockType<IQ1_M, 56>{29, "iq1_m"},
    BlockType<IQ2_XXS, 66>{16, "iq2_xxs"}, BlockType<IQ2_XS, 74>{17, "iq2_xs"},
    BlockType<IQ2_S, 82>{22, "iq2_s"},     BlockType<IQ3_XXS, 98>{18, "iq3_xxs"},
    BlockType<IQ3_S, 110>{21, "iq3_s"},    BlockType<IQ4_NL, 18>{20, "iq4_nl"},
    BlockType<IQ4_XS, 136>{23, "iq4_xs"},  BlockType<TQ1_0, 54>{34, "tq1_0"},
    BlockType<TQ2_0, 66>{35, "tq2_0"},     BlockType<MXFP4, 17>{39, "mxfp4"},
    BlockType<NVFP4, 36>{40, "nvfp4"},
};

using BlockTypes = std::remove_const_t<decltype(kBlockTypes)>;
using BlockPlaces = std::make_integer_sequence<int, std::tuple_size_v<BlockTypes>>;

template <int Place>
using BlockAt = typename std::tuple_element_t<Place, BlockTypes>::Block;

/// Calls `visitor` with a null pointer to the block type at that place of `kBlockTypes`.
#ifdef __CUDACC__
#pragma nv_exec_check_disable  // The visitor may be only for the host, or only for a device.
#endif
template <int Place = 0, class Visitor>
SUBTILE_HOST_DEVICE void visit_block_type(int place, const Visitor& visitor) {
  if (place == Place) return visitor(static_cast<BlockAt<Place>*>(nullptr));
  if constexpr (Place + 1 < BlockPlaces::size()) visit_block_type<Place + 1>(place, visitor);
}

}  // namespace subtile::ggml
