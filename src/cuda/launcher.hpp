#pragma once

#include <cstdint>
#include <span>

#include "cuda/device_properties.hpp"
#include "cuda/gemm/problem.hpp"
#include "cuda/plan/plan.hpp"
#include "cuda/prepared_matrix.hpp"
#include "runtime/backend.hpp"

namespace subtile::cuda {

/// One product with all its choices made.
struct PlannedGemm {
  const Problem& problem;
  GemmProblem gemm;
  Plan plan;
  /// Side by side along N. They have one encoding, and several have no column sources.
  std::span<const PreparedMatrix* const> matrices;
};

std::int64_t workspace_bytes(const PlannedGemm& planned);

/// The size of `Operands::sort`.
std::int64_t shared_sort_bytes(const GemmProblem& gemm);

/// Queues the product's prologue, its mainloop and any further kernel, on the current device.
void launch_gemm(const PlannedGemm& planned, const Operands& operands,
                 const DeviceProperties& device);

/// These load kernels on the current device, so that no launch has to: those that are no decoder's,
/// and a decoder's forward or transposed ones.
void load_shared_kernels(const DeviceProperties& device);
void load_decoder_kernels(int decoder, bool is_transposed, const DeviceProperties& device);

}  // namespace subtile::cuda
