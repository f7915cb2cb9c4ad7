#pragma once

#include <algorithm>
#include <optional>

#include "cuda/dequant/decoders.hpp"
#include "cuda/layout/layout.hpp"

namespace subtile::cuda {

/// The kernel that sorts tokens keeps a count for each expert in 48 KiB of shared memory.
inline constexpr int kMostExperts = 8192;

/// A product, as far as it matters to the choice of a plan. It is also the key of the plan cache.
struct GemmProblem {
  /// Of the weights that give y its columns: one expert, or under GLU half of it. A transposed
  /// product has the geometry of W as it is stored.
  Geometry geometry;
  /// An index into `kDecoders`.
  int decoder = 0;
  /// The rows of sums. Under MoE that is a row for each expert of each token.
  int tokens = 0;
  Real input = Real::kF16;
  /// Whether 16-bit weights would lose precision: x is f32, or the weights exceed f16's range.
  bool needs_bf16x3 = false;
  /// An index into `kA8Kinds`, if the caller and the weights allow int8 activations.
  std::optional<int> a8_kind;
  /// Whether they allow both x and the weights to be rounded to E4M3.
  bool allows_fp8 = false;
  /// Zero unless the weights are a stack of experts.
  int experts = 0;
  /// Zero, or the experts of a token if the product also sums them under their routing weights.
  int top_k = 0;
  /// 2 if the gate and up projections of a GLU are multiplied together, and otherwise 1.
  int glu_halves = 1;
  /// Zero, or K if the product is the transposed one, `y[M, K] = x[M, N] · W`.
  int transposed_columns = 0;
  bool is_batch_invariant = false;
  /// Whether the launch may overlap the stream's previous kernel.
  bool uses_pdl = false;
  /// As in `Problem`.
  bool is_in_layer = false;
  /// Whether the tokens must be sorted by expert, since two products share that sort.
  bool shares_sort = false;
  /// As in `Problem`.
  bool spares_workspace = false;

  bool is_transposed() const { return transposed_columns != 0; }
  /// The most experts that it reads, or 1.
  int matrices() const { return std::clamp(experts, 1, tokens); }

  friend bool operator==(const GemmProblem&, const GemmProblem&) = default;
};

/// The type that a transposed product's weights are written in, if they are dequantised first.
inline Real dense_type(const GemmProblem& problem) {
  return problem.needs_bf16x3 ? Real::kF32 : problem.input;
}

/// The forward product with that dense transpose.
inline GemmProblem with_dense_transpose(const GemmProblem& problem) {
  const Real type = dense_type(problem);
  const Values values = type == Real::kF16    ? Values::kF16
                        : type == Real::kBF16 ? Values::kBF16
                                              : Values::kF32;
  GemmProblem dense = problem;
  dense.geometry = make_geometry({.values = values, .bits = 8 * bytes_of(type)},
                                 problem.transposed_columns, problem.geometry.rows);
  dense.decoder = find_decoder(dense.geometry.layout);
  dense.transposed_columns = 0;
  dense.uses_pdl = false;  // These weights do depend on the previous kernel.
  return dense;
}

}  // namespace subtile::cuda
