#pragma once

// The rules of fusion for all that is not a product. Each looks at the step at `index`, and merges
// it with those that compute its inputs if they match.

#include <bit>
#include <optional>

#include "attention/problem.hpp"
#include "ggml/cuda/pass/dataflow.hpp"

namespace subtile::ggml::cuda {

inline bool is_f32_vector(const Operand& operand, std::int64_t columns) {
  return operand.type == GGML_TYPE_F32 && operand.ne[0] == columns && operand.rows() == 1 &&
         has_dense_rows(operand);
}

/// A norm, times its weight, plus a bias or a residual.
inline void fuse_norm(Dataflow& flow, int index) {
  const Map* map = flow.get<Map>(index);
  if (map == nullptr || !(map->is(Map::Function::kMultiply) || map->is(Map::Function::kAdd)))
    return;
  for (const auto& [normed, other] : {std::pair(map->a, map->b), std::pair(map->b, map->a)}) {
    const int source = flow.producer(normed, index);
    if (flow.get<Norm>(source) == nullptr) continue;
    Norm norm = *flow.get<Norm>(source);
    const bool multiplies = map->is(Map::Function::kMultiply);
    if (norm.addend || (multiplies && norm.weight) || !is_same_array(norm.y, normed) ||
        !has_same_shape(norm.y, normed) || !has_same_shape(norm.y, map->y) ||
        other.type != GGML_TYPE_F32 || other.ne[0] != norm.y.ne[0] || !has_dense_rows(other) ||
        !has_dense_rows(map->y)) {
      continue;
    }
    (multiplies ? norm.weight : norm.addend) = other;
    norm.y = map->y;
    return flow.merge(index, source, norm);
  }
}

/// The step as stages of `Heads`, if it can be written so.
inline std::optional<Heads> as_heads(const Step& step) {
  if (const auto* heads = std::get_if<Heads>(&step)) return *heads;
  if (const auto* norm = std::get_if<Norm>(&step)) {
    if (norm->subtracts_mean || norm->addend || norm->x.ne[0] > Heads::kMostColumns) return {};
    if (norm->weight && !is_f32_vector(norm->weight, norm->x.ne[0])) return {};
    return Heads{.x = norm->x,
                 .has_norm = true,
                 .epsilon = norm->epsilon,
                 .weight = norm->weight,
                 .y = norm->y};
  }
  const auto* map = std::get_if<Map>(&step);
  if (map == nullptr || !has_dense_rows(map->a) || !has_dense_rows(map->y)) return {};
  if (map->is(Map::Function::kScale) && map->second == 0) {
    return Heads{.x = map->a, .scale = map->first, .y = map->y};
  }
  if (map->is(Map::Function::kAdd) && is_f32_vector(map->b, map->a.ne[0]) && is_dense(map->a)) {
    return Heads{
        .x = reshaped(map->a, map->a.ne[0], 1, map->a.rows()), .bias = map->b, .y = map->y};
  }
  return {};
}

/// A bit for each stage that the step has, the earliest lowest.
inline unsigned stages_of(const Heads& heads) {
  unsigned stages = 0;
  for (const bool has : {bool(heads.cells), heads.hadamard != 0, heads.scale != 1,
                         bool(heads.positions), heads.has_norm, bool(heads.bias)}) {
    stages = stages << 1 | static_cast<unsigned>(has);
  }
  return stages;
}

/// Whether the stages mean the same when their elements are cut into heads and tokens as `shape`
/// is.
inline bool fits_shape(const Heads& heads, const Operand& shape) {
  const Operand& own = heads.x;
  if (shape.ne[0] > Heads::kMostColumns || shape.elements() != own.elements()) return false;
  if (has_same_shape(own, shape)) return true;
  const bool keeps_tokens = own.ne[0] * own.ne[1] == shape.ne[0] * shape.ne[1] && shape.ne[3] == 1;
  const std::int64_t block = heads.cells ? ggml_blck_size(heads.y.type) : 1;
  return !heads.has_norm && !heads.positions && is_dense(own) && shape.ne[0] % block == 0 &&
         shape.ne[0] % std::max(heads.hadamard, 1) == 0 &&
         (keeps_tokens || (!heads.bias && !heads.cells));
}

/// A bias, a norm of each head, RoPE, a scale, a Hadamard transform and the write to the cache.
inline void fuse_heads(Dataflow& flow, int index) {
  const std::optional<Heads> later = as_heads(flow[index]);
  const int source = later ? flow.producer(later->x, index) : -1;
  const std::optional<Heads> earlier = source >= 0 ? as_heads(flow[source]) : std::nullopt;
  if (!later || !earlier || !is_same_array(earlier->y, later->x)) return;
  // For one token a residual looks like a bias, and the product before it is the better place.
  if (!flow.is_settled(earlier->bias, 0)) return;
  const unsigned later_stages = stages_of(*later);
  if (stages_of(*earlier) >= (later_stages & -later_stages)) return;
  if (!later->cells && !is_dense(later->y)) return;

  // A transform of 64 columns takes the shape of the cache's rows that follow it, or the tokens of
  // the bias before it. RoPE and norms keep their own.
  const Operand& x = earlier->x;
  const std::int64_t columns = later->x.ne[0];
  const std::int64_t count = x.ne[0] % columns == 0 ? x.ne[0] / columns * x.ne[1] : 0;
  for (const Operand& shape : {later->x, x, reshaped(x, columns, count, x.ne[2], x.ne[3])}) {
    if (!fits_shape(*earlier, shape) || !fits_shape(*later, shape)) continue;
    Heads heads = *later;
    heads.x = has_same_shape(earlier->x, shape) ? earlier->x : reshaped_like(earlier->x, shape);
    if (!heads.cells) heads.y = reshaped_like(heads.y, shape);
    if (earlier->bias) heads.bias = earlier->bias;
    if (earlier->has_norm) {
      heads.has_norm = true;
      heads.epsilon = earlier->epsilon;
      heads.weight = earlier->weight;
    }
    if (earlier->positions) {
      heads.positions = earlier->positions;
      heads.frequency_divisors = earlier->frequency_divisors;
      heads.rope = earlier->rope;
    }
    heads.scale *= earlier->scale;
    heads.hadamard += earlier->hadamard;
    return flow.merge(index, source, heads);
  }
}

/// The Hadamard transform that follows attention over a packed cache.
inline void fuse_output_rotation(Dataflow& flow, int index) {
  const Heads* heads = flow.get<Heads>(index);
  if (heads == nullptr || heads->hadamard != attention::kRotationSize ||
      !std::has_single_bit(stages_of(*heads)) || !is_dense(heads->y)) {
    return;
  }
  const int source = flow.producer(heads->x, index);
  if (flow.get<Attention>(source) == nullptr) return;
  Attention step = *flow.get<Attention>(source);
  if (step.rotates_output || step.y.ne[0] % heads->hadamard != 0 ||
      !is_same_array(step.y, heads->x))
    return;
  step.rotates_output = true;
  step.y = reshaped_like(heads->y, step.y);
  flow.merge(index, source, step);
}

/// gpt-oss's GLU, with the experts' biases on both of its inputs.
inline void fuse_glu_biases(Dataflow& flow, int index) {
  const Map* glu = flow.get<Map>(index);
  if (glu == nullptr || !glu->is(Map::Function::kSwigluOai)) return;
  const int sources[] = {flow.producer(glu->a, index), flow.producer(glu->b, index)};
  const Map* a = flow.get<Map>(sources[0]);
  const Map* b = flow.get<Map>(sources[1]);
  const auto adds_bias = [](const Map* map, const Operand& result) {
    return map != nullptr && map->addressing == Map::Addressing::kBias &&
           map->function == Map::Function::kCopy && map->y == result;
  };
  if (!adds_bias(a, glu->a) || !adds_bias(b, glu->b) || a->indices != b->indices) return;
  Map fused = *glu;
  fused.addressing = Map::Addressing::kBias;
  fused.indices = a->indices;
  fused.a = a->a;
  fused.a_bias = a->a_bias;
  fused.b = b->a;
  fused.b_bias = b->a_bias;
  flow.erase(sources[0]);
  flow.merge(index, sources[1], fused);
}

}  // namespace subtile::ggml::cuda
