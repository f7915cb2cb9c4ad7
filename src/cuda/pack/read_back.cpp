#include "cuda/pack/read_back.hpp"

#include <cstring>
#include <mutex>
#include <utility>

#include "cuda/pack/packer.hpp"

namespace subtile::cuda {
namespace {

class ReadBack final : public Lowering {
 public:
  ReadBack(const LoweredMatrix& matrix, Download download)
      : Lowering(matrix), geometry_(geometry_of(matrix)), download_(std::move(download)) {}

  void lower_row(std::int64_t row, LoweredRow& target) const override {
    std::call_once(downloaded_, [&] { bytes_ = download_(); });
    const Encoding& encoding = matrix().encoding;
    const auto index = static_cast<int>(row);
    const PreparedRowReader reader{
        geometry_.layout,
        encoding.group,
        {arrays_at(geometry_, bytes_.data()).from_tile_row(geometry_, index / Tile::kH),
         index % Tile::kH}};
    for (int column = 0; column < geometry_.columns; ++column) {
      const std::uint32_t code = reader.code(column);
      std::memcpy(&target.codes[std::int64_t{column} * encoding.code_bytes()], &code,
                  encoding.code_bytes());
    }
    for (int group = 0;
         encoding.scales != Scales::kNone && group < divide_up(geometry_.columns, encoding.group);
         ++group) {
      const ScaleAndOffset both = reader.group(group);
      target.scales[group] = both.scale;
      target.offsets[group] = both.offset;
    }
    for (int superblock = 0;
         encoding.has_two_levels() && superblock < divide_up(geometry_.columns, kSuperblock);
         ++superblock) {
      const ScaleAndOffset both = reader.superblock(superblock);
      target.super_scales[superblock] = both.scale;
      if (encoding.offsets == Offsets::kMinimums) target.super_minimums[superblock] = both.offset;
    }
    target.factor = reader.factor();
  }

 private:
  Geometry geometry_;
  Download download_;
  mutable std::once_flag downloaded_;
  mutable std::vector<std::byte> bytes_;
};

}  // namespace

std::unique_ptr<Lowering> read_back(const LoweredMatrix& matrix, Download download) {
  return std::make_unique<ReadBack>(matrix, std::move(download));
}

}  // namespace subtile::cuda
