#pragma once

#include <string>

namespace subtile::python {

/// Sends the library's host work to the OpenMP runtime of PyTorch, whose library is already loaded.
/// Two pools would take turns spinning on the same cores. False if it has no such runtime.
bool use_openmp_of(const std::string& library);

}  // namespace subtile::python
