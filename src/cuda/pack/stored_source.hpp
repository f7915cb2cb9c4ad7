#pragma once

// Lowers pack blocks from a format's own bytes, as its `StoredForm` describes them.

#include <algorithm>
#include <cstdint>
#include <utility>

#include "cuda/pack/pack_block.hpp"
#include "formats/ggml/types.hpp"
#include "runtime/device_packer.hpp"

namespace subtile::cuda {

/// Its addresses are on the card.
struct StoredSource {
  StoredPlaces stored;
  RowChoice rows;
  /// As in `StoredForm`, or null.
  const std::int32_t* columns = nullptr;
  const std::int32_t* groups = nullptr;

  SUBTILE_HOST_DEVICE int group(const PackingJob& job) const {
    return has_ggml_blocks() ? job.encoding.group : job.geometry.layout.group();
  }

  /// The scratch holds the stored row of each row, and then a copy of each row's ggml blocks.
  int scratch_bytes() const {
    return PackBlock::kH * (sizeof(std::int64_t) + (has_ggml_blocks() ? kGgmlPitch : 0));
  }

  template <class Threads>
  SUBTILE_HOST_DEVICE void lower(const SharedBlock& block, const Threads& threads) const {
    threads.each(PackBlock::kH, [&](int row) {
      stored_row(block, row) = rows.stored_row(block.first_row + row);
      block.params(row) = {};
      if (row >= block.rows) return;
      block.params(row).factor =
          stored.is_scale_a_factor ? stored.scales.at(stored_row(block, row), 0) : stored.factor;
    });
    if (has_ggml_blocks()) return lower_ggml_blocks(block, threads);
    read_codes(block, threads);
    if (block.job.encoding.scales != Scales::kNone) read_groups(block, threads);
  }

 private:
  /// The most bytes that a row of a pack block takes in any ggml type.
  static constexpr int kMostGgmlBytes = []<int... Places>(std::integer_sequence<int, Places...>) {
    return std::max(
        {PackBlock::kC / ggml::BlockAt<Places>::kSize * sizeof(ggml::BlockAt<Places>)...});
  }(ggml::BlockPlaces());
  /// An odd multiple of 8 bytes, so that neighbouring rows start in different banks.
  static constexpr int kGgmlPitch = round_up(kMostGgmlBytes, 16) + 8;

  SUBTILE_HOST_DEVICE bool has_ggml_blocks() const { return stored.block_type >= 0; }

  SUBTILE_HOST_DEVICE static std::int64_t& stored_row(const SharedBlock& block, int row) {
    return reinterpret_cast<std::int64_t*>(block.scratch())[row];
  }
  SUBTILE_HOST_DEVICE static std::uint8_t* ggml_blocks(const SharedBlock& block, int row) {
    return block.scratch() + PackBlock::kH * sizeof(std::int64_t) + row * kGgmlPitch;
  }
  SUBTILE_HOST_DEVICE static void store_vec8(std::uint8_t* bytes, int index, std::uint64_t vec8) {
    using Word [[gnu::may_alias]] = std::uint64_t;
    reinterpret_cast<Word*>(bytes)[index] = vec8;
  }

  /// Calls `task(row, item)` so that neighbouring threads read neighbouring memory.
  template <class Threads, class Task>
  SUBTILE_HOST_DEVICE static void each_item(const Threads& threads, unsigned items,
                                            bool is_along_rows, Task task) {
    threads.each(PackBlock::kH * items, [&](unsigned index) {
      // Runs of 64 codes are whole sectors at 4 bits, and need no division by `items`.
      constexpr unsigned kRun = 8;
      const bool has_runs = is_along_rows && items % kRun == 0;
      task(has_runs ? index / kRun % PackBlock::kH : index % PackBlock::kH,
           has_runs ? index / (kRun * PackBlock::kH) * kRun + index % kRun : index / PackBlock::kH);
    });
  }

  template <class Threads>
  SUBTILE_HOST_DEVICE void read_codes(const SharedBlock& block, const Threads& threads) const {
    const int width = block.job.encoding.code_bytes();
    each_item(threads, PackBlock::kC * width / 8, stored.codes.has_contiguous_rows(),
              [&](int row, int index) {
                const int count =
                    row < block.rows ? std::min(block.columns * width - 8 * index, 8) : 0;
                std::uint64_t vec8 = 0;
                if (count > 0) {
                  const std::int64_t first = std::int64_t{block.first_column} * width + 8 * index;
                  vec8 = columns == nullptr ? stored.codes.vec8(stored_row(block, row), first)
                                            : gather(block, row, 8 * index, count);
                  vec8 &= ~std::uint64_t{0} >> 8 * (8 - count);
                }
                store_vec8(block.codes(row), index, vec8);
              });
  }

