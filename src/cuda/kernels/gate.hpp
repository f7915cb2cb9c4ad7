#pragma once

#include "runtime/backend.hpp"

namespace subtile::cuda {

void launch_gate(const Gating& gating, bool is_overlapped);

}  // namespace subtile::cuda
