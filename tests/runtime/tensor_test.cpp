#include <array>
#include <cstring>
#include <filesystem>
#include <numeric>

#include <subtile/subtile.hpp>

#include "ops/dlpack_abi.hpp"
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

TEST(Copy, RefusesWhatHasNoMeaning) {
  const Tensor row = empty({3}, "f32");
  EXPECT_REFUSAL(copy(empty({2, 3}, "f32"), empty({3, 2}, "f32")), "f32 [3, 2] into f32 [2, 3]");
  EXPECT_REFUSAL(copy(row, empty({3}, "c64")), "complex");
  EXPECT_REFUSAL(fill(row.strided({2, 2}, {1, 1}), 0), "interleave");
  for (const Device device : devices()) {
    EXPECT_REFUSAL(copy(to(row, device).broadcast({2, 3}), empty({2, 3}, "u8")), "is broadcast");
  }
}

/// The i16 values 0, 1, 2, ...
Tensor counting(const Extents& shape) {
  Tensor tensor = empty(shape, "i16");
  auto* const first = static_cast<std::int16_t*>(tensor.data());
  std::iota(first, first + tensor.size(), 0);
  return tensor;
}

TEST(View, CountsStridesAndOffsetInElements) {
  const Tensor whole = empty(extents_of(Shape<1, 4, 5, 6>()), "u3")[0];
  const Tensor part = whole.slice(1, 4, 0, -3).slice(2, 1, 6, 2).permute({2, 0, 1});
  EXPECT_EQ(part.shape(), (Extents{3, 4, 2}));
  EXPECT_EQ(part.strides(), (Extents{2, 30, -18}));
  EXPECT_EQ(part.offset(), 25);
  EXPECT_EQ(part.bytes(), 9);
  EXPECT_EQ(whole.slice(0, 1, 2).broadcast({7, 2, 5, 6}).strides(), (Extents{0, 0, 6, 1}));
  EXPECT_EQ(whole.slice(0, 4, 4).size(), 0);
  EXPECT_EQ(whole.slice(0, 3, -1, INT64_MIN).shape(), (Extents{1, 5, 6}));
}

TEST(View, IsDenseOnlyInBytesOfItsOwn) {
  const Tensor nibbles = empty({7}, "u4");
  EXPECT_TRUE(nibbles.reshape({1, 7}).permute({1, 0}).is_dense());
  EXPECT_EQ(nibbles.slice(0, 2, 6).data(), static_cast<char*>(nibbles.data()) + 1);
  EXPECT_FALSE(nibbles.slice(0, 1, 5).is_dense());
  EXPECT_FALSE(nibbles.slice(0, 0, 3).is_dense());
}

TEST(View, ReshapesWhereverStridesAllow) {
  const Tensor cut = counting({4, 6, 10}).slice(2, 0, 8, 2);
  EXPECT_EQ(cut.reshape({3, -1, 1, 2, 2}).strides(), (Extents{80, 10, 4, 4, 2}));
  EXPECT_REFUSAL(cut.reshape({4, 24}), "needs a copy; `dense`");
  EXPECT_REFUSAL(cut.permute({1, 0, 2}).reshape({24, 4}), "needs a copy");
  EXPECT_REFUSAL(cut.reshape({5, -1}), "cannot reshape the 96 values of [4, 6, 4] to [5, -1]");
  EXPECT_REFUSAL(cut.reshape({-1, -1}), "negative");
  EXPECT_EQ(empty({0, 3}, "u1").reshape({5, 0}).shape(), (Extents{5, 0}));
  EXPECT_EQ(empty({6, 32}, "q4_0").slice(0, 2, 6).reshape({2, 2, 32}).bytes(), 4 * 18);
}

TEST(View, RefusesWhatIsOutOfRange) {
  const Tensor matrix = empty({3, 4}, "u2");
  EXPECT_REFUSAL(matrix.slice(1, 2, 5),
                 "from 2 to 5 by 1 is out of range for dimension 1 of [3, 4]");
  EXPECT_REFUSAL(matrix.slice(0, -1, 2), "out of range");
  EXPECT_REFUSAL(matrix.slice(0, 3, 0, -1), "out of range");
  EXPECT_REFUSAL(matrix.slice(0, 0, 2, 0), "step of 0");
  EXPECT_REFUSAL(matrix.slice(2, 0, 1), "no dimension 2");
  EXPECT_REFUSAL(matrix.permute({0, 0}), "each dimension");
  EXPECT_REFUSAL(matrix.broadcast({6, 4}), "cannot broadcast [3, 4] to [6, 4]");
  EXPECT_REFUSAL(matrix.strided({2}, {INT64_MAX}), "reaches outside");
  EXPECT_REFUSAL(view(matrix, {.origin = {0, 2, 0}, .region = {4, 2, 1}}), "reaches outside");
  EXPECT_REFUSAL(view(matrix, {.region = {4, 2, 1}, .row_pitch = 3}), "too small");
  EXPECT_REFUSAL(empty({32, 32}, "q4_0").permute({1, 0}), "dequantize it first");
}

