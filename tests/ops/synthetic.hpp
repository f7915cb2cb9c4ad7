#pragma once

// Matrices made directly in the lowered form. They reach the corners of `Encoding` that no named
// format does, and let a test choose every code and scale.

#include <cstdint>
#include <string>
#include <vector>

#include <subtile/tensor.hpp>

#include "formats/lowering.hpp"

namespace subtile::testing {

/// In place of a group's size: one scale for the whole row.
inline constexpr int kOneGroup = 0;

/// One kind of matrix that a back end must take.
struct Corner {
  Encoding encoding;
  /// Whether `column_sources` shuffles the columns and puts holes among them.
  bool is_gathered = false;
  /// Whether it is among the few that run where each encoding costs a compile.
  bool is_essential = false;

  /// Such as `int4-8/g128/f16`: the codes less their zero, the group, the scales, then any extras.
  std::string name() const;
};

/// Every width, kind of value, scale and offset, and every sort of group, each at least once.
const std::vector<Corner>& corners();

/// The usual 4-bit weights: 8 for zero, and an f16 scale for every 128.
const Corner& common_corner();

enum class Fill {
  kOrdinary,  ///< Bell-shaped or uniform weights, of about the size that models have.
  kExact,     ///< Small whole numbers or eighths, which no type of x rounds.
  kTiny,      ///< Scales as small as their type holds, or far below f16's range.
  kHuge,      ///< The same at the other end.
  kMixed,     ///< Both in each row.
};

struct Synthetic {
  std::string name;
  LoweredMatrix matrix;
  /// They repeat if the matrix has more.
  std::vector<LoweredRow> rows;
  /// For each column of x, whether `Fill::kMixed` gave it the huge weights.
  std::vector<bool> is_huge;

  /// A tensor on the CPU, whose format's decoder is the formula of `Encoding`.
  Tensor tensor() const;
};

/// An `[n, k]` matrix, the same for the same arguments.
Synthetic synthesize(const Corner& corner, std::int64_t n, std::int64_t k, Fill fill);

}  // namespace subtile::testing
