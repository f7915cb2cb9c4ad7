// Each scalar instruction on the device, against its host meaning.

#include <gtest/gtest.h>

#include <cstdint>
#include <utility>

#include "core/same_on_device.cuh"
#include "core/samples.hpp"
#include "subtile/ptx.hpp"

namespace subtile::testing {
namespace {

using Ptx = Gpu;

constexpr std::uint32_t kCounts = 80;

// Zero to 70, and then counts that look small in their low 8 or 16 bits, or negative.
SUBTILE_HOST_DEVICE std::uint32_t count_for(std::uint32_t index) {
  constexpr std::uint32_t kLarge[] = {128, 255, 256, 259, 300, 0x10000, 0x10001, 0x80000000, ~0U};
  index %= kCounts;
  return index <= 70 ? index : kLarge[index - 71];
}

template <typename T>
using BitsOf = detail::UnsignedOfSize<sizeof(T)>;

// Every value of a 16-bit type, and samples of a wider one.
template <typename T>
SUBTILE_HOST_DEVICE T value_for(std::uint32_t index) {
  return bit_cast<T>(static_cast<BitsOf<T>>(sizeof(T) == 2 ? index : mix(index)));
}

template <typename T, bool Left>
struct Shift {
  SUBTILE_HOST_DEVICE static std::uint64_t run(std::uint32_t index) {
    const T value = value_for<T>(index / kCounts);
    const std::uint32_t count = count_for(index);
    return bit_cast<BitsOf<T>>(Left ? ptx::shl(value, count) : ptx::shr(value, count));
  }
};

template <typename... Ts>
void expect_same_shifts(std::uint32_t values) {
  (expect_same_on_device<Shift<Ts, false>>(values * kCounts), ...);
  (expect_same_on_device<Shift<Ts, true>>(values * kCounts), ...);
}

TEST_F(Ptx, Shifts) {
  expect_same_shifts<std::int16_t, std::uint16_t>(1 << 16);
  expect_same_shifts<std::int32_t, std::uint32_t, float, long long, std::uint64_t, double>(1 << 12);
}

template <auto Instruction>
struct FunnelShift {
  SUBTILE_HOST_DEVICE static std::uint64_t run(std::uint32_t index) {
    return Instruction(mix32(index), mix32(~index), count_for(index));
  }
};

TEST_F(Ptx, FunnelShifts) {
  expect_same_on_device<FunnelShift<ptx::shf_l_clamp>>(kCounts << 10);
  expect_same_on_device<FunnelShift<ptx::shf_l_wrap>>(kCounts << 10);
  expect_same_on_device<FunnelShift<ptx::shf_r_clamp>>(kCounts << 10);
  expect_same_on_device<FunnelShift<ptx::shf_r_wrap>>(kCounts << 10);
}

using PermuteInstruction = std::uint32_t (*)(std::uint32_t, std::uint32_t, std::uint32_t);

template <PermuteInstruction Instruction>
struct Permute {
  SUBTILE_HOST_DEVICE static std::uint64_t run(std::uint32_t selector) {
    return Instruction(mix32(selector), mix32(~selector), selector);
  }
};

template <PermuteInstruction... Instructions>
void expect_same_permutes() {
  (expect_same_on_device<Permute<Instructions>>(1 << 18), ...);
}

TEST_F(Ptx, PermutesWithEverySelector) {
  expect_same_permutes<ptx::prmt, ptx::prmt_f4e, ptx::prmt_b4e, ptx::prmt_rc8, ptx::prmt_ecl,
                       ptx::prmt_ecr, ptx::prmt_rc16>();
}

struct EveryTruthTable {
  template <int... Tables>
  SUBTILE_HOST_DEVICE static std::uint64_t hash(std::uint32_t a, std::uint32_t b, std::uint32_t c,
                                                std::integer_sequence<int, Tables...>) {
    std::uint64_t result = 0;
    ((result = result * 31 + ptx::lop3<Tables>(a, b, c)), ...);
    return result;
  }

  SUBTILE_HOST_DEVICE static std::uint64_t run(std::uint32_t index) {
    return hash(mix32(index), mix32(~index), mix32(mix(index)),
                std::make_integer_sequence<int, 256>{});
  }
};

TEST_F(Ptx, Lop3WithEveryTable) { expect_same_on_device<EveryTruthTable>(1 << 10); }

template <typename T>
struct Extract {
  SUBTILE_HOST_DEVICE static std::uint64_t run(std::uint32_t index) {
    return ptx::bfe(value_for<T>(index), count_for(index), count_for(index / kCounts));
  }
};

template <typename T>
struct Insert {
  SUBTILE_HOST_DEVICE static std::uint64_t run(std::uint32_t index) {
    return ptx::bfi(value_for<T>(index), value_for<T>(~index), count_for(index),
                    count_for(index / kCounts));
  }
};

template <auto Instruction>
struct Mask {
  SUBTILE_HOST_DEVICE static std::uint64_t run(std::uint32_t index) {
    return Instruction(count_for(index), count_for(index / kCounts));
  }
};

TEST_F(Ptx, BitFieldsAtEveryPositionAndLength) {
  constexpr std::uint32_t kCases = 64 * kCounts * kCounts;
  expect_same_on_device<Extract<std::int32_t>>(kCases);
  expect_same_on_device<Extract<std::uint32_t>>(kCases);
  expect_same_on_device<Extract<std::int64_t>>(kCases);
  expect_same_on_device<Extract<std::uint64_t>>(kCases);
  expect_same_on_device<Insert<std::uint32_t>>(kCases);
  expect_same_on_device<Insert<std::uint64_t>>(kCases);
  expect_same_on_device<Mask<ptx::bmsk_clamp>>(kCounts * kCounts);
  expect_same_on_device<Mask<ptx::bmsk_wrap>>(kCounts * kCounts);
}

template <typename A, typename B>
struct DotProduct {
  SUBTILE_HOST_DEVICE static std::uint64_t run(std::uint32_t index) {
    // Sums next to 2^31 and 2^32 show whether the result wraps.
    const std::uint32_t sum = index % 2 == 0 ? mix32(mix(index)) : (index << 30) - 1 + (1U << 30);
    return ptx::dp4a(value_for<A>(index), value_for<B>(~index), sum);
  }
};

TEST_F(Ptx, DotProductsOfEachSignedness) {
  expect_same_on_device<DotProduct<std::int32_t, std::int32_t>>(1 << 18);
  expect_same_on_device<DotProduct<std::int32_t, std::uint32_t>>(1 << 18);
  expect_same_on_device<DotProduct<std::uint32_t, std::int32_t>>(1 << 18);
  expect_same_on_device<DotProduct<std::uint32_t, std::uint32_t>>(1 << 18);
}

}  // namespace
}  // namespace subtile::testing
