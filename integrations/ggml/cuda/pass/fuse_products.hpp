#pragma once

// The rules that group products and give them epilogues.

#include <algorithm>
#include <vector>

#include "ggml/cuda/pass/dataflow.hpp"
#include "ggml/cuda/pass/fuse_rows.hpp"

namespace subtile::ggml::cuda {

/// Makes one product of those that read the same x as the one at `index`, such as q, k and v. Their
/// results lie side by side in a new value.
inline void group_products(Dataflow& flow, int index) {
  // With LoRA and norms of the heads, a block's three projections span about this many steps.
  constexpr int kReach = 24;
  const auto can_group = [&](const Product* product) {
    // Rows of whole 16 bytes keep the alignment that the readers were lowered for.
    return product != nullptr && product->parts[0].prepared != nullptr && !product->parts[1] &&
           product->y.ne[0] % 4 == 0 &&
           flow.can_move_rows(product->y, product->y.ne[0] * product->y.nb[0]);
  };
  if (flow.get<Product>(index) == nullptr) return;
  Product group = *flow.get<Product>(index);
  if (!flow.is_settled(group.x, index) || !flow.is_settled(group.experts, index)) return;

  std::vector<int> members = {index};
  for (int next = index + 1; next <= index + kReach && members.size() < Product::kMostParts;
       ++next) {
    const Product* other = flow.get<Product>(next);
    if (other != nullptr && other->x == group.x && other->experts == group.experts &&
        other->x_type == group.x_type && other->parts[0].ne[2] == group.parts[0].ne[2] &&
        can_group(other)) {
      members.push_back(next);
    }
  }
  if (members.size() == 1 || !can_group(&group)) return;
  // Neighbours of one format share a launch, and v often has more bits than q and k.
  std::ranges::stable_partition(members, [&](int member) {
    return flow.get<Product>(member)->parts[0].type == group.parts[0].type;
  });

  group.y.ne[0] = 0;
  for (const int member : members) group.y.ne[0] += flow.get<Product>(member)->y.ne[0];
  group.y = flow.make_value(GGML_TYPE_F32, group.y);
  Operand columns = group.y;
  for (std::size_t part = 0; part < members.size(); ++part) {
    const Product& member = *flow.get<Product>(members[part]);
    group.parts[part] = member.parts[0];
    flow.move_rows(member.y, columns);
    columns.offset += member.y.ne[0] * member.y.nb[0];
    flow.erase(members[part]);
  }
  flow.replace(index, group);
}

/// The product that computes `sums` for the step at `reader` alone, if it can take an epilogue; or
/// -1.
inline int product_before(const Dataflow& flow, const Operand& sums, int reader, int reads = 1) {
  const int source = flow.producer(sums, reader, reads);
  const Product* product = flow.get<Product>(source);
  return product != nullptr && !product->needs_scaling() ? source : -1;
}

inline Gate gate_of(const Map& map) {
  if (!map.b) return Gate::kNone;
  if (map.is(Map::Function::kSilu)) return Gate::kSilu;
  if (map.is(Map::Function::kGeluErf)) return Gate::kGelu;
  return map.is(Map::Function::kGeluTanh) ? Gate::kGeluTanh : Gate::kNone;
}

/// A GLU of the two halves of a product's rows.
inline void fuse_gate(Dataflow& flow, int index) {
  const Map* glu = flow.get<Map>(index);
  if (glu == nullptr || gate_of(*glu) == Gate::kNone || !is_dense(glu->y)) return;
  const int source = product_before(flow, glu->a, index, 2);
  if (source < 0) return;
  Product product = *flow.get<Product>(source);
  if (product.gate != Gate::kNone || product.routing_weights || product.residual) return;
  Operand half = product.y;
  half.ne[0] /= 2;
  if (product.y.ne[0] % 2 != 0 || glu->a != half) return;
  half.offset += half.ne[0] * half.nb[0];
  if (glu->b != half) return;
  product.gate = gate_of(*glu);
  product.y = glu->y;
  flow.merge(index, source, product);
}

/// A bias, for all tokens or for each expert, and then a residual.
inline void fuse_addend(Dataflow& flow, int index) {
  const Map* map = flow.get<Map>(index);
  if (map == nullptr || map->y.type != GGML_TYPE_F32 || !is_dense(map->y)) return;
  const bool is_by_expert =
      map->addressing == Map::Addressing::kBias && map->function == Map::Function::kCopy;
  if (!is_by_expert && !map->is(Map::Function::kAdd)) return;

  const Operand& second = is_by_expert ? map->a_bias : map->b;
  for (const auto& [sums, addend] : {std::pair(map->a, second), std::pair(second, map->a)}) {
    const int source = product_before(flow, sums, index);
    if (source < 0) continue;
    Product product = *flow.get<Product>(source);
    if (product.residual || !is_same_array(product.y, sums) || !has_same_shape(sums, map->y) ||
        addend.type != GGML_TYPE_F32 || !is_dense(addend) || addend.value == map->y.value) {
      continue;
    }
    const bool takes_bias = !product.bias && product.gate == Gate::kNone &&
                            !product.routing_weights && addend.ne[0] == product.y.ne[0];
    if (is_by_expert) {
      if (!takes_bias || sums != map->a || product.experts != map->indices ||
          addend.rows() != product.parts[0].ne[2]) {
        continue;
      }
      product.bias = addend;
    } else if (takes_bias && !product.experts && addend.rows() == 1 &&
               (sums.rows() > 1 || flow.is_settled(addend, 0))) {
      product.bias = addend;
    } else if (has_same_shape(addend, sums)) {
      product.residual = addend;
    } else {
      continue;
    }
    product.y = reshaped_like(map->y, product.y);
    return flow.merge(index, source, product);
  }
}

/// The experts' results times their routing weights, and the chain of additions that sums them.
inline void fuse_weighted_sum(Dataflow& flow, int index) {
  const Map* weighting = flow.get<Map>(index);
  if (weighting == nullptr || !weighting->is(Map::Function::kMultiply)) return;
  const int source = product_before(flow, weighting->a, index);
  if (source < 0) return;
  Product product = *flow.get<Product>(source);
  const Operand terms = weighting->y;
  const Operand weights = weighting->b;
  const int top_k = static_cast<int>(terms.ne[1]);
  if (!product.experts || product.routing_weights || product.residual || top_k < 2 ||
      product.y != weighting->a || !is_dense(terms) || !flow.is_temporary(terms, top_k) ||
      weights.type != GGML_TYPE_F32 || !is_dense(weights) || !flow.is_settled(weights, index) ||
      !has_same_shape(weights, reshaped(weights, 1, top_k, terms.ne[2]))) {
    return;
  }
  const auto is_term = [&](const Operand& view, int term) {
    return view.value == terms.value && view.offset == terms.offset + term * terms.nb[1] &&
           has_dense_rows(view) && view.nb[1] == terms.nb[2] &&
           has_same_shape(view, reshaped(view, terms.ne[0], terms.ne[2]));
  };
  for (int term = 1; term < top_k; ++term) {
    const Map* sum = flow.get<Map>(index + term);
    if (sum == nullptr || !sum->is(Map::Function::kAdd) || !is_term(sum->b, term)) return;
    if (term == 1 ? !is_term(sum->a, 0) : sum->a != product.y || !flow.is_temporary(sum->a)) return;
    product.y = sum->y;
  }
  if (!is_dense(product.y)) return;
  product.routing_weights = weights;
  for (int term = 0; term < top_k - 1; ++term) flow.erase(index + term);
  flow.merge(index + top_k - 1, source, product);
}

}  // namespace subtile::ggml::cuda
