#include "ggml/cuda/pass/fuse.hpp"

#include <unordered_map>
#include <utility>

#include "ggml/cuda/pass/dataflow.hpp"
#include "ggml/cuda/pass/fuse_products.hpp"
#include "ggml/cuda/pass/fuse_routing.hpp"
#include "ggml/cuda/pass/fuse_rows.hpp"

namespace subtile::ggml::cuda {
namespace {

using Rule = void (*)(Dataflow&, int);

void apply(Dataflow& flow, std::initializer_list<Rule> rules) {
  for (int index = 0; index < flow.size(); ++index) {
    for (const Rule rule : rules) rule(flow, index);
  }
}

/// The result of a step that can write it in any of the real types, or null.
Operand* convertible_output(Step& step, ggml_type type) {
  if (auto* map = std::get_if<Map>(&step)) return &map->y;
  if (auto* norm = std::get_if<Norm>(&step)) return &norm->y;
  if (auto* heads = std::get_if<Heads>(&step)) return &heads->y;
  if (auto* attention = std::get_if<Attention>(&step)) return &attention->y;
  auto* product = std::get_if<Product>(&step);
  return product != nullptr && product->x_type == type && !product->residual ? &product->y
                                                                             : nullptr;
}

class InputConverter {
 public:
  explicit InputConverter(Program& program) : flow_(program) {}

  /// The steps to insert, each with the index of the step that it comes before.
  std::vector<std::pair<int, Step>> run() {
    for (int index = 0; index < flow_.size(); ++index) {
      if (flow_.get<Product>(index) == nullptr) continue;
      Product product = *flow_.get<Product>(index);
      if (product.experts && !is_dense(product.experts)) {
        product.experts = insert_copy(product.experts, GGML_TYPE_I32, index);
      }
      if (product.needs_scaling()) {
        product.x = scale_around(product, index);
      } else if (product.x.type != product.x_type || !is_dense(product.x)) {
        product.x = convert(product.x, product.x_type, index);
      }
      flow_.replace(index, product);
    }
    return std::move(inserted_);
  }

 private:
  Operand convert(const Operand& x, ggml_type type, int index) {
    const auto found = converted_.find(x.value);
    if (found != converted_.end() && is_same_array(found->second.first, x) &&
        found->second.second.type == type) {
      return reshaped_like(found->second.second, x);
    }
    const std::optional<Operand> written = let_writer_convert(x, type);
    const Operand copy = written ? *written : insert_copy(x, type, index);
    if (flow_.is_settled(x, index)) converted_[x.value] = {x, copy};
    return copy;
  }

  std::optional<Operand> let_writer_convert(const Operand& x, ggml_type type) {
    const int source = flow_.writer(x);
    if (source < 0) return {};
    Step step = flow_[source];
    Operand* output = convertible_output(step, type);
    if (output == nullptr || !is_same_array(*output, x)) return {};
    const Operand shape = *output;
    // An inserted copy is not in `flow_`, so a value that one reads may seem to have one reader.
    if (!flow_.is_temporary(x) || is_copied(x)) {
      auto* norm = std::get_if<Norm>(&step);
      if (norm == nullptr || norm->y_copy || type != GGML_TYPE_BF16) return {};
      output = &norm->y_copy;
    }
    *output = flow_.make_value(type, shape);
    flow_.replace(source, step);
    return reshaped_like(*output, x);
  }

  bool is_copied(const Operand& x) {
    bool is_read = false;
    for (auto& [place, step] : inserted_) {
      for_each_input(step, [&](const Operand& input) { is_read |= input.value == x.value; });
    }
    return is_read;
  }

  Operand scale_around(const Product& product, int index) {
    const Operand& x = product.x;
    const ScaleRows scaling{
        .y = flow_.make_value(GGML_TYPE_F16, x),
        .scales = flow_.make_value(GGML_TYPE_F32, reshaped(x, 1, x.ne[1], x.ne[2], x.ne[3])),
        .x = x};
    inserted_.emplace_back(index, scaling);
    inserted_.emplace_back(index + 1, Map{.function = Map::Function::kMultiply,
                                          .y = product.y,
                                          .a = product.y,
                                          .b = scaling.scales});
    return scaling.y;
  }

  Operand insert_copy(const Operand& source, ggml_type type, int index) {
    const Operand target = flow_.make_value(type, source);
    Map copy{.y = target, .a = source};
    if (type == GGML_TYPE_I32) copy.y.type = copy.a.type = GGML_TYPE_F32;  // The same bits.
    inserted_.emplace_back(index, copy);
    return target;
  }

  Dataflow flow_;
  std::unordered_map<int, std::pair<Operand, Operand>> converted_;
  std::vector<std::pair<int, Step>> inserted_;
};

bool depends_on(Heads& step, Heads& other) {
  const auto is_written = [&](const Operand* operand) { return operand->value == other.y.value; };
  return is_written(&step.y) || std::ranges::any_of(step.inputs(), is_written);
}

}  // namespace

void fuse(Program& program) {
  Dataflow flow(program);
  // The heads take their biases first, since a group of products could take them only as one array.
  apply(flow, {fuse_norm, fuse_heads, fuse_output_rotation, fuse_glu_biases, fuse_top_k,
               fuse_routing_weights});
  apply(flow, {group_products});
  apply(flow, {fuse_gate, fuse_addend, fuse_weighted_sum});
}

void convert_product_inputs(Program& program) {
  const std::vector<std::pair<int, Step>> inserted = InputConverter(program).run();
  const auto is_kept = [](const Step& step) { return !std::holds_alternative<Erased>(step); };
  std::vector<Step> steps;
  steps.reserve(std::ranges::count_if(program.steps, is_kept) + inserted.size());
  auto next = inserted.begin();
  for (int index = 0; index < std::ssize(program.steps); ++index) {
    for (; next != inserted.end() && next->first == index; ++next) steps.emplace_back(next->second);
    if (is_kept(program.steps[index])) steps.push_back(program.steps[index]);
  }
  for (; next != inserted.end(); ++next) steps.emplace_back(next->second);
  program.steps = std::move(steps);
}

void share_launches(Program& program) {
  std::vector<Heads*> launch;
  for (Step& step : program.steps) {
    Heads* heads = std::get_if<Heads>(&step);
    const auto is_related = [&](Heads* other) {
      return depends_on(*heads, *other) || depends_on(*other, *heads);
    };
    if (heads == nullptr || launch.size() == Heads::kMostInLaunch ||
        std::ranges::any_of(launch, is_related)) {
      launch.clear();
    }
    if (heads == nullptr) continue;
    heads->joins_previous = !launch.empty();
    launch.push_back(heads);
  }
}

}  // namespace subtile::ggml::cuda
