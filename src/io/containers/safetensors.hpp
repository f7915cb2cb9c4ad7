#pragma once

// A safetensors file is a 64-bit length, that much JSON, and arrays that tile the rest.

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/function_ref.hpp"
#include "io/containers/stored_array.hpp"
#include "io/output_file.hpp"

namespace subtile::io {

using TextMetadata = std::vector<std::pair<std::string, std::string>>;

struct SafetensorsFile {
  TextMetadata metadata;
  /// In the order of their data.
  std::vector<StoredArray> arrays;
};

/// Whether safetensors has a type for the format of that name. It is the name in upper case.
bool is_safetensors_type(std::string_view format);

/// Reads and checks the header.
SafetensorsFile read_safetensors(const Region& file);

/// An array that is about to be written. `type` is a format's name.
struct PlannedArray {
  std::string name;
  std::string type;
  Extents shape;
};

/// Each item of `tensors` lists the arrays of one tensor. `source` is asked for each in turn, and
/// gives those arrays' bytes.
void write_safetensors(OutputFile& file, const std::vector<std::vector<PlannedArray>>& tensors,
                       FunctionRef<std::vector<Region>(std::size_t)> source,
                       const TextMetadata& metadata);

}  // namespace subtile::io
