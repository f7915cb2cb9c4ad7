#pragma once

// Quantising on the host.

#include <span>

#include "formats/lowered_block.hpp"
#include "formats/quantize/quantizer.hpp"

namespace subtile {

/// For any number of values. NaN counts as larger than infinity.
float largest_magnitude(std::span<const float> values);

/// Quantises whole groups, or whole superblocks where there are those. `weights` is empty, or says
/// how much each value's squared error counts. `largest` has what `Fitter::fit_group` takes for
/// each group, or is empty if the format ignores that.
void quantize_groups(const Quantizer& quantizer, std::span<const float> values,
                     std::span<const float> weights, std::span<const float> largest,
                     const LoweredBlock& target);

}  // namespace subtile
