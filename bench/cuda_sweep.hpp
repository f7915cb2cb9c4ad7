#pragma once

// What `bench_cuda_plans` times and `bench_cuda_fit` reads back.

#include <sstream>
#include <string>
#include <vector>

#include "cuda/card.hpp"
#include "ops/prepare/weights.hpp"

namespace subtile {

inline std::vector<std::string> split_at_commas(const std::string& text) {
  std::vector<std::string> items;
  std::istringstream stream(text);
  for (std::string item; std::getline(stream, item, ',');) items.push_back(item);
  return items;
}

/// The first fields of a line. The plan, its estimate and its microseconds follow.
struct SweepCase {
  static constexpr int kExperts = 128;
  static constexpr int kTop = 8;

  std::string format;
  std::string input;
  std::int64_t n = 0;
  std::int64_t k = 0;
  std::int64_t m = 0;
  std::string kind;

  /// The forward one, also for `transposed`.
  Problem problem() const {
    Problem result{.m = m, .input = real_type(input, "x")};
    if (kind == "gate") {
      result.gate = Gate::kSilu;
    } else if (kind == "experts") {
      result.m *= kTop;
      result.stack = {kExperts, n};
    } else if (kind != "plain" && kind != "mma" && kind != "transposed") {
      throw Error("the kind is plain, gate, experts, mma or transposed, not " + kind);
    }
    return result;
  }

  cuda::Card posed(cuda::Card card) const {
    if (kind == "mma") card.has_wgmma = false;
    return card;
  }

  friend bool operator==(const SweepCase&, const SweepCase&) = default;
};

}  // namespace subtile
