#pragma once

#include <type_traits>

#include "subtile/cl/detail/defaults.hpp"
#include "subtile/cl/detail/device_info.hpp"
#include "subtile/cl/detail/object_info.hpp"
#include "subtile/cl/detail/query.hpp"

SUBTILE_CL_BEGIN_NAMESPACE
namespace detail {

/// The base of every class that stands for a handle: its ownership and its main family of queries.
template <typename Handle>
class Wrapper : public Owner<Handle> {
  using Calls = Describer<Handle>;

 public:
  Wrapper() noexcept {}
  explicit Wrapper(Handle handle) : Owner<Handle>(handle) {}

  /// Reads query `name` into `*result`. Wrappers in a result hold references of their own.
  template <typename T>
  SUBTILE_CL_TAG cl_int getInfo(cl_uint name, T* result) const {
    return query_into(result, Calls::query, Calls::call(), this->object_, name);
  }

  /// Returns the result of query `kName`, or a zero or empty one after a failure.
  template <cl_int kName>
  SUBTILE_CL_TAG Info<typename Calls::Family, kName> getInfo(cl_int* err = nullptr) const {
    return query<typename Calls::Family, kName>(err, Calls::query, Calls::call(), this->object_);
  }
};

// The members that every wrapper has: the null default, and adoption of a raw handle.
// Its arguments are names of classes, and each assignment returns its own class.
// NOLINTBEGIN(bugprone-macro-parentheses,bugprone-derived-method-shadowing-base-method)
#define SUBTILE_CL_CONSTRUCTORS(Class, Base)                         \
  Class() noexcept {}                                                \
  SUBTILE_CL_EXPLICIT Class(const cl_type& handle) : Base(handle) {} \
  Class& operator=(const cl_type& handle) {                          \
    adopt(handle);                                                   \
    return *this;                                                    \
  }
// NOLINTEND(bugprone-macro-parentheses,bugprone-derived-method-shadowing-base-method)

/// A vector of wrappers as an array of handles, without copying. Null if there are none.
template <typename Object>
const typename Object::cl_type* handles_of(const VECTOR_CLASS<Object>* objects) {
  static_assert(sizeof(Object) == sizeof(void*) && std::is_standard_layout<Object>::value,
                "the wrapper must be nothing but its handle");
  return reinterpret_cast<const typename Object::cl_type*>(array_of(objects));
}

inline namespace SUBTILE_CL_ERRORS {

/// The process's default context, device or queue.
template <typename Object>
Object get_default(cl_int* err) {
  typename Object::cl_type handle = nullptr;
  const Outcome outcome = cl_detail::Defaults::instance().get(&handle);
  if (report(outcome.status, outcome.call, err) != CL_SUCCESS) return Object();
  return retained<Object>(handle, err);
}

}  // namespace SUBTILE_CL_ERRORS

/// An extension's entry point, or null if the platform lacks it. Not cached: platforms differ.
template <typename Function>
Function find_extension(cl_platform_id platform, const char* name) {
#ifdef CL_VERSION_1_2
  if (!cl_detail::predates_1_2(platform)) {
    return reinterpret_cast<Function>(::clGetExtensionFunctionAddressForPlatform(platform, name));
  }
#else
  static_cast<void>(platform);
#endif
  return reinterpret_cast<Function>(::clGetExtensionFunctionAddress(name));
}

}  // namespace detail
SUBTILE_CL_END_NAMESPACE
