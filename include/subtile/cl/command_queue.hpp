#pragma once

#include <cstddef>
#include <utility>

#include "subtile/cl/event.hpp"
#include "subtile/cl/image.hpp"
#include "subtile/cl/kernel.hpp"

SUBTILE_CL_BEGIN_NAMESPACE

/// Sends commands to one device.
///
/// Each `enqueueX` is `clEnqueueX`, and never allocates. The command waits for `events`. On success
/// `*event` lets go of what it held and becomes the command's event; a failure leaves it alone.
class CommandQueue : public detail::Wrapper<cl_command_queue> {
  using Events = VECTOR_CLASS<Event>;
  using Memories = VECTOR_CLASS<Memory>;

 public:
  SUBTILE_CL_CONSTRUCTORS(CommandQueue, Wrapper)

  /// `clCreateCommandQueue`.
  SUBTILE_CL_TAG CommandQueue(const Context& context, const Device& device,
                              cl_command_queue_properties properties = 0, cl_int* err = nullptr)
      : Wrapper(detail::create(SUBTILE_CL_CALL(clCreateCommandQueue), err, context(), device(),
                               properties)) {}

  /// On the context's first device.
  SUBTILE_CL_TAG explicit CommandQueue(const Context& context,
                                       cl_command_queue_properties properties = 0,
                                       cl_int* err = nullptr) {
    cl_device_id device = nullptr;
    const cl_int status = cl_detail::first_device(context(), &device);
    if (detail::report(status, "clGetContextInfo", err) != CL_SUCCESS) return;
    object_ =
        detail::create(SUBTILE_CL_CALL(clCreateCommandQueue), err, context(), device, properties);
  }

  /// A new queue on the default device.
  SUBTILE_CL_TAG CommandQueue(cl_command_queue_properties properties, cl_int* err = nullptr) {
    const Context context = Context::getDefault(err);
    if (context()) *this = CommandQueue(context, properties, err);
  }

  /// The process's in-order queue on the default device, made on first use. Safe from any thread.
  SUBTILE_CL_TAG static CommandQueue getDefault(cl_int* err = nullptr) {
    return detail::get_default<CommandQueue>(err);
  }

  /// Starts the commands sent so far.
  SUBTILE_CL_TAG cl_int flush() const { return detail::run(SUBTILE_CL_CALL(clFlush), object_); }

  /// Blocks until they have ended.
  SUBTILE_CL_TAG cl_int finish() const { return detail::run(SUBTILE_CL_CALL(clFinish), object_); }

  // Kernels.

  SUBTILE_CL_TAG cl_int enqueueNDRangeKernel(const Kernel& kernel, const NDRange& offset,
                                             const NDRange& global,
                                             const NDRange& local = NullRange,
                                             const Events* events = nullptr,
                                             Event* event = nullptr) const {
    return enqueue(SUBTILE_CL_CALL(clEnqueueNDRangeKernel), events, event, kernel(),
                   static_cast<cl_uint>(global.dimensions()), detail::sizes_of(offset),
                   detail::sizes_of(global), detail::sizes_of(local));
  }

  SUBTILE_CL_TAG cl_int enqueueTask(const Kernel& kernel, const Events* events = nullptr,
                                    Event* event = nullptr) const {
    return enqueue(SUBTILE_CL_CALL(clEnqueueTask), events, event, kernel());
  }

  /// Runs a host function on a copy of `arguments` (address, size). In that copy, each of `places`
  /// becomes a pointer to the matching one of `objects`. Unequal counts are CL_INVALID_VALUE.
  SUBTILE_CL_TAG cl_int enqueueNativeKernel(void(CL_CALLBACK* function)(void*),
                                            std::pair<void*, std::size_t> arguments,
                                            const Memories* objects = nullptr,
                                            const VECTOR_CLASS<const void*>* places = nullptr,
                                            const Events* events = nullptr,
                                            Event* event = nullptr) const {
    if (detail::count_of(objects) != detail::count_of(places)) {
      return detail::report(CL_INVALID_VALUE, "clEnqueueNativeKernel");
    }
    return enqueue(SUBTILE_CL_CALL(clEnqueueNativeKernel), events, event, function, arguments.first,
                   arguments.second, detail::count_of(objects), detail::handles_of(objects),
                   const_cast<const void**>(detail::array_of(places)));
  }

