#include "opencl/prepared.hpp"

#include <algorithm>
#include <array>
#include <atomic>

#include "base/arithmetic.hpp"
#include "opencl/experts.hpp"
#include "opencl/launch.hpp"
#include "opencl/transposed.hpp"
#include "runtime/threads/thread_pool.hpp"

namespace subtile::opencl {
namespace {

constexpr std::int64_t kUploadBytes = std::int64_t{16} << 20;
constexpr std::int64_t kStagedAlignment = 16;

void upload_panels(const Layout& layout, const Lowering& lowering, const cl::CommandQueue& queue,
                   const cl::Buffer& target) {
  const std::int64_t rows = lowering.matrix().rows;
  const std::int64_t panel_bytes = layout.geometry.panel_bytes;
  const std::int64_t batch = std::clamp<std::int64_t>(kUploadBytes / panel_bytes, 1, layout.panels);
  const int workers = threads();
  std::vector<LoweredRow> lowered(workers, LoweredRow(layout.encoding, layout.columns()));
  std::vector<std::byte> packed(batch * panel_bytes);

  for (std::int64_t first = 0; first < layout.panels; first += batch) {
    const std::int64_t count = std::min(batch, layout.panels - first);
    parallel_for(count, workers, [&](std::int64_t index, int worker) {
      const std::span panel(&packed[index * panel_bytes], panel_bytes);
      const std::int64_t first_row = (first + index) * layout.panel_rows;
      std::ranges::fill(panel, std::byte{0});
      for (int lane = 0; lane < layout.panel_rows && first_row + lane < rows; ++lane) {
        lowering.lower_row(first_row + lane, lowered[worker]);
        pack_row(layout, lowered[worker], lane, panel);
      }
    });
    check(queue.enqueueWriteBuffer(target, CL_TRUE, first * panel_bytes, count * panel_bytes,
                                   packed.data()),
          "upload the weights");
  }
}

void upload_sources(const Layout& layout, std::vector<std::int32_t> sources,
                    const cl::CommandQueue& queue, const cl::Buffer& target) {
  sources.resize(layout.columns(), -1);
  check(queue.enqueueWriteBuffer(target, CL_TRUE, layout.sources_offset(),
                                 std::span(sources).size_bytes(), sources.data()),
        "upload the order of columns");
}

/// A buffer that starts where the storage does, so that no kernel needs an offset for its weights.
cl::Buffer buffer_of(const Session& session, const Region& storage) {
  cl::Buffer buffer = session.buffer(storage, "the storage", Access::kReadAndWrite);
  if (storage.offset == 0) return buffer;
  cl_buffer_region part{static_cast<std::size_t>(storage.offset),
                        static_cast<std::size_t>(storage.bytes)};
  // OpenCL makes no sub-buffer of a sub-buffer.
  if (cl::Memory parent = buffer.getInfo<CL_MEM_ASSOCIATED_MEMOBJECT>(); parent() != nullptr) {
    part.origin += buffer.getInfo<CL_MEM_OFFSET>();
    buffer = session.buffer({.base = parent()}, "the storage");
  }
  const std::size_t alignment = session.device().getInfo<CL_DEVICE_MEM_BASE_ADDR_ALIGN>() / 8;
  if (part.origin % alignment != 0) {
    fail("on this OpenCL device, the storage must start on a multiple of {} bytes", alignment);
  }
  cl_int status = CL_SUCCESS;
  cl::Buffer sub_buffer = buffer.createSubBuffer(0, CL_BUFFER_CREATE_TYPE_REGION, &part, &status);
  check(status, "create a sub-buffer for the storage");
  return sub_buffer;
}

class PreparedWeights final : public Prepared {
 public:
  PreparedWeights(Session& session, const Lowering& lowering, Region storage)
      : session_(session),
        device_(session.properties()),
        layout_(lowering.matrix(), device_),
        storage_(std::move(storage)),
        weights_(buffer_of(session, storage_)),
        points_(session.points(layout_.encoding.codebook)),
        stage_(session.kernel(stage_source())) {
    while (!build_kernels()) device_.most_items /= 2;
    if (!plan_product({}, layout_, device_)) {
      fail("this OpenCL device's work-groups ({} items, {} bytes of local memory) are too small",
           device_.most_items, device_.local_bytes);
    }
    transposed_ = std::make_shared<TransposedKernels>(session_, layout_, device_);
    experts_ = std::make_shared<ExpertKernels>(session_, layout_, device_);
    const cl::CommandQueue queue = session_.queue();
    warm_up(queue);
    upload_panels(layout_, lowering, queue, weights_);
    if (layout_.has_sources) {
      upload_sources(layout_, lowering.matrix().column_sources, queue, weights_);
    }
    check(queue.finish(), "finish preparing the weights");
  }

  void expect_stack() override {
    is_stack_ = true;
    experts_->build();
  }

  std::int64_t bytes() const override { return layout_.bytes(); }

  std::unique_ptr<Prepared> clone() const override {
    auto copy = std::make_unique<PreparedWeights>(*this);
    copy->storage_ = session_.allocate(bytes());
    copy->weights_ = buffer_of(session_, copy->storage_);
    copy->overwrite(*this);
    return copy;
  }

