#include "ggml/cuda/pass/program.hpp"

#include <ggml-backend-impl.h>
#include <ggml-impl.h>

#include <fmt/core.h>

#include <algorithm>
#include <stdexcept>
#include <unordered_map>

#include "ggml/cuda/pass/fuse.hpp"
#include "ggml/cuda/pass/lower.hpp"
#include "ggml/cuda/pass/place.hpp"

namespace subtile::ggml::cuda {
namespace {

/// Numbers a graph's values, and finds out which of them only its own nodes read.
class Values {
 public:
  Values(const ggml_cgraph& graph, std::vector<Value>& values) : values_(values) {
    numbers_.reserve(graph.n_nodes);
    // A graph is often a range of a larger one, whose counts of uses it shares. A use that is not
    // found here is by a node that runs later, or on another device.
    std::vector<int> uses_elsewhere;
    for (int index = 0; index < graph.n_nodes; ++index) {
      const ggml_tensor* node = graph.nodes[index];
      int uses = ggml_node_get_use_count(&graph, index);
      const int number = number_of(owner_of(node));
      uses_elsewhere.resize(values_.size());
      for (const ggml_tensor* source : node->src) {
        if (source == node) {  // A cast names itself as its target.
          --uses;
        } else if (source != nullptr) {
          const auto found = numbers_.find(owner_of(source));
          if (found != numbers_.end()) --uses_elsewhere[found->second];
        }
      }
      uses_elsewhere[number] += uses;

      Value& value = values_[number];
      if (node == value.tensor && node->op != GGML_OP_NONE && is_wanted(*node)) {
        value.is_computed = true;
        // Elsewhere no memory is reused, and callers read whichever tensor they like.
        value.is_private =
            node->buffer != nullptr && node->buffer->usage == GGML_BACKEND_BUFFER_USAGE_COMPUTE;
      }
      if (uses <= 0 || (node->flags & GGML_TENSOR_FLAG_OUTPUT) != 0) value.is_private = false;
    }
    for (std::size_t number = 0; number < values_.size(); ++number) {
      if (uses_elsewhere[number] != 0) values_[number].is_private = false;
    }

    // The scheduler cuts a graph, and leaves it without a uid, after each node that a callback asks
    // for. Callbacks read that node's sources too, as llama-imatrix does.
    if (graph.uid != 0 || graph.n_nodes == 0) return;
    for (const ggml_tensor* source : graph.nodes[graph.n_nodes - 1]->src) {
      if (source != nullptr) values_[number_of(owner_of(source))].is_private = false;
    }
  }

  /// A graph holds the branches that `ggml_build_forward_select` did not choose, too.
  static bool is_wanted(const ggml_tensor& node) {
    return (node.flags & GGML_TENSOR_FLAG_COMPUTE) != 0;
  }

  int number_of(const ggml_tensor* owner) {
    const auto [entry, is_new] = numbers_.try_emplace(owner, static_cast<int>(values_.size()));
    if (is_new) {
      values_.push_back({.tensor = owner,
                         .bytes = static_cast<std::int64_t>(ggml_nbytes(owner)),
                         .is_computed = false,
                         .is_private = false});
    }
    return entry->second;
  }

 private:
  std::vector<Value>& values_;
  std::unordered_map<const ggml_tensor*, int> numbers_;
};

Program lower_graph(const ggml_cgraph& graph) {
  Program program;
  Values values(graph, program.values);
  program.steps.reserve(graph.n_nodes);
  for (int index = 0; index < graph.n_nodes; ++index) {
    const ggml_tensor& node = *graph.nodes[index];
    if (!Values::is_wanted(node)) continue;
    const std::optional<Step> lowered = lower(node);
    if (!lowered) {
      throw std::invalid_argument(
          fmt::format("the card has no kernel for {} ({})", node.name, ggml_op_desc(&node)));
    }
    if (std::holds_alternative<Erased>(*lowered)) continue;
    Step& step = program.steps.emplace_back(*lowered);
    const Matrix* const matrix = matrix_of(step);
    for_each_operand(step, [&](Operand& operand) {
      if (operand.owner->extra != nullptr && (&operand != matrix || matrix->prepared == nullptr)) {
        program.to_restore.push_back(operand.owner);
      }
      operand.value = values.number_of(operand.owner);
      operand.owner = nullptr;
    });
  }
  return program;
}

}  // namespace

bool can_lower(const ggml_tensor& node) { return lower(node).has_value(); }

Program make_program(const ggml_cgraph& graph, bool fuses) {
  Program program = lower_graph(graph);
  if (fuses) fuse(program);
  convert_product_inputs(program);
  if (fuses) share_launches(program);
  place(program);
  return program;
}

}  // namespace subtile::ggml::cuda
