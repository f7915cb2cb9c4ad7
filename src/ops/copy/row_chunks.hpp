#pragma once

// Conversions to and from quantised formats that no kernel does in one step. They go a chunk of
// rows at a time, so that their scratch does not grow with the tensor. Both follow the stream's
// earlier work, and are complete on return.

#include <subtile/tensor.hpp>

#include "base/function_ref.hpp"
#include "formats/quantize/importance.hpp"

namespace subtile {

struct EncodeOptions {
  /// Whether a value that the target cannot hold is an error. Otherwise it is just rounded.
  bool checks_range = true;
  /// Whether to check every value before writing any, which takes one more pass over the source.
  bool keeps_target = false;
  const Importance* importance = nullptr;
};

/// With the host's codecs, from any view into a dense tensor, each on any device.
void encode_on_host(const Tensor& target, const Tensor& source, const EncodeOptions& options,
                    Stream stream);

/// From a quantised tensor into any view of plain elements. `decode` gives a chunk's dense values.
void copy_in_chunks(const Tensor& target, const Tensor& source, Stream stream,
                    FunctionRef<Tensor(const Tensor& chunk)> decode);

}  // namespace subtile
