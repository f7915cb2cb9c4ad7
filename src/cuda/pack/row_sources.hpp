#pragma once

// Lowers pack blocks from rows that have no stored form: those of prepared weights, for `slice` and
// `join`, and those that the host has lowered. A row is read value by value, through
//
//     code(column)   group(index)   superblock(index)   factor()

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "cuda/layout/weight_at.hpp"
#include "cuda/pack/pack_block.hpp"
#include "formats/lowering.hpp"

namespace subtile::cuda {

/// A group's s and its z or m, or a superblock's d and dmin.
struct ScaleAndOffset {
  float scale;
  float offset;
};

/// One row of a prepared matrix.
struct PreparedRow {
  /// The arrays from its row of tiles on, and its place there.
  WeightArrays tile_row;
  int row;
};

/// Reads the values that a `PreparedRow` was packed from. `group_size` is its encoding's group.
struct PreparedRowReader {
  const Layout& layout;
  int group_size;
  PreparedRow from;

  SUBTILE_HOST_DEVICE std::uint32_t code(int column) const {
    return code_at(layout, view(column), from.row, column % Tile::kC);
  }

  SUBTILE_HOST_DEVICE ScaleAndOffset group(int index) const {
    const int column = index * group_size;
    const std::byte* const tile = view(column).tile;
    const int at = layout.param_index(even_row(), column % Tile::kC / layout.group());
    const GroupParams params = load_stored_params(layout, tile, at);
    const bool has_zero_points = layout.offsets == Offsets::kZeroPoints;
    return {own(params.scale),
            own(has_zero_points ? load_row_pair<std::uint8_t>(tile + layout.offsets_start, at)
                                : params.offset)};
  }

  SUBTILE_HOST_DEVICE ScaleAndOffset superblock(int index) const {
    const std::byte* const stored = view(index * kSuperblock).superblock;
    const bool has_minimums = layout.offsets == Offsets::kMinimums;
    return {own(load_row_pair<half_t>(stored, even_row())),
            has_minimums ? own(load_row_pair<half_t>(stored, Tile::kH + even_row())) : 0};
  }

  SUBTILE_HOST_DEVICE float factor() const {
    return from.tile_row.factors != nullptr ? from.tile_row.factors[from.row] : 1;
  }

 private:
  SUBTILE_HOST_DEVICE int even_row() const { return from.row & ~1; }
  SUBTILE_HOST_DEVICE float own(const RowPair& pair) const {
    return from.row % 2 == 0 ? pair[0] : pair[1];
  }
  SUBTILE_HOST_DEVICE TileView view(int column) const {
    const int tile = column / Tile::kC;
    return layout.view(from.tile_row.tiles + layout.load_start(tile), tile);
  }
};

/// Rows of prepared matrices of one encoding, or some of their columns.
struct PreparedRows {
  Layout layout;
  int group_size;
  const PreparedRow* rows;
  /// As in `ColumnSelection`. Null where all keep their places.
  const std::int32_t* columns = nullptr;
  const std::int32_t* groups = nullptr;
  int first_superblock = 0;

  struct Reader {
    const PreparedRows& all;
    PreparedRowReader whole;

    SUBTILE_HOST_DEVICE std::uint32_t code(int column) const {
      if (all.columns != nullptr) column = all.columns[column];
      return column < 0 ? 0 : whole.code(column);
    }
    SUBTILE_HOST_DEVICE ScaleAndOffset group(int index) const {
      return whole.group(all.groups != nullptr ? all.groups[index] : index);
    }
    SUBTILE_HOST_DEVICE ScaleAndOffset superblock(int index) const {
      return whole.superblock(all.first_superblock + index);
    }
    SUBTILE_HOST_DEVICE float factor() const { return whole.factor(); }
  };

  SUBTILE_HOST_DEVICE Reader read(int row) const {
    return {*this, {layout, group_size, rows[row]}};
  }
};

/// `LoweredRow`s from `first_row` on, each copied into one record:
///
///     factor | a `ScaleAndOffset` for each superblock, then for each group | codes
struct LoweredRows {
  explicit LoweredRows(const LoweredMatrix& matrix)
      : code_bytes(matrix.encoding.code_bytes()),
        superblocks(static_cast<int>(divide_up(matrix.columns, kSuperblock))),
        groups(static_cast<int>(divide_up(matrix.columns, matrix.encoding.group))),
        row_bytes(round_up(codes_start() + matrix.columns * code_bytes, 4)) {}

