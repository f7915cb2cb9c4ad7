#pragma once

#include "subtile/cl/device.hpp"

SUBTILE_CL_BEGIN_NAMESPACE

/// An image's channel order and channel type.
struct ImageFormat : cl_image_format {
  ImageFormat() noexcept : cl_image_format() {}
  ImageFormat(cl_channel_order order, cl_channel_type type) noexcept
      : cl_image_format{order, type} {}
  ImageFormat(const cl_image_format& format) noexcept : cl_image_format(format) {}
};

/// The devices that share memory objects, programs and events.
class Context : public detail::Wrapper<cl_context> {
  using Callback = cl_detail::ContextCallback;

 public:
  SUBTILE_CL_CONSTRUCTORS(Context, Wrapper)

  /// `clCreateContext`. The driver may call `callback`, on any thread, to report an error.
  SUBTILE_CL_TAG Context(const VECTOR_CLASS<Device>& devices,
                         const cl_context_properties* properties = nullptr,
                         Callback callback = nullptr, void* data = nullptr, cl_int* err = nullptr) {
    const auto ids = detail::device_ids(devices);
    object_ = detail::create(SUBTILE_CL_CALL(clCreateContext), err, properties,
                             detail::count_of(&ids), detail::array_of(&ids), callback, data);
  }

  /// The same for one device.
  SUBTILE_CL_TAG Context(const Device& device, const cl_context_properties* properties = nullptr,
                         Callback callback = nullptr, void* data = nullptr, cl_int* err = nullptr) {
    cl_device_id id = device();
    object_ =
        detail::create(SUBTILE_CL_CALL(clCreateContext), err, properties, 1U, &id, callback, data);
  }

  /// Without properties, takes the first platform that has a device of `type`.
  SUBTILE_CL_TAG Context(cl_device_type type, const cl_context_properties* properties = nullptr,
                         Callback callback = nullptr, void* data = nullptr, cl_int* err = nullptr) {
    const auto outcome = cl_detail::create_context(type, properties, callback, data, &object_);
    detail::report(outcome.status, outcome.call, err);
  }

  /// The process's CL_DEVICE_TYPE_DEFAULT context, made on first use. Safe from any thread.
  SUBTILE_CL_TAG static Context getDefault(cl_int* err = nullptr) {
    return detail::get_default<Context>(err);
  }

  /// Replaces the contents of `formats` with those that such an image can have.
  SUBTILE_CL_TAG cl_int getSupportedImageFormats(cl_mem_flags flags, cl_mem_object_type type,
                                                 VECTOR_CLASS<ImageFormat>* formats) const {
    return detail::list(formats, SUBTILE_CL_CALL(clGetSupportedImageFormats), object_, flags, type);
  }
};

SUBTILE_CL_END_NAMESPACE
