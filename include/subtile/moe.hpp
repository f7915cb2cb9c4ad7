#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include <subtile/detail/export.hpp>
#include <subtile/matmul.hpp>
#include <subtile/tensor.hpp>
#include <subtile/weights.hpp>

namespace subtile {

/// All that an MoE layer takes beside its weights, routing, x and y. Set its fields by name: later
/// versions add more.
struct MoeOptions {
  /// Where the work is queued.
  Stream stream = {};
  /// Scratch on the weights' device, of any format and at least `moe_workspace_bytes`. Without it,
  /// the call allocates some.
  std::optional<Tensor> workspace = {};
  /// Whether x and the gated rows may be quantised to 8 bits.
  Activations activations = Activations::kExact;
  /// Any but `Gate::kNone`.
  Gate gate = Gate::kSilu;
  /// `[E, 2 I]` and `[E, N]`, in f16, bf16 or f32.
  std::optional<Tensor> gate_up_bias = {};
  std::optional<Tensor> down_bias = {};
  /// Added last: dense, of y's shape, in x's format or f32. It is y itself, or lies apart from y.
  std::optional<Tensor> residual = {};
  /// Makes the bits of a row of y independent of the other tokens, and of how many there are.
  bool batch_invariant = false;
  /// On CUDA, programmatic dependent launch: weights are read while the previous kernel ends.
  bool overlap = true;
  /// For tests and tuning: plans that `explain` lists for each product, to run in place of the
  /// planner's choice.
  std::string gate_up_plan = {};
  std::string down_plan = {};
};

/// A mixture of gated experts, queued on the stream. For a token x and each of its T experts e,
///
///     a, b = x · gate_up[e]ᵀ + gate_up_bias[e], in halves
///     y    = Σ routing_weight · ((gate(a) · b) · down[e]ᵀ + down_bias[e]) + residual
///
/// x is `[..., K]`, `gate_up` is `[E, 2 I, K]`, `down` is `[E, N, I]` and y is `[..., N]`. The i32
/// or i64 `experts` and the f32 `routing_weights` are `[..., T]`, and an index out of range adds
/// nothing. `gate(a) · b` is rounded to x's format. Otherwise all is as in `matmul`: given a
/// workspace the call does not allocate, wait or compile, and it gives the same bits on every run.
SUBTILE_API void moe(const Tensor& x, const Weights& gate_up, const Weights& down,
                     const Tensor& experts, const Tensor& routing_weights, const Tensor& y,
                     const MoeOptions& options = {});

/// The same, into a new tensor of x's format.
SUBTILE_API Tensor moe(const Tensor& x, const Weights& gate_up, const Weights& down,
                       const Tensor& experts, const Tensor& routing_weights,
                       const MoeOptions& options = {});

/// The scratch that `moe` needs for these arguments.
SUBTILE_API std::int64_t moe_workspace_bytes(const Tensor& x, const Weights& gate_up,
                                             const Weights& down, const Tensor& experts,
                                             const Tensor& routing_weights,
                                             const MoeOptions& options = {});

}  // namespace subtile
