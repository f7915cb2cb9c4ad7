#pragma once

// The importance matrices that llama-imatrix writes. The newer form is a GGUF, in which a weight W
// has the tensors `W.in_sum2` and `W.counts`. The older form is a count of entries, each of them
//
//     i32 length, name, i32 calls, i32 count, count × f32
//
// and then, optionally, an i32 count of chunks and the text's name after its i32 length.

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "runtime/region.hpp"

namespace subtile::io {

struct ImportanceMatrix {
  /// For each weight, a multiple of the mean square of each column of x, one expert after another.
  /// All are finite and not negative. An expert that no token reached has zeros or ones.
  std::map<std::string, std::vector<float>, std::less<>> entries;
  /// The name of the calibration text, and how many chunks of it were run. Either may be missing.
  std::string dataset;
  std::int64_t chunks = 0;
};

/// Reads either form, and tells them apart by content.
ImportanceMatrix read_imatrix(const Region& file);

}  // namespace subtile::io
