#include "formats/selection.hpp"

#include <algorithm>
#include <cstring>
#include <iterator>
#include <ranges>
#include <utility>
#include <vector>

#include "base/arithmetic.hpp"
#include "formats/codebook.hpp"
#include "formats/families.hpp"

namespace subtile {
namespace {

constexpr std::int64_t kHole = -1;

/// The source's lowered column, group and superblock for each of the selection's.
struct Picks {
  int group;
  std::vector<std::int64_t> columns;
  std::vector<std::int64_t> groups;
  std::int64_t first_superblock = 0;
};

/// All from the start of the first wanted column's group to the last wanted column.
Picks pick_span(const Encoding& encoding, const std::vector<std::int64_t>& wanted) {
  const int unit = encoding.has_two_levels() ? kSuperblock : encoding.group;
  const bool has_one_group = encoding.scales == Scales::kNone ||
                             wanted.front() / encoding.group == wanted.back() / encoding.group;
  const std::int64_t first =
      has_one_group && !encoding.has_two_levels() ? wanted.front() : wanted.front() / unit * unit;
  Picks picks{.group = encoding.group, .first_superblock = first / kSuperblock};
  picks.columns.assign(wanted.back() + 1 - first, kHole);
  for (const std::int64_t column : wanted) picks.columns[column - first] = column;
  for (std::int64_t column = first; column <= wanted.back(); column += encoding.group) {
    picks.groups.push_back(column / encoding.group);
  }
  return picks;
}

/// What is wanted of each group, in as many groups of a new size as that takes. Under act-order a
/// range of x has a few columns in every group, so its span would be the whole matrix.
Picks pick_regrouped(const Encoding& encoding, const std::vector<std::int64_t>& wanted, int group) {
  Picks picks{.group = group};
  for (const std::int64_t column : wanted) {
    if (picks.columns.size() % group == 0 || picks.groups.back() != column / encoding.group) {
      picks.columns.resize(picks.groups.size() * group, kHole);
      picks.groups.push_back(column / encoding.group);
    }
    picks.columns.push_back(column);
  }
  return picks;
}

Picks pick_smallest(const LoweredMatrix& matrix, const std::vector<std::int64_t>& wanted) {
  const Encoding& encoding = matrix.encoding;
  Picks best = pick_span(encoding, wanted);
  if (encoding.has_two_levels() || matrix.column_sources.empty()) return best;
  const auto bits = [&](const Picks& picks) {
    constexpr int kUsualTermBits = 24;
    return picks.columns.size() * encoding.bits + picks.groups.size() * kUsualTermBits;
  };
  for (int group = kSmallestGroup; group <= encoding.group; group *= 2) {
    Picks picks = pick_regrouped(encoding, wanted, group);
    if (bits(picks) < bits(best)) best = std::move(picks);
  }
  return best;
}

}  // namespace

ColumnSelection select_columns(const LoweredMatrix& whole, std::int64_t start, std::int64_t stop) {
  const auto column_of_x = [&](std::int64_t column) -> std::int64_t {
    return whole.column_sources.empty() ? column : whole.column_sources[column];
  };
  const auto is_inside = [&](std::int64_t column) {
    return column != kHole && column_of_x(column) >= start && column_of_x(column) < stop;
  };
  // A codeword is taken whole, and x counts as zero at those of its columns that are outside.
  const int unit = whole.encoding.values == Values::kCodebook ? kCodewordColumns : 1;
  std::vector<std::int64_t> wanted;
  for (std::int64_t first = 0; first < whole.columns; first += unit) {
    const auto columns = std::views::iota(first, first + unit);
    if (std::ranges::any_of(columns, is_inside))
      std::ranges::copy(columns, std::back_inserter(wanted));
  }
  Picks picks = pick_smallest(whole, wanted);

  LoweredMatrix matrix{whole.encoding, whole.rows, std::ssize(picks.columns), stop - start};
  matrix.encoding.group = picks.group;
  bool is_in_order = true;
  for (const std::int64_t column : picks.columns) {
    const std::int64_t from = is_inside(column) ? column_of_x(column) - start : kHole;
    is_in_order &= from == std::ssize(matrix.column_sources);
    matrix.column_sources.push_back(static_cast<std::int32_t>(from));
  }
  if (is_in_order) matrix.column_sources.clear();
  return {std::move(matrix), std::move(picks.columns), std::move(picks.groups),
          picks.first_superblock};
}

std::unique_ptr<Lowering> select_rows(LoweredMatrix like, std::int64_t rows,
                                      std::function<RowSource(std::int64_t)> source) {
  like.rows = rows;
  return make_lowering(std::move(like),
                       [source = std::move(source)](std::int64_t row, LoweredRow& target) {
                         const RowSource from = source(row);
                         from.lowering->lower_row(from.row, target);
                       });
}

std::unique_ptr<Lowering> select_columns(const Lowering& source, std::int64_t start,
                                         std::int64_t stop) {
  ColumnSelection selection = select_columns(source.matrix(), start, stop);
  LoweredMatrix matrix = std::move(selection.matrix);
  return make_lowering(std::move(matrix), [&source, picks = std::move(selection)](
                                              std::int64_t row, LoweredRow& target) {
    const Encoding& encoding = source.matrix().encoding;
    LoweredRow all(encoding, source.matrix().columns);
    source.lower_row(row, all);
    const int bytes = encoding.code_bytes();
    for (std::int64_t column = 0; column < std::ssize(picks.columns); ++column) {
      if (picks.columns[column] == kHole) continue;
      std::memcpy(&target.codes[column * bytes], &all.codes[picks.columns[column] * bytes], bytes);
    }
    for (std::size_t group = 0; group < picks.groups.size(); ++group) {
      target.scales[group] = all.scales[picks.groups[group]];
      target.offsets[group] = all.offsets[picks.groups[group]];
    }
    if (encoding.has_two_levels()) {
      const std::int64_t count = divide_up(std::ssize(picks.columns), kSuperblock);
      std::copy_n(&all.super_scales[picks.first_superblock], count, target.super_scales.begin());
      std::copy_n(&all.super_minimums[picks.first_superblock], count,
                  target.super_minimums.begin());
    }
    target.factor = all.factor;
  });
}

std::optional<StoredForm> select_columns(const StoredForm& source, std::int64_t start,
                                         std::int64_t stop) {
  ColumnSelection picks = select_columns(source.matrix, start, stop);
  if (source.places.block_type >= 0 && picks.columns.back() + 1 != std::ssize(picks.columns))
    return std::nullopt;
  const auto stored = [](const std::vector<std::int64_t>& picked,
                         const std::vector<std::int32_t>& sources) {
    std::vector<std::int32_t> places(picked.size());
    std::ranges::transform(picked, places.begin(), [&](std::int64_t index) {
      return index == kHole || sources.empty() ? index : sources[index];
    });
    return places;
  };
  return StoredForm{std::move(picks.matrix), source.places, stored(picks.columns, source.columns),
                    stored(picks.groups, source.groups)};
}

}  // namespace subtile