  // Buffers. Offsets, pitches and the x of origins and regions are in bytes.

  SUBTILE_CL_TAG cl_int enqueueReadBuffer(const Buffer& buffer, cl_bool blocking,
                                          std::size_t offset, std::size_t bytes, void* host,
                                          const Events* events = nullptr,
                                          Event* event = nullptr) const {
    return enqueue(SUBTILE_CL_CALL(clEnqueueReadBuffer), events, event, buffer(), blocking, offset,
                   bytes, host);
  }

  SUBTILE_CL_TAG cl_int enqueueWriteBuffer(const Buffer& buffer, cl_bool blocking,
                                           std::size_t offset, std::size_t bytes, const void* host,
                                           const Events* events = nullptr,
                                           Event* event = nullptr) const {
    return enqueue(SUBTILE_CL_CALL(clEnqueueWriteBuffer), events, event, buffer(), blocking, offset,
                   bytes, host);
  }

  SUBTILE_CL_TAG cl_int enqueueCopyBuffer(const Buffer& source, const Buffer& target,
                                          std::size_t source_offset, std::size_t target_offset,
                                          std::size_t bytes, const Events* events = nullptr,
                                          Event* event = nullptr) const {
    return enqueue(SUBTILE_CL_CALL(clEnqueueCopyBuffer), events, event, source(), target(),
                   source_offset, target_offset, bytes);
  }

#ifdef CL_VERSION_1_1
  SUBTILE_CL_TAG cl_int enqueueReadBufferRect(
      const Buffer& buffer, cl_bool blocking, const size_t<3>& buffer_origin,
      const size_t<3>& host_origin, const size_t<3>& region, std::size_t buffer_row_pitch,
      std::size_t buffer_slice_pitch, std::size_t host_row_pitch, std::size_t host_slice_pitch,
      void* host, const Events* events = nullptr, Event* event = nullptr) const {
    return enqueue(SUBTILE_CL_CALL(clEnqueueReadBufferRect), events, event, buffer(), blocking,
                   detail::sizes_of(buffer_origin), detail::sizes_of(host_origin),
                   detail::sizes_of(region), buffer_row_pitch, buffer_slice_pitch, host_row_pitch,
                   host_slice_pitch, host);
  }

  SUBTILE_CL_TAG cl_int enqueueWriteBufferRect(
      const Buffer& buffer, cl_bool blocking, const size_t<3>& buffer_origin,
      const size_t<3>& host_origin, const size_t<3>& region, std::size_t buffer_row_pitch,
      std::size_t buffer_slice_pitch, std::size_t host_row_pitch, std::size_t host_slice_pitch,
      const void* host, const Events* events = nullptr, Event* event = nullptr) const {
    return enqueue(SUBTILE_CL_CALL(clEnqueueWriteBufferRect), events, event, buffer(), blocking,
                   detail::sizes_of(buffer_origin), detail::sizes_of(host_origin),
                   detail::sizes_of(region), buffer_row_pitch, buffer_slice_pitch, host_row_pitch,
                   host_slice_pitch, host);
  }

