#pragma once

// The mainloops and tile widths that kernels are compiled for. Every other choice about a launch is
// made at run time, in its `Plan`.

#include <algorithm>
#include <array>
#include <bit>

#include "cuda/dequant/code_table.hpp"
#include "cuda/dequant/decoders.hpp"
#include "cuda/device_properties.hpp"
#include "cuda/gemm/prologue/run_sums.hpp"
#include "cuda/type_list.hpp"

namespace subtile::cuda {

enum class Mainloop {
  /// Warps load with `cp.async` and multiply with `mma.sync`. With few tokens this is a GEMV that
  /// streams the weights at the speed of memory; with many it serves the cards that lack `wgmma`.
  kMma,
  /// Warps load straight into registers: a GEMV with fewer instructions, for narrow codes.
  kLdg,
  /// `kMma` for x in three bf16 parts, with scales applied to the sums: for f32, and for weights
  /// beyond the range of f16.
  kBf16x3,
  /// A producer thread loads with TMA, and two consumer warpgroups multiply with `wgmma`.
  kWgmma,
  /// The same for x quantised to int8 or in three bf16 parts, with scales applied to the sums.
  kWgmmaA8,
  kWgmmaBf16x3,
  /// The same for x and weights that are both rounded to E4M3.
  kWgmmaFp8,
  /// The transposed product `x · W`, by `cp.async` and `mma.sync`, or by TMA and `wgmma`.
  kDgradMma,
  kDgradWgmma,
};

inline constexpr int kConsumerWarpgroups = 2;
inline constexpr int kWarpgroupWarps = 4;
/// The warps that multiply, in every mainloop but the two that take their count from the plan.
inline constexpr int kConsumerWarps = kConsumerWarpgroups * kWarpgroupWarps;
/// The bytes of one token's 16-bit x for one tile along k.
inline constexpr int kTokenTileBytes = Tile::kC * 2;
/// In the `kLdg` mainloop a lane has this many columns, which must all lie within x or all past it.
inline constexpr int kLdgColumnMultiple = Tile::kC / 4;

struct Config {
  /// The first word of a plan's name.
  const char* name;
  Mainloop mainloop;
  /// The tokens of a CTA tile.
  int tokens;
  /// The least use of a decoder that it is compiled for.
  Use use;
  /// The most registers that a thread is launched with, by the kind of decoder.
  int fixed_registers;
  int general_registers = fixed_registers;
  int rare_registers = general_registers;

  constexpr bool is_dgrad() const {
    return mainloop == Mainloop::kDgradMma || mainloop == Mainloop::kDgradWgmma;
  }
  /// Whether it has a producer warp and consumer warpgroups.
  constexpr bool is_warp_specialized() const {
    return mainloop == Mainloop::kWgmma || mainloop == Mainloop::kWgmmaFp8 || scales_each_tile();
  }
  constexpr bool scales_each_tile() const {
    return mainloop == Mainloop::kWgmmaA8 || mainloop == Mainloop::kWgmmaBf16x3;
  }
  constexpr bool is_bf16x3() const {
    return mainloop == Mainloop::kBf16x3 || mainloop == Mainloop::kWgmmaBf16x3;
  }
  constexpr bool quantizes_x() const {
    return mainloop == Mainloop::kWgmmaA8 || mainloop == Mainloop::kWgmmaFp8;
  }
  constexpr bool uses_wgmma() const {
    return is_warp_specialized() || mainloop == Mainloop::kDgradWgmma;
  }
  /// Whether the plan chooses how many warps a block has along N and along K.
  constexpr bool has_warp_grid() const { return !is_dgrad() && !is_warp_specialized(); }
  constexpr bool is_gemv() const {
    return (mainloop == Mainloop::kMma || mainloop == Mainloop::kLdg) && !is_wide();
  }
  /// The barriers between a column's warps would cost this GEMV more than sharing its x saves.
  constexpr bool has_one_row_warp() const { return mainloop == Mainloop::kMma && !is_wide(); }
  /// Whether the tensor cores, and not memory, set the pace of an `mma.sync` mainloop.
  constexpr bool is_wide() const { return tokens >= 32; }
  /// Whether the producer hands registers to the consumers. It then needs a whole warpgroup.
  constexpr bool moves_registers() const { return scales_each_tile() || tokens > 128; }
  /// The m16 slices that each warp multiplies.
  constexpr int warp_slices() const { return has_warp_grid() ? kSlicesInTile : 1; }
  constexpr int x_parts() const { return is_bf16x3() ? kBf16Parts : 1; }
  /// The bytes of x in a stage that has so many rows of it.
  constexpr int stage_x_bytes(int rows) const {
    if (mainloop == Mainloop::kWgmmaA8) return QuantizedX::kBytes;
    if (mainloop == Mainloop::kWgmmaFp8) return rows * Tile::kC;
    return rows * kTokenTileBytes + (mainloop == Mainloop::kWgmmaBf16x3 ? RunSums::kBytes : 0);
  }
  constexpr int stage_x_bytes() const { return stage_x_bytes(x_parts() * tokens); }
  /// Whether a block can take one CTA tile after another.
  constexpr bool can_persist() const { return !is_dgrad() && (is_warp_specialized() || is_wide()); }
  /// Clusters share out a GEMV's k sooner, and for the other widths of `wgmma` it gains nothing.
  constexpr bool has_stream_k(bool has_clusters) const {
    if (!can_persist()) return !is_dgrad() && !has_clusters;
    return mainloop != Mainloop::kWgmmaA8 && tokens <= 128 &&
           std::has_single_bit(static_cast<unsigned>(tokens));
  }
  constexpr int most_stages() const {
    return mainloop == Mainloop::kLdg ? 1 : is_warp_specialized() ? 8 : is_dgrad() ? 5 : 4;
  }

