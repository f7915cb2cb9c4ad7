#pragma once

#include "formats/safetensors/stored_arrays.hpp"

namespace subtile {

/// A codec of separate arrays. `arrays` and `quantizer` are all that it takes to quantise into it,
/// on the host and on a device, and to dequantise it there.
class ArrayCodec : public DescribedCodec {
 public:
  using DescribedCodec::DescribedCodec;

  virtual StoredArrays arrays(const PackedMatrix& matrix) const = 0;

  /// Sets no bit that only pads a word. The last of the rows may be short of values.
  void encode(const RowBlock& block, const PackedMatrix& matrix) const override;
};

}  // namespace subtile
