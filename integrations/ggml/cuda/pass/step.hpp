#pragma once

// The steps that a graph becomes. Each is one launch, and is its kernel's argument as it stands.
//
// `inputs()` and `outputs()` list a step's operands for the passes. `early_inputs()` are those that
// its kernel reads while the previous kernel may still run, under programmatic dependent launch.

#include <array>
#include <variant>

#include <subtile/matmul.hpp>

#include "ggml/cuda/pass/operand.hpp"

namespace subtile::ggml::cuda {

/// The place of a step that was fused into another.
struct Erased {
  static std::array<Operand*, 0> inputs() { return {}; }
  static std::array<Operand*, 0> outputs() { return {}; }
  friend bool operator==(const Erased&, const Erased&) = default;
};

/// `y = function(a, b)` for each element. Smaller operands repeat.
struct Map {
  enum class Function {
    kCopy,
    kFill,  ///< With `first`.
    kAdd,
    kSubtract,
    kMultiply,
    kDivide,
    kScale,  ///< `a · first + second`.
    kClamp,  ///< To between `first` and `second`.
    kSquare,
    kSquareRoot,
    kExp,
    kTanh,
    kSigmoid,
    kSoftplus,
    // Given b, the rest are GLUs: the function of a, times b.
    kRelu,
    kSilu,
    kGeluTanh,
    kGeluErf,
    kSwigluOai,  ///< gpt-oss's, with its alpha in `first` and its limit in `second`.
  };
  enum class Addressing {
    kPlain,
    kReshape,  ///< a has another shape than y, and as many elements.
    kGather,   ///< `indices` chooses a's row.
    kScatter,  ///< `indices` chooses y's row.
    kBias,     ///< `indices` chooses the rows of `a_bias` and `b_bias`, which are added first.
  };

  Function function = Function::kCopy;
  Addressing addressing = Addressing::kPlain;
  Operand y, a, b, indices, a_bias, b_bias;
  float first = 0;
  float second = 0;

  bool is(Function wanted) const { return function == wanted && addressing == Addressing::kPlain; }
  auto inputs() { return std::array{&a, &b, &indices, &a_bias, &b_bias}; }
  auto outputs() { return std::array{&y}; }
  friend bool operator==(const Map&, const Map&) = default;
};

/// `y = normalised(x) · weight + addend` for each row, as RMSNorm or LayerNorm.
struct Norm {
  static constexpr int kMostColumns = 16384;

  Operand y, x, weight, addend;  ///< All f32, but y may be bf16.
  Operand y_copy;                ///< An f32 y again in bf16, for a product.
  float epsilon = 0;
  bool subtracts_mean = false;

  auto inputs() { return std::array{&x, &weight, &addend}; }
  auto early_inputs() const { return std::array{&weight}; }
  auto outputs() { return std::array{&y, &y_copy}; }
  friend bool operator==(const Norm&, const Norm&) = default;
};

/// The angles of a rotary embedding, with YaRN's correction and M-RoPE's sections.
struct Rope {
  int mode = GGML_ROPE_TYPE_NORMAL;
  int first_column = 0;
  int columns = 0;
  int sections[4] = {};
  float frequency_ratio = 1;  ///< Between one pair of columns and the next.
  float frequency_scale = 1;
  float extrapolation = 0;
  float ramp_start = 0;
  float ramp_length = 1;
  float magnitude = 1;

  friend bool operator==(const Rope&, const Rope&) = default;
};

/// All that lies between a projection and attention, for x of [head size, heads, tokens]. Each
/// stage is optional, and they run in the order of the members.
struct Heads {
  static constexpr int kMostColumns = 512;
  static constexpr int kMostInLaunch = 3;

  Operand x;
  Operand bias;  ///< One row for all heads side by side.
  bool has_norm = false;
  float epsilon = 0;
  Operand weight;  ///< RMSNorm's, which all heads share.
  Operand positions, frequency_divisors;
  Rope rope;
  float scale = 1;
  int hadamard = 0;  ///< The size of the Walsh-Hadamard transforms that a head is cut into.
  Operand cells;     ///< Makes y a cache, and gives each token's row of it.
  Operand y;
  bool joins_previous = false;  ///< Whether it shares the launch of the step before it.

  auto inputs() { return std::array{&x, &bias, &weight, &positions, &frequency_divisors, &cells}; }
  auto early_inputs() const {
    return std::array{&bias, &weight, &positions, &frequency_divisors, &cells};
  }
  auto outputs() { return std::array{&y}; }
  friend bool operator==(const Heads&, const Heads&) = default;
};

/// `y = softmax(x · scale + slope · mask)` for each row, with ALiBi's slopes and attention sinks.
struct Softmax {
  Operand y, x, mask, sinks;
  float scale = 1;
  float max_bias = 0;

  bool is_plain() const { return !mask && !sinks && scale == 1; }
  auto inputs() { return std::array{&x, &mask, &sinks}; }
  auto outputs() { return std::array{&y}; }
  friend bool operator==(const Softmax&, const Softmax&) = default;
};

struct SumRows {
  Operand y, x;

