#pragma once

// One copy between random views of random bytes, judged element by element.

#include <string>
#include <vector>

#include <subtile/tensor.hpp>

#include "ops/dice.hpp"
#include "runtime/copy_reference.hpp"

namespace subtile::testing {

using Bytes = std::vector<std::uint8_t>;

/// All parts of a dense copy.
Bytes bytes_of(const Tensor& tensor);

/// How a view may differ from a dense tensor, apart from the order of its dimensions.
enum class Roughness {
  kNone,
  kPadded,   ///< It starts at any byte, and is cut from a larger tensor.
  kStepped,  ///< And has steps of either sign. A source may be broadcast.
};

/// A view between guard bytes, with its own account of where each element is.
class Subject {
 public:
  /// `order` lists the view's dimensions from the slowest in memory to the fastest.
  Subject(Dice& dice, const Extents& shape, const std::vector<int>& order,
          const ReferenceType& type, Device device, Roughness roughness, bool may_repeat);

  const Tensor& view() const { return view_; }
  std::string description() const;

  /// Element `index` in row-major order, as the view was made or should be by now.
  std::uint64_t code(std::int64_t index) const { return type_.read(bytes_, bit_of(index)); }
  void expect(std::int64_t index, std::uint64_t code) { type_.write(bytes_, bit_of(index), code); }
  /// Expects each element to be the source's, converted.
  void expect(const Subject& source);
  /// Writes what is expected to the device.
  void upload();
  /// The first byte that is not as expected, guards included, or nothing.
  std::string fault() const;

 private:
  std::int64_t bit_of(std::int64_t index) const;

  const ReferenceType& type_;
  Extents shape_;
  Extents steps_;
  std::int64_t first_bit_ = 0;
  std::vector<std::uint8_t> bytes_;
  Tensor memory_;
  Tensor view_;
};

std::vector<int> plain_order(int rank);
std::vector<int> random_order(Dice& dice, int rank);
/// Of rank 0 to 8. A round one has extents that make aligned rows.
Extents random_shape(Dice& dice, bool is_round);

}  // namespace subtile::testing
