#pragma once

// Inputs for attention, and its result in double precision. Q, K and V hold values that f16 and
// bf16 both keep exactly, so that the weights are all that a kernel rounds before the output.

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <limits>
#include <random>
#include <vector>

#include "attention/problem.hpp"
#include "subtile/core/narrow_float.hpp"

namespace subtile::attention {

enum class Masking {
  kNone,
  kCausal,       ///< The last 37 cells are padding.
  kWindow,       ///< Causal, and only 70 cells back.
  kInterleaved,  ///< Each token sees every `tokens`-th cell, as sequences do that share a cache.
  kBiased,       ///< Random values, hidden runs of cells, and a token that sees nothing.
};

struct Case {
  int sequences = 1;
  int tokens = 1;
  int cells = 300;
  int heads = 8;
  int kv_heads = 2;
  int key_size = 128;
  int value_size = key_size;
  Type q = Type::kF32;
  Type k = Type::kF16;
  Type v = k;
  Type out = Type::kF32;
  Masking masking = Masking::kCausal;
  int mask_heads = 1;
  int mask_sequences = sequences;
  bool has_sinks = false;
  float scale = 1 / std::sqrt(static_cast<float>(key_size));
  float softcap = 0;
  float max_bias = 0;
  float q_factor = 1;  ///< A power of two.
  bool rotates_output = false;
};

/// Rows of one type as [sequence][row][head], which is how llama.cpp lays out Q and its cache.
class Rows {
 public:
  Rows(Type type, int sequences, int rows, int heads, int size, float factor, std::mt19937& random)
      : type_(type), rows_(rows), heads_(heads), size_(size) {
    const auto integer = [&](int low, int high) {
      return std::uniform_int_distribution<int>(low, high)(random);
    };
    const int count = sequences * rows * heads * size;
    while (static_cast<int>(values_.size()) < count) {
      if (type != Type::kQ8_0 && type != Type::kQ4_0) {
        const float value = integer(-127, 127) * factor / 64;
        values_.push_back(value);
        if (type == Type::kF32) append(value);
        if (type == Type::kF16) append(half_t(value));
        if (type == Type::kBf16) append(bfloat16_t(value));
        continue;
      }
      const int limit = type == Type::kQ8_0 ? 128 : 8;
      const float scale = integer(-7, 7) / (2.0F * limit);
      append(half_t(scale));
      int codes[32];
      for (int& code : codes) {
        code = integer(-limit, limit - 1);
        values_.push_back(scale * code);
        if (type == Type::kQ8_0) append(static_cast<std::int8_t>(code));
      }
      for (int i = 0; i < 16 && type == Type::kQ4_0; ++i) {
        append(static_cast<std::uint8_t>((codes[i] + 8) | (codes[16 + i] + 8) << 4));
      }
    }
    row_bytes_ = static_cast<std::int64_t>(bytes.size()) / (count / size);
    bytes.resize((bytes.size() + 15) / 16 * 16);
  }

  const float* row(int sequence, int row, int head) const {
    return &values_[((sequence * rows_ + row) * heads_ + head) * size_];
  }

  /// Fills a row of every head with bits that are NaN in each type.
  void spoil(int sequence, int row) {
    std::memset(&bytes[(sequence * rows_ + row) * heads_ * row_bytes_], 0xff, heads_ * row_bytes_);
  }

  Operand operand(const void* data) const {
    return {data, type_, heads_ * row_bytes_, row_bytes_, rows_ * heads_ * row_bytes_};
  }

  std::vector<std::uint8_t> bytes;

 private:
  template <typename T>
  void append(T value) {
    bytes.resize(bytes.size() + sizeof(T));
    std::memcpy(&bytes[bytes.size() - sizeof(T)], &value, sizeof(T));
  }

  Type type_;
  int rows_;
  int heads_;
  int size_;
  std::int64_t row_bytes_;
  std::vector<float> values_;
};

class Inputs {
  Case c_;
  std::mt19937 random_;

 public:
  explicit Inputs(const Case& c)
      : c_(c),
        q(c.q, c.sequences, c.tokens, c.heads, c.key_size, 2 * c.q_factor, random_),
        k(c.k, c.sequences, c.cells, c.kv_heads, c.key_size, 1, random_),
        v(c.v, c.sequences, c.cells, c.kv_heads, c.value_size, 1, random_) {
    for (int head = 0; head < c.heads; ++head) sinks.push_back(uniform(-10, 10));
    for (int row = 0; row < c.mask_sequences * c.mask_heads * c.tokens; ++row) {
      for (int cell = 0; cell < c.cells; ++cell) mask.emplace_back(mask_value(row, cell));
    }
    for (int sequence = 0; sequence < c.sequences; ++sequence) {
      for (int cell = 0; cell < c.cells; ++cell) {
        bool is_seen = false;
        for (int i = 0; i < c.mask_heads * c.tokens; ++i) {
          is_seen |= bias(sequence, i / c.tokens, i % c.tokens, cell) != -kInfinity;
        }
        if (is_seen) continue;
        k.spoil(sequence, cell);
        v.spoil(sequence, cell);
      }
    }
  }