  SUBTILE_CL_TAG cl_int enqueueCopyBufferRect(
      const Buffer& source, const Buffer& target, const size_t<3>& source_origin,
      const size_t<3>& target_origin, const size_t<3>& region, std::size_t source_row_pitch,
      std::size_t source_slice_pitch, std::size_t target_row_pitch, std::size_t target_slice_pitch,
      const Events* events = nullptr, Event* event = nullptr) const {
    return enqueue(SUBTILE_CL_CALL(clEnqueueCopyBufferRect), events, event, source(), target(),
                   detail::sizes_of(source_origin), detail::sizes_of(target_origin),
                   detail::sizes_of(region), source_row_pitch, source_slice_pitch, target_row_pitch,
                   target_slice_pitch);
  }
#endif

#ifdef CL_VERSION_1_2
  template <typename Pattern>
  SUBTILE_CL_TAG cl_int enqueueFillBuffer(const Buffer& buffer, Pattern pattern, std::size_t offset,
                                          std::size_t bytes, const Events* events = nullptr,
                                          Event* event = nullptr) const {
    return enqueue(SUBTILE_CL_CALL(clEnqueueFillBuffer), events, event, buffer(), &pattern,
                   sizeof(Pattern), offset, bytes);
  }
#endif

  // Images. Origins and regions are in pixels; pitches describe the host's memory, in bytes.

  SUBTILE_CL_TAG cl_int enqueueReadImage(const Image& image, cl_bool blocking,
                                         const size_t<3>& origin, const size_t<3>& region,
                                         std::size_t row_pitch, std::size_t slice_pitch, void* host,
                                         const Events* events = nullptr,
                                         Event* event = nullptr) const {
    return enqueue(SUBTILE_CL_CALL(clEnqueueReadImage), events, event, image(), blocking,
                   detail::sizes_of(origin), detail::sizes_of(region), row_pitch, slice_pitch,
                   host);
  }

  SUBTILE_CL_TAG cl_int enqueueWriteImage(const Image& image, cl_bool blocking,
                                          const size_t<3>& origin, const size_t<3>& region,
                                          std::size_t row_pitch, std::size_t slice_pitch,
                                          const void* host, const Events* events = nullptr,
                                          Event* event = nullptr) const {
    return enqueue(SUBTILE_CL_CALL(clEnqueueWriteImage), events, event, image(), blocking,
                   detail::sizes_of(origin), detail::sizes_of(region), row_pitch, slice_pitch,
                   host);
  }

  SUBTILE_CL_TAG cl_int enqueueCopyImage(const Image& source, const Image& target,
                                         const size_t<3>& source_origin,
                                         const size_t<3>& target_origin, const size_t<3>& region,
                                         const Events* events = nullptr,
                                         Event* event = nullptr) const {
    return enqueue(SUBTILE_CL_CALL(clEnqueueCopyImage), events, event, source(), target(),
                   detail::sizes_of(source_origin), detail::sizes_of(target_origin),
                   detail::sizes_of(region));
  }

  SUBTILE_CL_TAG cl_int enqueueCopyImageToBuffer(const Image& source, const Buffer& target,
                                                 const size_t<3>& source_origin,
                                                 const size_t<3>& region, std::size_t target_offset,
                                                 const Events* events = nullptr,
                                                 Event* event = nullptr) const {
    return enqueue(SUBTILE_CL_CALL(clEnqueueCopyImageToBuffer), events, event, source(), target(),
                   detail::sizes_of(source_origin), detail::sizes_of(region), target_offset);
  }

  SUBTILE_CL_TAG cl_int enqueueCopyBufferToImage(const Buffer& source, const Image& target,
                                                 std::size_t source_offset,
                                                 const size_t<3>& target_origin,
                                                 const size_t<3>& region,
                                                 const Events* events = nullptr,
                                                 Event* event = nullptr) const {
    return enqueue(SUBTILE_CL_CALL(clEnqueueCopyBufferToImage), events, event, source(), target(),
                   source_offset, detail::sizes_of(target_origin), detail::sizes_of(region));
  }

#ifdef CL_VERSION_1_2
  SUBTILE_CL_TAG cl_int enqueueFillImage(const Image& image, cl_float4 color,
                                         const size_t<3>& origin, const size_t<3>& region,
                                         const Events* events = nullptr,
                                         Event* event = nullptr) const {
    return fill_image(image, &color, origin, region, events, event);
  }

