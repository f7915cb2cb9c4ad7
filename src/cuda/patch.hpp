#pragma once

// The first half of the kernel that prepares weights: a team of threads lowers a patch, which is
// one superblock of a row of tiles, into shared memory. Like the second half, `patch_packing.hpp`,
// it is plain C++, so that tests run it without a card. A `Team` has
//
//     each(count, task)      calls task(index) for all indices below count, and waits for them
//     raise(word, value)     an atomic maximum

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <utility>

#include "cuda/layout.hpp"
#include "cuda/row_range.hpp"
#include "formats/ggml/types.hpp"
#include "runtime/device_packer.hpp"

namespace subtile::cuda {

using Patch = Shape<1, Tile::kH, 1, kSuperblock>;
inline constexpr int kTilesInPatch = ShapeDivExact<Patch, Tile>::Shape::kC;
inline constexpr int kMostGroupsInPatch = Patch::kC / kSmallestGroup;

/// All that the kernels are told. Its addresses are on the card.
struct PackingJob {
  PackingJob(const StoredForm& form, const RowChoice& chosen, const Geometry& whole)
      : encoding(form.matrix.encoding),
        geometry(whole),
        ranges(encoding),
        terms(form.terms),
        rows(chosen) {}

  Encoding encoding;
  Geometry geometry;
  RowRanges ranges;
  StoredTerms terms;
  RowChoice rows;
  /// As in `StoredForm`, or null.
  const std::int32_t* columns = nullptr;
  const std::int32_t* groups = nullptr;
  std::byte* target = nullptr;
};

/// The most bytes that a row of a patch takes in any type of blocks.
inline constexpr int kMostBlockBytes = []<int... Places>(std::integer_sequence<int, Places...>) {
  return std::max({Patch::kC / ggml::BlockAt<Places>::kSize * sizeof(ggml::BlockAt<Places>)...});
}(ggml::BlockPlaces());

/// A row of a patch, but for its codes. An odd number of words keeps rows in different banks.
struct PatchRow {
  float scales[kMostGroupsInPatch];
  float offsets[kMostGroupsInPatch];
  float super_scale;
  float super_minimum;
  float factor;
};
static_assert(sizeof(PatchRow) / 4 % 2 == 1);

/// A patch in a team's shared memory, and how it gets there.
class LoweredPatch {
 public:
  /// `memory` has `bytes(job)`, on a multiple of 8. `index` counts along the row of tiles.
  SUBTILE_HOST_DEVICE LoweredPatch(const PackingJob& job, std::byte* memory, int tile_row,
                                   int index)
      : job_(job),
        shared_(reinterpret_cast<Shared*>(memory)),
        codes_(reinterpret_cast<std::uint8_t*>(shared_ + 1)),
        pitch_(pitch_of(job)),
        first_row_(tile_row * Patch::kH),
        first_column_(index * Patch::kC),
        rows_(std::min(job.geometry.rows - first_row_, +Patch::kH)),
        columns_(std::min(job.geometry.columns - first_column_, +Patch::kC)) {}

  static int bytes(const PackingJob& job) {
    return sizeof(Shared) + Patch::kH * (pitch_of(job) + (has_blocks(job) ? kBlockPitch : 0));
  }

  /// Those that are not padding. The codes and terms of the rest are zero.
  SUBTILE_HOST_DEVICE int rows() const { return rows_; }
  SUBTILE_HOST_DEVICE int columns() const { return columns_; }

  /// The columns that share a term of a `PatchRow`. It divides the encoding's group.
  SUBTILE_HOST_DEVICE int group() const {
    return has_blocks(job_) ? job_.encoding.group : job_.geometry.layout.group();
  }
  SUBTILE_HOST_DEVICE PatchRow& terms(int row) const { return shared_->terms[row]; }
  SUBTILE_HOST_DEVICE std::uint8_t* codes(int row) const { return codes_ + row * pitch_; }

  template <class Team>
  SUBTILE_HOST_DEVICE void lower(const Team& team) const {
    team.each(Patch::kH, [&](int row) {
      const std::int64_t stored = job_.rows.stored_row(first_row_ + row);
      shared_->stored_rows[row] = stored;
      terms(row) = {};
      if (row >= rows_) return;
      terms(row).factor =
          job_.terms.is_scale_a_factor ? job_.terms.scales.at(stored, 0) : job_.terms.factor;
    });
    if (has_blocks(job_)) return lower_blocks(team, ggml::BlockPlaces());
    read_codes(team);
    if (job_.encoding.scales != Scales::kNone) read_groups(team);
  }

 private:
  struct Shared {
    std::int64_t stored_rows[Patch::kH];
    PatchRow terms[Patch::kH];
  };
  /// Pitches are odd numbers of octets, so that neighbouring rows start in different banks.
  static constexpr int kBlockPitch = round_up(kMostBlockBytes, 16) + 8;

  SUBTILE_HOST_DEVICE static int pitch_of(const PackingJob& job) {
    return Patch::kC * job.encoding.code_bytes() + 8;
  }
  SUBTILE_HOST_DEVICE static bool has_blocks(const PackingJob& job) {
    return job.terms.block_type >= 0;
  }
  SUBTILE_HOST_DEVICE static void store_octet(std::uint8_t* bytes, int index, std::uint64_t octet) {
    using Word [[gnu::may_alias]] = std::uint64_t;
    reinterpret_cast<Word*>(bytes)[index] = octet;
  }
  SUBTILE_HOST_DEVICE std::uint8_t* blocks(int row) const {
    return codes(Patch::kH) + row * kBlockPitch;
  }

