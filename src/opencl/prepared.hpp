#pragma once

#include <memory>

#include "opencl/session.hpp"
#include "runtime/backend.hpp"

namespace subtile::opencl {

/// Uploads the weights, and builds every kernel that the planner can choose for them, but for
/// the transposed ones: those wait until `plans` or `workspace_bytes` is asked about such a
/// product.
std::unique_ptr<Prepared> prepare(Session& session, const Lowering& lowering, Region storage);

}  // namespace subtile::opencl
