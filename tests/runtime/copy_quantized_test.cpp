#include <cmath>
#include <cstring>
#include <fstream>

#include <subtile/subtile.hpp>

#include "ops/device_test.hpp"
#include "refusal.hpp"
#include "runtime/copy_trial.hpp"

namespace subtile::testing {
namespace {

using ::testing::ElementsAre;
using QuantizedCopy = DeviceTest;

// clang-format off: a list. No kernel writes the last.
constexpr const char* kWritten[] = {
    "q4_0", "q4_1", "q5_0", "q5_1", "q8_0", "q2_k", "q3_k", "q4_k", "q5_k", "q6_k", "iq4_nl",
    "iq4_xs", "int4g128", "int3g32", "int8", "int1g64", "int4g32-bf16", "int6-f32", "uint4g64",
    "uint3g32-bf16", "uint8-f32", "uint1g128", "mxfp4", "nvfp4", "mxfp4-safetensors",
    "nvfp4-modelopt", "nvfp4-compressed", "nf4", "fp8", "fp8-tensor", "fp8g32x128-e8m0",
    "fp8g32-e5m2-f16", "fp8g16-bf16", "int4g48-gidx"};
// clang-format on

TEST(CopyOnCpu, DequantizesMoreThanOneChunk) {
  const Tensor blocks = random({2, 4100, 1024}, "q4_0");
  const Tensor target = empty(blocks.shape(), "f32").slice(1, 4099, -1, -1);
  copy(target, blocks);
  EXPECT_EQ(std::memcmp(dense(target).data(), dequantize(blocks).data(), target.bytes()), 0);
  EXPECT_REFUSAL(copy(target[0].broadcast(blocks.shape()), blocks), "is broadcast");
}

TEST_P(QuantizedCopy, DequantizesIntoAnyView) {
  Dice dice(4);
  for (const std::string name : {"q4_0",
                                 "q4_1",
                                 "q5_0",
                                 "q5_1",
                                 "q8_0",
                                 "q2_k",
                                 "q3_k",
                                 "q4_k",
                                 "q5_k",
                                 "q6_k",
                                 "int4g128",
                                 "uint3g32",
                                 "int8",
                                 "uint6g64",
                                 "int1g256",
                                 "uint7g32",
                                 "int5g96",
                                 "iq4_nl",
                                 "iq4_xs",
                                 "mxfp4",
                                 "nvfp4",
                                 "mxfp4-safetensors",
                                 "nvfp4-modelopt",
                                 "nvfp4-compressed",
                                 "nf4",
                                 "fp4g128",
                                 "nf4-nested",
                                 "uint8g32-bytes",
                                 "fp8",
                                 "fp8-tensor-bf16",
                                 "fp8g16x128-e8m0",
                                 "fp8g32-e5m2-f16"}) {
    const Tensor blocks = random({2, 19, 768}, name);
    const Tensor values = dequantize(blocks);
    for (const char* type : {"f16", "bf16", "f32", "i4"}) {
      const bool is_rough = dice.between(0, 1) == 0;
      Subject target(dice, blocks.shape(), is_rough ? random_order(dice, 3) : plain_order(3),
                     reference_type(type), device(),
                     is_rough ? Roughness::kStepped : Roughness::kNone, false);
      if (!is_rough && device().kind() == DeviceKind::kCuda && type[0] != 'i') {
        EXPECT_EQ(explain(target.view(), to(blocks, device())), "dequantize") << name;
      }
      copy(target.view(), to(blocks, device()));
      const ReferenceType& reference = reference_type(type);
      const auto* const first = static_cast<const float*>(values.data());
      for (int i = 0; i < 2 * 19 * 768; ++i) target.expect(i, reference.code_of(first[i]));
      EXPECT_EQ(target.fault(), "") << name;
    }
  }
  const Tensor huge =
      to(quantize(view(std::vector(32, 1e5F).data(), {32}, "f32"), "q8_0"), device());
  const Tensor halves = empty({32}, "f16", device());
  copy(halves, huge);
  EXPECT_THAT(bytes_of(halves[31]), ElementsAre(0x00, 0x7c));
  EXPECT_THAT(bytes_of(dequantize(huge, "f16")[31]), ElementsAre(0x00, 0x7c));
}

TEST_P(QuantizedCopy, QuantizesAnyViewToTheHostsBytes) {
  Dice dice(5);
  // Each row of the transposed view has a size of its own, from subnormal scales up. Some have
  // values of one sign, and some have groups of very different sizes.
  std::vector<float> values(256 * 48);
  for (std::size_t i = 0; i < values.size(); ++i) {
    const int row = i % 48;
    const int exponent = row - 38 - (row % 3 == 0 ? i / 48 / 16 * 7 % 12 : 0);
    values[i] = row == 0 ? 0.0F * dice.sign() : std::ldexp(row == 1 ? 1 : dice.bell(), exponent);
    if (row % 7 == 4) values[i] = std::copysign(values[i], row % 2 - 0.5F);
  }
  for (const char* type : {"f32", "f16", "bf16"}) {
    const Tensor on_host = dequantize(view(values.data(), {256, 48}, "f32"), type);
    const Tensor source = to(on_host, device()).permute({1, 0});
    for (const std::string name : kWritten) {
      const Bytes expected = bytes_of(quantize(dense(on_host.permute({1, 0})), name));
      EXPECT_TRUE(bytes_of(quantize(source, name)) == expected) << name << " from " << type;
      const Tensor target = to(random(source.shape(), name), device());
      copy(target, source);
      EXPECT_TRUE(bytes_of(target) == expected) << name << " from " << type;
      EXPECT_TRUE(bytes_of(dequantize(target, type)) ==
                  bytes_of(dequantize(to(target, Device()), type)))
          << name << " to " << type;
      const bool has_kernel = device().kind() == DeviceKind::kCuda && name != "int4g48-gidx";
      EXPECT_EQ(explain(target, source), has_kernel ? "quantize" : "quantize, on the host") << name;
    }
  }
  const Tensor matrix = view(values.data(), {48, 256}, "f32");
  EXPECT_GT(copy_seconds(empty({48, 256}, "q4_0", device()), to(matrix, device())), 0);
  values[3 * 256 + 70] = NAN;
  for (const char* name : {"q4_0", "q4_k", "nf4", "nvfp4-modelopt", "fp8g32x128", "uint4g64"}) {
    EXPECT_REFUSAL(quantize(to(matrix, device()), name), "row 3, column 70 is nan");
    const Tensor target = to(random(matrix.shape(), name), device());
    const Bytes before = bytes_of(target);
    EXPECT_REFUSAL(copy(target, to(matrix, device())), "row 3, column 70 is nan");
    EXPECT_TRUE(bytes_of(target) == before) << name;
  }
}

// Each shape is more than one chunk on a device, and chunks end inside the first dimension.
TEST_P(QuantizedCopy, ConvertsInChunksAsInOneStep) {
  const Tensor values = dequantize(random({3, 1000, 400}, "int8"), "f16");
  const Tensor permuted = to(values, device()).permute({0, 2, 1});
  for (const char* name : {"uint3g48-gidx", "nf4", "fp8g128x128", "fp8-tensor"}) {
    // No kernel takes the first three with rows of 1000, or any format between two devices.
    const Tensor target = empty(permuted.shape(), name, name[3] == '-' ? Device() : device());
    copy(target, permuted);
    EXPECT_TRUE(bytes_of(target) == bytes_of(quantize(dense(values.permute({0, 2, 1})), name)))
        << name;
  }
  for (const char* name : {"gptq3g128-gidx", "awq4g64", "nf4-nested", "iq2_xs", "q4_0"}) {
    const Tensor blocks = random({3, 728, 512}, name);
    const Tensor target = empty(blocks.shape(), "f64", device()).slice(1, 727, -1, -1);
    copy(target, to(blocks, device()));
    EXPECT_TRUE(bytes_of(dequantize(target)) == bytes_of(dequantize(blocks))) << name;
  }
  const Tensor packed = random({2200, 512}, "gptq4g128");
  EXPECT_TRUE(bytes_of(quantize(to(packed, device()), "uint4g128")) ==
              bytes_of(quantize(packed, "uint4g128")));

  const Tensor long_rows = empty({2, 600 * 1024}, "f64", device());
  fill(long_rows, 1);
  fill(long_rows[1][600000], INFINITY);
  EXPECT_REFUSAL(quantize(long_rows, "q8_0"), "row 1, column 600000 is inf");
  const Tensor untouched = to(random(long_rows.shape(), "q8_0"), device());
  const Bytes before = bytes_of(untouched);
  EXPECT_REFUSAL(copy(untouched, long_rows), "row 1, column 600000 is inf");
  EXPECT_TRUE(bytes_of(untouched) == before);
}

/// In KiB. Nothing where the system does not tell.
std::optional<std::int64_t> growth_of_peak_memory(FunctionRef<void()> work) {
  const auto peak = [] {
    std::ifstream status("/proc/self/status");
    std::string word;
    while (status >> word && word != "VmHWM:") continue;
    std::int64_t size = 0;
    status >> size;
    return size;
  };
  if (!(std::ofstream("/proc/self/clear_refs") << "5" << std::flush)) return std::nullopt;
  const std::int64_t before = peak();
  work();
  return peak() - before;
}

TEST(CopyOnCpu, QuantizedCopiesNeedLittleScratch) {
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
  GTEST_SKIP() << "a sanitiser holds on to freed memory";
#endif
  // A temporary of the whole tensor would take 64 MiB.
  const Tensor values = empty({4096, 4096}, "f32");
  fill(values, 1);
  const Tensor blocks = random(values.shape(), "q8_0");
  const Tensor one_row = random({values.size()}, "q8_0");
  const Tensor transposed = random(values.shape(), "gptq4g128");
  const auto growth = growth_of_peak_memory([&] {
    copy(blocks, values.permute({1, 0}));
    copy(values.permute({1, 0}), transposed);
    copy(values.reshape({-1}), one_row);
  });
  if (!growth) GTEST_SKIP() << "the system does not report peak memory";
  EXPECT_LT(*growth, 4096 + 1536 * threads());
}

// Less than one thread block. At 3 bits the zero point of the last row lies in two words.
TEST_P(QuantizedCopy, TakesASmallCase) {
  for (const std::string name : kWritten) {
    const Extents shape = name.starts_with("uint3") ? Extents{11, 32} : Extents{2, 256};
    const Tensor values = dequantize(random(shape, "int8"), "f16");
    const Tensor expected = quantize(values, name);
    const Tensor blocks = quantize(to(values, device()), name);
    EXPECT_EQ(bytes_of(blocks), bytes_of(expected)) << name;
    EXPECT_EQ(bytes_of(dequantize(blocks)), bytes_of(dequantize(expected))) << name;
  }
}

SUBTILE_TEST_ON_EACH_DEVICE(QuantizedCopy);

}  // namespace
}  // namespace subtile::testing
