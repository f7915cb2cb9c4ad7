#include "opencl/experts.hpp"

#include <algorithm>
#include <cstdint>

namespace subtile::opencl {

/// A kernel argument, declared again in `kernels/routing.cl`. Offsets are in bytes, and `Problem`
/// and `Operands` explain the rest.
struct ExpertKernels::Routing {
  std::uint64_t indices_offset = 0;
  std::uint64_t sort_offset = 0;
  std::uint64_t weights_offset = 0;
  std::uint64_t totals_offset = 0;
  /// From one expert's panels to the next's.
  std::uint64_t expert_bytes = 0;
  std::uint64_t bias_stride = 0;
  std::uint32_t experts = 0;
  std::uint32_t rows = 0;
  std::uint32_t repeats = 1;
  std::uint32_t top_k = 0;
  std::uint32_t tiles = 0;
  std::int32_t index_bytes = 4;
  Gate gate = Gate::kNone;
  std::int32_t unused = 0;
};

/// x stands in for those that are absent, since not every driver takes a null buffer.
struct ExpertKernels::Buffers {
  cl::Buffer weights;
  Place x;
  cl::Buffer indices = x.buffer;
  cl::Buffer sort = x.buffer;
  cl::Buffer routing_weights = x.buffer;
  cl::Buffer workspace = x.buffer;
};

ExpertKernels::ExpertKernels(Session& session, const Layout& layout, const Properties& device)
    : session_(session),
      layout_(layout),
      device_(device),
      points_(session.points(layout.encoding.codebook)) {}

void ExpertKernels::build() {
  sort_kernel();
  for (std::size_t index = 0; index < kVariants.size(); ++index) {
    const Variant& variant = kVariants[index];
    if (variant.mainloop != Mainloop::kExperts || variant.is_for_cpu != device_.is_cpu) continue;
    if (const auto shape = work_shape(variant, layout_, device_)) kernel(index, *shape);
  }
}

void ExpertKernels::run(const Plan& plan, const cl::Buffer& weights, const Place& x,
                        const Place& scratch, const Problem& problem, const Operands& operands,
                        const Result& result) {
  const cl::CommandQueue queue = session_.queue(operands.stream);
  Buffers buffers{
      .weights = weights,
      .x = x,
      .indices = session_.buffer(*operands.experts, "the tensor of experts", Access::kRead)};
  Routing routing{.indices_offset = static_cast<std::uint64_t>(operands.experts->offset),
                  .expert_bytes = problem.stack.padded_rows() / layout_.panel_rows *
                                  layout_.geometry.panel_bytes,
                  .bias_stride = static_cast<std::uint64_t>(operands.bias_stride),
                  .experts = static_cast<std::uint32_t>(problem.stack.experts),
                  .rows = static_cast<std::uint32_t>(problem.m),
                  .repeats = static_cast<std::uint32_t>(operands.repeats),
                  .top_k = static_cast<std::uint32_t>(problem.top_k),
                  .tiles = static_cast<std::uint32_t>(plan.tiles),
                  .index_bytes = operands.expert_bytes,
                  .gate = problem.gate};
  if (problem.top_k > 0) {
    buffers.routing_weights =
        session_.buffer(*operands.routing_weights, "the tensor of routing weights", Access::kRead);
    routing.weights_offset = operands.routing_weights->offset;
    buffers.workspace = scratch.buffer;
    routing.totals_offset = scratch.offset + plan.sort_bytes;
  }
  if (const Variant& variant = kVariants[plan.variant]; variant.sorts()) {
    const Place sort = problem.sorting == Sorting::kOwn
                           ? scratch
                           : place_of(session_, *operands.sort, "the workspace");
    buffers.sort = sort.buffer;
    routing.sort_offset = sort.offset;
    if (problem.sorting != Sorting::kReuses)
      launch_sort(sort_kernel(), queue, variant.tokens, buffers, routing);
  }
  Geometry geometry = layout_.geometry;
  geometry.rows = result_columns(problem, layout_);
  launch(kernel(plan.variant, plan.shape), queue, plan, geometry, buffers, routing, result);
}

Kernel& ExpertKernels::kernel(std::size_t variant, const WorkShape& shape) {
  if (Kernel* const known = kernels_[variant]) return *known;
  Kernel& built = session_.kernel(product_source(layout_, kVariants[variant], shape));
  warm_up_apart(session_, [&](const cl::CommandQueue& queue, const Place& spare) {
    const Plan plan{.variant = variant, .shape = shape, .row_blocks = 1, .token_blocks = 1};
    launch(built, queue, plan, {}, {spare.buffer, spare}, {}, Result(spare));
  });
  kernels_[variant] = &built;
  return built;
}

Kernel& ExpertKernels::sort_kernel() {
  if (Kernel* const known = sort_) return *known;
  Kernel& built = session_.kernel(sort_source());
  warm_up_apart(session_, [&](const cl::CommandQueue& queue, const Place& spare) {
    launch_sort(built, queue, 1, {spare.buffer, spare}, {});
  });
  sort_ = &built;
  return built;
}

void ExpertKernels::launch_sort(Kernel& kernel, const cl::CommandQueue& queue, int tile_rows,
                                const Buffers& buffers, const Routing& routing) const {
  constexpr int kGpuItems = 64;
  const std::size_t items =
      device_.is_cpu ? 1 : std::min({kGpuItems, kernel.most_items(), device_.most_items});
  kernel.launch(queue, (routing.experts + std::size_t{1}) * items, items, buffers.indices, routing,
                tile_rows, buffers.sort, cl::Local(items * sizeof(cl_uint2)));
}

void ExpertKernels::launch(Kernel& kernel, const cl::CommandQueue& queue, const Plan& plan,
                           const Geometry& geometry, const Buffers& buffers, const Routing& routing,
                           const Result& result) const {
  // The kernel takes any number of slices of k, so one that its registers limit just runs fewer.
  const int across = layout_.panel_rows / kVariants[plan.variant].lanes;
  const std::size_t items =
      std::clamp(kernel.most_items() / across * across, across, plan.shape.items);
  kernel.launch(queue, plan.row_blocks * plan.token_blocks * items, items, buffers.weights,
                geometry, points_, buffers.x.buffer, buffers.x.offset, buffers.indices,
                buffers.sort, buffers.routing_weights, buffers.workspace, routing, result.y,
                result.bias, result.residual, result.ending,
                cl::Local(items * kVariants[plan.variant].item_sums_bytes()));
}

}  // namespace subtile::opencl