  void overwrite(const Prepared& other) override {
    const auto& source = static_cast<const PreparedWeights&>(other);
    if (&source == this) return;
    if (source.bytes() != bytes() || source.layout_.has_sources != layout_.has_sources) {
      fail(
          "the new weights differ from the old in size, or in whether their columns are reordered");
    }
    const cl::CommandQueue queue = session_.queue();
    check(queue.enqueueCopyBuffer(source.weights_, weights_, 0, 0, bytes()), "copy the weights");
    check(queue.finish(), "finish copying the weights");
  }

  std::unique_ptr<Lowering> read_back() const override {
    std::vector<std::byte> packed(bytes());
    check(session_.queue().enqueueReadBuffer(weights_, CL_TRUE, 0, packed.size(), packed.data()),
          "read the weights back");
    return unpack(layout_, std::move(packed));
  }

  bool can_gate(std::int64_t rows) const override {
    return is_stack_ && rows / 2 % layout_.panel_rows == 0;
  }

  bool can_combine(const Problem& problem) const override {
    return should_combine(problem, layout_, device_);
  }

  std::int64_t shared_sort_bytes(const Problem& problem, const Multiplicand& down,
                                 const Problem& down_problem) const override {
    const Plan plan = plan_or_fail(problem);
    // This back end makes no groups.
    const Plan down_plan = static_cast<const PreparedWeights&>(down).plan_or_fail(down_problem);
    const bool are_alike = plan.variant == down_plan.variant && kVariants[plan.variant].sorts();
    return are_alike ? tile_list_bytes(plan) : 0;
  }

  std::vector<std::string> plans(const Problem& problem) const override {
    if (problem.is_transposed) transposed_->build();
    const std::vector<std::string_view> names = plan_names(problem, layout_, device_);
    return {names.begin(), names.end()};
  }

  std::int64_t workspace_bytes(const Problem& problem) const override {
    if (problem.is_transposed) transposed_->build();
    const std::int64_t bytes = plan_or_fail(problem).scratch_bytes();
    return bytes == 0 ? 0 : bytes + kStagedAlignment - 1;
  }

  void multiply(const Problem& problem, const Operands& operands) const override {
    const Plan plan = plan_or_fail(problem);
    const cl::CommandQueue queue = session_.queue(operands.stream);
    Place x = place_of(session_, operands.x, "x", Access::kRead);
    const Result result = result_of(operands);
    Place scratch;
    if (plan.scratch_bytes() > 0) {
      scratch = place_of(session_, operands.workspace, "the workspace");
      scratch.offset = round_up(scratch.offset, kStagedAlignment);
    }
    if (plan.staged_bytes > 0) {
      Problem staging = problem;
      if (problem.stack.experts > 0) staging.m = divide_up(problem.m, operands.repeats);
      launch_stage(queue, x, staging, plan, scratch);
      x = scratch;
      scratch.offset += plan.staged_bytes;
    }
    if (problem.is_transposed) return transposed_->run(queue, plan, weights_, x, problem.m, result);
    if (problem.stack.experts > 0)
      return experts_->run(plan, weights_, x, scratch, problem, operands, result);
    launch_product(queue, plan, layout_.geometry, x, problem.m, result);
  }

  void dequantize(const Region& target, Real type, Stream stream) const override {
    const auto rows = static_cast<std::int64_t>(layout_.geometry.rows);
    gather_rows({.indices = {},
                 .index_bytes = 0,
                 .count = rows,
                 .target = target,
                 .type = type,
                 .stream = stream});
  }

  /// Without indices, which `index_bytes` of zero means, it takes the rows in order.
  void gather_rows(const Gathering& step) const override {
    if (*dequantize_ == nullptr) *dequantize_ = &session_.kernel(dequantize_source(layout_));
    Kernel& kernel = **dequantize_;
    const Sweep sweep(layout_.columns(), step.count, kernel, device_);
    const Place target = place_of(session_, step.target, "the result", Access::kWrite);
    const Place indices = step.index_bytes == 0 ? target
                                                : place_of(session_, step.indices,
                                                           "the tensor of indices", Access::kRead);
    kernel.launch(session_.queue(step.stream), sweep.global, sweep.local, weights_,
                  layout_.geometry, points_, layout_.source_columns, layout_.sources_offset(),
                  cl_int{layout_.has_sources}, indices.buffer, indices.offset, step.index_bytes,
                  step.first_row, cl_int{step.zeroes_others}, step.count, target.buffer,
                  target.offset, step.type);
  }

 private:
  Result result_of(const Operands& operands) const {
    Result result(session_, operands.y, operands.output, operands.y_stride, operands.residual);
    Ending& ending = result.ending;
    if (operands.bias != nullptr) {
      result.bias = session_.buffer(*operands.bias, "the bias", Access::kRead);
      ending.has_bias = 1;
      ending.bias_offset = operands.bias->offset;
      ending.bias_type = operands.bias_type;
    }
    return result;
  }

