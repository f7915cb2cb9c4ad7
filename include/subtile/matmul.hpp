#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <subtile/export.hpp>
#include <subtile/tensor.hpp>
#include <subtile/weights.hpp>

namespace subtile {

/// How far a product may narrow x for speed. A device that gains nothing from narrowing keeps x as
/// it is; `explain` shows which.
enum class Activations {
  kExact,  ///< Not at all.
  kInt8,   ///< To 8-bit integers with a scale for each block of k.
  kFp8,    ///< To E4M3 with a scale for each block of k.
};

struct MatmulOptions {
  Stream stream;
  /// Scratch on the weights' device, of any format and at least `workspace_bytes`. Without it, a
  /// product that needs scratch allocates some.
  std::optional<Tensor> workspace;
  Activations activations = Activations::kExact;
  /// On CUDA, lets the product start reading its weights while the stream's previous kernel ends.
  bool overlap = true;
  /// One of `Explanation::plans`, to run in place of the planner's choice. For tests and tuning:
  /// the names may change between releases.
  std::string_view plan;
};

/// `y[..., N] = x[..., K] · Wᵀ`, queued on the stream. x is f16, bf16 or f32; y has x's format or
/// f32, and shares no memory with x. Given a workspace, the call does not allocate, wait or
/// compile, so a CUDA graph can capture it. The same call gives the same bits on every run.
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
  /// The plan that would run.
  std::string kernel;
  /// Every legal plan, the planner's choice first.
  std::vector<std::string> plans;
  std::int64_t workspace_bytes = 0;
};

SUBTILE_API Explanation explain(const Tensor& x, const Weights& weights,
                                const MatmulOptions& options = {});

}  // namespace subtile
