// One codec for every block type.

#include "formats/ggml/types.hpp"

#include <algorithm>
#include <array>

#include "formats/families.hpp"
#include "formats/quantize/host.hpp"
#include "formats/random.hpp"
#include "formats/stored_form.hpp"

namespace subtile::ggml {
namespace {

LoweredBlock start_of(LoweredRow& row) {
  return {row.codes.data(), row.scales.data(), row.offsets.data(), row.super_scales.data(),
          row.super_minimums.data()};
}

template <class Block>
LoweredBlock after(const LoweredBlock& place) {
  constexpr int kSuperblocks = Block::kSize / kSuperblock;
  return {place.codes + Block::kSize, place.scales + kGroupsIn<Block>,
          place.offsets + kGroupsIn<Block>, place.super_scale + kSuperblocks,
          place.super_minimum + kSuperblocks};
}

template <class Block>
void lower_blocks(std::span<const std::byte> bytes, std::size_t count, LoweredRow& target) {
  LoweredBlock next = start_of(target);
  // Copies are aligned, and the stores of codes cannot alias them. Small blocks are copied a batch
  // ahead, since a load that straddles two recent stores stalls.
  std::array<Block, Block::kSize == kSuperblock ? 1 : 32> batch;
  for (std::size_t first = 0; first < count; first += batch.size()) {
    const std::span blocks(batch.data(), std::min(batch.size(), count - first));
    std::memcpy(blocks.data(), &bytes[first * sizeof(Block)], blocks.size_bytes());
    for (const Block& block : blocks) {
      lower_block(block, next);
      next = after<Block>(next);
    }
  }
  if constexpr (Block::kEncoding.has_factors) target.factor = Block::kFactor;
}

/// Writes the first `count` blocks of a row, from block `first` of the matrix on.
template <class Block>
void store_blocks(LoweredRow& source, std::int64_t first, std::int64_t count,
                  const PackedMatrix& matrix) {
  LoweredBlock next = start_of(source);
  for (std::int64_t index = first; index < first + count; ++index) {
    Block block;
    store_block(next, block);
    store_at(matrix.parts.front(), index, block);
    next = after<Block>(next);
  }
}

template <class Block>
class BlockCodec final : public DescribedCodec {
 public:
  /// `place` is the type's in `kBlockTypes`.
  BlockCodec(CodecTraits traits, int place) : DescribedCodec(std::move(traits)), place_(place) {}

  std::vector<std::int64_t> part_bytes(std::int64_t rows, std::int64_t columns) const override {
    return {rows * (columns / Block::kSize) * std::int64_t{sizeof(Block)}};
  }

  void decode_row(const PackedMatrix& matrix, std::int64_t row,
                  std::span<float> values) const override {
    const std::int64_t blocks = matrix.columns / Block::kSize;
    for (std::int64_t index = 0; index < blocks; ++index) {
      const auto block = load_at<Block>(matrix.parts.front(), row * blocks + index);
      for (int i = 0; i < Block::kSize; ++i) values[index * Block::kSize + i] = block.value(i);
    }
  }

  std::optional<StoredForm> form(const PackedMatrix& matrix, Fetch /*fetch*/) const override {
    StoredPlaces places{.codes = {.bytes = matrix.parts.front(),
                                  .line_bits = part_bytes(1, matrix.columns).front() * 8},
                        .block_type = place_};
    if constexpr (Block::kEncoding.has_factors) places.factor = Block::kFactor;
    return StoredForm{lowered_in_order(Block::kEncoding, matrix), places};
  }

  std::unique_ptr<Lowering> lower(const PackedMatrix& matrix) const override {
    const auto lower_row = [bytes = matrix.parts.front(), blocks = matrix.columns / Block::kSize](
                               std::int64_t row, LoweredRow& target) {
      lower_blocks<Block>(bytes.subspan(row * blocks * sizeof(Block)), blocks, target);
    };
    return make_lowering(lowered_in_order(Block::kEncoding, matrix), lower_row);
  }

  void randomize(const PackedMatrix& matrix, std::uint64_t seed) const override {
    const std::span<std::byte> bytes = matrix.parts.front();
    Random random(seed);
    random.fill(bytes);
    for (std::size_t index = 0; index < bytes.size() / sizeof(Block); ++index) {
      auto block = load_at<Block>(bytes, index);
      const float scale = random.signed_peak() / Block::kReach;
      if constexpr (requires { block.set_scale(scale); }) {
        block.set_scale(scale);
      } else {
        block.scale = half_t(scale);
      }
      store_at(bytes, index, block);
    }
  }

  void store(const Lowering& source, std::int64_t first_row, std::int64_t rows,
             const PackedMatrix& matrix) const override {
    if (source.matrix().encoding != Block::kEncoding || !source.matrix().column_sources.empty())
      fail_to_store(*this);
    const std::int64_t blocks = matrix.columns / Block::kSize;
    LoweredRow lowered(Block::kEncoding, matrix.columns);
    for (std::int64_t row = first_row; row < first_row + rows; ++row) {
      source.lower_row(row, lowered);
      store_blocks<Block>(lowered, row * blocks, blocks, matrix);
    }
  }

  std::optional<Quantizer> quantizer(std::int64_t /*columns*/) const override {
    if constexpr (Writable<Block>) return Block::kQuantizer;
    return std::nullopt;
  }

  void encode(const RowBlock& block, const PackedMatrix& matrix) const override {
    if constexpr (Writable<Block>) {
      // Blocks do not know where rows end. So many values stay in the first-level cache.
      constexpr std::size_t kChunk = 4096;
      LoweredRow lowered(Block::kEncoding, kChunk);
      for (std::size_t first = 0; first < block.values.size(); first += kChunk) {
        const std::size_t count = std::min(kChunk, block.values.size() - first);
        quantize_groups(Block::kQuantizer, block.values.subspan(first, count),
                        block.weights_of(first, count), {}, start_of(lowered));
        store_blocks<Block>(lowered, (block.first_row * matrix.columns + first) / Block::kSize,
                            count / Block::kSize, matrix);
      }
    }
  }

 private:
  int place_;
};

template <int Place>
CodecPointer block_codec() {
  using Block = BlockAt<Place>;
  const auto [number, name] = std::get<Place>(kBlockTypes);
  float largest = Block::kReach * half_t::max();
  if constexpr (requires { Block::kLargest; }) largest = Block::kLargest;
  return std::make_shared<BlockCodec<Block>>(CodecTraits{.name = name,
                                                         .block_size = Block::kSize,
                                                         .is_writable = Writable<Block>,
                                                         .ggml_type = number,
                                                         .range = {-largest, largest}},
                                             Place);
}

}  // namespace

std::vector<CodecPointer> block_codecs() {
  return []<int... Places>(std::integer_sequence<int, Places...>) {
    return std::vector{block_codec<Places>()...};
  }(BlockPlaces());
}

}  // namespace subtile::ggml
