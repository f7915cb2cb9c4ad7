#pragma once

#include <optional>

#include <subtile/opencl.hpp>

#include "opencl/properties.hpp"
#include "runtime/backend.hpp"

namespace subtile::opencl {

/// The device of that index, or null past the last one.
Backend* find_backend(int index);

/// The index of the device that works in the caller's context. With `properties`, a new device
/// gets the layout and kernels of such a one, so that tests reach them all on any driver.
int adopt_context(_cl_context* context, _cl_device_id* device,
                  const std::optional<Properties>& properties = {});

/// `index` is that of a device.
OpenClHandles handles_of(int index);

class Session;
Session& session_of(int index);

}  // namespace subtile::opencl
