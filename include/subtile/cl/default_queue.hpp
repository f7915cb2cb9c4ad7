// CommandQueue's members of the same names, on the default queue.
#pragma once

#include <cstddef>

#include "subtile/cl/command_queue.hpp"

SUBTILE_CL_BEGIN_NAMESPACE
namespace detail {

inline namespace SUBTILE_CL_ERRORS {

template <typename Member, typename... Arguments>
cl_int on_default_queue(Member member, const Arguments&... arguments) {
  cl_int status = CL_SUCCESS;
  const CommandQueue queue = CommandQueue::getDefault(&status);
  return status == CL_SUCCESS ? (queue.*member)(arguments...) : status;
}

}  // namespace SUBTILE_CL_ERRORS
}  // namespace detail

inline namespace SUBTILE_CL_ERRORS {

inline cl_int flush() { return detail::on_default_queue(&CommandQueue::flush); }

inline cl_int finish() { return detail::on_default_queue(&CommandQueue::finish); }

inline cl_int enqueueReadBuffer(const Buffer& buffer, cl_bool blocking, std::size_t offset,
                                std::size_t bytes, void* host,
                                const VECTOR_CLASS<Event>* events = nullptr,
                                Event* event = nullptr) {
  return detail::on_default_queue(&CommandQueue::enqueueReadBuffer, buffer, blocking, offset, bytes,
                                  host, events, event);
}

inline cl_int enqueueWriteBuffer(const Buffer& buffer, cl_bool blocking, std::size_t offset,
                                 std::size_t bytes, const void* host,
                                 const VECTOR_CLASS<Event>* events = nullptr,
                                 Event* event = nullptr) {
  return detail::on_default_queue(&CommandQueue::enqueueWriteBuffer, buffer, blocking, offset,
                                  bytes, host, events, event);
}

inline cl_int enqueueCopyBuffer(const Buffer& source, const Buffer& target,
                                std::size_t source_offset, std::size_t target_offset,
                                std::size_t bytes, const VECTOR_CLASS<Event>* events = nullptr,
                                Event* event = nullptr) {
  return detail::on_default_queue(&CommandQueue::enqueueCopyBuffer, source, target, source_offset,
                                  target_offset, bytes, events, event);
}

#ifdef CL_VERSION_1_1
inline cl_int enqueueReadBufferRect(const Buffer& buffer, cl_bool blocking,
                                    const size_t<3>& buffer_origin, const size_t<3>& host_origin,
                                    const size_t<3>& region, std::size_t buffer_row_pitch,
                                    std::size_t buffer_slice_pitch, std::size_t host_row_pitch,
                                    std::size_t host_slice_pitch, void* host,
                                    const VECTOR_CLASS<Event>* events = nullptr,
                                    Event* event = nullptr) {
  return detail::on_default_queue(
      &CommandQueue::enqueueReadBufferRect, buffer, blocking, buffer_origin, host_origin, region,
      buffer_row_pitch, buffer_slice_pitch, host_row_pitch, host_slice_pitch, host, events, event);
}

inline cl_int enqueueWriteBufferRect(const Buffer& buffer, cl_bool blocking,
                                     const size_t<3>& buffer_origin, const size_t<3>& host_origin,
                                     const size_t<3>& region, std::size_t buffer_row_pitch,
                                     std::size_t buffer_slice_pitch, std::size_t host_row_pitch,
                                     std::size_t host_slice_pitch, const void* host,
                                     const VECTOR_CLASS<Event>* events = nullptr,
                                     Event* event = nullptr) {
  return detail::on_default_queue(
      &CommandQueue::enqueueWriteBufferRect, buffer, blocking, buffer_origin, host_origin, region,
      buffer_row_pitch, buffer_slice_pitch, host_row_pitch, host_slice_pitch, host, events, event);
}

inline cl_int enqueueCopyBufferRect(const Buffer& source, const Buffer& target,
                                    const size_t<3>& source_origin, const size_t<3>& target_origin,
                                    const size_t<3>& region, std::size_t source_row_pitch,
                                    std::size_t source_slice_pitch, std::size_t target_row_pitch,
                                    std::size_t target_slice_pitch,
                                    const VECTOR_CLASS<Event>* events = nullptr,
                                    Event* event = nullptr) {
  return detail::on_default_queue(
      &CommandQueue::enqueueCopyBufferRect, source, target, source_origin, target_origin, region,
      source_row_pitch, source_slice_pitch, target_row_pitch, target_slice_pitch, events, event);
}
#endif

inline cl_int enqueueReadImage(const Image& image, cl_bool blocking, const size_t<3>& origin,
                               const size_t<3>& region, std::size_t row_pitch,
                               std::size_t slice_pitch, void* host,
                               const VECTOR_CLASS<Event>* events = nullptr,
                               Event* event = nullptr) {
  return detail::on_default_queue(&CommandQueue::enqueueReadImage, image, blocking, origin, region,
                                  row_pitch, slice_pitch, host, events, event);
}

inline cl_int enqueueWriteImage(const Image& image, cl_bool blocking, const size_t<3>& origin,
                                const size_t<3>& region, std::size_t row_pitch,
                                std::size_t slice_pitch, const void* host,
                                const VECTOR_CLASS<Event>* events = nullptr,
                                Event* event = nullptr) {
  return detail::on_default_queue(&CommandQueue::enqueueWriteImage, image, blocking, origin, region,
                                  row_pitch, slice_pitch, host, events, event);
}

inline cl_int enqueueCopyImage(const Image& source, const Image& target,
                               const size_t<3>& source_origin, const size_t<3>& target_origin,
                               const size_t<3>& region, const VECTOR_CLASS<Event>* events = nullptr,
                               Event* event = nullptr) {
  return detail::on_default_queue(&CommandQueue::enqueueCopyImage, source, target, source_origin,
                                  target_origin, region, events, event);
}

inline cl_int enqueueCopyImageToBuffer(const Image& source, const Buffer& target,
                                       const size_t<3>& source_origin, const size_t<3>& region,
                                       std::size_t target_offset,
                                       const VECTOR_CLASS<Event>* events = nullptr,
                                       Event* event = nullptr) {
  return detail::on_default_queue(&CommandQueue::enqueueCopyImageToBuffer, source, target,
                                  source_origin, region, target_offset, events, event);
}

inline cl_int enqueueCopyBufferToImage(const Buffer& source, const Image& target,
                                       std::size_t source_offset, const size_t<3>& target_origin,
                                       const size_t<3>& region,
                                       const VECTOR_CLASS<Event>* events = nullptr,
                                       Event* event = nullptr) {
  return detail::on_default_queue(&CommandQueue::enqueueCopyBufferToImage, source, target,
                                  source_offset, target_origin, region, events, event);
}

inline void* enqueueMapBuffer(const Buffer& buffer, cl_bool blocking, cl_map_flags flags,
                              std::size_t offset, std::size_t bytes,
                              const VECTOR_CLASS<Event>* events = nullptr, Event* event = nullptr,
                              cl_int* err = nullptr) {
  const CommandQueue queue = CommandQueue::getDefault(err);
  if (!queue()) return nullptr;
  return queue.enqueueMapBuffer(buffer, blocking, flags, offset, bytes, events, event, err);
}

inline cl_int enqueueUnmapMemObject(const Memory& memory, void* mapped,
                                    const VECTOR_CLASS<Event>* events = nullptr,
                                    Event* event = nullptr) {
  return detail::on_default_queue(&CommandQueue::enqueueUnmapMemObject, memory, mapped, events,
                                  event);
}

}  // namespace SUBTILE_CL_ERRORS

SUBTILE_CL_END_NAMESPACE
