#pragma once

#include <array>
#include <atomic>

#include "opencl/launch.hpp"
#include "opencl/plan.hpp"

namespace subtile::opencl {

/// The transposed product's kernels for one layout. Most programs never need them, so `prepare`
/// does not build them. Any thread may call it.
class TransposedKernels {
 public:
  TransposedKernels(Session& session, const Layout& layout, const Properties& device)
      : session_(session),
        layout_(layout),
        device_(device),
        points_(session.points(layout.encoding.codebook)) {}

  /// Builds those for this kind of device, for every M at once. Later calls only look.
  void build() {
    for (std::size_t index = 0; index < kVariants.size(); ++index) {
      const Variant& variant = kVariants[index];
      if (variant.mainloop != Mainloop::kTransposed || variant.is_for_cpu != device_.is_cpu)
        continue;
      if (const auto shape = work_shape(variant, layout_, device_)) kernel(index, *shape);
    }
  }

  /// x is staged as the plan says.
  void run(const cl::CommandQueue& queue, const Plan& plan, const cl::Buffer& weights,
           const Place& x, std::int64_t m, const Result& result) {
    launch(kernel(plan.variant, plan.shape), queue, plan, weights, layout_.geometry, x, m, result);
  }

 private:
  Kernel& kernel(std::size_t variant, const WorkShape& shape) {
    if (Kernel* const known = kernels_[variant]) return *known;
    Kernel& built = session_.kernel(product_source(layout_, kVariants[variant], shape));
    warm_up_apart(session_, [&](const cl::CommandQueue& queue, const Place& spare) {
      const Plan plan{.variant = variant, .shape = shape, .row_blocks = 1, .token_blocks = 1};
      launch(built, queue, plan, spare.buffer, {.chunks = 1}, spare, 0, Result(spare));
    });
    kernels_[variant] = &built;
    return built;
  }

  void launch(Kernel& kernel, const cl::CommandQueue& queue, const Plan& plan,
              const cl::Buffer& weights, const Geometry& geometry, const Place& x, std::int64_t m,
              const Result& result) const {
    // The kernel works in a group of any size, so one that its registers limit just runs smaller.
    const std::size_t items = std::min(plan.shape.items, kernel.most_items());
    // The plan's local memory includes the totals, which the kernel declares itself.
    const std::size_t totals_bytes = sizeof(float) * kChunk * kVariants[plan.variant].tokens;
    kernel.launch(queue, plan.row_blocks * plan.token_blocks * items, items, weights, geometry,
                  points_, layout_.source_columns, layout_.sources_offset(),
                  cl_int{layout_.has_sources}, x.buffer, x.offset, plan.x_columns, m, result.y,
                  result.bias, result.residual, result.ending,
                  cl::Local(plan.shape.local_bytes - totals_bytes));
  }

  Session& session_;
  Layout layout_;
  Properties device_;
  cl::Buffer points_;
  std::array<std::atomic<Kernel*>, kVariants.size()> kernels_{};
};

}  // namespace subtile::opencl
