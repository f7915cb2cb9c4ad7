// Products in the work shapes of other devices, small enough for Oclgrind.

#include <subtile/copy.hpp>
#include <subtile/quantize.hpp>

#include "opencl/posing.hpp"
#include "opencl/session.hpp"
#include "opencl/source.hpp"
#include "ops/inputs.hpp"
#include "ops/judge.hpp"
#include "ops/synthetic.hpp"
#include "runtime/tensor.hpp"

namespace subtile::opencl {
namespace {

using namespace subtile::testing;

class Kernels : public PosingTest {
 protected:
  /// Every plan, on a matrix that is ragged for every tile.
  static void judge_ragged(Device device, const Corner& corner, std::int64_t m) {
    const std::int64_t k = corner.encoding.has_two_levels() ? 264 : 50;
    Judge judge(device);
    judge.load(synthesize(corner, 35, k, Fill::kExact).tensor());
    judge.dequantize("bf16");
    judge.multiply({whole_input(m, k).as("f16"), Activations::kExact, Demand::kExact, true, true});
    EXPECT_EQ(judge.faults(), 0) << corner.name();
  }

  /// Between them they take each path through the decoder that loads from another array.
  static std::vector<Corner> varied_corners() {
    if (wants_slow_cases()) return corners();
    return {
        {{.bits = 5, .group = 16, .scales = Scales::kInt8UnderF16, .offsets = Offsets::kMinimums}},
        {.encoding = {.values = Values::kTable,
                      .bits = 2,
                      .table = {-3, 1, 0, 7},
                      .group = 48,
                      .scales = Scales::kE8M0,
                      .has_factors = true},
         .is_gathered = true},
        {{.values = Values::kCodebook,
          .codebook = Codebook::kIq2S,
          .scales = Scales::kOddUnderF16}}};
  }
};

TEST_F(Kernels, LargeGpuReadsEachTypeOfXInPlace) {
  constexpr std::int64_t kK = 64;
  Judge judge(posing_as(kLargeGpu));
  judge.load(synthesize(common_corner(), 33, kK, Fill::kExact).tensor());
  for (const char* format : kInputFormats) {
    judge.multiply({whole_input(1, kK).as(format), Activations::kExact, Demand::kExact, true});
  }
  EXPECT_EQ(judge.faults(), 0);
}

TEST_F(Kernels, SmallGpuDecodes) {
  const Device device = posing_as(kSmallGpu);
  for (const Corner& corner : varied_corners()) judge_ragged(device, corner, 5);
}

TEST_F(Kernels, WideCpuDecodes) {
  const Device device = posing_as(kWideCpu);
  for (const Corner& corner : varied_corners()) judge_ragged(device, corner, 13);
}

// Oclgrind's device is OpenCL 1.2 without `cl_khr_fp16`, and of no vendor that anyone tunes for.
TEST_F(Kernels, AnUnknownDeviceTakesGgmlsFormats) {
  Judge judge({DeviceKind::kOpenCl, 0});
  for (const char* format : {"q4_0", "q4_k"}) {
    judge.load(random({5, 256}, format));
    judge.multiply({bell_input(2, 256).as("f16")});
  }
  EXPECT_EQ(judge.faults(), 0);
}

// A kernel that skipped some of its work would make the device seem faster than it is.
TEST_F(Kernels, ThoseThatMeasureLimitsDoAllTheirWork) {
  constexpr int kLanes = 4;
  constexpr int kSteps = 3;
  constexpr int kChains = 2;
  const Device device(DeviceKind::kOpenCl, 0);
  Session& session = session_of(0);
  const auto run = [&](const char* name, int items, int group_items, const auto&... arguments) {
    session.kernel(peak_source(name, kLanes, kSteps, kChains))
        .launch(session.queue(), items, group_items, arguments...);
  };
  const auto buffer_of = [&](const Tensor& tensor) {
    return session.buffer(tensor.state().parts.front(), "a test's tensor");
  };
  const Tensor memory = empty({4 * kSteps, kLanes}, "u32", device);
  for (int marked = 0; marked < memory.shape().front(); ++marked) {
    const Tensor sink = empty({kLanes}, "u32", device);
    fill(sink, 0);
    fill(memory, 0);
    fill(memory[marked], 1);
    run("read_memory", 4, 2, buffer_of(memory), buffer_of(sink));
    EXPECT_EQ(values_of(sink).front(), 1) << marked;
  }
  // Each chain goes from 0 to -2, 2 and -6.
  const Tensor sums = empty({kChains, kLanes}, "f32", device);
  fill(sums, 0);
  run("multiply_add", 1, 1, -2.0F, cl_uint{3}, buffer_of(sums));
  EXPECT_EQ(values_of(sums).front(), -6 * kChains);
}

using Decoder = Kernels;

// Each encoding costs a compile, so by default the conformance suite takes only a few. These reach
// the types of value and scale that neither it nor the tests above do.
TEST_F(Decoder, ReadsEveryOtherTypeOfValueAndScale) {
  constexpr std::int64_t kK = 264;
  const std::vector<Encoding> encodings = {
      {.bits = 2,
       .group = 16,
       .scales = Scales::kUint4UnderF16,
       .offsets = Offsets::kMinimums,
       .has_factors = true},
      {.values = Values::kE4M3, .bits = 8, .group = 16, .scales = Scales::kE4M3},
      {.values = Values::kE5M2, .bits = 8, .group = 64, .scales = Scales::kBF16},
      {.values = Values::kCodebook, .codebook = Codebook::kIq1, .scales = Scales::kOddUnderF16},
      {.values = Values::kF16, .bits = 16},
      {.values = Values::kBF16, .bits = 16},
      {.values = Values::kF32, .bits = 32}};
  Judge judge({DeviceKind::kOpenCl, 0});
  for (const Encoding& encoding : encodings) {
    judge.load(synthesize({encoding}, 35, kK, Fill::kOrdinary).tensor());
    judge.dequantize("f32");
    judge.multiply({bell_input(5, kK).as("f32")});
  }
  EXPECT_EQ(judge.faults(), 0);
}

}  // namespace
}  // namespace subtile::opencl
