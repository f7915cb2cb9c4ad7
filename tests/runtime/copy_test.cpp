#include <algorithm>
#include <cmath>
#include <cstring>
#include <set>

#include <subtile/subtile.hpp>

#include "cpu/copy/transpose.hpp"
#include "ops/copy/copy_elements.hpp"
#include "ops/device_test.hpp"
#include "refusal.hpp"
#include "runtime/copy_trial.hpp"
#include "runtime/tensor.hpp"

namespace subtile::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::IsSupersetOf;

const ReferenceType& random_type(Dice& dice) {
  return reference_types()[dice.between(0, std::ssize(reference_types()) - 1)];
}

class Copy : public DeviceTest {
 protected:
  /// OpenCL on a CPU compiles tiles for each width, which takes longer than all the copies do.
  static bool takes_tiles_of(int bits) {
    return is_accelerator() || takes_every_encoding() || bits == 3 || bits == 4 || bits >= 32;
  }

  template <class Value>
  static Tensor on_device(std::vector<Value> values, const Extents& shape, const Format& format) {
    Tensor tensor = empty(shape, format, device());
    copy(tensor, view(values.data(), shape, format));
    return tensor;
  }

  void judge_copy(Subject& target, const Subject& source) {
    const std::string kernel = explain(target.view(), source.view());
    kernels_.insert(kernel.substr(0, kernel.find(',')));
    copy(target.view(), source.view());
    target.expect(source);
    EXPECT_EQ(target.fault(), "") << kernel << " from " << source.description();
  }

  void judge_random_copy(std::int64_t seed, Device to_device, Device from_device) {
    Dice dice(seed);
    const Extents shape = random_shape(dice, dice.between(0, 1) == 0);
    const ReferenceType& from = random_type(dice);
    const ReferenceType& to = dice.between(0, 2) == 0 ? random_type(dice) : from;
    const std::vector<int> from_order = random_order(dice, std::ssize(shape));
    std::vector<int> to_order = random_order(dice, std::ssize(shape));
    if (dice.between(0, 2) == 0 || !takes_tiles_of(to.bits())) to_order = from_order;
    const auto roughness = [&] { return static_cast<Roughness>(dice.between(0, 2)); };
    const Subject source(dice, shape, from_order, from, from_device, roughness(), true);
    Subject target(dice, shape, to_order, to, to_device, roughness(), false);
    judge_copy(target, source);
  }

  std::set<std::string> kernels_;
};

TEST_P(Copy, RandomViewsMatchTheReference) {
  const std::vector<std::int64_t> seeds = seeds_to_test({0}, 2000);
  for (const std::int64_t seed : seeds) {
    judge_random_copy(seed, device(), device());
    ASSERT_FALSE(HasFailure()) << "SUBTILE_TEST_SEED=" << seed;
  }
  if (seeds.size() < 2000) return;
  EXPECT_THAT(kernels_, IsSupersetOf({"contiguous", "rows", "tiled", "general"}));
  EXPECT_EQ(kernels_.contains("rectangle"), device().kind() == DeviceKind::kOpenCl);
}

TEST_P(Copy, RandomViewsCrossBetweenDevices) {
  for (const Device other : devices()) {
    // Each pair once, and a second device that is no accelerator adds nothing to the CPU.
    if (other == device() || device() == Device()) continue;
    if (other != Device() && !(is_accelerator() && backend_of(other).is_accelerator())) continue;
    for (int seed = 0; seed < (other == Device() ? 150 : 20) && !HasFailure(); ++seed) {
      judge_random_copy(5000 + seed, device(), other);
      judge_random_copy(6000 + seed, other, device());
    }
    EXPECT_TRUE(kernels_.contains("staged"));
  }
  if (kernels_.empty()) GTEST_SKIP() << "the other devices' tests reach the CPU";
}

TEST_P(Copy, MovesRectanglesToFromAndWithinTheDevice) {
  const Rectangle from{
      .origin = {6, 1, 1}, .region = {8, 3, 2}, .row_pitch = 16, .slice_pitch = 64};
  const Rectangle to{
      .origin = {2, 2, 0}, .region = from.region, .row_pitch = 16, .slice_pitch = 160};
  Dice dice(7);
  for (const auto& [to_device, from_device] :
       {std::pair(device(), device()), std::pair(device(), Device()),
        std::pair(Device(), device())}) {
    const Subject source(dice, {192}, {0}, reference_type("u4"), from_device, Roughness::kNone,
                         false);
    Subject target(dice, {320}, {0}, reference_type("u4"), to_device, Roughness::kNone, false);
    copy(view(target.view(), to), view(source.view(), from));
    for (int i = 0; i < 48; ++i) {
      target.expect(34 + i / 24 * 160 + i / 8 % 3 * 16 + i % 8,
                    source.code(86 + i / 24 * 64 + i / 8 % 3 * 16 + i % 8));
    }
    EXPECT_EQ(target.fault(), "");
    if (device().kind() != DeviceKind::kOpenCl) continue;
    EXPECT_EQ(explain(view(empty({320}, "u4", to_device), to),
                      view(empty({192}, "u4", from_device), from)),
              "rectangle");
  }
}

