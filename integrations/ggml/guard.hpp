#pragma once

// ggml is C, so no exception may leave a function that it calls.

#include <string_view>
#include <type_traits>

#include "ggml/log.hpp"

namespace subtile::ggml {

/// Returns `body()`. If that throws, logs why `action` failed and returns `failure`, which is how
/// ggml expects to hear of it: a null pointer, false or a `ggml_status`.
template <class Body>
std::invoke_result_t<Body&> guard(std::string_view action, std::invoke_result_t<Body&> failure,
                                  Body&& body) noexcept {
  try {
    return body();
  } catch (...) {
    log_exception(action);
    return failure;
  }
}

/// For the calls that ggml gives no result. Returns whether `body` finished, so that the caller can
/// make the next computation fail.
template <class Body>
[[nodiscard]] bool guard(std::string_view action, Body&& body) noexcept {
  return guard(action, false, [&] {
    body();
    return true;
  });
}

}  // namespace subtile::ggml