  void write(const LoweredRow& row, std::int64_t columns, std::byte* record) const {
    std::memcpy(record, &row.factor, sizeof(float));
    auto* pair = reinterpret_cast<ScaleAndOffset*>(record + sizeof(float));
    for (int i = 0; i < superblocks; ++i) *pair++ = {row.super_scales[i], row.super_minimums[i]};
    for (int i = 0; i < groups; ++i) *pair++ = {row.scales[i], row.offsets[i]};
    std::memcpy(record + codes_start(), row.codes.data(), columns * code_bytes);
  }

  struct Reader {
    const LoweredRows& all;
    const std::byte* record;

    SUBTILE_HOST_DEVICE std::uint32_t code(int column) const {
      const std::byte* const codes = record + all.codes_start();
      if (all.code_bytes == 4) return reinterpret_cast<const std::uint32_t*>(codes)[column];
      if (all.code_bytes == 2) return reinterpret_cast<const std::uint16_t*>(codes)[column];
      return static_cast<std::uint32_t>(codes[column]);
    }
    SUBTILE_HOST_DEVICE ScaleAndOffset group(int index) const {
      return superblock(all.superblocks + index);
    }
    SUBTILE_HOST_DEVICE ScaleAndOffset superblock(int index) const {
      return reinterpret_cast<const ScaleAndOffset*>(record + sizeof(float))[index];
    }
    SUBTILE_HOST_DEVICE float factor() const { return *reinterpret_cast<const float*>(record); }
  };

  SUBTILE_HOST_DEVICE Reader read(int row) const {
    return {*this, records + (row - first_row) * row_bytes};
  }
  SUBTILE_HOST_DEVICE std::int64_t codes_start() const {
    return sizeof(float) + (superblocks + groups) * sizeof(ScaleAndOffset);
  }

  int code_bytes;
  int superblocks;
  int groups;
  std::int64_t row_bytes;
  const std::byte* records = nullptr;
  int first_row = 0;
};

/// The source of pack blocks for `PreparedRows` or `LoweredRows`.
template <class Rows>
struct RowsSource {
  Rows rows;

  SUBTILE_HOST_DEVICE static int group(const PackingJob& job) {
    return job.geometry.layout.group();
  }
  static int scratch_bytes() { return 0; }

  template <class Threads>
  SUBTILE_HOST_DEVICE void lower(const SharedBlock& block, const Threads& threads) const {
    const Encoding& encoding = block.job.encoding;
    threads.each(PackBlock::kH, [&](int row) {
      BlockRow& params = block.params(row) = {};
      if (row >= block.rows) return;
      const auto reader = rows.read(block.first_row + row);
      params.factor = reader.factor();
      if (!encoding.has_two_levels()) return;
      const ScaleAndOffset both = reader.superblock(block.first_column / kSuperblock);
      params.super_scale = both.scale;
      params.super_minimum = encoding.offsets == Offsets::kMinimums ? both.offset : 0;
    });

    const int width = encoding.code_bytes();
    const int groups = divide_up(block.job.geometry.columns, encoding.group);
    threads.each(PackBlock::kH * PackBlock::kC, [&](int index) {
      const int row = index / PackBlock::kC;
      const int column = index % PackBlock::kC;
      std::uint32_t code = 0;
      if (row < block.rows) {
        const auto reader = rows.read(block.first_row + row);
        if (column < block.columns) code = reader.code(block.first_column + column);
        const int source = (block.first_column + column) / encoding.group;
        if (encoding.scales != Scales::kNone && column % block.group == 0 && source < groups) {
          const ScaleAndOffset both = reader.group(source);
          block.params(row).scales[column / block.group] = both.scale;
          block.params(row).offsets[column / block.group] = both.offset;
        }
      }
      for (int byte = 0; byte < width; ++byte)
        block.codes(row)[column * width + byte] = code >> 8 * byte;
    });
  }
};

}  // namespace subtile::cuda