  /// Calls `task(row, item)` so that neighbouring threads read neighbouring memory.
  template <class Team, class Task>
  SUBTILE_HOST_DEVICE static void each_item(const Team& team, unsigned items, bool is_along_rows,
                                            Task task) {
    team.each(Patch::kH * items, [&](unsigned index) {
      // Runs of 8 octets are whole sectors at 4 bits, and need no division by `items`.
      constexpr unsigned kRun = 8;
      const bool has_runs = is_along_rows && items % kRun == 0;
      task(has_runs ? index / kRun % Patch::kH : index % Patch::kH,
           has_runs ? index / (kRun * Patch::kH) * kRun + index % kRun : index / Patch::kH);
    });
  }

  template <class Team>
  SUBTILE_HOST_DEVICE void read_codes(const Team& team) const {
    const Fields& fields = job_.terms.codes;
    const int width = job_.encoding.code_bytes();
    each_item(team, Patch::kC * width / 8, fields.has_contiguous_rows(), [&](int row, int index) {
      const int count = row < rows_ ? std::min(columns_ * width - 8 * index, 8) : 0;
      std::uint64_t octet = 0;
      if (count > 0) {
        const std::int64_t stored = shared_->stored_rows[row];
        const std::int64_t first = std::int64_t{first_column_} * width + 8 * index;
        octet = job_.columns == nullptr ? fields.vec8(stored, first)
                                        : gather(stored, first_column_, 8 * index, count);
        octet &= ~std::uint64_t{0} >> 8 * (8 - count);
      }
      store_octet(codes(row), index, octet);
    });
  }

  /// `count` bytes of a row's codes, from `first_byte` after the start of `column`.
  SUBTILE_HOST_DEVICE std::uint64_t gather(std::int64_t stored_row, int column, int first_byte,
                                           int count) const {
    const int shift = job_.encoding.code_bytes() / 2;
    std::uint64_t octet = 0;
    for (int i = 0; i < count; ++i) {
      const int byte = first_byte + i;
      const std::int64_t source = job_.columns[column + (byte >> shift)];
      if (source < 0) continue;
      const std::int64_t field = source << shift | (byte & ((1 << shift) - 1));
      octet |= std::uint64_t{job_.terms.codes.at(stored_row, field)} << 8 * i;
    }
    return octet;
  }

  template <class Team>
  SUBTILE_HOST_DEVICE void read_groups(const Team& team) const {
    const StoredTerms& stored = job_.terms;
    const int size = job_.encoding.group;
    const int count = divide_up(job_.geometry.columns, size);
    each_item(team, Patch::kC / group(), stored.scales.group_stride == 1, [&](int row, int index) {
      int source = (first_column_ + index * group()) / size;
      if (row >= rows_ || source >= count) return;
      if (job_.groups != nullptr) source = job_.groups[source];
      terms(row).scales[index] = stored.scales.at(shared_->stored_rows[row], source);
      if (job_.encoding.offsets == Offsets::kZeroPoints)
        terms(row).offsets[index] = stored.zero_points.at(shared_->stored_rows[row], source);
    });
  }

  /// A block's own `lower` reads single bytes, so it is given a copy in shared memory.
  template <class Team, int... Places>
  SUBTILE_HOST_DEVICE void lower_blocks(const Team& team,
                                        std::integer_sequence<int, Places...>) const {
    const auto visit = [&](auto visitor) {
      ((job_.terms.block_type == Places ? visitor(static_cast<ggml::BlockAt<Places>*>(nullptr))
                                        : void()),
       ...);
    };
    int size = 1;
    int bytes = 0;
    visit([&]<class Block>(Block*) {
      size = Block::kSize;
      bytes = sizeof(Block);
    });
    const int count = divide_up(columns_, size);
    const std::int64_t first = std::int64_t{first_column_ / size} * bytes;
    const int octets = divide_up(count * bytes, 8);
    each_item(team, round_up(octets, 8), true, [&](int row, int index) {
      if (row >= rows_ || index >= octets) return;
      store_octet(blocks(row), index,
                  job_.terms.codes.vec8(shared_->stored_rows[row], first + 8 * index));
    });
    each_item(team, count, false, [&](int row, int index) {
      if (row < rows_) visit([&]<class Block>(Block*) { lower_block<Block>(row, index); });
    });
    if (job_.columns != nullptr || rows_ < Patch::kH || columns_ < Patch::kC) clear_rest(team);
  }

  template <class Block>
  SUBTILE_HOST_DEVICE void lower_block(int row, int index) const {
    constexpr int kGroups = Block::kSize / Block::kEncoding.group;
    PatchRow& target = terms(row);
    ggml::lower_block(reinterpret_cast<const Block*>(blocks(row)) [index], {
      codes(row) + index *Block::kSize, target.scales + index *kGroups,
          target.offsets + index *kGroups, &target.super_scale, &target.super_minimum
    });
  }

  /// Zeroes the padding, and what a shard does not take of its first and last blocks.
  template <class Team>
  SUBTILE_HOST_DEVICE void clear_rest(const Team& team) const {
    each_item(team, Patch::kC, false, [&](int row, int column) {
      const bool is_beyond = row >= rows_ || column >= columns_;
      if (is_beyond || (job_.columns != nullptr && job_.columns[first_column_ + column] < 0))
        codes(row)[column] = 0;
      if (is_beyond && column % group() == 0)
        terms(row).scales[column / group()] = terms(row).offsets[column / group()] = 0;
    });
  }

  const PackingJob& job_;
  Shared* shared_;
  std::uint8_t* codes_;
  int pitch_;
  int first_row_;
  int first_column_;
  int rows_;
  int columns_;
};

}  // namespace subtile::cuda
