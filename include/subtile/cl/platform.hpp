#pragma once

#include "subtile/cl/device.hpp"

SUBTILE_CL_BEGIN_NAMESPACE

/// One installed driver.
class Platform : public detail::Wrapper<cl_platform_id> {
 public:
  Platform() noexcept {}

  /// Implicit in every configuration: a platform has no reference count to get wrong.
  Platform(const cl_type& handle) : Wrapper(handle) {}
  Platform& operator=(const cl_type& handle) {
    object_ = handle;
    return *this;
  }

  /// Lists all platforms.
  SUBTILE_CL_TAG static cl_int get(VECTOR_CLASS<Platform>* platforms) {
    return detail::list(platforms, SUBTILE_CL_CALL(clGetPlatformIDs));
  }

  /// Finds the first platform, whether or not it has a device.
  SUBTILE_CL_TAG static cl_int get(Platform* platform) {
    if (!platform) return detail::report(CL_INVALID_ARG_VALUE, "clGetPlatformIDs");
    cl_int status = CL_SUCCESS;
    const Platform first = get(&status);
    if (status == CL_SUCCESS) *platform = first;
    return status;
  }

  /// Returns the first platform, whether or not it has a device.
  SUBTILE_CL_TAG static Platform get(cl_int* err = nullptr) {
    cl_platform_id first = nullptr;
    cl_int status = ::clGetPlatformIDs(1, &first, nullptr);
    if (status == CL_SUCCESS && !first) status = CL_PLATFORM_NOT_FOUND_KHR;
    return detail::report(status, "clGetPlatformIDs", err) == CL_SUCCESS ? first : nullptr;
  }

  /// The default context's platform: the first that has a device, or else the first of all.
  SUBTILE_CL_TAG static Platform getDefault(cl_int* err = nullptr) {
    cl_platform_id found = nullptr;
    if (cl_detail::find_platform(CL_DEVICE_TYPE_DEFAULT, &found).status != CL_SUCCESS) {
      return get(err);
    }
    detail::store(CL_SUCCESS, err);
    return found;
  }

  /// Lists the devices of `type`. Having none is CL_DEVICE_NOT_FOUND.
  SUBTILE_CL_TAG cl_int getDevices(cl_device_type type, VECTOR_CLASS<Device>* devices) const {
    return list_devices(devices, SUBTILE_CL_CALL(clGetDeviceIDs), type);
  }

#ifdef USE_DX_INTEROP
  /// Lists the devices that can share with a Direct3D 10 device or adapter.
  SUBTILE_CL_TAG cl_int getDevices(cl_d3d10_device_source_khr source, void* d3d_object,
                                   cl_d3d10_device_set_khr set,
                                   VECTOR_CLASS<Device>* devices) const {
    const char* const call = "clGetDeviceIDsFromD3D10KHR";
    const auto function = detail::find_extension<clGetDeviceIDsFromD3D10KHR_fn>(object_, call);
    if (!function) return detail::report(CL_INVALID_OPERATION, call);
    return list_devices(devices, function, call, source, d3d_object, set);
  }
#endif

#ifdef CL_VERSION_1_2
  /// Hints that the compiler's resources may be freed.
  SUBTILE_CL_TAG cl_int unloadCompiler() const {
    return detail::run(SUBTILE_CL_CALL(clUnloadPlatformCompiler), object_);
  }
#endif

 private:
  // Some drivers report success and a count of zero.
  template <typename Function, typename... Arguments>
  SUBTILE_CL_TAG cl_int list_devices(VECTOR_CLASS<Device>* devices, Function function,
                                     const char* call, Arguments... arguments) const {
    const cl_int status = detail::list(devices, function, call, object_, arguments...);
    if (status != CL_SUCCESS || detail::count_of(devices) != 0) return status;
    return detail::report(CL_DEVICE_NOT_FOUND, call);
  }
};

#if SUBTILE_CL_LEGACY
inline namespace SUBTILE_CL_ERRORS {

/// The OpenCL 1.1 form of `Platform::unloadCompiler`.
inline cl_int UnloadCompiler() { return detail::run(SUBTILE_CL_CALL(clUnloadCompiler)); }

}  // namespace SUBTILE_CL_ERRORS
#endif

SUBTILE_CL_END_NAMESPACE
