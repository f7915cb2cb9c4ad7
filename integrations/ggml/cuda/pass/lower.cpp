#include "ggml/cuda/pass/lower.hpp"

#include <algorithm>
#include <bit>
#include <climits>
#include <cmath>
#include <numbers>
#include <numeric>
#include <string_view>

#include "ggml/types.hpp"

namespace subtile::ggml::cuda {
namespace {

using Function = Map::Function;
using Addressing = Map::Addressing;
using Lowered = std::optional<Step>;

/// Up to this many tokens, reading a matrix where it lies costs less than preparing it.
constexpr int kFewTokens = 8;

float real_parameter(const ggml_tensor& node, int index) {
  return std::bit_cast<float>(node.op_params[index]);
}

Operand operand_of(const ggml_tensor* tensor) {
  if (tensor == nullptr) return {};
  Operand operand{.type = tensor->type,
                  .offset = static_cast<std::int64_t>(tensor->view_src ? tensor->view_offs : 0),
                  .owner = owner_of(tensor)};
  std::ranges::copy(tensor->ne, operand.ne);
  std::ranges::copy(tensor->nb, operand.nb);
  return operand;
}

bool is_real_rows(const Operand& operand) {
  return is_real(operand.type) && has_dense_rows(operand);
}

bool is_f32_rows(const Operand& operand) {
  return operand.type == GGML_TYPE_F32 && has_dense_rows(operand);
}

Lowered lower_map(const ggml_tensor& node, Function function) {
  Map map{.function = function,
          .y = operand_of(&node),
          .a = operand_of(node.src[0]),
          .b = operand_of(node.src[1])};
  if (function == Function::kFill || function == Function::kScale || function == Function::kClamp) {
    map.first = real_parameter(node, 0);
    map.second = real_parameter(node, 1);
  }
  if (!is_real(map.y.type) || !is_real(map.a.type) || !is_real(map.b.type)) return {};
  return map;
}

Lowered lower_unary(const ggml_tensor& node) {
  switch (ggml_get_unary_op(&node)) {
    case GGML_UNARY_OP_EXP: return lower_map(node, Function::kExp);
    case GGML_UNARY_OP_TANH: return lower_map(node, Function::kTanh);
    case GGML_UNARY_OP_SIGMOID: return lower_map(node, Function::kSigmoid);
    case GGML_UNARY_OP_SOFTPLUS: return lower_map(node, Function::kSoftplus);
    case GGML_UNARY_OP_RELU: return lower_map(node, Function::kRelu);
    case GGML_UNARY_OP_SILU: return lower_map(node, Function::kSilu);
    case GGML_UNARY_OP_GELU: return lower_map(node, Function::kGeluTanh);
    case GGML_UNARY_OP_GELU_ERF: return lower_map(node, Function::kGeluErf);
    default: return {};
  }
}

Lowered lower_glu(const ggml_tensor& node) {
  Lowered step;
  switch (ggml_get_glu_op(&node)) {
    case GGML_GLU_OP_REGLU: step = lower_map(node, Function::kRelu); break;
    case GGML_GLU_OP_SWIGLU: step = lower_map(node, Function::kSilu); break;
    case GGML_GLU_OP_GEGLU: step = lower_map(node, Function::kGeluTanh); break;
    case GGML_GLU_OP_GEGLU_ERF: step = lower_map(node, Function::kGeluErf); break;
    case GGML_GLU_OP_SWIGLU_OAI: step = lower_map(node, Function::kSwigluOai); break;
    default: break;
  }
  if (!step) return {};
  Map& map = std::get<Map>(*step);
  map.first = real_parameter(node, 2);
  map.second = real_parameter(node, 3);
  if (!map.b) {  // The gate and what it multiplies are the halves of one row.
    const bool is_swapped = node.op_params[1] != 0;
    map.a.ne[0] = map.y.ne[0];
    map.b = map.a;
    (is_swapped ? map.a : map.b).offset += map.y.ne[0] * map.a.nb[0];
  }
  return step;
}

/// Gives both sides of a copy types that the kernel has, if there are any that move the same bits.
bool choose_copy_types(Operand& y, Operand& a) {
  if (y.type == a.type && y.type == GGML_TYPE_I32) y.type = a.type = GGML_TYPE_F32;
  if (y.type == a.type && ggml_blck_size(y.type) > 1) {
    // Quantising the decoded values again would change them.
    if (!has_dense_rows(y) || !has_dense_rows(a)) return false;
    for (Operand* side : {&y, &a}) {
      side->ne[0] = static_cast<std::int64_t>(ggml_row_size(side->type, side->ne[0]));
      side->nb[0] = 1;
      side->type = GGML_TYPE_I8;
    }
  }
  const auto is_known = [](const Operand& side) {
    return is_cache_type(side.type) && (ggml_blck_size(side.type) == 1 || has_dense_rows(side));
  };
  return (y.type == GGML_TYPE_I8 && a.type == y.type) || (is_known(y) && is_known(a));
}

Lowered lower_copy(const ggml_tensor& node) {
  Map map{.y = operand_of(&node), .a = operand_of(node.src[0])};
  if (!choose_copy_types(map.y, map.a)) return {};
  if (node.op == GGML_OP_REPEAT || has_same_shape(map.y, map.a)) return map;
  if (is_dense(map.y) && ggml_blck_size(map.y.type) == 1) {
    map.y = reshaped_like(map.y, map.a);
  } else {
    map.addressing = Addressing::kReshape;
  }
  return map;
}

/// The source as the library takes it, if it is one dense array of at most `rank` dimensions.
std::optional<Matrix> as_matrix(const ggml_tensor& source, int rank) {
  Matrix matrix{operand_of(&source)};
  const bool is_packed = source.type != GGML_TYPE_F32 && format_of(source.type) &&
                         (is_real(source.type) || ggml_is_quantized(source.type));
  if (!is_packed || !is_dense(matrix) || ggml_n_dims(&source) > rank) return {};
  if (ggml_are_same_shape(&source, matrix.owner) && (rank == 3) == (source.ne[2] > 1)) {
    matrix.prepared = static_cast<const Weights*>(matrix.owner->extra);
  }
  return matrix;
}

Lowered lower_get_rows(const ggml_tensor& node) {
  Map map{.addressing = Addressing::kGather,
          .y = operand_of(&node),
          .a = operand_of(node.src[0]),
          .indices = operand_of(node.src[1])};
  const std::optional<Matrix> table = as_matrix(*node.src[0], 2);
  if (table && is_dense(map.indices) && (table->prepared || !is_cache_type(table->type))) {
    return Lookup{.table = *table, .y = map.y, .indices = map.indices};
  }
  if (!choose_copy_types(map.y, map.a)) return {};
  return map;
}

Lowered lower_set_rows(const ggml_tensor& node) {
  Operand y = operand_of(&node);
  Operand x = operand_of(node.src[0]);
  const Operand cells = operand_of(node.src[1]);
  if (!choose_copy_types(y, x)) return {};
  if (x.ne[0] % 32 != 0 || x.ne[2] * x.ne[3] > 1 || !is_real_rows(x) ||
      node.type == GGML_TYPE_I32) {
    return Map{.addressing = Addressing::kScatter, .y = y, .a = x, .indices = cells};
  }
  // Any cut of a row into heads will do, until a fused stage brings the true one.
  const std::int64_t columns = std::gcd(x.ne[0], 128);
  const std::int64_t token_stride = x.nb[1];
  x = reshaped(x, columns, x.ne[0] / columns, x.ne[1]);
  x.nb[2] = token_stride;
  return Heads{.x = x, .cells = cells, .y = y};
}

Lowered lower_add_id(const ggml_tensor& node) {
  const Map map{.addressing = Addressing::kBias,
                .y = operand_of(&node),
                .a = operand_of(node.src[0]),
                .indices = operand_of(node.src[2]),
                .a_bias = operand_of(node.src[1])};
  if (!is_f32_rows(map.a) || !is_f32_rows(map.a_bias)) return {};
  return map;
}

Lowered lower_norm(const ggml_tensor& node) {
  const Norm norm{.y = operand_of(&node),
                  .x = operand_of(node.src[0]),
                  .epsilon = real_parameter(node, 0),
                  .subtracts_mean = node.op == GGML_OP_NORM};
  if (!is_f32_rows(norm.x) || !is_f32_rows(norm.y) || node.ne[0] > Norm::kMostColumns) return {};
  return norm;
}

Lowered lower_rope(const ggml_tensor& node) {
  const int columns = node.op_params[1];
  const float base = real_parameter(node, 5);
  Rope rope{.mode = node.op_params[2],
            .first_column = node.op_params[15],
            .columns = columns,
            .frequency_ratio = std::pow(base, -2.0F / static_cast<float>(columns)),
            .frequency_scale = real_parameter(node, 6),
            .extrapolation = real_parameter(node, 7),
            .magnitude = real_parameter(node, 8)};
  std::copy_n(&node.op_params[11], 4, rope.sections);
  if (rope.extrapolation != 0) {
    // YaRN blends between the pairs that turn beta_fast and beta_slow times in the trained context.
    const auto pair_that_turns = [&](float turns) {
      const float period =
          static_cast<float>(node.op_params[4]) / (2 * std::numbers::pi_v<float> * turns);
      return static_cast<float>(columns) * std::log(period) / (2 * std::log(base));
    };
    const float start = pair_that_turns(real_parameter(node, 9));
    const float stop = pair_that_turns(real_parameter(node, 10));
    const bool rounds = node.op_params[3] == 0;
    rope.ramp_start = std::max(rounds ? std::floor(start) : start, 0.F);
    const float ramp_stop = std::min<float>(rounds ? std::ceil(stop) : stop, columns - 1);
    rope.ramp_length = std::max(0.001F, ramp_stop - rope.ramp_start);
    rope.magnitude *= 1 - 0.1F * std::log(rope.frequency_scale);
  }
  const Heads heads{.x = operand_of(node.src[0]),
                    .positions = operand_of(node.src[1]),
                    .frequency_divisors = operand_of(node.src[2]),
                    .rope = rope,
                    .y = operand_of(&node)};
  if (rope.mode == GGML_ROPE_TYPE_VISION || node.ne[0] > Heads::kMostColumns) return {};
  if (!is_real_rows(heads.x) || !is_real_rows(heads.y)) return {};
  return heads;
}

Lowered lower_softmax(const ggml_tensor& node) {
  const Softmax softmax{.y = operand_of(&node),
                        .x = operand_of(node.src[0]),
                        .mask = operand_of(node.src[1]),
                        .sinks = operand_of(node.src[2]),
                        .scale = real_parameter(node, 0),
                        .max_bias = real_parameter(node, 1)};
  if (!is_f32_rows(softmax.x) || !is_real(softmax.mask.type)) return {};
  return softmax;
}

Lowered lower_sum_rows(const ggml_tensor& node) {
  const SumRows sum{.y = operand_of(&node), .x = operand_of(node.src[0])};
  if (!is_f32_rows(sum.x)) return {};
  return sum;
}

Lowered lower_argsort(const ggml_tensor& node) {
  const Route route{.x = operand_of(node.src[0]),
                    .is_descending = node.op_params[0] == GGML_SORT_ORDER_DESC,
                    .order = operand_of(&node)};
  if (!is_f32_rows(route.x) || node.ne[0] > Route::kMostColumns) return {};
  return route;
}

bool asks_for_f32(const ggml_tensor& product) {
  return ggml_prec_get_src(&product, 1) == GGML_PREC_F32;
}

/// What a product's x is rounded to. The library rounds the weights to the same type.
ggml_type input_type_for(const ggml_tensor& node) {
  if (asks_for_f32(node)) return GGML_TYPE_F32;
  // bf16 has f32's range, and is finer than the 8 bits that ggml rounds x to. But f16 weights would
  // lose three bits in it. For them an f32 x, which needs no scaling, was 31% slower on the H100.
  return node.src[0]->type == GGML_TYPE_F16 ? GGML_TYPE_F16 : GGML_TYPE_BF16;
}

Lowered lower_product(const ggml_tensor& node) {
  const ggml_tensor& source = *node.src[0];
  const Operand y = operand_of(&node);
  const Operand x = operand_of(node.src[1]);
  const Operand experts = operand_of(node.src[2]);
  if (!is_real(x.type) || y.type != GGML_TYPE_F32 || !is_dense(y)) return {};
  if (experts && x.ne[1] != 1 && x.ne[1] != experts.ne[0]) return {};

  if (!experts && node.op_params[1] == GGML_HINT_SRC0_IS_HADAMARD && is_real_rows(x) &&
      x.ne[0] <= Heads::kMostColumns) {
    return Heads{.x = x, .hadamard = static_cast<int>(x.ne[0]), .y = y};
  }

  if (const std::optional<Matrix> matrix = as_matrix(source, experts ? 3 : 2)) {
    const std::int64_t tokens = experts ? x.ne[2] : x.rows();
    const bool pays = tokens > kFewTokens && is_worth_preparing(source) &&
                      (experts || ggml_is_quantized(source.type));
    if (matrix->prepared || pays || !is_cache_type(source.type)) {
      return Product{
          .parts = {*matrix}, .y = y, .x = x, .experts = experts, .x_type = input_type_for(node)};
    }
  }
  const Operand w = operand_of(&source);
  if (!is_cache_type(w.type) || !has_dense_rows(w)) return {};
  return StridedProduct{.y = y, .w = w, .x = x, .experts = experts, .is_exact = asks_for_f32(node)};
}

std::optional<attention::Type> attention_type(ggml_type type) {
  switch (type) {
    case GGML_TYPE_F32: return attention::Type::kF32;
    case GGML_TYPE_F16: return attention::Type::kF16;
    case GGML_TYPE_BF16: return attention::Type::kBf16;
    case GGML_TYPE_Q8_0: return attention::Type::kQ8_0;
    case GGML_TYPE_Q4_0: return attention::Type::kQ4_0;
    default: return {};
  }
}

Lowered lower_attention(const ggml_tensor& node) {
  // Without lists of cells, llama.cpp gives a mask over the whole cache.
  if (node.src[5] != nullptr) return {};
  const Attention step{.y = operand_of(&node),
                       .q = operand_of(node.src[0]),
                       .k = operand_of(node.src[1]),
                       .v = operand_of(node.src[2]),
                       .mask = operand_of(node.src[3]),
                       .sinks = operand_of(node.src[4]),
                       .scale = real_parameter(node, 0),
                       .max_bias = real_parameter(node, 1),
                       .softcap = real_parameter(node, 2)};
  Attention unplaced = step;
  for (Operand* operand : unplaced.inputs()) {
    if (*operand && (!attention_type(operand->type) || !has_dense_rows(*operand))) return {};
    operand->data = reinterpret_cast<std::byte*>(operand->offset);  // Shows its alignment.
  }
  if (step.k.ne[2] != step.v.ne[2] || attention::refusal(problem_of(unplaced))) return {};
  return step;
}

Lowered lower_operator(const ggml_tensor& node) {
  switch (node.op) {
    case GGML_OP_ADD: return lower_map(node, Function::kAdd);
    case GGML_OP_SUB: return lower_map(node, Function::kSubtract);
    case GGML_OP_MUL: return lower_map(node, Function::kMultiply);
    case GGML_OP_DIV: return lower_map(node, Function::kDivide);
    // Recurrent models clear their state with it. ggml aborts if a cache's device cannot write to
    // it.
    case GGML_OP_FILL: return lower_map(node, Function::kFill);
    case GGML_OP_SCALE: return lower_map(node, Function::kScale);
    case GGML_OP_CLAMP: return lower_map(node, Function::kClamp);
    case GGML_OP_SQR: return lower_map(node, Function::kSquare);
    case GGML_OP_SQRT: return lower_map(node, Function::kSquareRoot);
    case GGML_OP_UNARY: return lower_unary(node);
    case GGML_OP_GLU: return lower_glu(node);
    case GGML_OP_ADD_ID: return lower_add_id(node);
    case GGML_OP_CPY:
    case GGML_OP_CONT:
    case GGML_OP_DUP:
    case GGML_OP_REPEAT: return lower_copy(node);
    case GGML_OP_GET_ROWS: return lower_get_rows(node);
    case GGML_OP_SET_ROWS: return lower_set_rows(node);
    case GGML_OP_NORM:
    case GGML_OP_RMS_NORM: return lower_norm(node);
    case GGML_OP_ROPE: return lower_rope(node);
    case GGML_OP_SOFT_MAX: return lower_softmax(node);
    case GGML_OP_SUM_ROWS: return lower_sum_rows(node);
    case GGML_OP_ARGSORT: return lower_argsort(node);
    case GGML_OP_MUL_MAT:
    case GGML_OP_MUL_MAT_ID: return lower_product(node);
    case GGML_OP_FLASH_ATTN_EXT: return lower_attention(node);
    default: return {};
  }
}

/// Kernels count the rows of a grid, and the columns of a row, in 32 bits.
bool fits_grid(const ggml_tensor* tensor) {
  return tensor->ne[0] <= INT_MAX && tensor->ne[1] * tensor->ne[2] * tensor->ne[3] <= INT_MAX;
}

}  // namespace

bool is_worth_preparing(const ggml_tensor& tensor) {
  // A smaller dense matrix is a router, a LoRA factor or no matrix at all.
  constexpr int kLeastDenseExtent = 256;
  if (tensor.op != GGML_OP_NONE || tensor.view_src != nullptr || ggml_is_empty(&tensor))
    return false;
  // Only its name tells a KV cache from a weight when it is allocated, and it must not be padded.
  if (std::string_view(tensor.name).starts_with("cache_") || !as_matrix(tensor, 3)) return false;
  return ggml_is_quantized(tensor.type) ||
         std::min(tensor.ne[0], tensor.ne[1]) >= kLeastDenseExtent;
}

std::optional<Step> lower(const ggml_tensor& node) {
  const bool is_view = node.op == GGML_OP_NONE || node.op == GGML_OP_VIEW ||
                       node.op == GGML_OP_RESHAPE || node.op == GGML_OP_PERMUTE ||
                       node.op == GGML_OP_TRANSPOSE;
  if (is_view || ggml_is_empty(&node)) return Erased();
  if (node.op == GGML_OP_SET_ROWS && ggml_is_empty(node.src[0])) return Erased();
  for (const ggml_tensor* source : node.src) {
    // SET_ROWS names its whole target as a source, and its grid covers the new rows only.
    if (source == nullptr || (node.op == GGML_OP_SET_ROWS && source == node.src[2])) continue;
    if (ggml_is_empty(source) || !fits_grid(source)) return {};
  }
  if (node.op != GGML_OP_SET_ROWS && !fits_grid(&node)) return {};
  return lower_operator(node);
}

attention::Problem problem_of(const Attention& step) {
  const auto type_of = [](const Operand& operand) {
    return attention_type(operand.type).value_or(attention::Type::kF32);
  };
  const auto rows_of = [&](const Operand& operand) {
    return attention::Operand{.data = operand.data,
                              .type = type_of(operand),
                              .row_stride = operand.nb[1],
                              .head_stride = operand.nb[2],
                              .sequence_stride = operand.nb[3]};
  };
  attention::Problem problem{.sequences = static_cast<int>(step.q.ne[3]),
                             .tokens = static_cast<int>(step.q.ne[1]),
                             .cells = static_cast<int>(step.k.ne[1]),
                             .heads = static_cast<int>(step.q.ne[2]),
                             .kv_heads = static_cast<int>(step.k.ne[2]),
                             .key_size = static_cast<int>(step.k.ne[0]),
                             .value_size = static_cast<int>(step.v.ne[0]),
                             .q = rows_of(step.q),
                             .k = rows_of(step.k),
                             .v = rows_of(step.v),
                             .sinks = reinterpret_cast<const float*>(step.sinks.data),
                             .scale = step.scale,
                             .softcap = step.softcap,
                             .max_bias = step.max_bias,
                             .out = step.y.data,
                             .out_type = type_of(step.y),
                             .rotates_output = step.rotates_output};
  if (step.mask) {
    problem.mask = {.data = step.mask.data,
                    .heads = static_cast<int>(step.mask.ne[2]),
                    .sequences = static_cast<int>(step.mask.ne[3]),
                    .token_stride = step.mask.nb[1],
                    .head_stride = step.mask.nb[2],
                    .sequence_stride = step.mask.nb[3]};
  }
  return problem;
}

}  // namespace subtile::ggml::cuda
