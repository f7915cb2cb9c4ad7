// Blocking copies between a range of host values and the start of a buffer. They map the buffer,
// so the range need not be contiguous.
#pragma once

#include <algorithm>
#include <cstddef>
#include <iterator>
#include <memory>
#include <type_traits>
#include <utility>

#include "subtile/cl/command_queue.hpp"

// NOLINTBEGIN(performance-unnecessary-value-param): iterators go by value, so that arrays decay
SUBTILE_CL_BEGIN_NAMESPACE
namespace detail {

template <typename Iterator>
using ValueOf = typename std::remove_cv<typename std::iterator_traits<Iterator>::value_type>::type;

inline namespace SUBTILE_CL_ERRORS {

/// Maps as many values as the range has, hands them to `use`, unmaps, and waits.
template <typename Iterator, typename Use>
cl_int with_mapping(const CommandQueue& queue, const Buffer& buffer, cl_map_flags flags,
                    Iterator first, Iterator last, Use use) {
  const auto count = std::distance(first, last);
  if (count <= 0) return report(count == 0 ? CL_SUCCESS : CL_INVALID_VALUE, "cl::copy");
  const std::size_t bytes = static_cast<std::size_t>(count) * sizeof(ValueOf<Iterator>);
  cl_int status = CL_SUCCESS;
  void* const mapped =
      queue.enqueueMapBuffer(buffer, CL_TRUE, flags, 0, bytes, nullptr, nullptr, &status);
  if (status != CL_SUCCESS) return status;

  // The caller's iterators may throw.
  const auto unmap = [&](void* pointer) {
    ::clEnqueueUnmapMemObject(queue(), buffer(), pointer, 0, nullptr, nullptr);
  };
  std::unique_ptr<void, decltype(unmap)> guard(mapped, unmap);
  auto* const values = static_cast<ValueOf<Iterator>*>(mapped);
  use(values, values + count);

  Event unmapped;
  status = queue.enqueueUnmapMemObject(buffer, guard.release(), nullptr, &unmapped);
  return status == CL_SUCCESS ? unmapped.wait() : status;
}

}  // namespace SUBTILE_CL_ERRORS
}  // namespace detail

inline namespace SUBTILE_CL_ERRORS {

/// Writes a range to a buffer. An empty range succeeds and does nothing.
template <typename Iterator>
cl_int copy(const CommandQueue& queue, Iterator first, Iterator last, const Buffer& buffer) {
  using Value = detail::ValueOf<Iterator>;
  return detail::with_mapping(queue, buffer, CL_MAP_WRITE, first, last,
                              [&](Value* begin, Value* /*end*/) { std::copy(first, last, begin); });
}

/// Fills a range from a buffer. An empty range succeeds and does nothing.
template <typename Iterator>
cl_int copy(const CommandQueue& queue, const Buffer& buffer, Iterator first, Iterator last) {
  using Value = detail::ValueOf<Iterator>;
  return detail::with_mapping(queue, buffer, CL_MAP_READ, first, last,
                              [&](Value* begin, Value* end) { std::copy(begin, end, first); });
}

/// Through the default queue.
template <typename Iterator>
cl_int copy(Iterator first, Iterator last, const Buffer& buffer) {
  cl_int status = CL_SUCCESS;
  const CommandQueue queue = CommandQueue::getDefault(&status);
  return status == CL_SUCCESS ? cl::copy(queue, first, last, buffer) : status;
}

/// Through the default queue.
template <typename Iterator>
cl_int copy(const Buffer& buffer, Iterator first, Iterator last) {
  cl_int status = CL_SUCCESS;
  const CommandQueue queue = CommandQueue::getDefault(&status);
  return status == CL_SUCCESS ? cl::copy(queue, buffer, first, last) : status;
}

}  // namespace SUBTILE_CL_ERRORS

namespace detail {

/// The address of a range that lies in memory as an array does, and null for any other.
template <typename Iterator>
void* contiguous_start(Iterator first, Iterator last, std::true_type /*has addresses*/) {
  const auto* const start = std::addressof(*first);
  for (const auto* expected = start; first != last; ++first, ++expected) {
    if (std::addressof(*first) != expected) return nullptr;
  }
  return const_cast<void*>(static_cast<const void*>(start));
}

template <typename Iterator>
void* contiguous_start(Iterator /*first*/, Iterator /*last*/, std::false_type /*has addresses*/) {
  return nullptr;
}

inline namespace SUBTILE_CL_ERRORS {

/// A buffer of the range's size, which uses the range as storage or is not yet filled.
template <typename Iterator>
Buffer buffer_for(const Context& context, Iterator first, Iterator last, bool read_only,
                  bool use_host_pointer, cl_int* err) {
  // The driver refuses a size of zero, and CL_MEM_USE_HOST_PTR with null.
  const auto count = std::distance(first, last);
  const std::size_t bytes =
      count > 0 ? static_cast<std::size_t>(count) * sizeof(ValueOf<Iterator>) : 0;
  cl_mem_flags flags = read_only ? CL_MEM_READ_ONLY : CL_MEM_READ_WRITE;
  void* host = nullptr;
  if (use_host_pointer && bytes != 0) {
    flags |= CL_MEM_USE_HOST_PTR;
    host = contiguous_start(first, last, std::is_lvalue_reference<decltype(*first)>());
  }
  return Buffer(context, flags, bytes, host, err);
}

}  // namespace SUBTILE_CL_ERRORS
}  // namespace detail

template <typename Iterator, typename>
Buffer::Buffer(const CommandQueue& queue, Iterator first, Iterator last, bool read_only,
               bool use_host_pointer, cl_int* err) {
  const Context context = queue.getInfo<CL_QUEUE_CONTEXT>(err);
  if (!context()) return;
  Buffer buffer = detail::buffer_for(context, first, last, read_only, use_host_pointer, err);
  if (!buffer()) return;
  const cl_int status = use_host_pointer ? CL_SUCCESS : cl::copy(queue, first, last, buffer);
  detail::store(status, err);
  if (status == CL_SUCCESS) *this = std::move(buffer);
}

template <typename Iterator, typename>
Buffer::Buffer(const Context& context, Iterator first, Iterator last, bool read_only,
               bool use_host_pointer, cl_int* err) {
  if (use_host_pointer) {
    *this = detail::buffer_for(context, first, last, read_only, true, err);
    return;
  }
  const CommandQueue queue(context, 0, err);
  if (queue()) *this = Buffer(queue, first, last, read_only, false, err);
}

template <typename Iterator, typename>
Buffer::Buffer(Iterator first, Iterator last, bool read_only, bool use_host_pointer, cl_int* err) {
  const CommandQueue queue = CommandQueue::getDefault(err);
  if (queue()) *this = Buffer(queue, first, last, read_only, use_host_pointer, err);
}

SUBTILE_CL_END_NAMESPACE
// NOLINTEND(performance-unnecessary-value-param)
