#pragma once

#include <cstdint>
#include <vector>

#include "cpu/layout.hpp"
#include "cpu/planner.hpp"
#include "runtime/region.hpp"

namespace subtile::cpu {

/// A matrix in the layout of `layout.hpp`.
struct PackedWeights {
  LoweredMatrix matrix;
  Layout layout;
  WeightTraits traits;
  Region memory;

  Chunk chunk(std::int64_t panel, std::int64_t index) const {
    return layout.chunk(memory.address(), panel, index);
  }
};

/// `memory` has the layout's bytes.
PackedWeights pack_weights(const Lowering& lowering, Region memory);

/// Writes the values as a dense `[N, K]` array of `type`.
void unpack_weights(const PackedWeights& weights, Real type, std::byte* target);

/// Decodes the rows that `gathering` lists into its target.
void unpack_rows(const PackedWeights& weights, const Gathering& gathering);

}  // namespace subtile::cpu
