#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <span>

#include "base/arithmetic.hpp"
#include "cpu/layout.hpp"
#include "cpu/rows.hpp"
#include "runtime/backend.hpp"

namespace subtile::cpu {

/// The rows of y sorted by expert, so that an expert's weights are read once for all its rows.
class ExpertRows {
 public:
  /// The memory that a sort takes, in whole cache lines.
  static std::int64_t bytes(std::int64_t experts, std::int64_t m) {
    return round_up((experts + 2 + m) * std::int64_t{sizeof(std::int64_t)}, kCacheLine);
  }

  /// `memory` may already hold the sort of an earlier product with the same indices.
  ExpertRows(std::int64_t experts, std::byte* memory)
      : experts_(experts),
        starts_(reinterpret_cast<std::int64_t*>(memory)),
        rows_(starts_ + experts + 2) {}

  void sort(const Operands& operands, std::int64_t m) {
    const auto expert_of = [&](std::int64_t row) {
      const std::int64_t expert = read_index(*operands.experts, operands.expert_bytes, row);
      return expert >= 0 && expert < experts_ ? expert : experts_;
    };
    // A counting sort. Each entry is first its expert's end, and filling moves it to the start.
    std::fill(starts_, rows_, 0);
    for (std::int64_t row = 0; row < m; ++row) ++starts_[expert_of(row)];
    std::partial_sum(starts_, rows_, starts_);
    for (std::int64_t row = m - 1; row >= 0; --row) rows_[--starts_[expert_of(row)]] = row;
  }

  /// In rising order. The expert after the last has the rows whose index is out of range.
  std::span<const std::int64_t> of(std::int64_t expert) const {
    return {rows_ + starts_[expert], rows_ + starts_[expert + 1]};
  }

 private:
  std::int64_t experts_;
  std::int64_t* starts_;
  std::int64_t* rows_;
};

}  // namespace subtile::cpu
