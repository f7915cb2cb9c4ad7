#pragma once

#include <subtile/error.hpp>

namespace subtile {

/// The `Error` for an allocation that failed, on any device. Code that passes over a bad part of
/// its input must let this one through, since it says nothing about the input.
class OutOfMemory : public Error {
 public:
  using Error::Error;
};

/// Every public function that can allocate ends in `catch (...) { rethrow_as_error(); }`. It turns
/// the standard library's failures to allocate into `OutOfMemory`, and lets all else pass.
[[noreturn]] void rethrow_as_error();

}  // namespace subtile
