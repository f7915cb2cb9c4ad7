#include "opencl/prepared.hpp"

#include <algorithm>
#include <array>

#include "base/arithmetic.hpp"
#include "runtime/thread_pool.hpp"

namespace subtile::opencl {
namespace {

constexpr std::int64_t kUploadBytes = std::int64_t{16} << 20;
constexpr std::int64_t kStagedAlignment = 16;

/// A buffer and a byte offset into it, which kernels take as two arguments.
struct Place {
  cl::Buffer buffer;
  cl_ulong offset = 0;
};

/// The launch of a kernel that loops over columns and rows by itself.
struct Sweep {
  Sweep(std::int64_t columns, std::int64_t rows, const Kernel& kernel, const Properties& device) {
    // One group size and a bounded grid, since PoCL compiles again when either changes.
    constexpr std::int64_t kMostExtent = 16384;
    const int items = std::min({128, kernel.most_items(), device.most_items});
    global =
        cl::NDRange(round_up(std::min(columns, kMostExtent), items), std::min(rows, kMostExtent));
    local = cl::NDRange(items, 1);
  }

  cl::NDRange global;
  cl::NDRange local;
};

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

class PreparedWeights final : public Prepared {
 public:
  PreparedWeights(Session& session, const Lowering& lowering)
      : session_(session),
        device_(session.properties()),
        layout_(lowering.matrix(), device_),
        weights_(allocate()),
        stage_(session.kernel(stage_source())) {
    while (!build_kernels()) device_.most_items /= 2;
    if (!plan_product({}, layout_, device_)) {
      fail("this OpenCL device's work-groups ({} items, {} bytes of local memory) are too small",
           device_.most_items, device_.local_bytes);
    }
    const cl::CommandQueue queue = session_.queue();
    warm_up(queue);
    upload_panels(layout_, lowering, queue, weights_);
    if (layout_.has_sources) {
      upload_sources(layout_, lowering.matrix().column_sources, queue, weights_);
    }
    check(queue.finish(), "finish preparing the weights");
  }

  std::int64_t bytes() const override { return layout_.bytes(); }

  std::unique_ptr<Prepared> clone() const override {
    auto copy = std::make_unique<PreparedWeights>(*this);
    copy->weights_ = allocate();
    const cl::CommandQueue queue = session_.queue();
    check(queue.enqueueCopyBuffer(weights_, copy->weights_, 0, 0, bytes()), "copy the weights");
    check(queue.finish(), "finish copying the weights");
    return copy;
  }

  std::vector<std::string> plans(const Problem& problem) const override {
    const std::vector<std::string_view> names = plan_names(problem, layout_, device_);
    return {names.begin(), names.end()};
  }

  std::int64_t workspace_bytes(const Problem& problem) const override {
    const std::int64_t staged_bytes = plan_or_fail(problem).staged_bytes;
    return staged_bytes == 0 ? 0 : staged_bytes + kStagedAlignment - 1;
  }

  void multiply(const Problem& problem, const Operands& operands) const override {
    const Plan plan = plan_or_fail(problem);
    const cl::CommandQueue queue = session_.queue(operands.stream);
    Place x = place_of(operands.x, "x");
    const Place y = place_of(operands.y, "y");
    if (plan.staged_bytes > 0) {
      Place staged = place_of(operands.workspace, "the workspace");
      staged.offset = round_up(staged.offset, kStagedAlignment);
      launch_stage(queue, x, problem.input, problem.m, plan.shape.tile_tokens, staged);
      x = std::move(staged);
    }
    launch_product(queue, plan, layout_.geometry, x, problem.m, y, operands.output);
  }

  void dequantize(const Region& target, Real type, Stream stream) const override {
    Kernel& kernel = session_.kernel(dequantize_source(layout_));
    const Sweep sweep(layout_.columns(), layout_.geometry.rows, kernel, device_);
    const Place place = place_of(target, "the result");
    kernel.launch(session_.queue(stream), sweep.global, sweep.local, weights_, layout_.geometry,
                  layout_.source_columns, layout_.sources_offset(), cl_int{layout_.has_sources},
                  place.buffer, place.offset, type);
  }

