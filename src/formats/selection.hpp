#pragma once

// Lowerings that take some of another's rows or columns, and change no value. Each borrows its
// source.

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "formats/lowering.hpp"
#include "formats/stored_form.hpp"

namespace subtile {

struct RowSource {
  const Lowering* lowering;
  std::int64_t row;
};

/// `rows` rows, each from where `source` says. All the sources differ from `like` only in their
/// rows.
std::unique_ptr<Lowering> select_rows(LoweredMatrix like, std::int64_t rows,
                                      std::function<RowSource(std::int64_t)> source);

/// Some columns of a lowered matrix, with the source's column, group and superblock for each of its
/// own. A column of −1 has a code of zero. It is a hole, as is any column that is only there to
/// keep a codeword whole.
struct ColumnSelection {
  LoweredMatrix matrix;
  std::vector<std::int64_t> columns;
  std::vector<std::int64_t> groups;
  std::int64_t first_superblock;
};

/// The columns of x from `start` up to `stop`, of which there is at least one.
ColumnSelection select_columns(const LoweredMatrix& whole, std::int64_t start, std::int64_t stop);

/// The same of a lowering.
std::unique_ptr<Lowering> select_columns(const Lowering& source, std::int64_t start,
                                         std::int64_t stop);

/// The same of a form. Blocks can only lose columns and not move them, so there may be none.
std::optional<StoredForm> select_columns(const StoredForm& source, std::int64_t start,
                                         std::int64_t stop);

}  // namespace subtile