  /// Where there is `wgmma`, it is faster than `mma.sync` for every product of many tokens. Only
  /// those cards are known to read memory faster than `kMma` decodes.
  constexpr bool is_compiled_for(bool has_wgmma) const {
    if (uses_wgmma() || mainloop == Mainloop::kLdg) return has_wgmma;
    return !has_wgmma || !is_wide();
  }
  constexpr bool serves(const Decoder& decoder) const {
    if (is_bf16x3()) return decoder.has_bf16x3();
    if (mainloop == Mainloop::kLdg) {
      // A second plane takes it more loads than it saves.
      const int bits = decoder.layout.bits;
      const bool suits = (bits == 2 || bits == 4) && decoder.layout.values != Values::kCodebook;
      return decoder.use == Use::kGemvOnly || (decoder.use >= use && suits);
    }
    // Floats with a wider range than E4M3 may lie anywhere in it, which their scales do not tell.
    if (mainloop == Mainloop::kWgmmaFp8)
      return decoder.use >= use && decoder.layout.bits <= 8 &&
             decoder.layout.values != Values::kE5M2;
    // Three stages of the widest tiles have room only for narrow codes.
    const int most_bits = tokens > 176 ? 4 : tokens > 128 ? 8 : 32;
    return decoder.use >= use && decoder.layout.bits <= most_bits;
  }
  constexpr int registers(const Decoder& decoder, bool has_wgmma) const {
    if (decoder.use == Use::kRare) return rare_registers;
    const int needed = decoder.is_fixed ? fixed_registers : general_registers;
    if (!is_gemv() || tokens > 8) return needed;
    // A GEMV has none to spare for points of eight weights, for eight groups' parameters or two
    // planes, or on cards that keep less in uniform registers.
    const Layout& layout = decoder.layout;
    if (mainloop == Mainloop::kLdg && layout.codewords.high_bits == 4) return general_registers;
    const bool needs_more =
        mainloop == Mainloop::kLdg
            ? layout.codewords.parts == 1
            : decoder.is_fixed && (layout.group() == kSmallestGroup || layout.bits == 3);
    return needed + (needs_more ? 8 : 0) + (has_wgmma ? 0 : 16);
  }
  constexpr int most_threads(const Decoder& decoder, bool has_wgmma) const {
    if (is_dgrad()) return kConsumerWarps * kWarpSize;
    if (is_warp_specialized())
      return (kConsumerWarps + (moves_registers() ? kWarpgroupWarps : 1)) * kWarpSize;
    // Each quarter of a multiprocessor has its own registers, so warps come in fours.
    return kRegistersInMultiprocessor / registers(decoder, has_wgmma) / (4 * kWarpSize) *
           (4 * kWarpSize);
  }
  /// The shared memory that a block keeps before its stages, for a `PairTable` or a `PointTable`.
  constexpr int table_bytes(const Layout& layout) const {
    if (is_dgrad() || is_bf16x3() || mainloop == Mainloop::kWgmmaA8) return 0;
    const bool has_room = mainloop != Mainloop::kWgmma || tokens <= 176;
    if (layout.values == Values::kTable) return has_room ? PairTable::kBytes : 0;
    if (layout.values != Values::kCodebook) return 0;
    // As many copies of each point as there is room for, up to one in every bank.
    const bool has_small_stages = mainloop == Mainloop::kLdg || (uses_wgmma() && tokens == 16);
    const int room = (has_small_stages ? 64 : has_room ? 32 : 8) << 10;
    const int point_bits = layout.codewords.point_bits();
    return std::clamp(room, layout.codewords.point_bytes() << point_bits, 128 << point_bits);
  }
};

// clang-format off: a table.
//                                                     name              mainloop             tokens  least use        registers
struct Gemv8         { static constexpr Config kValue{"gemv8",          Mainloop::kMma,           8, Use::kRare,       72, 80, 96}; };
struct Gemv16        { static constexpr Config kValue{"gemv16",         Mainloop::kMma,          16, Use::kUsual,     128}; };
struct LdgGemv8      { static constexpr Config kValue{"ldg-gemv8",      Mainloop::kLdg,           8, Use::kUsual,      72, 96}; };
struct Mma32         { static constexpr Config kValue{"mma32",          Mainloop::kMma,          32, Use::kCommonest, 168}; };
struct Mma64         { static constexpr Config kValue{"mma64",          Mainloop::kMma,          64, Use::kRare,      255}; };
struct Mma128        { static constexpr Config kValue{"mma128",         Mainloop::kMma,         128, Use::kCommonest, 255}; };
struct Bf16x3Mma8    { static constexpr Config kValue{"bf16x3-mma8",    Mainloop::kBf16x3,        8, Use::kRare,      128, 168}; };
struct Bf16x3Mma16   { static constexpr Config kValue{"bf16x3-mma16",   Mainloop::kBf16x3,       16, Use::kRare,      168, 255}; };
struct Wgmma16       { static constexpr Config kValue{"wgmma16",        Mainloop::kWgmma,        16, Use::kUsual,      72}; };
struct Wgmma32       { static constexpr Config kValue{"wgmma32",        Mainloop::kWgmma,        32, Use::kRare,       72, 96}; };
struct Wgmma48       { static constexpr Config kValue{"wgmma48",        Mainloop::kWgmma,        48, Use::kCommonest,  96}; };
struct Wgmma64       { static constexpr Config kValue{"wgmma64",        Mainloop::kWgmma,        64, Use::kUsual,      96}; };
struct Wgmma80       { static constexpr Config kValue{"wgmma80",        Mainloop::kWgmma,        80, Use::kCommonest,  96}; };
struct Wgmma96       { static constexpr Config kValue{"wgmma96",        Mainloop::kWgmma,        96, Use::kUsual,     152}; };
struct Wgmma128      { static constexpr Config kValue{"wgmma128",       Mainloop::kWgmma,       128, Use::kRare,      152}; };
struct Wgmma152      { static constexpr Config kValue{"wgmma152",       Mainloop::kWgmma,       152, Use::kCommonest, 168}; };
struct Wgmma176      { static constexpr Config kValue{"wgmma176",       Mainloop::kWgmma,       176, Use::kUsual,     168}; };
struct Wgmma208      { static constexpr Config kValue{"wgmma208",       Mainloop::kWgmma,       208, Use::kCommonest, 168}; };
struct Wgmma256      { static constexpr Config kValue{"wgmma256",       Mainloop::kWgmma,       256, Use::kUsual,     168}; };
struct A8Wgmma128    { static constexpr Config kValue{"a8-wgmma128",    Mainloop::kWgmmaA8,     128, Use::kRare,      168}; };
struct Bf16x3Wgmma64 { static constexpr Config kValue{"bf16x3-wgmma64", Mainloop::kWgmmaBf16x3,  64, Use::kRare,      168}; };
struct Fp8Wgmma128   { static constexpr Config kValue{"fp8-wgmma128",   Mainloop::kWgmmaFp8,    128, Use::kRare,      152}; };
struct Fp8Wgmma256   { static constexpr Config kValue{"fp8-wgmma256",   Mainloop::kWgmmaFp8,    256, Use::kUsual,     168}; };
struct DgradMma32    { static constexpr Config kValue{"dgrad-mma32",    Mainloop::kDgradMma,     32, Use::kUsual,     128}; };
struct DgradMma64    { static constexpr Config kValue{"dgrad-mma64",    Mainloop::kDgradMma,     64, Use::kCommonest, 128}; };
struct DgradWgmma16  { static constexpr Config kValue{"dgrad-wgmma16",  Mainloop::kDgradWgmma,   16, Use::kUsual,     128}; };
struct DgradWgmma64  { static constexpr Config kValue{"dgrad-wgmma64",  Mainloop::kDgradWgmma,   64, Use::kUsual,     128}; };
struct DgradWgmma128 { static constexpr Config kValue{"dgrad-wgmma128", Mainloop::kDgradWgmma,  128, Use::kUsual,     255}; };
struct DgradWgmma256 { static constexpr Config kValue{"dgrad-wgmma256", Mainloop::kDgradWgmma,  256, Use::kCommonest, 255}; };
// clang-format on

using Configs =
    TypeList<Gemv8, Gemv16, LdgGemv8, Mma32, Mma64, Mma128, Bf16x3Mma8, Bf16x3Mma16, Wgmma16,
             Wgmma32, Wgmma48, Wgmma64, Wgmma80, Wgmma96, Wgmma128, Wgmma152, Wgmma176, Wgmma208,
             Wgmma256, A8Wgmma128, Bf16x3Wgmma64, Fp8Wgmma128, Fp8Wgmma256, DgradMma32, DgradMma64,
             DgradWgmma16, DgradWgmma64, DgradWgmma128, DgradWgmma256>;
inline constexpr std::array kConfigs = values_of(Configs());

}  // namespace subtile::cuda
