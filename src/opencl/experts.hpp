#pragma once

#include <array>
#include <atomic>

#include "opencl/launch.hpp"
#include "opencl/plan.hpp"

namespace subtile::opencl {

/// The kernels that multiply by a stack of one layout. Any thread may call it.
class ExpertKernels {
 public:
  ExpertKernels(Session& session, const Layout& layout, const Properties& device);

  /// Builds those for this kind of device. Others are built when a plan first forces them.
  void build();

  /// x is staged as the plan says, and `scratch` has its `sort_bytes` and `totals_bytes`.
  void run(const Plan& plan, const cl::Buffer& weights, const Place& x, const Place& scratch,
           const Problem& problem, const Operands& operands, const Result& result);

 private:
  struct Routing;
  struct Buffers;

  Kernel& kernel(std::size_t variant, const WorkShape& shape);
  Kernel& sort_kernel();
  void launch_sort(Kernel& kernel, const cl::CommandQueue& queue, int tile_rows,
                   const Buffers& buffers, const Routing& routing) const;
  void launch(Kernel& kernel, const cl::CommandQueue& queue, const Plan& plan,
              const Geometry& geometry, const Buffers& buffers, const Routing& routing,
              const Result& result) const;

  Session& session_;
  Layout layout_;
  Properties device_;
  cl::Buffer points_;
  std::array<std::atomic<Kernel*>, kVariants.size()> kernels_{};
  std::atomic<Kernel*> sort_ = nullptr;
};

}  // namespace subtile::opencl
