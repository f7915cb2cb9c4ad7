#include "runtime/copy_trial.hpp"

#include <algorithm>
#include <cstring>
#include <numeric>

#include <fmt/core.h>

#include "runtime/tensor.hpp"

namespace subtile::testing {

constexpr int kGuardBytes = 32;

Bytes bytes_of(const Tensor& tensor) {
  const Tensor on_host = dense(to(tensor, Device()));
  Bytes bytes;
  for (const Region& part : on_host.state().parts) {
    bytes.resize(bytes.size() + part.bytes);
    std::memcpy(&*bytes.end() - part.bytes, part.address(), part.bytes);
  }
  return bytes;
}

Subject::Subject(Dice& dice, const Extents& shape, const std::vector<int>& order,
                 const ReferenceType& type, Device device, Roughness roughness, bool may_repeat)
    : type_(type), shape_(shape), steps_(shape.size()), memory_(empty({}, "u8")), view_(memory_) {
  struct Cut {
    std::int64_t start;
    std::int64_t stop;
    int step;
  };
  const int rank = std::ssize(shape);
  const int start_byte =
      kGuardBytes + (roughness == Roughness::kNone ? 0 : dice.between(0, 1) * dice.between(0, 15));
  first_bit_ = 8 * start_byte;
  Extents whole(rank);
  std::vector<Cut> cuts(rank);
  std::vector<int> places(rank);
  std::int64_t pitch = type.bits();
  for (int place = rank - 1; place >= 0; --place) {
    const int dimension = order[place];
    // Changing every dimension of a high rank would make the storage huge.
    const auto sometimes = [&](Roughness least) {
      return roughness >= least && dice.between(1, std::max(rank, 2)) <= 1 + (rank > 2);
    };
    const bool repeats = may_repeat && sometimes(Roughness::kStepped) && dice.between(0, 1) == 0;
    const std::int64_t count = repeats ? 1 : shape[dimension];
    const int stride = sometimes(Roughness::kStepped) ? dice.between(1, 3) : 1;
    const int step = sometimes(Roughness::kStepped) ? -stride : stride;
    const int before = sometimes(Roughness::kPadded) ? dice.between(0, 3) : 0;
    const std::int64_t reach = (count - 1) * stride + 1;
    const std::int64_t start = step > 0 ? before : before + reach - 1;
    whole[place] = before + reach + (sometimes(Roughness::kPadded) ? dice.between(0, 2) : 0);
    cuts[place] = {start, step > 0 ? before + reach : before - 1, step};
    places[dimension] = place;
    first_bit_ += start * pitch;
    steps_[dimension] = repeats ? 0 : step * pitch;
    pitch *= whole[place];
  }
  const std::int64_t whole_bytes = (pitch + 7) / 8;
  bytes_.resize(start_byte + whole_bytes + kGuardBytes);
  for (std::uint8_t& byte : bytes_) byte = dice.between(0, 255);
  memory_ = empty({std::ssize(bytes_)}, "u8", device);
  upload();

  view_ = make_tensor({whole,
                       type.format(),
                       device,
                       {memory_.state().parts.front().subregion(start_byte, whole_bytes)}});
  for (int place = 0; place < rank; ++place)
    view_ = view_.slice(place, cuts[place].start, cuts[place].stop, cuts[place].step);
  view_ = view_.permute(places).broadcast(shape);
}

std::int64_t Subject::bit_of(std::int64_t index) const {
  std::int64_t bit = first_bit_;
  for (std::size_t i = shape_.size(); i-- > 0; index /= shape_[i])
    bit += index % shape_[i] * steps_[i];
  return bit;
}

std::string Subject::description() const {
  return fmt::format("{} {} on {} from bit {} by {}", type_.format().name(), describe(shape_),
                     view_.device().name(), first_bit_, describe(steps_));
}

void Subject::expect(const Subject& source) {
  const bool converts = &type_ != &source.type_;
  for (std::int64_t index = 0, count = view_.size(); index < count; ++index) {
    const std::uint64_t found = source.code(index);
    expect(index, converts ? type_.code_of(source.type_.value_of(found)) : found);
  }
}

void Subject::upload() { copy(memory_, subtile::view(bytes_.data(), memory_.shape(), "u8")); }

std::string Subject::fault() const {
  const Tensor on_host = to(memory_, Device());
  const auto [expected, found] =
      std::mismatch(bytes_.begin(), bytes_.end(), static_cast<const std::uint8_t*>(on_host.data()));
  if (expected == bytes_.end()) return "";
  return fmt::format("byte {} is {:#x}, not {:#x}, in {}", expected - bytes_.begin(), *found,
                     *expected, description());
}

std::vector<int> plain_order(int rank) {
  std::vector<int> order(rank);
  std::iota(order.begin(), order.end(), 0);
  return order;
}

std::vector<int> random_order(Dice& dice, int rank) {
  std::vector<int> order = plain_order(rank);
  for (int i = 1; i < rank; ++i) std::swap(order[i], order[dice.between(0, i)]);
  return order;
}

Extents random_shape(Dice& dice, bool is_round) {
  const int rank = dice.between(0, 2) == 0 ? dice.between(0, 8) : dice.between(2, 3);
  Extents shape(rank);
  int room = 1 << dice.between(8, 15);
  for (const int dimension : random_order(dice, rank)) {
    const int most = std::clamp(room / 2, 1, rank > 4 ? 6 : 200);
    int extent = dice.between(1, most);
    if (is_round && extent > 8) extent -= extent % (extent > 32 ? 32 : 8);
    shape[dimension] = extent;
    room /= extent;
  }
  return shape;
}

}  // namespace subtile::testing
