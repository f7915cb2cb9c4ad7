// The GoogleTest files are built with and without exceptions, and see failures through this.
#pragma once

#include "subtile/cl.hpp"

namespace subtile::cl_test {

/// The status that `attempt` returns, or throws if exceptions are on.
template <typename Attempt>
cl_int status_of(Attempt attempt) {
#ifdef __CL_ENABLE_EXCEPTIONS
  try {
    attempt();
  } catch (const cl::Error& error) {
    return error.err();
  }
  return CL_SUCCESS;
#else
  return attempt();
#endif
}

/// A value that no call gives, to show that `err` was written.
constexpr cl_int kUnset = 12345;

}  // namespace subtile::cl_test

#define STATUS_RETURNED(...) ::subtile::cl_test::status_of([&] { return __VA_ARGS__; })

/// For an expression that passes `&err`.
#define STATUS_STORED(...)                   \
  ::subtile::cl_test::status_of([&] {        \
    cl_int err = ::subtile::cl_test::kUnset; \
    static_cast<void>(__VA_ARGS__);          \
    return err;                              \
  })
