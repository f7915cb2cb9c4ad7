// Buffers shared with Direct3D 10, under USE_DX_INTEROP. Platform lists the devices that can share,
// and the queue acquires and releases the buffers.
#pragma once

#include "subtile/cl/buffer.hpp"

#ifdef USE_DX_INTEROP
SUBTILE_CL_BEGIN_NAMESPACE

/// A Direct3D 10 buffer.
class BufferD3D10 : public Buffer {
 public:
  SUBTILE_CL_CONSTRUCTORS(BufferD3D10, Buffer)

  /// CL_INVALID_OPERATION if the platform lacks cl_khr_d3d10_sharing.
  SUBTILE_CL_TAG BufferD3D10(const Context& context, cl_mem_flags flags, ID3D10Buffer* buffer,
                             cl_int* err = nullptr) {
    const char* const call = "clCreateFromD3D10BufferKHR";
    cl_platform_id platform = cl_detail::platform_of(context());
    if (!platform) {
      detail::report(CL_INVALID_CONTEXT, call, err);
    } else if (auto function =
                   detail::find_extension<clCreateFromD3D10BufferKHR_fn>(platform, call)) {
      object_ = detail::create(function, call, err, context(), flags, buffer);
    } else {
      detail::report(CL_INVALID_OPERATION, call, err);
    }
  }
};

SUBTILE_CL_END_NAMESPACE
#endif
