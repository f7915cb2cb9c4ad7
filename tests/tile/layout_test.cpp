// The parts of tile.cuh that are plain C++.

#include <gtest/gtest.h>

#include <set>
#include <utility>

#include "subtile/core/narrow_float.hpp"
#include "subtile/tile/fragment.hpp"
#include "subtile/tile/ring_cursor.hpp"
#include "subtile/tile/tile_swizzle.hpp"

namespace subtile {
namespace {

template <typename Fragment>
std::pair<int, int> place(int thread, int element) {
  const Position position = Fragment::position(thread, element);
  return {position.row, position.column};
}

template <typename Fragment>
void expect_exact_cover(int threads, int rows, int columns) {
  std::set<std::pair<int, int>> seen;
  for (int thread = 0; thread < threads; ++thread) {
    for (int element = 0; element < static_cast<int>(Fragment::kElements); ++element) {
      const auto [row, column] = place<Fragment>(thread, element);
      EXPECT_TRUE(row >= 0 && row < rows && column >= 0 && column < columns);
      EXPECT_TRUE(seen.emplace(row, column).second);
    }
  }
  EXPECT_EQ(seen.size(), rows * columns);
}

TEST(Fragment, MapsCoverTheirMatrixOnce) {
  expect_exact_cover<FragmentA<half_t>>(32, 16, 16);
  expect_exact_cover<FragmentA<half_t>>(128, 64, 16);
  expect_exact_cover<FragmentA<int8_t>>(128, 64, 32);
  expect_exact_cover<FragmentB<bfloat16_t>>(32, 16, 8);
  expect_exact_cover<FragmentB<int8_t>>(32, 32, 8);
  expect_exact_cover<Accumulator<float>>(32, 16, 8);
  expect_exact_cover<Accumulator<int32_t, 48>>(128, 64, 48);
}

// Lane 13 is the second lane of the fourth group of four.
TEST(Fragment, MapsPlaceLaneThirteen) {
  EXPECT_EQ(place<FragmentA<half_t>>(13, 1), std::pair(3, 3));
  EXPECT_EQ(place<FragmentA<half_t>>(13, 2), std::pair(11, 2));
  EXPECT_EQ(place<FragmentA<half_t>>(13, 4), std::pair(3, 10));
  EXPECT_EQ(place<FragmentA<int8_t>>(64 + 13, 15), std::pair(43, 23));
  EXPECT_EQ(place<FragmentB<half_t>>(13, 3), std::pair(11, 3));
  EXPECT_EQ(place<FragmentB<int8_t>>(13, 5), std::pair(21, 3));
  EXPECT_EQ((place<Accumulator<float, 16>>(32 + 13, 7)), std::pair(27, 11));
}

TEST(Fragment, ElementsFillRegistersFromTheLowBits) {
  Array<int8_t, 8> values{};
  values[1] = 0x12;
  values[7] = -1;
  FragmentB<int8_t> fragment{};
  fragment.set_elements(values);
  EXPECT_EQ(fragment.registers[0], 0x00001200U);
  EXPECT_EQ(fragment.registers[1], 0xff000000U);
  EXPECT_TRUE(fragment.elements() == values);
}

TEST(Fragment, SumsBecomeAFragmentInPlace) {
  for (int thread = 0; thread < 128; ++thread) {
    Accumulator<float, 32> sum;
    for (int e = 0; e < 16; ++e) {
      const auto [row, column] = sum.position(thread, e);
      sum[e] = row * 32 + column;
    }
    const auto elements = to_fragment<half_t>(sum, 1).elements();
    for (int e = 0; e < 8; ++e) {
      const auto [row, k] = place<FragmentA<half_t>>(thread, e);
      EXPECT_EQ(elements[e], row * 32 + 16 + k);
    }
  }
}

TEST(TileSwizzle, LongRowsContinueInPanels) {
  constexpr uint32_t kRows = 24;
  for (const TileSwizzle swizzle : {TileSwizzle::k32, TileSwizzle::k64, TileSwizzle::k128}) {
    const auto width = static_cast<uint32_t>(swizzle);
    for (uint32_t row = 0; row < kRows; ++row) {
      for (uint32_t byte = 0; byte < 3 * width; byte += 2) {
        ASSERT_EQ(panel_offset(swizzle, kRows, row, byte),
                  swizzled_offset(swizzle, (byte / width * kRows + row) * width + byte % width));
      }
    }
  }
}

TEST(RingCursor, AgreesWithDivision) {
  for (uint32_t stages = 1; stages <= 7; ++stages) {
    RingCursor cursor;
    for (uint32_t iteration = 0; iteration < 30; ++iteration, cursor.advance(stages)) {
      EXPECT_EQ(cursor.stage, iteration % stages);
      EXPECT_EQ(cursor.phase, iteration / stages % 2);
    }
  }
}

TEST(TileSwizzle, SpreadsAColumnOfEightRowsOverAllBanks) {
  for (const TileSwizzle swizzle : {TileSwizzle::k32, TileSwizzle::k64, TileSwizzle::k128}) {
    const auto row_bytes = static_cast<uint32_t>(swizzle);
    std::set<uint32_t> banks;
    for (uint32_t row = 0; row < 8; ++row) {
      const uint32_t offset = swizzled_offset(swizzle, row * row_bytes + 16);
      EXPECT_EQ(offset / row_bytes, row);
      banks.insert(offset % 128);
    }
    EXPECT_EQ(banks.size(), 8U);
  }
  EXPECT_EQ(swizzled_offset(TileSwizzle::kNone, 1000), 1000U);
}

}  // namespace
}  // namespace subtile