TEST(View, IsReadRightlyOrRefusedByEveryCall) {
  const Tensor permuted = random({32, 32}, "f32").permute({1, 0});
  const Tensor plain = dense(permuted);
  const Weights weights = prepare(permuted);
  EXPECT_TRUE(have_same_bytes(dequantize(weights), plain));
  EXPECT_TRUE(have_same_bytes(dequantize(permuted), plain));
  EXPECT_EQ(prepared_bytes(permuted, Device()), weights.bytes());
  const Tensor y = matmul(plain, weights);
  EXPECT_LT(Reference(plain, permuted).check(y).error, 2e-5);
  const std::string path = testing::TempDir() + "permuted.safetensors";
  save(path, permuted);
  EXPECT_TRUE(have_same_bytes(load(path)["tensor"], plain));
  EXPECT_REFUSAL(fill(load(path)["tensor"][0], 0), "read-only");
  std::filesystem::remove(path);

  EXPECT_REFUSAL(permuted.data(), "`dense`");
  EXPECT_TRUE(have_same_bytes(matmul(permuted, weights), y));
  EXPECT_REFUSAL(matmul(plain, weights, permuted), "y is a view with strides [1, 32]");
  EXPECT_REFUSAL(Reference(permuted, plain), "`dense`");
  EXPECT_REFUSAL(Reference(plain, plain).check(permuted), "`dense`");
}

TEST(Tensor, PrintsReadably) {
  EXPECT_EQ(to_string(counting({2, 2, 3}).slice(2, 2, -1, -1)),
            "i16 [2, 2, 3] on cpu\n[[[ 2,  1,  0],\n  [ 5,  4,  3]],\n\n [[ 8,  7,  6],\n  [11, "
            "10,  9]]]");
  EXPECT_EQ(to_string(counting({2000})),
            "i16 [2000] on cpu\n[   0,    1,    2, ..., 1997, 1998, 1999]");
  EXPECT_THAT(to_string(counting({600, 2})),
              testing::HasSubstr("[   4,    5],\n ...,\n [1194, 1195]"));
  std::uint8_t codes = 0xb1;
  EXPECT_EQ(to_string(view(&codes, {2}, "f4")), "f4 [2] on cpu\n[ 0.5, -1.5]");
  EXPECT_EQ(to_string(view(&codes, {}, "bool")), "bool [] on cpu\ntrue");
  EXPECT_EQ(to_string(empty({4, 0}, "q4_0")), "q4_0 [4, 0] on cpu\n[]");
}

dlpack::Managed& inside(DLManagedTensorVersioned* managed) {
  return *reinterpret_cast<dlpack::Managed*>(managed);
}

TEST(DlPack, CarriesViewsOfEveryElementType) {
  for (const Format& format : formats()) {
    if (format.is_quantized()) continue;
    for (const Device device : devices()) {
      const Tensor part = empty({5, 9}, format, device).slice(1, 8, 0, -3);
      const Tensor back = from_dlpack(to_dlpack(part));
      EXPECT_EQ(back.format(), format);
      EXPECT_EQ(back.strides(), part.strides());
      EXPECT_EQ(explain(back, part), "none") << "it is not the same memory: " << format.name();
    }
  }
}

TEST(DlPack, TakesPairsOfNibblesAsTheLastDimension) {
  std::array<std::uint8_t, 4> bytes = {0x21, 0x43, 0x65, 0x87};
  DLManagedTensorVersioned* managed = to_dlpack(view(bytes.data(), {2, 2}, "u8"));
  inside(managed).bits = 4;
  inside(managed).lanes = 2;
  EXPECT_EQ(to_string(from_dlpack(managed)), "u4 [2, 4] on cpu\n[[1, 2, 3, 4],\n [5, 6, 7, 8]]");
}

TEST(DlPack, RefusesWhatItCannotDescribe) {
  EXPECT_REFUSAL(to_dlpack(empty({32}, "q4_0")), "dequantize");
  EXPECT_REFUSAL(to_dlpack(empty({4}, "f4").slice(0, 1, 3)), "inside a byte");
  DLManagedTensorVersioned* managed = to_dlpack(empty({4}, "f4"));
  EXPECT_EQ(int{inside(managed).code}, 17);
  inside(managed).flags = dlpack::kPadded;
  EXPECT_REFUSAL(from_dlpack(managed), "pads each 4-bit element");
  inside(managed).bits = 9;
  EXPECT_REFUSAL(from_dlpack(managed), "type code 17 with 9 bits");
  inside(managed).major = 2;
  EXPECT_REFUSAL(from_dlpack(managed), "DLPack 2.1");
  inside(managed).deleter(&inside(managed));
}

}  // namespace
}  // namespace subtile
