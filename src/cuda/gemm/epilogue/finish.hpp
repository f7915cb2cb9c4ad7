#pragma once

#include "runtime/backend.hpp"

namespace subtile::cuda {

/// The epilogue as a kernel of its own, for the steps that a product could not fuse.
void load_finish();
void launch_finish(const Finishing& finishing, bool uses_pdl);

}  // namespace subtile::cuda
