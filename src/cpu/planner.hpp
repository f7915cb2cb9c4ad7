#pragma once

#include <array>
#include <span>

#include "cpu/processor.hpp"
#include "runtime/backend.hpp"

namespace subtile::cpu {

/// What the planner needs to know of prepared weights.
struct WeightTraits {
  /// Whether every `T[code]` is a whole number that fits a byte, as integer dot products need.
  bool has_bytes = true;
  /// Whether a scale makes some weight smaller than 2^-126, which bf16 instructions read as zero.
  bool has_subnormals = false;
  /// Whether a scale times a sum of codes could overflow, before the scale of x brings it back.
  bool has_huge_scales = false;
};

/// The kernels that may run a product, the fastest first.
class Plans {
 public:
  Plans(std::span<const Candidate> candidates, WeightTraits weights, const Problem& problem);

  const Kernel* const* begin() const { return kernels_.data(); }
  const Kernel* const* end() const { return kernels_.data() + count_; }
  const Kernel& best() const { return *kernels_.front(); }

 private:
  std::array<const Kernel*, 8> kernels_{};
  int count_ = 0;
};

}  // namespace subtile::cpu