TEST_P(Copy, TransposesSeveralTilesOfEveryWidth) {
  const std::vector<std::pair<Extents, std::vector<int>>> cases = {
      {{1088, 544}, {1, 0}},
      {{531, 267}, {1, 0}},
      {{2, 64, 1120}, {0, 2, 1}},
      {{12, 24, 10, 32}, {3, 2, 1, 0}}};
  Dice dice(1);
  for (const char* name : {"u1", "u2", "u3", "u4", "u5", "u6", "u7", "u8", "u16", "u32", "u64"}) {
    const ReferenceType& type = reference_type(name);
    if (!takes_tiles_of(type.bits())) continue;
    for (const auto& [shape, order] : cases) {
      const Roughness roughness = shape[0] % 2 == 0 ? Roughness::kNone : Roughness::kPadded;
      const Subject source(dice, shape, order, type, device(), roughness, false);
      Subject target(dice, shape, plain_order(std::ssize(shape)), type, device(), roughness, false);
      if (type.bits() < 64) {
        EXPECT_EQ(explain(target.view(), source.view()), "tiled");
      }
      judge_copy(target, source);
      if (device() != Device()) continue;
      fill(target.view(), 0);
      cpu::transpose(plan_elements(target.view(), source.view()), false);
      EXPECT_EQ(target.fault(), "") << "with narrow vectors";
    }
  }
}

TEST(CopyOnCpu, TransposesRaggedRowsPastTheCaches) {
  Dice dice(6);
  for (const auto& [name, side] : {std::pair("u4", 2901), std::pair("u32", 1031)}) {
    const ReferenceType& type = reference_type(name);
    const Subject source(dice, {side, side}, {1, 0}, type, {}, Roughness::kPadded, false);
    Subject target(dice, {side, side}, {0, 1}, type, {}, Roughness::kPadded, false);
    copy(target.view(), source.view());
    target.expect(source);
    EXPECT_EQ(target.fault(), "");
  }
}

TEST(CopyOnCpu, TransposesRowsThatEndAtAnyByteOfAVector) {
  Dice dice(8);
  const ReferenceType& type = reference_type("u8");
  for (int columns = 32; columns < 64; ++columns) {
    for (const bool may_use_wide_vectors : {false, true}) {
      const Subject source(dice, {columns, 40}, {1, 0}, type, {}, Roughness::kNone, false);
      Subject target(dice, {columns, 40}, {0, 1}, type, {}, Roughness::kNone, false);
      cpu::transpose(plan_elements(target.view(), source.view()), may_use_wide_vectors);
      target.expect(source);
      EXPECT_EQ(target.fault(), "") << columns;
    }
  }
}

TEST(CopyOnCpu, TheGeneralKernelsTasksMeetInsideRowsAndBytes) {
  Dice dice(9);
  for (const char* name : {"u3", "u16"}) {
    // Matrices this small go element by element, and this many make three tasks.
    const ReferenceType& type = reference_type(name);
    const Subject source(dice, {15000, 3, 3}, {0, 2, 1}, type, {}, Roughness::kNone, false);
    Subject target(dice, {15000, 3, 3}, {0, 1, 2}, type, {}, Roughness::kNone, false);
    EXPECT_EQ(explain(target.view(), source.view()), "general");
    copy(target.view(), source.view());
    target.expect(source);
    EXPECT_EQ(target.fault(), "") << name;
  }
}