  /// `count` bytes of a row's codes, from `first_byte` of the pack block on.
  SUBTILE_HOST_DEVICE std::uint64_t gather(const SharedBlock& block, int row, int first_byte,
                                           int count) const {
    const int shift = block.job.encoding.code_bytes() / 2;
    const std::int64_t from_row = stored_row(block, row);
    std::uint64_t vec8 = 0;
    for (int i = 0; i < count; ++i) {
      const int byte = first_byte + i;
      const std::int64_t source = columns[block.first_column + (byte >> shift)];
      if (source < 0) continue;
      const std::int64_t field = source << shift | (byte & ((1 << shift) - 1));
      vec8 |= std::uint64_t{stored.codes.at(from_row, field)} << 8 * i;
    }
    return vec8;
  }

  template <class Threads>
  SUBTILE_HOST_DEVICE void read_groups(const SharedBlock& block, const Threads& threads) const {
    const Encoding& encoding = block.job.encoding;
    const int count = divide_up(block.job.geometry.columns, encoding.group);
    each_item(threads, PackBlock::kC / block.group, stored.scales.group_stride == 1,
              [&](int row, int index) {
                int source = (block.first_column + index * block.group) / encoding.group;
                if (row >= block.rows || source >= count) return;
                if (groups != nullptr) source = groups[source];
                block.params(row).scales[index] = stored.scales.at(stored_row(block, row), source);
                if (encoding.offsets == Offsets::kZeroPoints)
                  block.params(row).offsets[index] =
                      stored.zero_points.at(stored_row(block, row), source);
              });
  }

  /// A ggml block's own `lower` reads single bytes, so it is given a copy in shared memory.
  template <class Threads>
  SUBTILE_HOST_DEVICE void lower_ggml_blocks(const SharedBlock& block,
                                             const Threads& threads) const {
    const auto visit = [&](auto visitor) { ggml::visit_block_type(stored.block_type, visitor); };
    int size = 1;
    int bytes = 0;
    visit([&]<class Block>(Block*) {
      size = Block::kSize;
      bytes = sizeof(Block);
    });
    const int count = divide_up(block.columns, size);
    const std::int64_t first = std::int64_t{block.first_column / size} * bytes;
    const int vectors = divide_up(count * bytes, 8);
    each_item(threads, round_up(vectors, 8), true, [&](int row, int index) {
      if (row >= block.rows || index >= vectors) return;
      store_vec8(ggml_blocks(block, row), index,
                 stored.codes.vec8(stored_row(block, row), first + 8 * index));
    });
    each_item(threads, count, false, [&](int row, int index) {
      if (row < block.rows)
        visit([&]<class Block>(Block*) { lower_ggml_block<Block>(block, row, index); });
    });
    if (columns != nullptr || block.rows < PackBlock::kH || block.columns < PackBlock::kC)
      clear_rest(block, threads);
  }

  template <class Block>
  SUBTILE_HOST_DEVICE static void lower_ggml_block(const SharedBlock& block, int row, int index) {
    const int first_code = index * Block::kSize;
    const int first_group = first_code / Block::kEncoding.group;
    const Block* const blocks = reinterpret_cast<const Block*>(ggml_blocks(block, row));
    BlockRow& target = block.params(row);
    ggml::lower_block(blocks[index],
                      {block.codes(row) + first_code, target.scales + first_group,
                       target.offsets + first_group, &target.super_scale, &target.super_minimum});
  }

  /// Zeroes the padding, and what a shard does not take of its first and last ggml blocks.
  template <class Threads>
  SUBTILE_HOST_DEVICE void clear_rest(const SharedBlock& block, const Threads& threads) const {
    each_item(threads, PackBlock::kC, false, [&](int row, int column) {
      const bool is_beyond = row >= block.rows || column >= block.columns;
      if (is_beyond || (columns != nullptr && columns[block.first_column + column] < 0))
        block.codes(row)[column] = 0;
      if (is_beyond && column % block.group == 0)
        block.params(row).scales[column / block.group] =
            block.params(row).offsets[column / block.group] = 0;
    });
  }
};

}  // namespace subtile::cuda
