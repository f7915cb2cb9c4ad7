#pragma once

// An npy file is a magic string, a version, a Python dict that describes one array, and the array.

#include <string>
#include <string_view>

#include "io/containers/stored_array.hpp"
#include "io/output_file.hpp"

namespace subtile::io {

inline constexpr std::string_view kNpyMagic = "\x93NUMPY";

/// A view of the file's array, or a copy if that is big-endian or in Fortran order.
Tensor read_npy(const Region& file);

/// Why npy cannot hold such a tensor. Empty if it can.
std::string npy_objection(const Format& format);

void write_npy(OutputFile& file, const Tensor& tensor);

}  // namespace subtile::io