TEST_P(Copy, ConvertsBetweenEveryPairOfTypes) {
  Dice dice(2);
  for (const ReferenceType& to : reference_types()) {
    // Random bits seldom land on a tie, or anywhere in a narrow type's range.
    std::vector<long double> values = {0.0L,  -0.0L,   INFINITY, -INFINITY,  NAN,
                                       65520, 0x1p63L, -0x1p64L, 0x1.ffp127L};
    while (values.size() < 256) {
      const std::uint64_t code =
          to.code_of(std::ldexp(dice.bell(), dice.between(-2, 2) * dice.between(0, 9)));
      const long double middle = (to.value_of(code) + to.value_of(code ^ 1)) / 2;
      values.insert(values.end(), {middle, middle * (1 + 0x1p-23L), middle * (1 - 0x1p-50L)});
    }
    for (const ReferenceType& from : reference_types()) {
      Subject source(dice, {512}, {0}, from, device(), Roughness::kNone, false);
      for (int i = 0; i < 256; ++i)
        source.expect(i, from.bits() <= 8 ? i : from.code_of(values[i]));
      source.upload();
      Subject target(dice, {512}, {0}, to, device(), Roughness::kNone, false);
      judge_copy(target, source);
    }
  }
}

TEST_P(Copy, FillsRandomViews) {
  for (int seed = 0; seed < 300 && !HasFailure(); ++seed) {
    Dice dice(9000 + seed);
    const Extents shape = seed < 40 ? Extents{20000 + seed} : random_shape(dice, seed % 2 == 0);
    const ReferenceType& type = random_type(dice);
    Subject target(dice, shape, random_order(dice, std::ssize(shape)), type, device(),
                   static_cast<Roughness>(seed % 3), false);
    const double value = 5 * dice.bell();
    fill(target.view(), value);
    const std::uint64_t code = type.code_of(value);
    for (std::int64_t i = target.view().size(); i-- > 0;) target.expect(i, code);
    EXPECT_EQ(target.fault(), "") << value;
  }
  const Tensor wide = empty({}, "u64", device());
  fill(wide, ~0ULL - 1);
  EXPECT_THAT(bytes_of(wide), ElementsAre(0xfe, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff));
}

TEST_P(Copy, KnownAnswers) {
  const Tensor nibbles = on_device(Bytes{0x21, 0x43, 0x65, 0x87}, {2, 4}, "u4");
  EXPECT_THAT(bytes_of(dense(nibbles.permute({1, 0}))), ElementsAre(0x51, 0x62, 0x73, 0x84));

  const Tensor three = on_device(Bytes{0x21, 0x43, 0x65}, {6}, "e2m1").slice(0, 1, 4);
  EXPECT_THAT(bytes_of(dense(three)), ElementsAre(0x32, 0x04));
  std::vector<float> values(3);
  copy(view(values.data(), {3}, "f32"), three);
  EXPECT_THAT(values, ElementsAre(1, 1.5, 2));

  const Tensor counting =
      on_device(Bytes{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15}, {16}, "u8");
  EXPECT_THAT(bytes_of(view(counting, {.region = {2, 2, 2}, .row_pitch = 4})),
              ElementsAre(0, 1, 4, 5, 8, 9, 12, 13));
  EXPECT_THAT(bytes_of(view(nibbles, {.origin = {1, 0, 0}, .region = {2, 2, 1}, .row_pitch = 4})),
              ElementsAre(0x32, 0x76));

  const Tensor large = on_device(std::vector{1e10F}, {}, "f32");
  const Tensor half = empty({}, "f16", device());
  copy(half, large);
  EXPECT_THAT(bytes_of(half), ElementsAre(0x00, 0x7c));
  EXPECT_THAT(bytes_of(dequantize(large, "f16")), ElementsAre(0x00, 0x7c));
}

TEST_P(Copy, LeavesEmptyViewsAlone) {
  const Tensor none = empty({3, 0}, "u3", device());
  copy(none, empty({0, 3}, "f32").permute({1, 0}));
  fill(none, 1);
  EXPECT_EQ(explain(none, none), "none");
  EXPECT_EQ(dense(none.permute({1, 0})).shape(), (Extents{0, 3}));
}

