#include <gtest/gtest.h>

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <functional>
#include <numeric>
#include <string>
#include <thread>
#include <type_traits>
#include <vector>

#include "core/samples.hpp"
#include "subtile/core.hpp"

namespace subtile::testing {
namespace {

using Values = std::vector<int>;
using Bytes = std::vector<std::uint8_t>;

template <typename T, int N, typename Storage, int Words, int Alignment>
constexpr bool kIsLaidOut =
    std::is_same_v<typename Array<T, N>::Storage, Storage> && Array<T, N>::kElements == N &&
    Array<T, N>::kStorageElements == Words && sizeof(Array<T, N>) == Words * sizeof(Storage) &&
    alignof(Array<T, N>) == Alignment && std::is_trivial_v<Array<T, N>> &&
    std::is_standard_layout_v<Array<T, N>>;

static_assert(kIsLaidOut<uint4b_t, 32, std::uint32_t, 4, 16>);
static_assert(kIsLaidOut<uint4b_t, 4, std::uint16_t, 1, 2>);
static_assert(kIsLaidOut<int4b_t, 5, std::uint8_t, 3, 1>);
static_assert(kIsLaidOut<Unsigned<3>, 32, std::uint32_t, 3, 4>);
static_assert(kIsLaidOut<bin1_t, 1, std::uint8_t, 1, 1>);
static_assert(kIsLaidOut<half_t, 8, std::uint32_t, 4, 16>);
static_assert(kIsLaidOut<bfloat16_t, 3, std::uint16_t, 3, 2>);
static_assert(kIsLaidOut<std::int8_t, 8, std::uint32_t, 2, 8>);
static_assert(kIsLaidOut<float, 64, float, 64, 16>);
static_assert(kIsLaidOut<Array<half_t, 2>, 3, Array<half_t, 2>, 3, 4>);
static_assert(Array<int4b_t, 0>::empty() && Array<float, 0>{} == Array<float, 0>{});

static_assert(Array<int4b_t, 3>{1, -2, 3}.raw_data()[0] == 0xE1);
static_assert(Array<half_t, 2>{1, -0.0F} == Array<half_t, 2>{1, 0});
static_assert(*Array<Signed<5>, 3>{1, 2, -16}.rbegin() == -16);
static_assert(Array<bin1_t, 2>{false, true}.back());

template <typename Iterator>
Values values_of(Iterator first, Iterator last) {
  Values values;
  for (; first != last; ++first) values.push_back(static_cast<int>(*first));
  return values;
}

template <typename Range>
Values values_of(const Range& range) {
  return values_of(range.begin(), range.end());
}

// Reads packed integers one bit at a time.
Values unpack(const void* memory, int count, int bits, bool is_signed, int first_bit = 0) {
  Values values(count);
  for (int i = 0; i < count * bits; ++i) {
    const int at = first_bit + i;
    const int bit = static_cast<const std::uint8_t*>(memory)[at / 8] >> at % 8 & 1;
    values[i / bits] += (bit << i % bits) * (is_signed && i % bits == bits - 1 ? -1 : 1);
  }
  return values;
}

// What each way of reading an array gives, with the types erased so that the checks compile once.
struct Readings {
  Values stored;
  std::vector<Values> forward;
  std::vector<Values> backward;
  int front;
  int back;
};

void expect_readings(const Readings& readings, Values expected) {
  EXPECT_EQ(readings.stored, expected);
  EXPECT_EQ(readings.front, expected.front());
  EXPECT_EQ(readings.back, expected.back());
  for (const Values& values : readings.forward) EXPECT_EQ(values, expected);
  std::reverse(expected.begin(), expected.end());
  for (const Values& values : readings.backward) EXPECT_EQ(values, expected);
}

template <typename T, int N>
void expect_holds(Array<T, N>& array, const Values& expected) {
  const Array<T, N>& constant = array;
  Values indexed(N);
  for (int i = 0; i < N; ++i) indexed[i] = i % 2 == 0 ? int{array[i]} : int{constant.at(i)};
  expect_readings(
      {unpack(array.raw_data(), N, T::kBits, T::kSigned),
       {indexed, values_of(array.data(), array.end()), values_of(constant)},
       {values_of(array.rbegin(), array.rend()), values_of(constant.rbegin(), constant.rend())},
       constant.front(),
       array.back()},
      expected);
}

template <typename T, int N>
void expect_members_work() {
  SCOPED_TRACE(std::to_string(N) + " elements of " + std::to_string(T::kBits) + " bits");
  auto array = scrambled_array<T, N>(1);
  Values expected = unpack(array.raw_data(), N, T::kBits, T::kSigned);
  Array<T, N> twin{};
  for (int i = 0; i < N; ++i) {
    array[i] = twin.at(i) = T(mix(i));
    expected[i] = T(mix(i));
    expect_holds(array, expected);
  }
  EXPECT_TRUE(array == twin);
  twin.back() = T(twin.back() + 1);
  EXPECT_TRUE(array != twin);
  for (int code = 0; code < 1 << T::kBits; ++code) {
    array.fill(T(code));
    expect_holds(array, Values(N, T(code)));
  }
  array.clear();
  expect_holds(array, Values(N, 0));
}

// The lengths give bytes, half words and words for storage, both filled and with bits to spare.
template <typename... Ts>
void expect_members_work_at_each_length() {
  ((expect_members_work<Ts, 1>(), expect_members_work<Ts, 11>(), expect_members_work<Ts, 16>(),
    expect_members_work<Ts, 64>()),
   ...);
}

TEST(Array, EveryMemberWorksAtEveryWidth) {
  expect_members_work_at_each_length<uint1b_t, int2b_t, Signed<3>, uint4b_t, Unsigned<5>, Signed<6>,
                                     Unsigned<7>, Signed<8>>();
}

TEST(Array, CodesCrossWords) {
  Array<Unsigned<3>, 32> codes{};
  codes[10] = codes[21] = Unsigned<3>(5);
  EXPECT_EQ(std::vector<std::uint32_t>(codes.raw_data(), codes.raw_data() + 3),
            (std::vector<std::uint32_t>{0x40000000, 0x80000001, 0x00000002}));
}

TEST(Array, WordsAndElementsAreTheSameMemory) {
  Array<half_t, 4> halves{1, 2, 3, 4};
  EXPECT_EQ(halves.raw_data()[1], 0x44004200U);
  halves.raw_data()[0] = 0xC000BC00;
  EXPECT_EQ(values_of(halves), (Values{-1, -2, 3, 4}));
  EXPECT_EQ(&halves[3], halves.data() + 3);
}

TEST(Array, ProxiesAssignAndSwapValues) {
  Array<int4b_t, 4> array{1, 2, 3, -4};
  const Array<int4b_t, 4> other{5, 6, 7, -8};
  const Array<int4b_t, 4>::const_reference first = array[0];
  array[0] = array[3];
  EXPECT_EQ(first.get(), -4);
  array[1] = other[2];
  swap(array[0], array[2]);
  int4b_t loose(6);
  swap(loose, array[3]);
  EXPECT_EQ(values_of(array), (Values{3, 7, -4, 6}));
  swap(array[0], loose);
  array[1].swap(array[3]);
  EXPECT_EQ(values_of(array), (Values{-4, 6, -4, 7}));
  EXPECT_EQ(loose, 3);
}

TEST(Array, IteratorsAreRandomAccess) {
  Array<Signed<5>, 6> array{0, 1, 2, 3, 4, 5};
  auto at = array.begin();
  EXPECT_EQ(*at++, 0);
  EXPECT_EQ(*(2 + at), 3);
  EXPECT_EQ((at += 4)[-2], 3);
  EXPECT_EQ(*at--, 5);
  EXPECT_EQ(*(at -= 3), 1);
  EXPECT_EQ(*--array.end(), 5);
  EXPECT_EQ(at - array.cend(), -5);
  EXPECT_TRUE(array.cbegin() < at && at <= at && at >= at && array.end() > at &&
              at != array.cend());
  EXPECT_EQ(array.crend() - array.rbegin(), 6);
  EXPECT_EQ(array.rbegin()[2], 3);
  EXPECT_TRUE((array.rend() - 1).base() == at && array.rbegin() < array.crend());
}

template <typename Range>
void rearrange(Range& range, std::vector<Values>& steps) {
  const auto record = [&] { steps.push_back(values_of(range)); };
  std::rotate(range.begin(), range.begin() + 7, range.end());
  record();
  std::partial_sort(range.begin(), range.begin() + 9, range.begin() + 30, std::greater<>());
  record();
  std::sort(range.rbegin(), range.rbegin() + 40);
  record();
  std::reverse(range.begin(), range.end());
  std::copy_backward(range.begin(), range.begin() + 9, range.begin() + 12);
  record();
  std::sort(range.begin(), range.end());
  record();
  steps.push_back(
      {static_cast<int>(std::lower_bound(range.begin(), range.end(), 2) - range.begin()),
       static_cast<int>(std::accumulate(range.begin(), range.end(), 0.0))});
}

template <typename T>
void expect_algorithms_work() {
  auto array = convert<T>(scrambled_array<Signed<3>, 67>(2));
  Values model = values_of(array);
  std::vector<Values> steps;
  std::vector<Values> model_steps;
  rearrange(array, steps);
  rearrange(model, model_steps);
  EXPECT_EQ(steps, model_steps);
}

TEST(Array, WorksWithTheStandardAlgorithms) {
  expect_algorithms_work<Signed<3>>();
  expect_algorithms_work<float_e2m3_t>();
  expect_algorithms_work<half_t>();
}

TEST(ArrayDeathTest, ChecksIndicesInDebugBuilds) {
  Array<int4b_t, 3> array{};
  EXPECT_DEATH(array.at(3), "outside the Array");
  EXPECT_DEATH(PackedSpan<int4b_t>{array}[3], "outside the PackedSpan");
  EXPECT_DEATH(PackedSpan<const int4b_t>{array}.subspan(2, 2), "leaves the PackedSpan");
}

template <typename T>
void expect_span_keeps_to_its_bits(int first_bit, bool atomic) {
  constexpr int kCount = 9;
  Bytes bytes(16, 0xA5);
  Values expected_bits = unpack(bytes.data(), 128, 1, false);
  const PackedSpan<T> span(bytes.data(), kCount, first_bit);
  for (int i = kCount - 1; i >= 0; --i) {
    const T value(mix(i + first_bit));
    if (atomic) {
      span.atomic_store(i, value);
    } else {
      span[i] = value;
    }
    for (int bit = 0; bit < T::kBits; ++bit) {
      expected_bits[first_bit + i * T::kBits + bit] = value.bits() >> bit & 1;
    }
  }
  EXPECT_EQ(unpack(bytes.data(), 128, 1, false), expected_bits);
  EXPECT_EQ(values_of(PackedSpan<const T>(span)),
            unpack(bytes.data(), kCount, T::kBits, T::kSigned, first_bit));
}

TEST(PackedSpan, StartsAtAnyBit) {
  for (int first_bit = 0; first_bit < 40; ++first_bit) {
    for (const bool atomic : {false, true}) {
      expect_span_keeps_to_its_bits<uint1b_t>(first_bit, atomic);
      expect_span_keeps_to_its_bits<int4b_t>(first_bit, atomic);
      expect_span_keeps_to_its_bits<Unsigned<7>>(first_bit, atomic);
      expect_span_keeps_to_its_bits<Signed<8>>(first_bit, atomic);
    }
  }
}

TEST(PackedSpan, TransposesElementsAndNotBytes) {
  const Bytes source{0x21, 0x43, 0x65, 0x87};
  Bytes target(4);
  const PackedSpan<const uint4b_t> from(source.data(), 8);
  const PackedSpan<uint4b_t> to(target.data(), 8);
  for (int i = 0; i < 8; ++i) to[i % 4 * 2 + i / 4] = from[i];
  EXPECT_EQ(target, (Bytes{0x51, 0x62, 0x73, 0x84}));
}

TEST(PackedSpan, SlicesWithinAByte) {
  const Bytes bytes{0x21, 0x43, 0x65};
  const auto slice = PackedSpan<const float_e2m1_t>(bytes.data(), 6).subspan(1, 3);
  EXPECT_EQ((Values{slice[0].bits(), slice[1].bits(), slice[2].bits()}), (Values{2, 3, 4}));
  EXPECT_EQ(std::vector<float>(slice.begin(), slice.end()), (std::vector<float>{1, 1.5F, 2}));
}

TEST(PackedSpan, ReachesElementTwoToThe31) {
  constexpr std::size_t kCount = (std::size_t{1} << 31) + 2;
  // Only the page that is written becomes resident.
  auto* bytes = static_cast<std::uint8_t*>(std::calloc(kCount / 2, 1));
  const PackedSpan<uint4b_t> span(bytes, kCount);
  span[kCount - 1] = uint4b_t(9);
  span.atomic_store(kCount - 2, uint4b_t(3));
  EXPECT_EQ(bytes[kCount / 2 - 1], 0x93);
  EXPECT_EQ(span.end() - span.begin(), static_cast<std::ptrdiff_t>(kCount));
  std::free(bytes);
}

TEST(PackedSpan, KeepsTheStoresOfThreadsThatShareAWord) {
  std::vector<std::uint32_t> words(3, 0xFFFFFFFF);
  const PackedSpan<Unsigned<3>> span(words.data(), 32);
  std::vector<std::thread> threads;
  threads.reserve(32);
  for (int i = 0; i < 32; ++i) {
    threads.emplace_back([span, i] {
      for (int round = 20000; round >= 0; --round) span.atomic_store(i, Unsigned<3>(i + round));
    });
  }
  for (std::thread& thread : threads) thread.join();
  EXPECT_EQ(words, (std::vector<std::uint32_t>{0x88FAC688, 0xC688FAC6, 0xFAC688FA}));
}

}  // namespace
}  // namespace subtile::testing
