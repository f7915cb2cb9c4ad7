#pragma once

namespace subtile::opencl {

/// Whether the process has an OpenCL loader, or can open one. No OpenCL call may be made without.
bool has_loader();

/// Throws in a child of `fork` if the parent has called this. The child has none of the driver's
/// threads, so it would wait for its queued work for ever.
void check_process();

}  // namespace subtile::opencl
