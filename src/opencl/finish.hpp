#pragma once

#include <algorithm>
#include <cstdint>

#include "opencl/launch.hpp"
#include "runtime/backend.hpp"

namespace subtile::opencl {

/// The kernel behind `Backend::finish`, which the constructor builds.
class FinishKernel {
 public:
  explicit FinishKernel(Session& session)
      : session_(session), kernel_(session.kernel(finish_source())) {
    warm_up_apart(session, [&](const cl::CommandQueue& queue, const Place& spare) {
      const Region none;
      launch(queue, {.sums = none, .y = none, .rows = 1}, spare, spare, Result(spare));
    });
  }

  void run(const Finishing& step) const {
    const Place sums = place_of(session_, step.sums, "the workspace");
    const Place routing = step.routing_weights == nullptr
                              ? sums
                              : place_of(session_, *step.routing_weights,
                                         "the tensor of routing weights", Access::kRead);
    launch(session_.queue(step.stream), step, sums, routing,
           Result(session_, step.y, step.output, step.width, step.residual));
  }

 private:
  void launch(const cl::CommandQueue& queue, const Finishing& step, const Place& sums,
              const Place& routing, const Result& result) const {
    const Sweep sweep(std::max<std::int64_t>(step.width, 1), step.rows, kernel_,
                      session_.properties());
    const cl_ulong top_k = step.routing_weights != nullptr ? step.top_k : 0;
    kernel_.launch(queue, sweep.global, sweep.local, sums.buffer, sums.offset, step.rows,
                   step.width, step.gate, routing.buffer, routing.offset, top_k, result.y,
                   result.bias, result.residual, result.ending);
  }

  Session& session_;
  Kernel& kernel_;
};

}  // namespace subtile::opencl