  auto inputs() { return std::array{&x}; }
  auto outputs() { return std::array{&y}; }
  friend bool operator==(const SumRows&, const SumRows&) = default;
};

/// `y = x / scales`, with a power of two for each row that brings it within the range of f16.
struct ScaleRows {
  Operand y, scales, x;

  auto inputs() { return std::array{&x}; }
  auto outputs() { return std::array{&y, &scales}; }
  friend bool operator==(const ScaleRows&, const ScaleRows&) = default;
};

/// Sorts each row's columns by score. With `weights` it is all of an MoE layer's top-k routing.
struct Route {
  static constexpr int kMostColumns = 1024;
  enum class Score { kLogit, kSoftmax, kSigmoid };
  enum class Weight { kScore, kSoftmax, kShareOfSum };

  Operand x;
  Score score = Score::kLogit;
  bool is_descending = true;
  Operand order;  ///< The columns in that order, or as many as it has room for.
  int top_k = 0;
  Weight weight = Weight::kScore;
  float least_sum = 0;
  float scale = 1;
  Operand weights;  ///< Dense, `top_k` for each row.

  auto inputs() { return std::array{&x}; }
  auto outputs() { return std::array{&order, &weights}; }
  friend bool operator==(const Route&, const Route&) = default;
};

/// A dense matrix, or stack of experts, for the library.
struct Matrix : Operand {
  /// Null if it has the file's layout, so that it must be prepared each time that the step runs.
  const Weights* prepared = nullptr;

  friend bool operator==(const Matrix&, const Matrix&) = default;
};

/// The library's `matmul`, by the group of the parts that are present.
struct Product {
  static constexpr int kMostParts = 3;

  Matrix parts[kMostParts];
  Operand y, x, experts, bias, routing_weights, residual;
  Gate gate = Gate::kNone;
  ggml_type x_type = GGML_TYPE_BF16;  ///< What x is converted to first.

  /// Whether x could overflow. Its rows are then scaled first and y's afterwards, so the product
  /// can have no epilogue.
  bool needs_scaling() const { return x_type == GGML_TYPE_F16 && x.type != GGML_TYPE_F16; }
  auto inputs() {
    return std::array<Operand*, 8>{&parts[0], &parts[1], &parts[2],        &x,
                                   &experts,  &bias,     &routing_weights, &residual};
  }
  auto outputs() { return std::array{&y}; }
  friend bool operator==(const Product&, const Product&) = default;
};

/// The library's `gather_rows`.
struct Lookup {
  Matrix table;
  Operand y, indices;

  auto inputs() { return std::array<Operand*, 2>{&table, &indices}; }
  auto outputs() { return std::array{&y}; }
  friend bool operator==(const Lookup&, const Lookup&) = default;
};

/// A batched product by a view of any cache type, read where it lies: routers, LoRA, and attention
/// without the flash kernel.
struct StridedProduct {
  Operand y, w, x, experts;
  bool is_exact = false;  ///< Whether x must keep all the bits of f32, which rules out tf32.

  auto inputs() { return std::array{&w, &x, &experts}; }
  auto outputs() { return std::array{&y}; }
  friend bool operator==(const StridedProduct&, const StridedProduct&) = default;
};

struct Attention {
  Operand y, q, k, v, mask, sinks;
  float scale = 1;
  float max_bias = 0;
  float softcap = 0;
  bool rotates_output = false;  ///< As `attention::Problem` describes.

  auto inputs() { return std::array{&q, &k, &v, &mask, &sinks}; }
  auto early_inputs() const { return std::array{&mask, &sinks}; }
  auto outputs() { return std::array{&y}; }
  friend bool operator==(const Attention&, const Attention&) = default;
};

using Step = std::variant<Erased, Map, Norm, Heads, Softmax, SumRows, Route, Product, Lookup,
                          StridedProduct, Attention, ScaleRows>;

template <class Visit>
void for_each_input(Step& step, Visit visit) {
  std::visit(
      [&](auto& kind) {
        for (Operand* operand : kind.inputs())
          if (*operand) visit(*operand);
      },
      step);
}

template <class Visit>
void for_each_output(Step& step, Visit visit) {
  std::visit(
      [&](auto& kind) {
        for (Operand* operand : kind.outputs())
          if (*operand) visit(*operand);
      },
      step);
}

template <class Visit>
void for_each_operand(Step& step, Visit visit) {
  for_each_input(step, visit);
  for_each_output(step, visit);
}

/// The first matrix that the step hands to the library, or null.
inline const Matrix* matrix_of(const Step& step) {
  if (const auto* product = std::get_if<Product>(&step)) return &product->parts[0];
  const auto* lookup = std::get_if<Lookup>(&step);
  return lookup != nullptr ? &lookup->table : nullptr;
}

/// Whether the step has no launch of its own.
inline bool joins_previous(const Step& step) {
  const auto* heads = std::get_if<Heads>(&step);
  return heads != nullptr && heads->joins_previous;
}

}  // namespace subtile::ggml::cuda
