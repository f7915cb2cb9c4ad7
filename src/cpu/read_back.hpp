#pragma once

#include <memory>

#include "cpu/packing.hpp"

namespace subtile::cpu {

/// The inverse of `pack_weights`. The result borrows `weights`.
std::unique_ptr<Lowering> read_back_weights(const PackedWeights& weights);

}  // namespace subtile::cpu
