#pragma once

// The arguments and grids that several kernels share.

#include <algorithm>
#include <cstdint>

#include "base/arithmetic.hpp"
#include "opencl/session.hpp"
#include "runtime/backend.hpp"

namespace subtile::opencl {

/// A buffer and a byte offset into it, which kernels take as two arguments.
struct Place {
  cl::Buffer buffer;
  cl_ulong offset = 0;
};

inline Place place_of(const Session& session, const Region& region, std::string_view role,
                      Access access = Access::kReadAndWrite) {
  return {session.buffer(region, role, access), static_cast<cl_ulong>(region.offset)};
}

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

/// A kernel argument, declared again in `kernels/result.cl`. See `Operands` for the meanings.
struct Ending {
  std::uint64_t y_offset = 0;
  std::uint64_t y_stride = 0;
  std::uint64_t residual_offset = 0;
  std::uint64_t bias_offset = 0;
  Real output = Real::kF32;
  std::int32_t has_residual = 0;
  Real residual_type = Real::kF32;
  std::int32_t has_bias = 0;
  Real bias_type = Real::kF32;
  std::int32_t unused = 0;
};

/// The arguments of `store_result`.
struct Result {
  /// y stands in for the buffers that are absent, since not every driver takes a null one.
  explicit Result(const Place& target)
      : y(target.buffer), bias(y), residual(y), ending{.y_offset = target.offset} {}

  Result(const Session& session, const Region& target, Real output, std::int64_t stride,
         Residual added)
      : Result(place_of(session, target, "y", Access::kWrite)) {
    ending.y_stride = stride;
    ending.output = output;
    if (!added) return;
    const std::string_view role = added.values->base == target.base ? "y" : "the residual";
    residual = session.buffer(*added.values, role, Access::kRead);
    ending.has_residual = 1;
    ending.residual_offset = added.values->offset;
    ending.residual_type = added.type;
  }

  cl::Buffer y;
  cl::Buffer bias;
  cl::Buffer residual;
  Ending ending;
};

/// Runs a kernel's first launch, to which some drivers leave part of its build. `launch` gets a
/// queue that holds no other work to wait for, and a few bytes to name as every buffer.
template <class Launch>
void warm_up_apart(const Session& session, Launch launch) {
  cl_int status = CL_SUCCESS;
  const cl::CommandQueue queue(session.context(), session.device(), 0, &status);
  check(status, "create a queue");
  launch(queue, place_of(session, session.allocate(sizeof(float)), "a spare buffer"));
  check(queue.finish(), "finish building a kernel");
}

}  // namespace subtile::opencl