TEST_P(Copy, RefusesJustThoseViewsThatShareAnElement) {
  Dice dice(3);
  int refused = 0;
  for (int trial = 0; trial < 300; ++trial) {
    Subject whole(dice, {96}, {0}, reference_type("u3"), device(), Roughness::kNone, false);
    const Extents strides[] = {{dice.between(7, 12), dice.between(1, 2)},
                               {dice.between(-5, 5), dice.between(-2, 4) * 2 + 1}};
    const int offsets[] = {dice.between(20, 50), dice.between(25, 50)};
    const auto place = [&](int side, int i) {
      return offsets[side] + i / 4 * strides[side][0] + i % 4 * strides[side][1];
    };
    const auto side = [&](int which) {
      return whole.view().strided({3, 4}, strides[which], offsets[which]);
    };
    bool shares = false;
    for (int i = 0; i < 144; ++i) shares = shares || place(0, i / 12) == place(1, i % 12);
    if (shares) {
      EXPECT_REFUSAL(copy(side(0), side(1)), "overlap");
      ++refused;
    } else {
      copy(side(0), side(1));
      for (int i = 0; i < 12; ++i) whole.expect(place(0, i), whole.code(place(1, i)));
    }
    copy(side(0), side(0));
    EXPECT_EQ(whole.fault(), "");
  }
  EXPECT_THAT(refused, ::testing::AllOf(::testing::Gt(50), ::testing::Lt(250)));
  const Tensor blocks = empty({4, 32}, "q4_0", device());
  EXPECT_REFUSAL(copy(blocks.slice(0, 1, 4), blocks.slice(0, 0, 3)), "overlap");
}

TEST_P(Copy, CarriesMoreThanOneChunkOfStaging) {
  // Two transpositions give the source back. On the CPU they are large enough to bypass the caches.
  const Tensor source = empty({3001, 1500}, "u32");
  auto* const values = static_cast<std::uint32_t*>(source.data());
  for (int i = 0; i < 3001 * 1500; ++i) values[i] = i;
  const Tensor permuted = dense(to(source.permute({1, 0}), device()));
  EXPECT_THAT(bytes_of(permuted[7][2000]), ElementsAre(0xc7, 0xc6, 0x2d, 0));
  EXPECT_EQ(
      std::memcmp(dense(to(permuted.permute({1, 0}), Device())).data(), values, source.bytes()), 0);
}

TEST_P(Copy, ReachesPastFourBillionElements) {
  constexpr std::int64_t kSide = (1 << 16) + 64;
  const Tensor bits = empty({kSide, kSide}, "u1", device());
  fill(bits, 0);
  fill(bits.slice(0, kSide - 2, kSide).slice(1, kSide - 3, kSide), 1);
  fill(bits[kSide - 1][1], 1);
  EXPECT_THAT(bytes_of(bits[kSide - 1].slice(0, kSide - 8, kSide)), ElementsAre(0xe0));
  EXPECT_THAT(bytes_of(bits.permute({1, 0})[1].slice(0, kSide - 1, -1, 1 - kSide)),
              ElementsAre(0x01));
  if (!is_accelerator() && !wants_slow_cases()) return;
  const Tensor permuted = dense(bits.permute({1, 0}));
  EXPECT_THAT(bytes_of(permuted[kSide - 1].slice(0, kSide - 8, kSide)), ElementsAre(0xc0));
  EXPECT_THAT(bytes_of(permuted[1].slice(0, kSide - 8, kSide)), ElementsAre(0x80));
  copy(permuted, bits.slice(1, kSide - 1, -1, -1));
  EXPECT_THAT(bytes_of(permuted[kSide - 1].slice(0, 0, 8)), ElementsAre(0x07));
}

// Small enough for Oclgrind.
TEST_P(Copy, EachKernelTakesASmallCase) {
  Dice dice(8);
  for (const char* name : {"u3", "u4", "u32"}) {
    const ReferenceType& type = reference_type(name);
    for (const Roughness roughness : {Roughness::kNone, Roughness::kPadded, Roughness::kStepped}) {
      const Extents shape = roughness == Roughness::kNone ? Extents{64, 96} : Extents{67, 45};
      for (const std::vector<int>& order : {std::vector{0, 1}, std::vector{1, 0}}) {
        const Subject source(dice, shape, order, type, device(), roughness, false);
        Subject target(dice, shape, {0, 1}, type, device(), roughness, false);
        judge_copy(target, source);
      }
    }
  }
  for (const char* name : {"u3", "i4", "bf16", "f32"}) {
    const Subject source(dice, {5, 64}, {0, 1}, reference_type(name), device(), Roughness::kNone,
                         false);
    Subject target(dice, {5, 64}, {0, 1}, reference_type("f16"), device(), Roughness::kNone, false);
    judge_copy(target, source);
    fill(target.view(), 1);
    for (int i = 0; i < 5 * 64; ++i) target.expect(i, 0x3c00);
    EXPECT_EQ(target.fault(), "");
  }
  EXPECT_THAT(kernels_, IsSupersetOf({"rows", "tiled", "general"}));
}

SUBTILE_TEST_ON_EACH_DEVICE(Copy);

}  // namespace
}  // namespace subtile::testing
