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

class GatheringLowering final : public Lowering {
 public:
  GatheringLowering(LoweredMatrix matrix, std::vector<std::int32_t> group_sources,
                    std::int64_t source_groups, RowReader read_row)
      : Lowering(std::move(matrix)),
        group_sources_(std::move(group_sources)),
        source_groups_(source_groups),
        read_row_(std::move(read_row)) {}

  void lower_row(std::int64_t row, LoweredRow& target) const override {
    const bool has_zero_points = matrix().encoding.offsets == Offsets::kZeroPoints;
    // A hole, whose source is −1, reads the zero in front of the codes.
    std::vector<std::uint8_t> codes(1 + matrix().source_columns);
    std::vector<float> scales(source_groups_);
    std::vector<float> zero_points(has_zero_points ? source_groups_ : 0);
    read_row_(row, {std::span(codes).subspan(1), scales, zero_points});

    std::ranges::transform(matrix().column_sources, target.codes.data(),
                           [first = &codes[1]](std::int32_t source) { return first[source]; });
    for (std::size_t group = 0; group < group_sources_.size(); ++group) {
      target.scales[group] = scales[group_sources_[group]];
      if (has_zero_points) target.offsets[group] = zero_points[group_sources_[group]];
    }
  }

 private:
  std::vector<std::int32_t> group_sources_;
  std::int64_t source_groups_;
  RowReader read_row_;
};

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

std::unique_ptr<Lowering> lower_groups(Encoding encoding, const PackedMatrix& matrix, Groups groups,
                                       std::span<const std::int32_t> indices, RowReader read_row) {
  const std::int64_t columns = matrix.columns;
  if (columns > kMostColumns) {
    fail("rows of {} grouped weights cannot be prepared; the limit is {}", columns, kMostColumns);
  }
  const bool has_zero_points = encoding.offsets == Offsets::kZeroPoints;
  const bool is_one_group = groups.count == 1;
  const bool has_factors = is_one_group && !has_zero_points;
  if (has_factors) {
    encoding.scales = Scales::kNone;
    encoding.has_factors = true;
  } else {
    encoding.group = round_up(groups.size, is_one_group ? kSuperblock : kSmallestGroup);
  }

  if (is_one_group || (groups.size == encoding.group && are_in_order(indices, groups.size))) {
    auto lower_row = [=, read = std::move(read_row)](std::int64_t row, LoweredRow& target) {
      read(row, {std::span(target.codes).first(columns),
                 has_factors ? std::span(&target.factor, 1)
                             : std::span(target.scales).first(groups.count),
                 std::span(target.offsets).first(has_zero_points ? groups.count : 0)});
    };
    return make_lowering(lowered_in_order(encoding, matrix), std::move(lower_row));
  }

  Sources sources = arrange(columns, groups, indices, encoding.group);
  const std::int64_t lowered_columns = std::ssize(sources.columns);
  return std::make_unique<GatheringLowering>(
      LoweredMatrix{encoding, matrix.rows, lowered_columns, columns, std::move(sources.columns)},
      std::move(sources.groups), groups.count, std::move(read_row));
}

}  // namespace subtile
