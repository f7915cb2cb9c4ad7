// The one place where a failure becomes a return value or an exception.
#pragma once

#include "subtile/cl/error.hpp"
#if defined(__CL_ENABLE_EXCEPTIONS) && defined(__CL_USER_OVERRIDE_ERROR_STRINGS)
#include "subtile/cl/detail/user_texts.hpp"
#endif

SUBTILE_CL_BEGIN_NAMESPACE
namespace detail {

inline namespace SUBTILE_CL_ERRORS {

#ifdef __CL_ENABLE_EXCEPTIONS
constexpr bool kThrows = true;

[[noreturn]] inline void fail(cl_int status, const char* call, const char* build_log = "") {
#ifdef __CL_USER_OVERRIDE_ERROR_STRINGS
  call = user_text(call);
#endif
  throw Error(status, call, build_log);
}
#else
constexpr bool kThrows = false;

inline void fail(cl_int /*status*/, const char* /*call*/, const char* /*build_log*/ = "") {}
#endif

inline void store(cl_int status, cl_int* err) noexcept {
  if (err) *err = status;
}

/// Stores `status` in `err`, then throws it or returns it.
inline cl_int report(cl_int status, const char* call, cl_int* err = nullptr) {
  store(status, err);
  if (status != CL_SUCCESS) fail(status, call);
  return status;
}

/// Calls a C function that returns its status.
template <typename Function, typename... Arguments>
cl_int run(Function function, const char* call, Arguments... arguments) {
  return report(function(arguments...), call);
}

/// Calls a C function that returns a pointer and takes its status's address last. A failure gives
/// null, whatever the driver returned.
template <typename Function, typename... Arguments>
auto create(Function function, const char* call, cl_int* err, Arguments... arguments)
    -> decltype(function(arguments..., err)) {
  cl_int status = CL_SUCCESS;
  const auto result = function(arguments..., &status);
  return report(status, call, err) == CL_SUCCESS ? result : nullptr;
}

}  // namespace SUBTILE_CL_ERRORS
}  // namespace detail
SUBTILE_CL_END_NAMESPACE
