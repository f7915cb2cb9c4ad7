#pragma once

// The pass from a graph of ggml's to the list of steps that runs it. It never touches a card:
//
//     lower   one step for each node, over values: the tensors that own memory
//     fuse    fewer steps, and bf16 copies of what the products read
//     place   an address for each value

#include <vector>

#include "ggml/cuda/pass/step.hpp"

namespace subtile::ggml::cuda {

struct Value {
  /// Null for a value that fusing made.
  const ggml_tensor* tensor = nullptr;
  std::int64_t bytes = 0;
  /// Whether a step gives it its first contents. Weights, caches and inputs have theirs already.
  bool is_computed = true;
  /// Whether only this graph's nodes read it, so that it need not be where ggml put it, or
  /// anywhere.
  bool is_private = true;
  /// Where it lies in the arena, or -1 if it is at its tensor's address.
  std::int64_t arena_offset = -1;
};

struct Program {
  std::vector<Step> steps;
  std::vector<Value> values;
  /// The memory that `bind` needs for values that are not at their tensors' addresses.
  std::int64_t arena_bytes = 0;
  /// Prepared tensors that some step reads in the file's layout. The program is wrong until they
  /// have that layout back, and must then be made again.
  std::vector<const ggml_tensor*> to_restore;
};

/// Whether the card can run the node.
bool can_lower(const ggml_tensor& node);

/// Throws if there is a node that it cannot run. A tensor's `extra` is its `Weights`, if prepared.
Program make_program(const ggml_cgraph& graph, bool fuses = true);

/// Gives every operand its address.
void bind(Program& program, std::byte* arena);

}  // namespace subtile::ggml::cuda
