#include "ggml/cpu/operators.hpp"

#include <ggml-impl.h>

#include <algorithm>
#include <cstdint>
#include <initializer_list>
#include <utility>

#include <subtile/matmul.hpp>

#include "ggml/cpu/buffer.hpp"
#include "ggml/cpu/matrix.hpp"
#include "ggml/types.hpp"

namespace subtile::ggml::cpu {
namespace {

/// A prepared matrix has no rows or columns to point into, so a view must be of all of it.
bool is_whole_matrix(const ggml_tensor& tensor) {
  const ggml_tensor& owner = owner_of(tensor);
  return is_preparable(tensor) && tensor.type == owner.type && tensor.ne[0] == owner.ne[0] &&
         tensor.ne[1] == owner.ne[1] && ggml_nelements(&tensor) == ggml_nelements(&owner);
}

bool is_stack(const ggml_tensor& tensor) { return tensor.ne[2] * tensor.ne[3] > 1; }

bool is_real(const ggml_tensor& tensor) {
  return tensor.type == GGML_TYPE_F32 || tensor.type == GGML_TYPE_F16 ||
         tensor.type == GGML_TYPE_BF16;
}

/// Some dimensions of a tensor of plain numbers, given slowest first. The rest have an extent of 1.
Tensor view_of(const ggml_tensor& tensor, std::initializer_list<int> dimensions) {
  const Format& format = known_format(tensor.type);
  Extents shape;
  shape.reserve(dimensions.size());
  for (const int dimension : dimensions) shape.push_back(tensor.ne[dimension]);
  if (ggml_is_contiguous(&tensor)) return view(tensor.data, std::move(shape), format);

  const std::size_t size = ggml_type_size(tensor.type);
  Extents strides;
  for (const int dimension : dimensions) strides.push_back(tensor.nb[dimension] / size);
  const auto span = static_cast<std::int64_t>(ggml_nbytes(&tensor) / size);
  return view(tensor.data, {span}, format).strided(std::move(shape), std::move(strides));
}

/// ggml rounds x to 8 bits for quantised weights. A graph can ask for more.
Activations activations_of(const ggml_tensor& node) {
  const ggml_prec least = ggml_prec_get_src(&node, 1);
  const bool may_quantize = least == GGML_PREC_UNDEFINED || least >= GGML_PREC_Q8;
  return may_quantize && ggml_is_quantized(node.src[0]->type) ? Activations::kInt8
                                                              : Activations::kExact;
}

/// For each row of x, the matrix of a stack that ggml broadcasts to it.
Tensor broadcast_indices(const ggml_tensor& stack, const ggml_tensor& x) {
  Tensor indices = empty({x.ne[3], x.ne[2], x.ne[1]}, known_format(GGML_TYPE_I64));
  auto* next = static_cast<std::int64_t*>(indices.data());
  for (std::int64_t outer = 0; outer < x.ne[3]; ++outer) {
    for (std::int64_t inner = 0; inner < x.ne[2]; ++inner) {
      const std::int64_t matrix =
          outer / (x.ne[3] / stack.ne[3]) * stack.ne[2] + inner / (x.ne[2] / stack.ne[2]);
      next = std::fill_n(next, x.ne[1], matrix);
    }
  }
  return indices;
}

void multiply(const ggml_tensor& node) {
  const ggml_tensor& matrix = *node.src[0];
  const ggml_tensor& x = *node.src[1];
  MatmulOptions options{.activations = activations_of(node)};
  if (is_stack(matrix)) options.experts = broadcast_indices(matrix, x);
  matmul(view_of(x, {3, 2, 1, 0}), weights_of(matrix), view_of(node, {3, 2, 1, 0}), options);
}

/// x has a row for each token, or one for each of a token's experts.
void multiply_experts(const ggml_tensor& node) {
  const ggml_tensor& x = *node.src[1];
  matmul(x.ne[1] == 1 ? view_of(x, {2, 0}) : view_of(x, {2, 1, 0}), weights_of(*node.src[0]),
         view_of(node, {2, 1, 0}),
         {.activations = activations_of(node), .experts = dense(view_of(*node.src[2], {1, 0}))});
}

void gather(const ggml_tensor& node) {
  gather_rows(weights_of(*node.src[0]), dense(view_of(*node.src[1], {0})), view_of(node, {1, 0}));
}

}  // namespace

bool can_run(const ggml_tensor& node) {
  if (node.op != GGML_OP_MUL_MAT && node.op != GGML_OP_MUL_MAT_ID && node.op != GGML_OP_GET_ROWS) {
    return false;
  }
  const ggml_tensor& matrix = *node.src[0];
  const ggml_tensor& x = *node.src[1];
  if (!is_whole_matrix(matrix) || node.type != GGML_TYPE_F32 || !ggml_is_contiguous(&node)) {
    return false;
  }
  if (node.op == GGML_OP_GET_ROWS) return !is_stack(matrix);
  if (node.op == GGML_OP_MUL_MAT_ID) {
    return is_real(x) && is_stack(matrix) && (x.ne[1] == 1 || x.ne[1] == node.src[2]->ne[0]);
  }
  // ggml has a fast transform for a matrix that is marked as Hadamard's.
  return is_real(x) && ggml_get_op_params_i32(&node, 1) == GGML_HINT_NONE;
}

void run(const ggml_tensor& node) {
  if (node.op == GGML_OP_MUL_MAT) return multiply(node);
  if (node.op == GGML_OP_MUL_MAT_ID) return multiply_experts(node);
  gather(node);
}

}  // namespace subtile::ggml::cpu
