#pragma once

#include <vector>

#include "subtile/cl/detail/wrapper.hpp"

SUBTILE_CL_BEGIN_NAMESPACE

/// A device or sub-device. It is retained and released only on platforms of OpenCL 1.2 or later.
class Device : public detail::Wrapper<cl_device_id> {
 public:
  SUBTILE_CL_CONSTRUCTORS(Device, Wrapper)

  /// The first device of the default context.
  SUBTILE_CL_TAG static Device getDefault(cl_int* err = nullptr) {
    return detail::get_default<Device>(err);
  }

#ifdef CL_VERSION_1_2
  /// Replaces the contents of `devices` with the parts of this device.
  SUBTILE_CL_TAG cl_int createSubDevices(const cl_device_partition_property* properties,
                                         VECTOR_CLASS<Device>* devices) const {
    return detail::list(devices, SUBTILE_CL_CALL(clCreateSubDevices), object_, properties);
  }
#endif

#ifdef USE_CL_DEVICE_FISSION
  /// The same through cl_ext_device_fission. CL_INVALID_OPERATION if the platform lacks it.
  SUBTILE_CL_TAG cl_int createSubDevices(const cl_device_partition_property_ext* properties,
                                         VECTOR_CLASS<Device>* devices) const {
    const char* const call = "clCreateSubDevicesEXT";
    cl_platform_id platform = cl_detail::platform_of(object_);
    if (!platform) return detail::report(CL_INVALID_DEVICE, call);
    const auto function =
        detail::find_extension<decltype(&::clCreateSubDevicesEXT)>(platform, call);
    if (!function) return detail::report(CL_INVALID_OPERATION, call);
    return detail::list(devices, function, call, object_, properties);
  }
#endif
};

namespace detail {

/// A Device is larger than its handle, so a list of them has to be copied for a C call.
inline std::vector<cl_device_id> device_ids(const VECTOR_CLASS<Device>& devices) {
  std::vector<cl_device_id> ids(count_of(&devices));
  for (cl_uint i = 0; i < ids.size(); ++i) ids[i] = array_of(&devices)[i]();
  return ids;
}

}  // namespace detail
SUBTILE_CL_END_NAMESPACE
