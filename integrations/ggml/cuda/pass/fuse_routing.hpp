#pragma once

// The rules that fold an MoE layer's routing into its sort:
//
//     softmax or sigmoid → argsort → get_rows → softmax, or sum_rows → clamp → div → scale
//
// What follows the sort moves up to it, since other steps may read its order in between.

#include <cmath>

#include "ggml/cuda/pass/dataflow.hpp"

namespace subtile::ggml::cuda {

/// Takes in the softmax or sigmoid that makes the scores.
inline void fuse_scores(Dataflow& flow, int index) {
  Route route = *flow.get<Route>(index);
  const int source = flow.producer(route.x, index);
  const Softmax* softmax = flow.get<Softmax>(source);
  const Map* map = flow.get<Map>(source);
  if (softmax != nullptr && softmax->is_plain() && softmax->y == route.x) {
    route.score = Route::Score::kSoftmax;
    route.x = softmax->x;
  } else if (map != nullptr && map->is(Map::Function::kSigmoid) && map->y == route.x &&
             has_dense_rows(map->a)) {
    route.score = Route::Score::kSigmoid;
    route.x = map->a;
  } else {
    return;
  }
  flow.merge(index, source, route);
}

/// Keeps only the best `top_k` of the order, side by side, if nobody reads the rest.
inline void shorten_order(Dataflow& flow, int index) {
  Route route = *flow.get<Route>(index);
  if (!flow.can_move_rows(route.order, route.top_k * route.order.nb[0])) return;
  const Operand best =
      flow.make_value(GGML_TYPE_I32, reshaped(route.order, route.top_k, route.order.rows()));
  flow.move_rows(route.order, best);
  route.order = best;
  flow.replace(index, route);
}

/// The gather of the best scores.
inline void fuse_top_k(Dataflow& flow, int index) {
  const Map* gather = flow.get<Map>(index);
  if (gather == nullptr || gather->addressing != Map::Addressing::kGather) return;
  const int source = flow.writer(gather->indices);
  if (flow.get<Route>(source) == nullptr) return;
  Route route = *flow.get<Route>(source);
  const Operand& best = gather->indices;
  const std::int64_t tokens = route.x.ne[1];
  if (route.weights || route.x.rows() != tokens || !is_same_array(gather->a, route.x) ||
      gather->a.ne[0] != 1 || gather->a.ne[2] != tokens || !flow.is_settled(route.x, source) ||
      best.offset != route.order.offset || !has_dense_rows(best) ||
      best.nb[1] != route.order.nb[1] || best.ne[0] > route.x.ne[0] ||
      flow.writer(gather->y) != index) {
    return;
  }
  route.top_k = static_cast<int>(best.ne[0]);
  route.weights = gather->y;
  flow.merge(source, index, route);
  fuse_scores(flow, source);
  shorten_order(flow, source);
}

/// What is then done to those scores.
inline void fuse_routing_weights(Dataflow& flow, int index) {
  const Softmax* softmax = flow.get<Softmax>(index);
  const Map* map = flow.get<Map>(index);
  if (softmax == nullptr && map == nullptr) return;
  const Operand x = softmax != nullptr ? softmax->x : map->a;
  const Operand y = softmax != nullptr ? softmax->y : map->y;
  const int source = flow.writer(x);
  if (flow.get<Route>(source) == nullptr) return;
  Route route = *flow.get<Route>(source);
  if (!route.weights || !is_same_array(x, route.weights) || flow.writer(y) != index) return;
  const bool is_raw =
      route.weight == Route::Weight::kScore && route.scale == 1 && x.ne[0] == route.top_k;

  if (softmax != nullptr) {
    if (!is_raw || !softmax->is_plain() || !flow.is_temporary(x)) return;
    route.weight = Route::Weight::kSoftmax;
  } else if (map->is(Map::Function::kScale)) {
    if (map->second != 0 || !flow.is_temporary(x)) return;
    route.scale *= map->first;
  } else {
    if (!is_raw || !map->is(Map::Function::kDivide) || !flow.is_temporary(x, 2)) return;
    const int clamping = flow.producer(map->b, index);
    const Map* clamp = flow.get<Map>(clamping);
    if (clamp == nullptr || !clamp->is(Map::Function::kClamp) || clamp->second != INFINITY) return;
    const int summing = flow.producer(clamp->a, clamping);
    const SumRows* sum = flow.get<SumRows>(summing);
    if (sum == nullptr || sum->x != x || sum->y != clamp->a || clamp->y != map->b) return;
    route.weight = Route::Weight::kShareOfSum;
    route.least_sum = clamp->first;
    flow.erase(summing);
    flow.erase(clamping);
  }
  route.weights = y;
  flow.merge(source, index, route);
}

}  // namespace subtile::ggml::cuda
