#pragma once

#include <nanobind/nanobind.h>

namespace subtile::python {

/// Releases the GIL for its lifetime. Unlike `nanobind::gil_scoped_release`, it lets the program
/// end while a daemon thread holds one.
class ReleasedGil {
 public:
  ReleasedGil();
  ReleasedGil(const ReleasedGil&) = delete;
  ReleasedGil& operator=(const ReleasedGil&) = delete;
  ~ReleasedGil();

  /// Makes the interpreter's end wait for the calls that are running without the GIL, so that no
  /// driver is shut down under one. Call it once.
  static void await_calls_at_exit();

 private:
  PyThreadState* state_;
};

}  // namespace subtile::python
