#pragma once

// Conversions to and from quantised formats that no kernel does in one step. They go a few rows at
// a time, so that their scratch does not grow with the tensor.

#include <subtile/tensor.hpp>

namespace subtile {

/// What becomes of a value that the target cannot hold.
enum class Excess { kIsAnError, kRounds };

/// With the host's codecs, from any view into a dense tensor, each on any device. It follows the
/// stream's earlier work, and is complete on return.
void encode_in_pieces(const Tensor& target, const Tensor& source, Excess excess, Stream stream);

/// As `copy` does, from a quantised tensor into any view of plain elements. Complete on return.
void dequantize_in_pieces(const Tensor& target, const Tensor& source, Stream stream);

}  // namespace subtile
