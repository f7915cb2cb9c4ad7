#pragma once

// From a lane's share of a slice's planes to the unscaled values `T[code] − zero`.

#include <cstdint>
#include <type_traits>

#include <subtile/core/array.hpp>
#include <subtile/core/bit_cast.hpp>
#include <subtile/numeric/float_fields.hpp>
#include <subtile/numeric/integer_fields.hpp>
#include <subtile/numeric/pair.hpp>

#include "cuda/dequant/code_table.hpp"
#include "cuda/dequant/plane_reader.hpp"

namespace subtile::cuda {

/// Where `CodeReader::subnormals` puts the first row's codes; the second row's are a nibble higher.
/// A float's bits count evenly up to the end of its first binade, which is 11 bits for f16 and 8
/// for bf16. Higher places leave more of f16's small range to the scales.
template <class T>
inline constexpr int kSubnormalPosition = T::kMantissaBits + 1 - 8;

/// A code that `subnormals` gives for the first row is its value times 2 to this power.
template <class T>
inline constexpr int kSubnormalExponent = 1 - T::kBias - T::kMantissaBits + kSubnormalPosition<T>;

/// Stands for a zero that is known only at run time.
inline constexpr int kAnyZero = -1;

template <Values Kind, int Bits, int Zero, Arrangement Lanes>
class CodeReader {
 public:
  SUBTILE_HOST_DEVICE CodeReader(const Layout& layout, const SlicePlace& place)
      : low_(place.codes(layout), place),
        high_(place.codes(layout) + Plane{kLowBits}.bytes(), place) {}

  /// Call for each step in order, before reading its values.
  SUBTILE_HOST_DEVICE void fetch(int step) {
    low_.fetch(step);
    high_.fetch(step);
  }

  /// A zero for each of the lane's rows, in the form that `values` takes.
  template <class T>
  SUBTILE_HOST_DEVICE static Pair<T> biased_zeros(float first, float second) {
    if constexpr (Kind != Values::kInteger) {
      return {};
    } else {
      return pack_pair<T>(first + kFieldBias<T, Bits, 0>,
                          second + kFieldBias<T, Bits, kSecondRowAt>);
    }
  }

  /// Exact for integers and 8-bit floats, and what `table` holds for tables. It is a `ByteTables`
  /// or a `PairTable`.
  template <class T, class Table>
  SUBTILE_HOST_DEVICE StepValues<T> values(int step, Pair<T> zeros, const Table& table) const {
    if constexpr (Kind == Values::kInteger) {
      return integers<T>(step, zeros);
    } else if constexpr (Kind == Values::kTable) {
      return table.template look_up<T, Bits>(nibbles(step));
    } else {
      using Code = std::conditional_t<Kind == Values::kE4M3, float_e4m3_t, float_e5m2_t>;
      const std::uint32_t first = low_.word(step, 0);
      const std::uint32_t second = low_.word(step, 1);
      return {float8_to_pair<T, Code, 0>(first), float8_to_pair<T, Code, 1>(first),
              float8_to_pair<T, Code, 0>(second), float8_to_pair<T, Code, 1>(second)};
    }
  }

  /// Codes of 2 to 4 bits left as subnormal floats, which takes only a mask: `kSubnormalExponent`
  /// says what the lowest bit is worth. Two steps of two-bit codes share a word, and the odd step's
  /// are masked where they lie, so they come out four times as large.
  template <class T>
  SUBTILE_HOST_DEVICE StepValues<T> subnormals(int step) const {
    constexpr int kAt = kSubnormalPosition<T>;
    const int is_raised = Bits == 2 ? step % 2 : 0;
    const std::uint32_t mask = 0x00010001U * ((1 << Bits) - 1) << (kAt + 2 * is_raised);
    const std::uint32_t word = nibbles(step - is_raised);
    const std::uint32_t first = word << kAt;
    const std::uint32_t second = word >> (8 - kAt);
    return {pair_from_bits<T>(first & mask), pair_from_bits<T>(first & mask << 4),
            pair_from_bits<T>(second & mask), pair_from_bits<T>(second & mask << 4)};
  }

  /// The two dense floats of one register of the fragment.
  template <class Stored>
  SUBTILE_HOST_DEVICE Array<Stored, 2> dense(int step, int index) const {
    if constexpr (Bits == 16) {
      return pair_from_bits<Stored>(low_.word(step, index));
    } else {
      return {bit_cast<float>(low_.word(step, 2 * index)),
              bit_cast<float>(low_.word(step, 2 * index + 1))};
    }
  }

 private:
  static constexpr int kLowBits = low_plane(Bits).width;
  static constexpr int kHighBits = high_plane(Bits).width;
  /// Nibbles alternate between the rows; bytes have a word for each.
  static constexpr int kSecondRowAt = Bits <= 4 ? 4 : 0;

  /// Eight codes of up to four bits, one a nibble, with other bits above them.
  SUBTILE_HOST_DEVICE std::uint32_t nibbles(int step) const {
    if constexpr (kHighBits == 0) {
      return low_.word(step);
    } else {
      return select_bits(0x33333333, low_.word(step), high_.moved(step, 0, kLowBits));
    }
  }

  /// The four codes of the lane's first or second row, one a byte, with other bits above them.
  SUBTILE_HOST_DEVICE std::uint32_t bytes(int step, int row) const {
    if constexpr (kHighBits == 0) {
      return low_.word(step, row);
    } else {
      return select_bits(0x0f0f0f0f, low_.word(step) >> 4 * row,
                         high_.moved(step, 4 * row, kLowBits));
    }
  }

  /// The two codes at `At` in the halves of `word`, less the zero of the lane's `Row`.
  template <class T, int At, int Row>
  SUBTILE_HOST_DEVICE static Pair<T> fields(std::uint32_t word, Pair<T> zeros) {
    if constexpr (Zero != kAnyZero) {
      return fields_to_pair<T, Bits, At, Zero>(word);
    } else {
      return subtract(biased_fields_to_pair<T, Bits, At>(word),
                      Row == 0 ? broadcast_low(zeros) : broadcast_high(zeros));
    }
  }

  template <class T>
  SUBTILE_HOST_DEVICE StepValues<T> integers(int step, Pair<T> zeros) const {
    std::uint32_t row0 = 0;
    std::uint32_t row1 = 0;
    if constexpr (Bits <= 4) {
      row0 = row1 = nibbles(step);
    } else {
      row0 = bytes(step, 0);
      row1 = bytes(step, 1);
    }
    return {fields<T, 0, 0>(row0, zeros), fields<T, kSecondRowAt, 1>(row1, zeros),
            fields<T, 0, 0>(row0 >> 8, zeros), fields<T, kSecondRowAt, 1>(row1 >> 8, zeros)};
  }

  PlaneReader<kLowBits, Lanes> low_;
  PlaneReader<kHighBits, Lanes> high_;
};

}  // namespace subtile::cuda
