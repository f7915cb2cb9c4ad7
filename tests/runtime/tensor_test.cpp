#include <array>
#include <cstring>

#include <subtile/subtile.hpp>

#include "refusal.hpp"

namespace subtile {
namespace {

bool have_same_bytes(const Tensor& first, const Tensor& second) {
  return first.bytes() == second.bytes() &&
         std::memcmp(to(first, "cpu").data(), to(second, "cpu").data(), first.bytes()) == 0;
}

TEST(Device, NamesRoundTrip) {
  EXPECT_THAT(devices(), testing::Contains(Device()));
  for (const Device device : devices()) EXPECT_EQ(Device(device.name()), device);
  EXPECT_EQ(Device("CPU:0"), Device());
}

TEST(Device, RefusesWhatIsNotThere) {
  EXPECT_REFUSAL(Device("cuda:99").name(), "there is no device cuda:99");
  EXPECT_REFUSAL(Device("cpu:1").name(), "this machine has");
  EXPECT_REFUSAL(Device(DeviceKind::kCpu, -1).name(), "there is no device cpu:-1");
  for (const char* name : {"", "gpu", "cpu:", "cpu:x", "cpu:0:0", "cpu:99999999999"}) {
    EXPECT_REFUSAL(Device(name).name(), "is not a device");
  }
  EXPECT_REFUSAL(set_threads(-1), "negative");
}

TEST(Tensor, CountsValuesAndBytes) {
  const Tensor blocks = empty({3, 2, 64}, "q4_0");
  EXPECT_EQ(blocks.size(), 384);
  EXPECT_EQ(blocks.bytes(), 12 * 18);
  EXPECT_EQ(empty({}, "f16").bytes(), 2);
  EXPECT_EQ(empty({0, 32}, "q8_0").bytes(), 0);
}

TEST(Tensor, RefusesShapesThatCannotBe) {
  EXPECT_REFUSAL(empty({2, -1}, "f32"), "negative");
  EXPECT_REFUSAL(empty({1LL << 40, 1LL << 40}, "f32"), "too many elements");
  EXPECT_REFUSAL(empty({0, 1LL << 40, 1LL << 40}, "f32"), "too many elements");
  EXPECT_REFUSAL(empty(Extents(9, 1), "f32"), "9 dimensions");
  EXPECT_REFUSAL(empty({4, 100}, "q4_k"), "blocks of 256");
  EXPECT_REFUSAL(view(nullptr, {4}, "f32"), "null");
  EXPECT_REFUSAL(empty({4, 128}, "int4g128").data(), "separate arrays");
}

TEST(Tensor, RunningOutOfMemoryIsAnError) {
  for (const Device device : devices()) EXPECT_THROW(empty({1LL << 50}, "f32", device), Error);
}

TEST(Tensor, AnIndexIsAViewThatKeepsItsStorage) {
  std::array<float, 6> values = {0, 1, 2, 3, 4, 5};
  auto owner = std::make_shared<int>();
  const std::weak_ptr<int> watcher = owner;
  {
    const Tensor row = view(values.data(), {3, 2}, "f32", {}, std::move(owner))[2];
    EXPECT_EQ(row.shape(), Extents{2});
    EXPECT_EQ(row.data(), &values[4]);
    EXPECT_FALSE(watcher.expired());
  }
  EXPECT_TRUE(watcher.expired());
}

TEST(Tensor, RefusesAnIndexThatIsNoView) {
  EXPECT_REFUSAL(empty({3, 2}, "f32")[3], "index 3 is outside shape [3, 2]");
  EXPECT_REFUSAL(empty({3, 2}, "f32")[-1], "outside");
  EXPECT_REFUSAL(empty({}, "f32")[0], "outside");
  EXPECT_REFUSAL(empty({32}, "q4_0")[0], "dequantize");
  EXPECT_REFUSAL(empty({8, 128}, "gptq4g128")[0], "dequantize");
}

TEST(Copy, CarriesEveryByteBetweenAnyTwoDevices) {
  const Tensor source = random({3, 5, 64}, "q5_0");
  for (const Device first : devices()) {
    for (const Device second : devices()) {
      const Tensor target = empty(source.shape(), source.format(), second);
      for (int index = 0; index < 3; ++index) copy(target[index], to(source, first)[index]);
      EXPECT_TRUE(have_same_bytes(target, source)) << first.name() << " to " << second.name();
    }
  }
}

TEST(Copy, CarriesEveryArrayOfAFormat) {
  const Tensor source = random({8, 256}, "uint4g128");
  EXPECT_EQ(&to(source, "cpu").state(), &source.state());
  for (const Device device : devices()) {
    const Tensor target = empty(source.shape(), source.format(), device);
    copy(target, source);
    EXPECT_TRUE(have_same_bytes(dequantize(target), dequantize(source))) << device.name();
  }
}

TEST(Copy, NeverConverts) {
  EXPECT_REFUSAL(copy(empty({2, 3}, "f32"), empty({3, 2}, "f32")), "f32 [3, 2] into f32 [2, 3]");
  EXPECT_REFUSAL(copy(empty({4}, "f16"), empty({4}, "bf16")), "bf16 [4] into f16 [4]");
}

}  // namespace
}  // namespace subtile
