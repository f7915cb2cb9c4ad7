#pragma once

// What `bench_cuda_plans` times and `bench_cuda_fit` reads back.

#include <cstdint>
#include <sstream>
#include <string>
#include <vector>

#include "ops/prepare/weights.hpp"

namespace subtile {

inline std::vector<std::string> split_at_commas(const std::string& text) {
  std::vector<std::string> items;
  std::istringstream stream(text);
  for (std::string item; std::getline(stream, item, ',');) items.push_back(item);
  return items;
}

/// The first fields of a line. The plan, its estimate, its microseconds and the card's GB/s follow.
struct SweepCase {
  static constexpr int kExperts = 128;
  static constexpr int kTop = 8;

  std::string format;
  std::string input;
  std::int64_t n = 0;
  std::int64_t k = 0;
  std::int64_t m = 0;
  std::string kind;

  bool has_residual() const { return kind == "o" || kind == "down"; }

  Problem problem() const {
    Problem result{.m = m,
                   .input = real_type(input, "x"),
                   .overlap = kind != "no-overlap" && kind != "sm80",
                   .is_transposed = kind == "transposed"};
    if (kind == "gate" || kind == "gate-up") {
      result.gate = Gate::kSilu;
      result.is_in_layer = true;
    } else if (kind == "qkv" || has_residual()) {
      result.is_in_layer = true;
    } else if (kind == "experts" || kind == "expert-sum") {
      result.m *= kTop;
      result.stack = {kExperts, n};
      if (kind == "expert-sum") result.top_k = kTop;
    } else if (kind == "int8" || kind == "fp8") {
      result.activations = kind == "fp8" ? Activations::kFp8 : Activations::kInt8;
    } else if (kind != "plain" && result.overlap && !result.is_transposed) {
      throw Error(
          "the kind is plain, no-overlap, sm80, gate, experts, expert-sum, int8, fp8 or "
          "transposed, not " +
          kind);
    }
    return result;
  }

  friend bool operator==(const SweepCase&, const SweepCase&) = default;
};

}  // namespace subtile
