#pragma once

// One thread's share of the matrices in D += A * B, as the tensor cores want it. The index maps are
// plain C++, so that host code can lay weights out in fragment order.

#include <cstdint>
#include <type_traits>

#include "subtile/core/array.hpp"
#include "subtile/core/bit_cast.hpp"
#include "subtile/core/host_device.hpp"
#include "subtile/numeric/pair.hpp"

namespace subtile {

/// A place in a matrix.
struct Position {
  int row;
  int column;
};

namespace detail {

/// Operands are held as whole registers, because that is what decoders produce and what `asm`
/// binds.
template <typename T, int Registers>
struct OperandRegisters {
  static_assert(sizeof_bits<T>::value == 8 || sizeof_bits<T>::value == 16,
                "the elements of a fragment have 8 or 16 bits");

  using Element = T;
  static constexpr int kPerRegister = 32 / sizeof_bits<T>::value;
  static constexpr int kElements = Registers * kPerRegister;
  /// The length of the sum in one instruction: 16 or 32.
  static constexpr int kDepth = 8 * kPerRegister;

  /// Element e is in register e / kPerRegister, low bits first.
  Array<uint32_t, Registers> registers;

  /// The same bits as elements.
  SUBTILE_HOST_DEVICE Array<T, kElements> elements() const {
    return bit_cast<Array<T, kElements>>(registers);
  }

  /// Replaces all the elements.
  SUBTILE_HOST_DEVICE void set_elements(const Array<T, kElements>& values) {
    registers = bit_cast<Array<uint32_t, Registers>>(values);
  }
};

}  // namespace detail

/// A: 16 rows by `kDepth` for each warp, in four registers a thread. `mma` and `wgmma` agree on it.
///
///                   first half of k   second half
///     rows 0 to 7     register 0      register 2      Within each quarter, lane 4r + c has
///     rows 8 to 15    register 1      register 3      the c-th register's worth of row r.
template <typename T>
struct FragmentA : detail::OperandRegisters<T, 4> {
  /// Unset, or from the four registers.
  FragmentA() = default;
  SUBTILE_HOST_DEVICE constexpr FragmentA(uint32_t r0, uint32_t r1, uint32_t r2, uint32_t r3)
      : detail::OperandRegisters<T, 4>{Array<uint32_t, 4>{r0, r1, r2, r3}} {}

  /// The (row, k) of an element. `thread` is the lane or, for `wgmma`, the index in the warpgroup.
  SUBTILE_HOST_DEVICE static constexpr Position position(int thread, int element) {
    constexpr int kRun = FragmentA::kPerRegister;
    const int quarter = element / kRun;
    return {thread / 32 * 16 + quarter % 2 * 8 + thread % 32 / 4,
            (quarter / 2 * 4 + thread % 4) * kRun + element % kRun};
  }

  /// The (row, k) whose address `lane` gives `ptx::ldmatrix<4>` to fill `registers` from a matrix
  /// stored with k contiguous.
  SUBTILE_HOST_DEVICE static constexpr Position ldmatrix_position(int lane) {
    return {lane % 16, lane / 16 * (FragmentA::kDepth / 2)};
  }
};

/// B of `mma`: `kDepth` by 8 columns, in two registers a thread, one for each half of k.
template <typename T>
struct FragmentB : detail::OperandRegisters<T, 2> {
  /// Unset, or from the two registers.
  FragmentB() = default;
  SUBTILE_HOST_DEVICE constexpr FragmentB(uint32_t r0, uint32_t r1)
      : detail::OperandRegisters<T, 2>{Array<uint32_t, 2>{r0, r1}} {}

  /// The (k, column) of an element.
  SUBTILE_HOST_DEVICE static constexpr Position position(int lane, int element) {
    constexpr int kRun = FragmentB::kPerRegister;
    return {(element / kRun * 4 + lane % 4) * kRun + element % kRun, lane / 4};
  }

  /// The (k, column) whose address `lane` gives `ptx::ldmatrix<2>` to fill `registers` from a
  /// matrix stored with k contiguous. `ptx::ldmatrix<4>` adds the fragment of the next `kDepth`
  /// along k.
  SUBTILE_HOST_DEVICE static constexpr Position ldmatrix_position(int lane) {
    return {lane / 8 * (FragmentB::kDepth / 2), lane % 8};
  }
};

/// D: 16 rows by `Columns` for each warp, four elements for every 8 columns. `{}` makes it zero.
template <typename Sum, int Columns = 8>
struct Accumulator : Array<Sum, Columns / 2> {
  static_assert(std::is_same_v<Sum, float> || std::is_same_v<Sum, int32_t>,
                "an Accumulator holds float or int32_t");
  static_assert(Columns > 0 && Columns % 8 == 0, "an Accumulator has a multiple of 8 columns");

  static constexpr int kColumns = Columns;

  /// The (row, column) of an element. `thread` is the lane or the index in the warpgroup.
  SUBTILE_HOST_DEVICE static constexpr Position position(int thread, int element) {
    return {thread / 32 * 16 + element / 2 % 2 * 8 + thread % 32 / 4,
            element / 4 * 8 + thread % 4 * 2 + element % 2};
  }
};

/// Columns `16 * step` to `16 * step + 15` of `sum`, rounded to `half_t` or `bfloat16_t`, as A of a
/// second product. The two layouts agree, so nothing moves between threads.
template <typename T, int Columns>
SUBTILE_HOST_DEVICE FragmentA<T> to_fragment(const Accumulator<float, Columns>& sum, int step) {
  FragmentA<T> a;
  SUBTILE_UNROLL
  for (int i = 0; i < 4; ++i) {
    a.registers[i] = pair_bits(pack_pair<T>(sum[8 * step + 2 * i], sum[8 * step + 2 * i + 1]));
  }
  return a;
}

}  // namespace subtile
