#pragma once

#include <optional>

#include <subtile/opencl.hpp>

#include "opencl/properties.hpp"
#include "runtime/backend.hpp"
#include "runtime/location.hpp"

namespace subtile::opencl {

/// The device of that index, or null past the last one.
Backend* find_backend(int index);

/// Takes a `cl_mem`. One that is not valid is refused when it is used.
Location locate_buffer(void* handle);

/// The index of the device that works in the caller's context. With `properties`, a new device
/// gets the layout and kernels of such a one, so that tests reach them all on any driver.
int adopt_context(_cl_context* context, _cl_device_id* device,
                  const std::optional<Properties>& properties = {});

/// `index` is that of a device.
OpenClHandles handles_of(int index);

class Session;
Session& session_of(int index);

}  // namespace subtile::opencl
