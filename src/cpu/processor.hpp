#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "cpu/kernel.hpp"

namespace subtile::cpu {

/// A kernel that this processor can run.
struct Candidate {
  const Kernel* kernel;
  /// Whether it runs on a matrix unit, whose rate pays for decoding weights in full.
  bool has_matrix_unit = false;
  /// Whether it is legal, but slower here than another that always is too.
  bool is_second_best = false;
};

/// Within each arithmetic, the widest instruction set comes first. The portable kernels are last.
std::span<const Candidate> candidates();

/// The widest kernel of `Arithmetic::kF32`, which every processor has.
const Kernel& best_real_kernel();

std::string processor_name();
std::int64_t last_cache_bytes();

}  // namespace subtile::cpu