  SUBTILE_CL_TAG cl_int enqueueFillImage(const Image& image, cl_int4 color, const size_t<3>& origin,
                                         const size_t<3>& region, const Events* events = nullptr,
                                         Event* event = nullptr) const {
    return fill_image(image, &color, origin, region, events, event);
  }

  SUBTILE_CL_TAG cl_int enqueueFillImage(const Image& image, cl_uint4 color,
                                         const size_t<3>& origin, const size_t<3>& region,
                                         const Events* events = nullptr,
                                         Event* event = nullptr) const {
    return fill_image(image, &color, origin, region, events, event);
  }
#endif

  // Mapping and moving. A failed map gives null.

  SUBTILE_CL_TAG void* enqueueMapBuffer(const Buffer& buffer, cl_bool blocking, cl_map_flags flags,
                                        std::size_t offset, std::size_t bytes,
                                        const Events* events = nullptr, Event* event = nullptr,
                                        cl_int* err = nullptr) const {
    return map(SUBTILE_CL_CALL(clEnqueueMapBuffer), events, event, err, buffer(), blocking, flags,
               offset, bytes);
  }

  SUBTILE_CL_TAG void* enqueueMapImage(const Image& image, cl_bool blocking, cl_map_flags flags,
                                       const size_t<3>& origin, const size_t<3>& region,
                                       std::size_t* row_pitch, std::size_t* slice_pitch,
                                       const Events* events = nullptr, Event* event = nullptr,
                                       cl_int* err = nullptr) const {
    return map(SUBTILE_CL_CALL(clEnqueueMapImage), events, event, err, image(), blocking, flags,
               detail::sizes_of(origin), detail::sizes_of(region), row_pitch, slice_pitch);
  }

  SUBTILE_CL_TAG cl_int enqueueUnmapMemObject(const Memory& memory, void* mapped,
                                              const Events* events = nullptr,
                                              Event* event = nullptr) const {
    return enqueue(SUBTILE_CL_CALL(clEnqueueUnmapMemObject), events, event, memory(), mapped);
  }

#ifdef CL_VERSION_1_2
  SUBTILE_CL_TAG cl_int enqueueMigrateMemObjects(const Memories& objects,
                                                 cl_mem_migration_flags flags,
                                                 const Events* events = nullptr,
                                                 Event* event = nullptr) const {
    return enqueue(SUBTILE_CL_CALL(clEnqueueMigrateMemObjects), events, event,
                   detail::count_of(&objects), detail::handles_of(&objects), flags);
  }
#endif

  // Ordering.

#ifdef CL_VERSION_1_2
  SUBTILE_CL_TAG cl_int enqueueMarkerWithWaitList(const Events* events = nullptr,
                                                  Event* event = nullptr) const {
    return enqueue(SUBTILE_CL_CALL(clEnqueueMarkerWithWaitList), events, event);
  }

  SUBTILE_CL_TAG cl_int enqueueBarrierWithWaitList(const Events* events = nullptr,
                                                   Event* event = nullptr) const {
    return enqueue(SUBTILE_CL_CALL(clEnqueueBarrierWithWaitList), events, event);
  }
#endif

#if SUBTILE_CL_LEGACY
  SUBTILE_CL_TAG cl_int enqueueMarker(Event* event = nullptr) const {
    Event marker;  // The C call insists on making one.
    const cl_int status = detail::run(SUBTILE_CL_CALL(clEnqueueMarker), object_, &marker());
    if (status == CL_SUCCESS && event) *event = std::move(marker);
    return status;
  }

  SUBTILE_CL_TAG cl_int enqueueWaitForEvents(const Events& events) const {
    return detail::run(SUBTILE_CL_CALL(clEnqueueWaitForEvents), object_, detail::count_of(&events),
                       detail::handles_of(&events));
  }