 private:
  cl::Buffer allocate() const { return session_.buffer(session_.allocate(bytes()), "weights"); }

  Place place_of(const Region& region, std::string_view role) const {
    return {session_.buffer(region, role), static_cast<cl_ulong>(region.offset)};
  }

  Plan plan_or_fail(const Problem& problem) const {
    const std::optional<Plan> plan = plan_product(problem, layout_, device_);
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
      kernels_[variant] = &build_kernel(variant, *shape);
      if (kernels_[variant]->most_items() < shape->items) return false;
    }
    return true;
  }

  /// Some drivers leave part of the build to the first launch, so each kernel gets an empty one.
  void warm_up(const cl::CommandQueue& queue) const {
    // The weights are not uploaded yet, so their buffer can take the one value that is written.
    const Place spare{weights_};
    launch_stage(queue, spare, Real::kF32, 0, 1, spare);
    for (std::size_t variant = 0; variant < kVariants.size(); ++variant) {
      const std::optional<WorkShape> shape = work_shape(kVariants[variant], layout_, device_);
      if (!shape || kernels_[variant] == nullptr) continue;
      const Plan plan{.variant = variant, .shape = *shape, .row_blocks = 1, .token_blocks = 1};
      launch_product(queue, plan, {.rows = 1}, spare, 1, spare, Real::kF32);
    }
  }

  void launch_stage(const cl::CommandQueue& queue, const Place& x, Real input, std::int64_t m,
                    int tile_tokens, const Place& staged) const {
    const std::int64_t tiles = std::max<std::int64_t>(divide_up(m, tile_tokens), 1);
    const Sweep sweep(layout_.columns(), tiles, stage_, device_);
    stage_.launch(queue, sweep.global, sweep.local, x.buffer, x.offset, input, m,
                  layout_.source_columns, weights_, layout_.sources_offset(),
                  cl_int{layout_.has_sources}, staged.buffer, staged.offset, layout_.columns(),
                  tile_tokens);
  }

  void launch_product(const cl::CommandQueue& queue, const Plan& plan, const Geometry& geometry,
                      const Place& x, std::int64_t m, const Place& y, Real output) const {
    // A plan for the other kind of device is built when it is first forced.
    Kernel* const built = kernels_[plan.variant];
    Kernel& kernel = built != nullptr ? *built : build_kernel(plan.variant, plan.shape);
    const auto launch = [&](const cl::NDRange& global, const cl::NDRange& local, auto... rest) {
      kernel.launch(queue, global, local, weights_, geometry, x.buffer, x.offset, m, y.buffer,
                    y.offset, output, rest...);
    };
    // GPUs allow far more groups in the first dimension than in the second.
    const std::size_t items = plan.shape.items;
    const std::size_t all_items = plan.row_blocks * plan.token_blocks * items;
    switch (kVariants[plan.variant].mainloop) {
      case Mainloop::kStreaming: return launch(all_items, items, cl::Local(plan.shape.local_bytes));
      case Mainloop::kTiled: return launch(all_items, items);
      case Mainloop::kBlocked:
        return launch(cl::NDRange(plan.row_blocks, plan.token_blocks), {1, 1});
    }
  }

  Session& session_;
  /// The session's, with `most_items` lowered to what this encoding's kernels allow.
  Properties device_;
  Layout layout_;
  cl::Buffer weights_;
  Kernel& stage_;
  std::array<Kernel*, kVariants.size()> kernels_{};
};

}  // namespace

std::unique_ptr<Prepared> prepare(Session& session, const Lowering& lowering) {
  return std::make_unique<PreparedWeights>(session, lowering);
}

}  // namespace subtile::opencl
