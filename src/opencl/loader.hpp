#pragma once

namespace subtile::opencl {

/// Whether the process has an OpenCL loader, or can open one. No OpenCL call may be made without.
bool has_loader();

}  // namespace subtile::opencl
