#pragma once

// ggml's FLASH_ATTN_EXT, described without ggml. For each sequence, token and head:
//
//     score[cell] = softcap * tanh(scale * q . k[cell] / softcap) + slope * mask[token][cell]
//     out         = sum of softmax(score and the head's sink)[cell] * v[cell]
//
// A query whose cells are all masked gives zeros. A cell that is masked for every query of its
// sequence may hold any bits.

#include <cstdint>

namespace subtile::attention {

enum class Type { kF32, kF16, kBf16, kQ8_0, kQ4_0 };

/// llama.cpp rotates the values of a packed cache in runs of this many elements, so that they
/// quantise better, and rotates the output back.
inline constexpr int kRotationSize = 64;

/// Q, K or V as [sequence][head][row][element], where a row is a token of Q or a cell of the cache.
/// Strides are in bytes. A packed cache is read in aligned chunks of 16 bytes, so its allocation
/// must start and end on such a boundary.
struct Operand {
  const void* data = nullptr;
  Type type = Type::kF16;
  std::int64_t row_stride = 0;
  std::int64_t head_stride = 0;
  std::int64_t sequence_stride = 0;
};

/// f16 values as [sequence][head][token][cell], with strides in bytes. Minus infinity hides a cell.
/// Head h reads the mask's head `h % heads`, and sequences repeat in the same way.
struct Mask {
  const void* data = nullptr;
  int heads = 0;  ///< 0 if there is no mask.
  int sequences = 1;
  std::int64_t token_stride = 0;
  std::int64_t head_stride = 0;
  std::int64_t sequence_stride = 0;
};

struct Problem {
  int sequences = 1;
  int tokens = 0;  ///< The queries of one head of one sequence.
  int cells = 0;   ///< The keys and values of one head of one sequence.
  int heads = 0;
  int kv_heads = 0;    ///< Head h reads the cache's head `h / (heads / kv_heads)`.
  int key_size = 0;    ///< The elements in a row of Q and of K.
  int value_size = 0;  ///< The elements in a row of V and of the output.
  Operand q;
  Operand k;
  Operand v;
  Mask mask;
  const float* sinks = nullptr;  ///< One logit for each head, or null.
  float scale = 1;
  float softcap = 0;   ///< 0 leaves the scores uncapped.
  float max_bias = 0;  ///< ALiBi's, from which each head's slope follows. 0 makes all slopes 1.
  /// Dense [sequence][token][head][element], in f32, f16 or bf16.
  void* out = nullptr;
  Type out_type = Type::kF32;
  /// Whether each `kRotationSize` elements of the output get an orthonormal Walsh-Hadamard
  /// transform.
  bool rotates_output = false;
};

/// Why the kernels cannot run `problem`, or null if they can. Pointers count only for their
/// alignment, so they may be null.
const char* refusal(const Problem& problem);

}  // namespace subtile::attention
