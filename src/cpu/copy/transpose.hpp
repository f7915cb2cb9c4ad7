#pragma once

#include "copy/plan.hpp"

namespace subtile::cpu {

/// Runs a `kTiled` plan on the host's threads, converting on the way. Tests turn the wide
/// vectors off to reach the code that other processors run.
void transpose(const CopyPlan& plan, bool may_use_wide_vectors = true);

}  // namespace subtile::cpu