  /// A row of the output, and for each element the sum of the magnitudes of its terms.
  void attend(int sequence, int token, int head, double* out, double* magnitudes) const {
    const int kv_head = head / (c_.heads / c_.kv_heads);
    const float* const query = q.row(sequence, token, head);
    const double head_slope = slope(head);
    std::vector<double> scores(c_.cells);
    for (int cell = 0; cell < c_.cells; ++cell) {
      const float* const key = k.row(sequence, cell, kv_head);
      double score = 0;
      for (int i = 0; i < c_.key_size; ++i) score += double{query[i]} * key[i];
      score *= c_.scale;
      if (c_.softcap != 0) score = c_.softcap * std::tanh(score / c_.softcap);
      scores[cell] = score + head_slope * bias(sequence, head, token, cell);
    }
    const double largest = *std::max_element(scores.begin(), scores.end());
    if (largest == -kInfinity) return;
    double total = c_.has_sinks ? std::exp(sinks[head] - largest) : 0;
    for (const double score : scores) total += std::exp(score - largest);
    for (int cell = 0; cell < c_.cells; ++cell) {
      const double weight = std::exp(scores[cell] - largest) / total;
      const float* const value = v.row(sequence, cell, kv_head);
      for (int i = 0; i < c_.value_size; ++i) {
        out[i] += weight * value[i];
        magnitudes[i] += weight * std::abs(value[i]);
      }
    }
    for (int first = 0; c_.rotates_output && first < c_.value_size; first += kRotationSize) {
      rotate(out + first, magnitudes + first);
    }
  }

  Rows q;
  Rows k;
  Rows v;
  std::vector<half_t> mask;
  std::vector<float> sinks;

 private:
  static constexpr float kInfinity = std::numeric_limits<float>::infinity();

  /// Multiplies by Sylvester's Hadamard matrix, made orthonormal.
  static void rotate(double* values, double* magnitudes) {
    const double entry = 1 / std::sqrt(kRotationSize);
    std::vector<double> rotated(kRotationSize);
    double magnitude = 0;
    for (unsigned j = 0; j < kRotationSize; ++j) {
      for (unsigned i = 0; i < kRotationSize; ++i) {
        rotated[i] += (std::popcount(i & j) % 2 == 0 ? entry : -entry) * values[j];
      }
      magnitude += entry * magnitudes[j];
    }
    std::ranges::copy(rotated, values);
    std::fill_n(magnitudes, kRotationSize, magnitude);
  }

  float uniform(float low, float high) {
    return std::uniform_real_distribution<float>(low, high)(random_);
  }

  float mask_value(int row, int cell) {
    const int token = row % c_.tokens;
    const int matrix = row / c_.tokens;
    const int position = c_.cells - 37 - c_.tokens + token - 5 * matrix;
    bool is_seen = true;
    switch (c_.masking) {
      case Masking::kNone: break;
      case Masking::kCausal: is_seen = cell <= position; break;
      case Masking::kWindow: is_seen = cell <= position && cell > position - 70; break;
      case Masking::kInterleaved: is_seen = (cell + matrix) % (c_.tokens + 1) == token; break;
      case Masking::kBiased:
        is_seen = token != 2 && (cell + 9 * matrix) / 45 % 4 != 1 && uniform(0, 1) < 0.9F;
        return is_seen ? uniform(-3, 3) : -kInfinity;
    }
    return is_seen ? 0 : -kInfinity;
  }

  float bias(int sequence, int head, int token, int cell) const {
    const int matrix = sequence % c_.mask_sequences * c_.mask_heads + head % c_.mask_heads;
    return mask[(matrix * c_.tokens + token) * c_.cells + cell];
  }

  double slope(int head) const {
    const double series = std::exp2(std::floor(std::log2(c_.heads)));
    const double ratio = std::exp2(-c_.max_bias / series);
    return head < series ? std::pow(ratio, head + 1)
                         : std::pow(std::sqrt(ratio), 2 * (head - series) + 1);
  }
};

}  // namespace subtile::attention
