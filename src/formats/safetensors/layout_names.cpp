// A layout's name, both ways: a family, its numbers, then options, as in `uint3g64-bf16-gidx`.

#include <charconv>
#include <optional>

#include <fmt/core.h>

#include "formats/families.hpp"
#include "formats/safetensors/mlx.hpp"

namespace subtile {
namespace {

constexpr std::pair<Scales, std::string_view> kScaleOptions[] = {{Scales::kF16, "-f16"},
                                                                 {Scales::kBF16, "-bf16"},
                                                                 {Scales::kF32, "-f32"},
                                                                 {Scales::kE8M0, "-e8m0"}};

std::string option(bool is_set, std::string_view text) { return std::string(is_set ? text : ""); }

std::string group_name(std::int64_t group) {
  return group > 0 ? fmt::format("g{}", group) : option(group == kWholeTensor, "-tensor");
}

std::string scales_name(Scales scales, Scales usual) {
  for (const auto& [type, text] : kScaleOptions) {
    if (type == scales) return option(scales != usual, text);
  }
  return "-other";
}

/// Takes a name apart. It was understood if nothing is left.
class NameReader {
 public:
  explicit NameReader(std::string_view name) : rest_(name) {}

  bool is_done() const { return rest_.empty(); }

  bool take_prefix(std::string_view prefix) {
    if (!rest_.starts_with(prefix)) return false;
    rest_.erase(0, prefix.size());
    return true;
  }

  /// A number above zero after `prefix`, if that is what comes next.
  std::optional<int> take_number(std::string_view prefix) {
    if (!rest_.starts_with(prefix)) return std::nullopt;
    int number = 0;
    const char* end =
        std::from_chars(rest_.data() + prefix.size(), rest_.data() + rest_.size(), number).ptr;
    if (number <= 0) return std::nullopt;
    rest_.erase(0, end - rest_.data());
    return number;
  }

  /// Options come in any order.
  bool take_option(std::string_view text) {
    const std::size_t start = (rest_ + "-").find(std::string(text) + "-");
    if (start == std::string::npos) return false;
    rest_.erase(start, text.size());
    return true;
  }

  std::int64_t take_group() {
    if (const std::optional<int> group = take_number("g")) return *group;
    return take_option("-tensor") ? kWholeTensor : kWholeRow;
  }

  Scales take_scales(Scales usual) {
    for (const auto& [type, text] : kScaleOptions) {
      if (take_option(text)) return type;
    }
    return usual;
  }

 private:
  std::string rest_;
};

CodecPointer parse_integers(NameReader name) {
  IntegerLayout layout{.has_zero_points = true};
  if (name.take_prefix("gptq")) {
    layout.packing = name.take_option("-v2") ? Packing::kGptqV2 : Packing::kGptqV1;
  } else if (name.take_prefix("awq")) {
    layout.packing = Packing::kAwq;
  } else {
    layout.has_zero_points = name.take_prefix("u");
    if (!name.take_prefix("int")) return nullptr;
    if (name.take_option("-padded")) {
      layout.packing = Packing::kPaddedRows;
    } else if (name.take_option("-bytes")) {
      layout.packing = Packing::kBytes;
    }
  }
  const std::optional<int> bits = name.take_number("");
  if (!bits) return nullptr;
  layout.bits = *bits;
  layout.group = name.take_group();
  layout.scales = name.take_scales(layout.scales);
  layout.has_group_indices = name.take_option("-gidx");
  return name.is_done() ? make_codec(layout) : nullptr;
}

CodecPointer parse_fp8(NameReader name) {
  if (!name.take_prefix("fp8")) return nullptr;
  Fp8Layout layout{.group = name.take_group()};
  if (layout.group > 0) {
    if (const std::optional<int> columns = name.take_number("x")) {
      layout.group_rows = std::exchange(layout.group, *columns);
    }
  }
  if (name.take_option("-e5m2")) layout.values = Values::kE5M2;
  layout.scales = name.take_scales(layout.scales);
  return name.is_done() ? make_codec(layout) : nullptr;
}

CodecPointer parse_bitsandbytes(NameReader name) {
  BitsAndBytesLayout layout{.is_nf4 = name.take_prefix("nf4")};
  if (!layout.is_nf4 && !name.take_prefix("fp4")) return nullptr;
  layout.block = name.take_number("g").value_or(layout.block);
  layout.is_nested = name.take_option("-nested");
  return name.is_done() ? make_codec(layout) : nullptr;
}

CodecPointer parse_mlx(NameReader name) {
  const std::optional<int> bits = name.take_number("mlx");
  const std::optional<int> group = name.take_number("g");
  if (!bits || !group) return nullptr;
  MlxLayout layout{.bits = *bits, .group = *group};
  layout.scales = name.take_scales(layout.scales);
  return name.is_done() ? make_codec(layout) : nullptr;
}

}  // namespace

std::string name_of(const IntegerLayout& layout) {
  std::string_view family = layout.has_zero_points ? "uint" : "int";
  if (is_gptq(layout.packing)) family = "gptq";
  if (layout.packing == Packing::kAwq) family = "awq";
  return fmt::format("{}{}", family, layout.bits) + group_name(layout.group) +
         option(layout.packing == Packing::kGptqV2, "-v2") +
         option(layout.packing == Packing::kPaddedRows, "-padded") +
         option(layout.packing == Packing::kBytes, "-bytes") +
         scales_name(layout.scales, IntegerLayout().scales) +
         option(layout.has_group_indices, "-gidx");
}

std::string name_of(const Fp8Layout& layout) {
  const std::string tile = fmt::format("g{}x{}", layout.group_rows, layout.group);
  return "fp8" + (layout.group_rows == 1 ? group_name(layout.group) : tile) +
         option(layout.values == Values::kE5M2, "-e5m2") +
         scales_name(layout.scales, Fp8Layout().scales);
}

std::string name_of(const BitsAndBytesLayout& layout) {
  return (layout.is_nf4 ? "nf4" : "fp4") +
         option(layout.block != BitsAndBytesLayout().block, group_name(layout.block)) +
         option(layout.is_nested, "-nested");
}

std::string name_of(const MlxLayout& layout) {
  return fmt::format("mlx{}g{}", layout.bits, layout.group) +
         scales_name(layout.scales, MlxLayout().scales);
}

CodecPointer parse_layout(std::string_view name) {
  for (const auto parse : {parse_integers, parse_fp8, parse_bitsandbytes, parse_mlx}) {
    if (CodecPointer codec = parse(NameReader(name))) return codec;
  }
  return nullptr;
}

}  // namespace subtile
