#pragma once

#include <optional>

#include <subtile/tensor.hpp>

#include "copy/copier.hpp"
#include "copy/element.hpp"

namespace subtile {

/// How a device would go between a quantised tensor and a view of plain values, of one shape and
/// not empty. Nothing if it has no kernel for that format, those values or their alignment.
std::optional<BlockPlan> plan_blocks(const Tensor& blocks, const Tensor& values,
                                     BlockPlan::Direction direction, Overflow overflow);

}  // namespace subtile
