#include "opencl/source.hpp"

#include <bit>
#include <limits>

#include <fmt/core.h>

#include "formats/packed_codewords.hpp"

namespace subtile::opencl {
namespace {

#include "kernel_texts.inc"

// The kernels repeat these enumerations as macros.
static_assert(static_cast<int>(Real::kF32) == 2 && static_cast<int>(Values::kCodebook) == 7 &&
              static_cast<int>(Scales::kOddUnderF16) == 8 &&
              static_cast<int>(Offsets::kMinimums) == 2 && static_cast<int>(Gate::kGeluTanh) == 3);

template <class Value>
std::string define(std::string_view name, Value value) {
  return fmt::format("#define {} {}\n", name, static_cast<int>(value));
}

std::string numbers(int lanes) { return define("LANES", lanes).append(kNumbersText); }

std::string decoder(const Layout& layout, int lanes) {
  const Encoding& encoding = layout.encoding;
  // With one scale a row, matrices of every K share their programs.
  const bool is_one_group = encoding.group > kSuperblock && encoding.group >= layout.columns();
  const int group =
      is_one_group ? std::numeric_limits<int>::max() / kChunk * kChunk : encoding.group;
  std::string text = define("VALUES", encoding.values) + define("BITS", encoding.bits) +
                     define("ZERO", encoding.zero) + define("GROUP", group) +
                     define("SCALES", encoding.scales) + define("OFFSETS", encoding.offsets) +
                     define("HAS_FACTORS", encoding.has_factors) +
                     define("PANEL", layout.panel_rows) + define("CHUNK", kChunk) +
                     define("STRANDS", kStrands) + define("SUPERBLOCK", kSuperblock);
  const bool has_codebook = encoding.values == Values::kCodebook;
  if (has_codebook) {
    const CodewordPacking packing(encoding.codebook);
    text += define("CODEWORD_POINTS", packing.codeword_points) +
            define("HIGH_BITS", packing.high_bits) + define("FIRST_HIGH", packing.first_high) +
            define("FIRST_SIGN", packing.first_sign) + define("SUPERBLOCK_WORDS", packing.words);
  }
  if (has_codebook || encoding.values == Values::kTable) {
    text += "#define TABLE";
    for (const float entry :
         has_codebook ? level_codebook(encoding.codebook).levels : encoding.table) {
      text += fmt::format(" {:#x}u,", std::bit_cast<std::uint32_t>(entry));
    }
    text += '\n';
  }
  return text.append(numbers(lanes)).append(kDecodeText);
}

}  // namespace

Source product_source(const Layout& layout, const Variant& variant, const WorkShape& shape) {
  std::string text =
      decoder(layout, variant.lanes).append(kResultText) + define("TOKENS", variant.tokens);
  switch (variant.mainloop) {
    case Mainloop::kStreaming:
      text += define("INPUT", variant.input).append(kPanelText);
      return {"streaming", text.append(kStreamingText)};
    case Mainloop::kExperts:
      text += define("INPUT", variant.input).append(kPanelText);
      return {"experts", text.append(kGateText).append(kRoutingText).append(kExpertsText)};
    case Mainloop::kTiled:
      return {"tiled", text.append(define("ROWS", shape.rows)).append(kTiledText)};
    case Mainloop::kTransposed:
      return {"transposed", text.append(define("DEPTH", kTransposedDepth)).append(kTransposedText)};
    case Mainloop::kBlocked: break;
  }
  text += define("TILE_TOKENS", shape.tile_tokens) + define("BLOCK_CHUNKS", kBlockChunks);
  return {"blocked", text.append(kBlockedText)};
}

Source dequantize_source(const Layout& layout) {
  return {"dequantize", decoder(layout, 1).append(kDequantizeText)};
}

Source stage_source() { return {"stage", numbers(1).append(kStageText)}; }

Source finish_source() {
  return {"finish", numbers(1).append(kResultText).append(kGateText).append(kFinishText)};
}

Source sort_source() { return {"sort_rows", numbers(1).append(kRoutingText).append(kSortText)}; }

Source peak_source(const char* name, int lanes, int steps, int chains) {
  std::string text = numbers(lanes) + define("STEPS", steps) + define("CHAINS", chains);
  return {name, text.append(kPeakText)};
}

}  // namespace subtile::opencl
