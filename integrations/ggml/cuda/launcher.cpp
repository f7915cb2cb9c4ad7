#include "ggml/cuda/launcher.hpp"

#include <algorithm>

#include <subtile/matmul.hpp>

#include "attention/attention.hpp"
#include "ggml/cuda/pass/lower.hpp"
#include "ggml/types.hpp"

namespace subtile::ggml::cuda {
namespace {

/// Whether all that the step's kernel reads early was complete before the graph began.
bool may_start_early(const Step& step) {
  return std::visit(
      [](const auto& kind) {
        if constexpr (requires { kind.early_inputs(); }) {
          return std::ranges::all_of(kind.early_inputs(), [](const Operand* input) {
            return !*input || input->is_constant;
          });
        }
        return true;
      },
      step);
}

}  // namespace

Launcher::Launcher(Card& card, cudaStream_t stream, bool may_overlap)
    : card_(card), stream_(stream), can_overlap_(load_kernels() && may_overlap) {
  check(attention::load_kernels(properties_), "load the attention kernels");
}

void Launcher::run(const std::vector<Step>& steps) {
  summaries_.clear();
  summary_bytes_ = 0;
  for (auto first = steps.begin(); first != steps.end();) {
    const std::span<const Step> joined(first,
                                       std::find_if_not(first + 1, steps.end(), joins_previous));
    // The first step follows the copies of the inputs, which the others take for complete.
    const Queue how{stream_, can_overlap_ && first != steps.begin() &&
                                 std::ranges::all_of(joined, may_start_early)};
    std::visit(
        [&]<class Kind>(const Kind& step) {
          if constexpr (std::is_same_v<Kind, Heads>) {
            launch(joined, how);
          } else if constexpr (requires { launch(step, how); }) {
            launch(step, how);
          } else if constexpr (!std::is_same_v<Kind, Erased>) {
            queue(step, how);
          }
        },
        *first);
    first += std::ssize(joined);
  }
}

bool Launcher::can_capture(const std::vector<Step>& steps) {
  return std::ranges::none_of(steps, [](const Step& step) {
    const Matrix* matrix = matrix_of(step);
    return matrix != nullptr && matrix->prepared == nullptr;
  });
}

void Launcher::queue(const Product& product, Queue queue) {
  const Weights weights = weights_of(product);
  const std::int64_t depth = product.x.ne[0];
  const std::int64_t columns = product.y.ne[0];
  Extents x_shape = {product.x.rows(), depth};
  Extents y_shape = {product.y.rows(), columns};
  MatmulOptions options{.stream = {stream_}, .gate = product.gate, .overlap = queue.overlaps};
  if (product.experts) {
    const std::int64_t top_k = product.experts.ne[0];
    const std::int64_t tokens = product.experts.ne[1];
    options.experts = view_of(product.experts, {tokens, top_k});
    if (product.x.ne[1] > 1) x_shape = {tokens, top_k, depth};
    if (product.routing_weights) {
      options.routing_weights = view_of(product.routing_weights, {tokens, top_k});
    } else {
      y_shape = {tokens, top_k, columns};
    }
  }
  if (product.bias) {
    options.bias = view_of(product.bias, {weights.shape().begin(), weights.shape().end() - 1});
  }
  if (product.residual) options.residual = view_of(product.residual, y_shape);

  const Tensor x = view_of(product.x, std::move(x_shape));
  if (const std::int64_t bytes = workspace_bytes(x, weights, options); bytes > 0) {
    reserve(workspace_, bytes);
    options.workspace = view(workspace_.data(), {bytes}, "u8", card_.device);
  }
  matmul(x, weights, view_of(product.y, std::move(y_shape)), options);
}

void Launcher::queue(const Lookup& lookup, Queue /*queue*/) {
  const Matrix& table = lookup.table;
  const std::int64_t rows = lookup.y.rows();
  gather_rows(table.prepared != nullptr ? *table.prepared : prepare_for_now(table, false),
              view_of(lookup.indices, {rows}), view_of(lookup.y, {rows, table.ne[0]}), {stream_});
}

void Launcher::queue(const Attention& step, Queue queue) {
  const attention::Problem problem = problem_of(step);
  const attention::Plan plan = attention::choose_plan(problem, properties_);
  reserve(workspace_, static_cast<std::int64_t>(attention::workspace_bytes(problem, plan)));
  attention::LaunchOptions options{
      .workspace = workspace_.data(), .overlap = queue.overlaps, .stream = stream_};
  if (const std::size_t bytes = attention::mask_summary_bytes(problem, plan); bytes > 0) {
    const std::size_t known = summaries_.size();
    options.mask_summary = summary_of_mask(step, problem, static_cast<std::int64_t>(bytes));
    options.overlap &= summaries_.size() == known;
  }
  check(attention::launch(problem, plan, options), "launch attention");
}

const void* Launcher::summary_of_mask(const Attention& step, const attention::Problem& problem,
                                      std::int64_t bytes) {
  const std::array extents = {problem.sequences, problem.tokens, problem.cells, problem.heads,
                              problem.kv_heads};
  for (const MaskSummary& summary : summaries_) {
    if (summary.mask == step.mask && summary.extents == extents &&
        (!step.mask || step.mask.is_constant)) {
      return summary_memory_.data() + summary.offset;
    }
  }
  const int generation = generation_;
  reserve(summary_memory_, summary_bytes_ + bytes);
  if (generation_ != generation) {
    for (MaskSummary& lost : summaries_) lost.extents = {};
  }
  std::byte* const memory = summary_memory_.data() + summary_bytes_;
  check(attention::summarize_mask(problem, memory, stream_), "summarise a mask");
  summaries_.push_back({step.mask, extents, summary_bytes_});
  summary_bytes_ += bytes;
  return memory;
}

Weights Launcher::weights_of(const Product& product) {
  const auto& [first, second, third] = product.parts;
  if (first.prepared == nullptr) return prepare_for_now(first, static_cast<bool>(product.experts));
  if (!second) return *first.prepared;
  const std::array key = {first.prepared, second.prepared, third.prepared};
  if (const auto found = groups_.find(key); found != groups_.end()) return found->second;
  std::vector<Weights> parts = {*first.prepared, *second.prepared};
  if (third) parts.push_back(*third.prepared);
  return groups_.emplace(key, group(parts)).first->second;
}

/// For weights that ggml has just copied from the host, which is what takes the time.
Weights Launcher::prepare_for_now(const Matrix& matrix, bool is_stack) {
  Extents shape = {matrix.ne[1], matrix.ne[0]};
  if (is_stack) shape.insert(shape.begin(), matrix.ne[2]);
  const Tensor stored = view_of(matrix, shape);
  const std::int64_t bytes = prepared_bytes(shape, stored.format(), card_.device);
  prepared_for_now_.reserve(bytes, stream_);
  wait_for(stream_);  // `prepare` works on a stream of its own.
  return prepare(stored, view(prepared_for_now_.data(), {bytes}, "u8", card_.device));
}

Tensor Launcher::view_of(const Operand& operand, Extents shape) const {
  return view(operand.data, std::move(shape), known_format(operand.type), card_.device);
}

void Launcher::reserve(Scratch& scratch, std::int64_t bytes) {
  // It counts even if the new memory cannot be had, since the old is gone by then.
  if (bytes > scratch.bytes()) ++generation_;
  scratch.reserve(bytes, stream_);
}

}  // namespace subtile::ggml::cuda
