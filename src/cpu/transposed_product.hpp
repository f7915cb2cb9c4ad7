#pragma once

#include <cstdint>

#include "cpu/packing.hpp"
#include "runtime/backend.hpp"

namespace subtile::cpu {

/// `y[m, K] = x[m, N] · W` on a kernel of `Arithmetic::kF32`.
///
/// A task multiplies a block of x's rows by one chunk's columns, over all of N. It decodes a *tile*
/// of 256 rows of W at a time and transposes it into chunks of dense f32 weights, which the kernel
/// then multiplies like any others. No sum is shared between tasks, so no tiling changes a result.
class TransposedProduct {
 public:
  TransposedProduct(const PackedWeights& weights, const Kernel& kernel, const Problem& problem);
  TransposedProduct(const TransposedProduct&) = delete;
  TransposedProduct& operator=(const TransposedProduct&) = delete;

  /// Never shrinks as M grows, so a workspace for the largest batch serves all.
  std::int64_t workspace_bytes() const;
  void run(const Operands& operands) const;

 private:
  struct Scratch;
  struct Task;

  std::int64_t worker_bytes() const;
  void transpose_tile(std::int64_t first_panel, int panels, std::int64_t chunk,
                      Scratch& scratch) const;
  void run_task(const Operands& operands, const Task& task, std::byte* memory) const;

  const PackedWeights& weights_;
  const Kernel& kernel_;
  DecodeParams params_;
  /// How the kernel reads a transposed tile, which is a dense f32 matrix.
  Layout dense_layout_;
  DecodeParams dense_params_;
  Routines routines_;
  std::int64_t rows_;
  Real input_;
  /// The rows that a task has room for.
  int room_rows_;
};

}  // namespace subtile::cpu