  Plan plan_or_fail(const Problem& problem) const {
    const std::optional<Plan> plan = plan_product(problem, layout_, device_);
    if (!plan && problem.plan.empty()) {
      fail("this OpenCL device's work-groups ({} items) are too small for such a product",
           device_.most_items);
    }
    if (!plan) fail_unknown_plan(*this, problem);
    return *plan;
  }

  Kernel& build_kernel(std::size_t variant, const WorkShape& shape) const {
    return session_.kernel(product_source(layout_, kVariants[variant], shape));
  }

  /// Builds the variants for this kind of device. False if one needs smaller work-groups.
  bool build_kernels() {
    kernels_ = {};
    for (std::size_t variant = 0; variant < kVariants.size(); ++variant) {
      const std::optional<WorkShape> shape = work_shape(kVariants[variant], layout_, device_);
      if (!shape || kVariants[variant].is_for_cpu != device_.is_cpu) continue;
      const Mainloop mainloop = kVariants[variant].mainloop;
      if (mainloop == Mainloop::kTransposed || mainloop == Mainloop::kExperts) continue;
      kernels_[variant] = &build_kernel(variant, *shape);
      if (kernels_[variant]->most_items() < shape->items) return false;
    }
    return true;
  }

  /// Some drivers leave part of the build to the first launch, so each kernel gets an empty one.
  void warm_up(const cl::CommandQueue& queue) const {
    // The weights are not uploaded yet, so their buffer can take the one value that is written.
    const Place spare{weights_};
    launch_stage(queue, spare, {.m = 0}, {.x_columns = 1}, spare);
    for (std::size_t variant = 0; variant < kVariants.size(); ++variant) {
      const std::optional<WorkShape> shape = work_shape(kVariants[variant], layout_, device_);
      if (!shape || kernels_[variant] == nullptr) continue;
      const Plan plan{.variant = variant, .shape = *shape, .row_blocks = 1, .token_blocks = 1};
      launch_product(queue, plan, {.rows = 1}, spare, 1, Result(spare));
    }
  }

  void launch_stage(const cl::CommandQueue& queue, const Place& x, const Problem& problem,
                    const Plan& plan, const Place& staged) const {
    const int tile_tokens = plan.shape.tile_tokens;
    const std::int64_t tiles = std::max<std::int64_t>(divide_up(problem.m, tile_tokens), 1);
    const Sweep sweep(plan.x_columns, tiles, stage_, device_);
    // A transposed product's x runs along the rows, which are never reordered.
    const cl_ulong depth = problem.is_transposed ? layout_.geometry.rows : layout_.source_columns;
    const cl_int is_gathered{layout_.has_sources && !problem.is_transposed};
    stage_.launch(queue, sweep.global, sweep.local, x.buffer, x.offset, problem.input, problem.m,
                  depth, weights_, layout_.sources_offset(), is_gathered, staged.buffer,
                  staged.offset, plan.x_columns, tile_tokens);
  }

  void launch_product(const cl::CommandQueue& queue, const Plan& plan, const Geometry& geometry,
                      const Place& x, std::int64_t m, const Result& result) const {
    // A plan for the other kind of device is built when it is first forced.
    Kernel* const built = kernels_[plan.variant];
    Kernel& kernel = built != nullptr ? *built : build_kernel(plan.variant, plan.shape);
    const auto launch = [&](const cl::NDRange& global, const cl::NDRange& local, auto... rest) {
      kernel.launch(queue, global, local, weights_, geometry, points_, x.buffer, x.offset, m,
                    result.y, result.bias, result.residual, result.ending, rest...);
    };
    // GPUs allow far more groups in the first dimension than in the second.
    const std::size_t items = plan.shape.items;
    const std::size_t all_items = plan.row_blocks * plan.token_blocks * items;
    switch (kVariants[plan.variant].mainloop) {
      case Mainloop::kStreaming: return launch(all_items, items, cl::Local(plan.shape.local_bytes));
      case Mainloop::kTiled: return launch(all_items, items);
      case Mainloop::kBlocked:
        return launch(cl::NDRange(plan.row_blocks, plan.token_blocks), {1, 1});
      case Mainloop::kTransposed:
      case Mainloop::kExperts: return;  // `TransposedKernels` and `ExpertKernels` run these.
    }
  }

  Session& session_;
  /// The session's, with `most_items` lowered to what this encoding's kernels allow.
  Properties device_;
  Layout layout_;
  Region storage_;
  cl::Buffer weights_;
  cl::Buffer points_;
  Kernel& stage_;
  std::array<Kernel*, kVariants.size()> kernels_{};
  bool is_stack_ = false;
  /// These three are shared with clones, and built only for weights that need them.
  std::shared_ptr<ExpertKernels> experts_;
  std::shared_ptr<TransposedKernels> transposed_;
  std::shared_ptr<std::atomic<Kernel*>> dequantize_ = std::make_shared<std::atomic<Kernel*>>();
};

}  // namespace

std::unique_ptr<Prepared> prepare(Session& session, const Lowering& lowering, Region storage) {
  return std::make_unique<PreparedWeights>(session, lowering, std::move(storage));
}

}  // namespace subtile::opencl
