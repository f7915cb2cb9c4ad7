#include "ops/random_weights.hpp"

#include <algorithm>
#include <cmath>
#include <optional>
#include <variant>

#include <fmt/core.h>

#include <subtile/quantize.hpp>

#include "base/arithmetic.hpp"
#include "ops/inputs.hpp"
#include "ops/synthetic.hpp"
#include "runtime/tensor.hpp"

namespace subtile::testing {
namespace {

constexpr std::int64_t kMostWeights = 1 << 18;

using Kind = std::variant<Corner, Format>;

const std::vector<Kind>& kinds() {
  static const std::vector<Kind> kKinds = [] {
    std::vector<Kind> all(corners().begin(), corners().end());
    for (const Format& format : formats()) {
      if (format != Format("c64")) all.emplace_back(format);
    }
    for (const char* name : {"int3g64", "uint3g64-bf16-gidx", "uint2g32-f32", "gptq3g32-v2",
                             "gptq4g128-gidx", "int8-bytes", "fp8g32-e8m0", "nf4-nested"}) {
      all.emplace_back(Format(name));
    }
    return all;
  }();
  return kKinds;
}

Tensor make_source(const Kind& kind, Extents shape, Fill fill, Dice& dice) {
  if (const Format* format = std::get_if<Format>(&kind)) {
    return random(std::move(shape), *format, dice.between(0, 1 << 30));
  }
  return synthesize(std::get<Corner>(kind), rows_of(shape), shape.back(), fill)
      .tensor()
      .reshape(shape);
}

Tensor decode(const Tensor& source) {
  Tensor values = empty(source.shape(), "f32");
  const PackedMatrix matrix = packed_matrix(source);
  for (std::int64_t row = 0; row < matrix.rows; ++row) {
    float* const first = static_cast<float*>(values.data()) + row * matrix.columns;
    source.format().codec().decode_row(matrix, row, std::span(first, matrix.columns));
  }
  return values;
}

Tensor side_by_side(const Tensor& left, const Tensor& right) {
  Extents shape = left.shape();
  const int dimension = std::ssize(shape) - 2;
  const std::int64_t middle = shape[dimension];
  shape[dimension] += right.shape()[dimension];
  Tensor both = empty(shape, "f32");
  copy(both.slice(dimension, 0, middle), left);
  copy(both.slice(dimension, middle, shape[dimension]), right);
  return both;
}

/// Fills in all of `weights` but `prepared`, which it returns.
Weights draw(RandomWeights& weights, Device device, std::int64_t seed) {
  Dice dice = Dice::scrambled(~(seed / kSeedsOfWeights));
  const Kind& kind = kinds()[seed / kSeedsOfFormat % kinds().size()];
  const Corner* const corner = std::get_if<Corner>(&kind);
  weights.is_exact = corner != nullptr && dice.one_in(2);
  weights.is_exact_as_int8 = weights.is_exact && (corner->encoding.values == Values::kInteger ||
                                                  corner->encoding.table[0] == -127);
  const Fill fill = weights.is_exact ? Fill::kExact : Fill::kOrdinary;

  const std::int64_t experts = dice.one_in(5) ? dice.between(1, 9) : 0;
  const std::int64_t room = kMostWeights / std::max<std::int64_t>(experts, 1);
  const std::int64_t k =
      round_up(draw_extent(dice, 2304), corner ? 1 : std::get<Format>(kind).block_size());
  const auto draw_source = [&](const Kind& of, std::int64_t rows = 0) {
    Extents shape{rows > 0 ? rows : draw_extent(dice, std::min<std::int64_t>(room / k, 800)), k};
    if (experts > 0) shape.insert(shape.begin(), experts);
    Tensor source = make_source(of, shape, fill, dice);
    weights.description += fmt::format("{} {}", source.format().name(), describe(shape));
    return source;
  };

  Tensor source = draw_source(kind);
  weights.values = decode(source);
  weights.has_offsets =
      source.format().codec().lower(packed_matrix(source))->matrix().encoding.offsets !=
      Offsets::kNone;
  if (corner == nullptr && dice.one_in(2)) {
    source = to(source, device);
    weights.description += " from the device";
  }
  std::optional<Weights> joined;
  if (dice.one_in(3)) {
    const bool is_grouped = !dice.one_in(3);
    std::vector parts{prepare(source, device)};
    for (int more = dice.one_in(3) ? 2 : 1; more > 0; --more) {
      weights.description += is_grouped ? " grouped with " : " joined to ";
      // Equal halves are what a fused gate takes.
      const std::int64_t rows = dice.one_in(2) ? source.shape().end()[-2] : 0;
      const Tensor other = draw_source(dice.one_in(3) ? common_corner() : kind, rows);
      weights.values = side_by_side(weights.values, decode(other));
      parts.push_back(prepare(other, device));
    }
    joined = is_grouped ? group(parts) : join(parts);
  }
  if (!dice.one_in(4)) return joined ? *joined : prepare(source, device);

  const int dimension = dice.between(0, std::ssize(source.shape()) - 1);
  const int extent = weights.values.shape()[dimension];
  const int start = dice.between(0, extent / 2);
  const int stop = dice.between(std::max(start + 1, extent / 2), extent);
  weights.description += fmt::format(" sliced {}:{} in dimension {}", start, stop, dimension);
  weights.values = dense(weights.values.slice(dimension, start, stop));
  if (!joined && dice.one_in(2)) return prepare(source, device, {dimension, start, stop});
  return (joined ? *joined : prepare(source, device)).slice(dimension, start, stop);
}

}  // namespace

std::vector<std::int64_t> first_seed_of_each_format(bool only_essential) {
  std::vector<std::int64_t> seeds;
  for (std::int64_t index = 0; index < std::ssize(kinds()); ++index) {
    const Corner* const corner = std::get_if<Corner>(&kinds()[index]);
    if (!only_essential || (corner && corner->is_essential))
      seeds.push_back(index * kSeedsOfFormat);
  }
  return seeds;
}

std::int64_t draw_extent(Dice& dice, std::int64_t most) {
  // The root leans towards the larger ones, which have more ways to go wrong.
  auto extent = static_cast<std::int64_t>(std::pow(most + 1, std::sqrt(dice.unit())));
  if (dice.one_in(2)) {
    const int tile = 8 << dice.between(0, 5);
    if (extent >= tile) extent -= extent % tile + (dice.one_in(2) ? dice.between(-1, 1) : 0);
  }
  return std::clamp<std::int64_t>(extent, 1, most);
}

double largest_magnitude(const Tensor& tensor) {
  float largest = 0;
  for (const float value : values_of(tensor)) largest = std::max(largest, std::abs(value));
  return largest;
}

RandomWeights::RandomWeights(Device device, std::int64_t seed)
    : prepared(draw(*this, device, seed)) {
  largest = largest_magnitude(values);
}

}  // namespace subtile::testing