  SUBTILE_CL_TAG cl_int enqueueBarrier() const {
    return detail::run(SUBTILE_CL_CALL(clEnqueueBarrier), object_);
  }
#endif

  // Objects shared with a graphics interface.

  SUBTILE_CL_TAG cl_int enqueueAcquireGLObjects(const Memories* objects = nullptr,
                                                const Events* events = nullptr,
                                                Event* event = nullptr) const {
    return enqueue(SUBTILE_CL_CALL(clEnqueueAcquireGLObjects), events, event,
                   detail::count_of(objects), detail::handles_of(objects));
  }

  SUBTILE_CL_TAG cl_int enqueueReleaseGLObjects(const Memories* objects = nullptr,
                                                const Events* events = nullptr,
                                                Event* event = nullptr) const {
    return enqueue(SUBTILE_CL_CALL(clEnqueueReleaseGLObjects), events, event,
                   detail::count_of(objects), detail::handles_of(objects));
  }

#ifdef USE_DX_INTEROP
  SUBTILE_CL_TAG cl_int enqueueAcquireD3D10Objects(const Memories* objects = nullptr,
                                                   const Events* events = nullptr,
                                                   Event* event = nullptr) const {
    return enqueue_d3d10("clEnqueueAcquireD3D10ObjectsKHR", objects, events, event);
  }

  SUBTILE_CL_TAG cl_int enqueueReleaseD3D10Objects(const Memories* objects = nullptr,
                                                   const Events* events = nullptr,
                                                   Event* event = nullptr) const {
    return enqueue_d3d10("clEnqueueReleaseD3D10ObjectsKHR", objects, events, event);
  }
#endif

 private:
  template <typename Function, typename... Arguments>
  SUBTILE_CL_TAG cl_int enqueue(Function function, const char* call, const Events* events,
                                Event* event, Arguments... arguments) const {
    cl_event made = nullptr;
    const cl_int status = function(object_, arguments..., detail::count_of(events),
                                   detail::handles_of(events), event ? &made : nullptr);
    if (status == CL_SUCCESS && event) *event = made;
    return detail::report(status, call);
  }

  template <typename Function, typename... Arguments>
  SUBTILE_CL_TAG void* map(Function function, const char* call, const Events* events, Event* event,
                           cl_int* err, Arguments... arguments) const {
    cl_event made = nullptr;
    cl_int status = CL_SUCCESS;
    void* const mapped = function(object_, arguments..., detail::count_of(events),
                                  detail::handles_of(events), event ? &made : nullptr, &status);
    if (status == CL_SUCCESS && event) *event = made;
    return detail::report(status, call, err) == CL_SUCCESS ? mapped : nullptr;
  }

#ifdef CL_VERSION_1_2
  SUBTILE_CL_TAG cl_int fill_image(const Image& image, const void* color, const size_t<3>& origin,
                                   const size_t<3>& region, const Events* events,
                                   Event* event) const {
    return enqueue(SUBTILE_CL_CALL(clEnqueueFillImage), events, event, image(), color,
                   detail::sizes_of(origin), detail::sizes_of(region));
  }
#endif

#ifdef USE_DX_INTEROP
  SUBTILE_CL_TAG cl_int enqueue_d3d10(const char* call, const Memories* objects,
                                      const Events* events, Event* event) const {
    cl_device_id device = nullptr;
    const cl_int status = getInfo(CL_QUEUE_DEVICE, &device);
    if (status != CL_SUCCESS) return status;
    // Acquiring and releasing have the same signature.
    const auto function = detail::find_extension<clEnqueueAcquireD3D10ObjectsKHR_fn>(
        cl_detail::platform_of(device), call);
    if (!function) return detail::report(CL_INVALID_OPERATION, call);
    return enqueue(function, call, events, event, detail::count_of(objects),
                   detail::handles_of(objects));
  }
#endif
};

SUBTILE_CL_END_NAMESPACE
