#include "formats/groups.hpp"

#include <algorithm>

#include "base/arithmetic.hpp"
#include "base/fail.hpp"
#include "formats/families.hpp"

namespace subtile {
namespace {

// Padded, it still fits the 32 bits of `Encoding::group` and of a column's source.
constexpr std::int64_t kMostColumns = std::int64_t{1} << 26;

/// For each lowered column and group, the one that it comes from.
struct Sources {
  std::vector<std::int32_t> columns;
  std::vector<std::int32_t> groups;
};

// A group takes as many runs as its columns need: with indices, that may be none or several.
Sources arrange(std::int64_t columns, Groups groups, std::span<const std::int32_t> indices,
                int run) {
  const auto group_of = [&](std::int64_t column) {
    return indices.empty() ? column / groups.size : indices[column];
  };
  std::vector<std::int64_t> members(groups.count);
  for (std::int64_t column = 0; column < columns; ++column) ++members[group_of(column)];

  Sources sources;
  std::vector<std::int64_t> next_place(groups.count);
  std::int64_t end = 0;
  for (std::int32_t group = 0; group < groups.count; ++group) {
    if (members[group] == 0) continue;
    next_place[group] = std::ssize(sources.groups) * run;
    end = next_place[group] + members[group];
    sources.groups.insert(sources.groups.end(), divide_up(members[group], run), group);
  }
  sources.columns.assign(end, -1);
  for (std::int32_t column = 0; column < columns; ++column) {
    sources.columns[next_place[group_of(column)]++] = column;
  }
  return sources;
}

}  // namespace

Groups::Groups(std::int64_t group, std::int64_t columns)
    : size(std::max<std::int64_t>(group > 0 ? std::min(group, columns) : columns, 1)),
      count(group > 0 ? divide_up(columns, size) : 1) {}

bool are_in_order(std::span<const std::int32_t> indices, std::int64_t size) {
  for (std::int64_t column = 0; column < std::ssize(indices); ++column) {
    if (indices[column] != column / size) return false;
  }
  return true;
}

StoredForm grouped_form(Encoding encoding, const PackedMatrix& matrix, Groups groups,
                        std::span<const std::int32_t> indices, StoredPlaces places) {
  const std::int64_t columns = matrix.columns;
  if (columns > kMostColumns) {
    fail("rows of {} grouped weights cannot be prepared; the limit is {}", columns, kMostColumns);
  }
  const bool is_one_group = groups.count == 1;
  places.is_scale_a_factor = is_one_group && encoding.offsets != Offsets::kZeroPoints;
  if (places.is_scale_a_factor) {
    encoding.scales = Scales::kNone;
    encoding.has_factors = true;
  } else {
    encoding.group = round_up(groups.size, is_one_group ? kSuperblock : kSmallestGroup);
  }

  if (is_one_group || (groups.size == encoding.group && are_in_order(indices, groups.size))) {
    return {lowered_in_order(encoding, matrix), places};
  }

  Sources sources = arrange(columns, groups, indices, encoding.group);
  LoweredMatrix lowered{encoding, matrix.rows, std::ssize(sources.columns), columns,
                        sources.columns};
  return {std::move(lowered), places, std::move(sources.columns), std::move(sources.groups)};
}

}  // namespace subtile
