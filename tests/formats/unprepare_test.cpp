#include <subtile/weights.hpp>

#include "base/arithmetic.hpp"
#include "formats/support.hpp"

namespace subtile::test {
namespace {

using testing::HasSubstr;

/// Random bytes of these have other spellings of the same values: bits that only pad a word, the
/// two zeros of a table, a sign that is ignored, or a fraction between two ternary numbers.
bool has_several_spellings(const Format& format) {
  const std::string& name = format.name();
  return name == "tq1_0" || name == "f64" || name.find("-padded") != std::string::npos;
}

/// OpenCL compiles kernels for each encoding that it prepares, so it gets only a few.
std::vector<Device> devices_for(const Format& format) {
  std::vector<Device> all = devices();
  if (format != "q4_k" && format != "gptq4g128")
    std::erase_if(all, [](Device device) { return device.kind() == DeviceKind::kOpenCl; });
  return all;
}

TEST(Unprepare, GivesEveryFormatsOwnBytesBack) {
  for (const Format& format : all_formats()) {
    // Whole words in every direction; and a stack that fills none, nor the last of its groups.
    const Tensor whole = random({96, 256}, format);
    const Tensor ragged = random({3, 27, round_up(141, format.block_size())}, format, 1);
    for (const Device device : devices_for(format)) {
      SCOPED_TRACE(format.name() + " on " + device.name());
      const Tensor back = unprepare(prepare(to(whole, device)));
      EXPECT_EQ(back.format(), format);
      EXPECT_EQ(back.device(), Device());
      EXPECT_TRUE(are_equal(values_of(back), values_of(whole)));
      EXPECT_TRUE(has_several_spellings(format) || parts_of(back) == parts_of(whole));
      EXPECT_TRUE(parts_of(unprepare(prepare(back, device))) == parts_of(back));

      const Tensor ragged_back = unprepare(prepare(ragged, device).clone());
      EXPECT_EQ(ragged_back.shape(), ragged.shape());
      EXPECT_TRUE(are_equal(values_of(ragged_back), values_of(ragged)));
    }
  }
}

TEST(Unprepare, FollowsReloading) {
  for (const char* name : {"nvfp4-compressed", "nf4-nested", "gptq4g32-gidx"}) {
    const Weights weights = prepare(random({32, 128}, name));
    const Weights grouped = group({weights});
    const Tensor second = random({32, 128}, name, 1);
    weights.reload(second);
    EXPECT_EQ(parts_of(unprepare(grouped)), parts_of(second)) << name;
  }
}

TEST(Unprepare, GivesASliceOrAJoinThatItsFormatHolds) {
  const auto is_exact = [](const Weights& weights) {
    return are_equal(values_of(unprepare(weights)), values_of(dequantize(weights)), 3e-7F);
  };
  for (const char* name : {"q4_k", "iq2_xs", "uint3g64", "awq4g128", "int4g256", "int8",
                           "nvfp4-modelopt", "nf4", "fp8g1x128", "bf16", "i3", "i16"}) {
    SCOPED_TRACE(name);
    const Tensor tensor = random({2, 40, 512}, name);
    const Weights weights = prepare(tensor);
    EXPECT_TRUE(is_exact(weights.slice(0, 1, 2)));
    EXPECT_TRUE(is_exact(weights.slice(1, 3, 28)));
    EXPECT_TRUE(is_exact(weights.slice(2, 256, 512)));
    EXPECT_TRUE(is_exact(prepare(tensor, Device(), {2, 0, 256})));
    const std::vector parts{weights.slice(1, 0, 13), weights.slice(1, 13, 40)};
    EXPECT_EQ(values_of(unprepare(join(parts))), values_of(tensor));
    EXPECT_EQ(values_of(unprepare(group(parts))), values_of(tensor));
    EXPECT_EQ(unprepare(weights.slice(1, 5, 5)).shape(), (Extents{2, 0, 512}));
  }
  EXPECT_TRUE(is_exact(prepare(random({8, 128}, "gptq4g32-gidx")).slice(0, 2, 7)));
  EXPECT_TRUE(
      is_exact(prepare(quantize(random({8, 128}, "f32"), "int4g32-gidx")).slice(1, 32, 96)));
}

TEST(Unprepare, RefusesASliceOrAJoinThatItsFormatDoesNotHold) {
  const auto weights = [](const char* name, int seed = 0) {
    return prepare(random({32, 256}, name, seed));
  };
  for (const Weights& each :
       {weights("q4_0").slice(1, 0, 48), weights("q4_0").slice(1, 16, 48),
        weights("int4g32").slice(1, 16, 80), weights("gptq4g32-gidx").slice(1, 0, 128),
        weights("fp8g16x128").slice(0, 8, 32), weights("nf4-nested").slice(0, 8, 32),
        join({weights("q4_0"), weights("q8_0")}), group({weights("f16"), weights("f32")}),
        join({weights("nvfp4-modelopt"), weights("nvfp4-modelopt", 1)})}) {
    EXPECT_THAT(error_of([&] { unprepare(each); }),
                HasSubstr("no " + each.format().name() + " tensor has the values"));
  }
}

}  // namespace
}  // namespace subtile::test
