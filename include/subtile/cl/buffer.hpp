#pragma once

#include <cstddef>
#include <utility>

#include "subtile/cl/context.hpp"

SUBTILE_CL_BEGIN_NAMESPACE
namespace detail {

/// Keeps `Buffer(context, flags, 16, pointer)` away from the constructors that take a range.
template <typename Iterator>
using IfIterator = decltype(static_cast<void>(*std::declval<Iterator&>()));

}  // namespace detail

/// A buffer or an image.
class Memory : public detail::Wrapper<cl_mem> {
 public:
  SUBTILE_CL_CONSTRUCTORS(Memory, Wrapper)

#ifdef CL_VERSION_1_1
  /// Has the driver call `callback`, on any thread, when it deletes the object.
  SUBTILE_CL_TAG cl_int setDestructorCallback(void(CL_CALLBACK* callback)(cl_mem, void*),
                                              void* data = nullptr) const {
    return detail::run(SUBTILE_CL_CALL(clSetMemObjectDestructorCallback), object_, callback, data);
  }
#endif
};

/// Linear memory.
class Buffer : public Memory {
 public:
  SUBTILE_CL_CONSTRUCTORS(Buffer, Memory)

  /// `clCreateBuffer`. `flags` say whether `host` is copied or used as the storage.
  SUBTILE_CL_TAG Buffer(const Context& context, cl_mem_flags flags, std::size_t bytes,
                        void* host = nullptr, cl_int* err = nullptr)
      : Memory(
            detail::create(SUBTILE_CL_CALL(clCreateBuffer), err, context(), flags, bytes, host)) {}

  /// In the default context.
  SUBTILE_CL_TAG Buffer(cl_mem_flags flags, std::size_t bytes, void* host = nullptr,
                        cl_int* err = nullptr) {
    const Context context = Context::getDefault(err);
    if (context()) *this = Buffer(context, flags, bytes, host, err);
  }

  // A CL_MEM_READ_ONLY or CL_MEM_READ_WRITE buffer with the values of a range, copied before the
  // constructor returns. With `use_host_pointer` the range, which must be contiguous, becomes the
  // buffer's storage instead. A failure leaves a null buffer. Defined in copy.hpp.

  /// Through the default queue.
  template <typename Iterator, typename = detail::IfIterator<Iterator>>
  SUBTILE_CL_TAG Buffer(Iterator first, Iterator last, bool read_only,
                        bool use_host_pointer = false, cl_int* err = nullptr);

  /// Through a temporary queue on the context's first device.
  template <typename Iterator, typename = detail::IfIterator<Iterator>>
  SUBTILE_CL_TAG Buffer(const Context& context, Iterator first, Iterator last, bool read_only,
                        bool use_host_pointer = false, cl_int* err = nullptr);

  /// Through `queue`, in its context.
  template <typename Iterator, typename = detail::IfIterator<Iterator>>
  SUBTILE_CL_TAG Buffer(const CommandQueue& queue, Iterator first, Iterator last, bool read_only,
                        bool use_host_pointer = false, cl_int* err = nullptr);

#ifdef CL_VERSION_1_1
  /// A view of a part. For CL_BUFFER_CREATE_TYPE_REGION, `info` points to a cl_buffer_region.
  SUBTILE_CL_TAG Buffer createSubBuffer(cl_mem_flags flags, cl_buffer_create_type type,
                                        const void* info, cl_int* err = nullptr) const {
    return Buffer(
        detail::create(SUBTILE_CL_CALL(clCreateSubBuffer), err, object_, flags, type, info));
  }
#endif
};

SUBTILE_CL_END_NAMESPACE
