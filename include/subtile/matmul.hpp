#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include <subtile/detail/export.hpp>
#include <subtile/tensor.hpp>
#include <subtile/weights.hpp>

namespace subtile {

/// The activation quantisation that a product may use. A device that gains no speed from it keeps x
/// as it is; `explain` shows which.
enum class Activations {
  kExact,  ///< None.
  kInt8,   ///< 8-bit integers with a scale for each block of k.
  kFp8,    ///< E4M3 with a scale for each row; CUDA rounds the weights to E4M3 too.
};

/// What a gated product applies to the first half of its sums, before it multiplies them by the
/// second.
enum class Gate {
  kNone,      ///< No gate: y has all the sums.
  kSilu,      ///< `a / (1 + exp(−a))`.
  kGelu,      ///< `a · (1 + erf(a / √2)) / 2`.
  kGeluTanh,  ///< Its usual approximation, `a · (1 + tanh(√(2/π) · (a + 0.044715 a³))) / 2`.
};

/// All that a product takes beside x, the weights and y. Set its fields by name: later versions add
/// more. They apply in the order product, bias, gate, routing weights, residual, and y is rounded
/// once.
struct MatmulOptions {
  /// Where the work is queued.
  Stream stream = {};
  /// Scratch on the weights' device, of any format and at least `workspace_bytes`. Without it, a
  /// product that needs scratch allocates some.
  std::optional<Tensor> workspace = {};
  /// Whether x may be quantised to 8 bits.
  Activations activations = Activations::kExact;
  /// Added to the sums: f16, bf16 or f32, with one value for each, and `[E, N]` for experts.
  std::optional<Tensor> bias = {};
  /// Makes y half as wide. It comes after the bias.
  Gate gate = Gate::kNone;
  /// Adds the result to y: the same as y for the `residual`.
  bool accumulate = false;
  /// `y[..., K] = x[..., N] · W`, as a gradient needs it. Not with a gate or experts.
  bool transposed = false;
  /// For weights `[E, N, K]`: i32 or i64 indices on their device. Their shape is x's without K, or
  /// that and one more extent T, which gives `y[..., T, N]`. An index out of range gives zeros.
  std::optional<Tensor> experts = {};
  /// Makes the bits of a row of y independent of the other rows, and of how many there are.
  bool batch_invariant = false;
  /// On CUDA, programmatic dependent launch: weights are read while the previous kernel ends.
  bool overlap = true;
  /// One of `Explanation::plans`, to run in place of the planner's choice. For tests and tuning:
  /// the names may change between releases.
  std::string plan = {};
  /// With experts: f32, of the shape of their indices `[..., T]`. y is then `[..., N]`, the sum
  /// over T of each result times its weight. x is `[..., K]`, or `[..., T, K]` with a row for each
  /// index.
  std::optional<Tensor> routing_weights = {};
  /// Added last: dense, of y's shape, in x's format or f32. It is y itself, or lies apart from y.
  std::optional<Tensor> residual = {};
};

/// `y[..., N] = x[..., K] · Wᵀ`, queued on the stream. x is any view of f16, bf16 or f32; y is
/// dense, has x's format or f32, and shares no memory with x. Given a workspace, the call does not
/// allocate, wait or compile, so a CUDA graph can capture it. The same call gives the same bits on
/// every run.
SUBTILE_API void matmul(const Tensor& x, const Weights& weights, const Tensor& y,
                        const MatmulOptions& options = {});

/// The same, into a new tensor of x's format.
SUBTILE_API Tensor matmul(const Tensor& x, const Weights& weights,
                          const MatmulOptions& options = {});

/// The scratch that `matmul` needs for these arguments. Often zero.
SUBTILE_API std::int64_t workspace_bytes(const Tensor& x, const Weights& weights,
                                         const MatmulOptions& options = {});

/// What `matmul` would do.
struct Explanation {
  /// The plan that would run, in words that may change between releases.
  std::string kernel;
  /// Every legal plan, the planner's choice first. Empty for joined or grouped weights whose parts
  /// take a product each.
  std::vector<std::string> plans;
  /// What `workspace_bytes` gives.
  std::int64_t workspace_bytes = 0;
};

/// Checks the arguments as `matmul` would, and runs nothing.
SUBTILE_API Explanation explain(const Tensor& x, const Weights& weights,
                                const MatmulOptions& options = {});

}  // namespace subtile
