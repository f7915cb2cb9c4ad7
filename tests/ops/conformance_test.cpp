// What every back end must do, for every encoding and shape and under every plan that it lists.

#include <cmath>
#include <set>
#include <thread>

#include <subtile/subtile.hpp>

#include "base/arithmetic.hpp"
#include "formats/codec.hpp"
#include "ops/device_test.hpp"
#include "ops/inputs.hpp"
#include "ops/random_product.hpp"
#include "ops/random_weights.hpp"
#include "runtime/tensor.hpp"

namespace subtile::testing {
namespace {

using enum Activations;

// Ragged for every tile, with more than one of most, and a short last group and superblock.
constexpr std::int64_t kN = 72;
constexpr std::int64_t kK = 600;
// As ragged, but a multiple of 32, which some kernels need.
constexpr std::int64_t kRoundK = 608;

class Conformance : public DeviceTest {
 protected:
  /// Bell-shaped x of each type, in few rows and in many, and quantised each way.
  void multiply_bells(std::int64_t k, bool is_output_wide = false) {
    for (const char* format : kInputFormats) {
      for (const std::int64_t m : {2, 19}) {
        judge_.multiply({.x = bell_input(m, k).as(format), .is_output_wide = is_output_wide});
      }
    }
    judge_.multiply({bell_input(3, k).as("f32"), kInt8});
    judge_.multiply({bell_input(18, k).as("f16"), kInt8, Demand::kBound, is_output_wide});
    judge_.multiply({bell_input(18, k).as("bf16"), kFp8, Demand::kBound, is_output_wide});
  }

  /// For weights of `Fill::kExact`.
  void multiply_exactly(std::int64_t m, std::int64_t k, const Format& format,
                        bool is_misaligned = false) {
    judge_.multiply({whole_input(m, k).as(format), kExact, Demand::kExact, true, is_misaligned});
  }

  /// The same through int8, against the x that the kernel really sees.
  void multiply_losslessly(std::int64_t m, std::int64_t k, const Format& format,
                           bool is_misaligned = false) {
    judge_.multiply(
        {lossless_int8_input(m, k).as(format), kInt8, Demand::kF32Bound, true, is_misaligned});
  }

  /// Calls `visit(corner, format)` for each type of x with the common weights, and for one type
  /// each with weights that are laid out in other ways. `variant` moves those types on.
  template <class Visit>
  static void for_layouts(std::size_t variant, Visit visit) {
    static const std::set<std::string> kOthers = {"int6-32/g16/i8xf16",
                                                  "int4-0/g32/i8xf16+minimums", "f16",
                                                  "int3-0/g48/f32+zeros+factors+gathered"};
    for (const char* format : kInputFormats) visit(common_corner(), format);
    std::size_t found = 0;
    for (const Corner& corner : corners_to_test()) {
      if (kOthers.contains(corner.name())) visit(corner, kInputFormats[(variant + found++) % 3]);
    }
    EXPECT_EQ(found, takes_every_encoding() ? kOthers.size() : 1);
  }

  void multiply_shape(std::int64_t m, std::int64_t n, std::int64_t k, bool is_misaligned = false) {
    for_layouts(variant_++, [&](const Corner& corner, const Format& format) {
      judge_.load(synthesize(corner, n, k, Fill::kExact).tensor());
      multiply_exactly(m, k, format, is_misaligned);
      if (format == Format("f32")) multiply_losslessly(m, k, format, is_misaligned);
    });
  }

  static std::vector<Format> formats_to_test() {
    if (!takes_every_encoding()) return {"q4_0", "q4_k"};
    std::vector<Format> real = formats();
    std::erase(real, Format("c64"));
    return real;
  }

 private:
  std::size_t variant_ = 0;
};

TEST_P(Conformance, EveryNamedFormatMeetsItsBounds) {
  for (const Format& format : formats_to_test()) {
    const std::int64_t k = round_up(kK, format.block_size());
    judge_.load(random({kN, k}, format));
    for (const char* target : kInputFormats) judge_.dequantize(target);
    // Sums of plain integers leave the range of f16.
    multiply_bells(k, /*is_output_wide=*/!format.is_quantized());
  }
}

TEST_P(Conformance, EveryEncodingMeetsItsBounds) {
  for (const Corner& corner : corners_to_test()) {
    judge_.load(synthesize(corner, kN, kK, Fill::kOrdinary).tensor());
    for (const char* target : kInputFormats) judge_.dequantize(target);
    multiply_bells(kK);
  }
}

TEST_P(Conformance, EveryEncodingIsExactOnSmallIntegers) {
  for (const Corner& corner : corners_to_test()) {
    judge_.load(synthesize(corner, kN, kRoundK, Fill::kExact).tensor());
    for (const char* format : kInputFormats) {
      for (const std::int64_t m : {1, 35}) multiply_exactly(m, kRoundK, format);
    }
    // Other weights may be rounded to int8 along with x.
    const Encoding& encoding = corner.encoding;
    if (encoding.values == Values::kInteger || encoding.table[0] == -127) {
      multiply_losslessly(1, kRoundK, "f16");
      multiply_losslessly(35, kRoundK, "f32");
    }
  }
}

// Under `kFp8` the weights may be rounded to E4M3 too, which these are not changed by.
TEST_P(Conformance, Fp8IsExactOnValuesThatE4m3Holds) {
  const Tensor codes = empty({kN, kK}, "f8_e4m3");
  copy(codes, whole_input(kN, kK).as("f32"));
  for (const Tensor& weights :
       {synthesize(common_corner(), kN, kK, Fill::kExact).tensor(), codes}) {
    judge_.load(weights);
    judge_.multiply({lossless_fp8_input(35, kK).as("bf16"), kFp8, Demand::kF32Bound, true});
  }
}

TEST_P(Conformance, Fp8KeepsItsBoundWithOutlierChannelsAndOverALongK) {
  constexpr std::int64_t kLongK = 28672;
  judge_.load(quantize(bell_input(16, kLongK).as("f32"), "int4g128"));
  Input x = bell_input(4, kLongK);
  judge_.multiply({x.as("f16"), kFp8});
  for (std::size_t index = 0; index < x.values.size(); index += 448) x.values[index] *= 100;
  judge_.multiply({x.as("f16"), kFp8});
}

TEST_P(Conformance, ScalesMayLeaveTheRangeOfF16) {
  for (const Corner& corner : corners_to_test()) {
    for (const Fill fill : {Fill::kTiny, Fill::kHuge, Fill::kMixed}) {
      const Synthetic weights = synthesize(corner, 24, kRoundK, fill);
      judge_.load(weights.tensor());
      judge_.dequantize("f32");
      // With x zero under the huge weights, the tiny ones are all of the result.
      const Input x = bell_input(fill == Fill::kHuge ? 18 : 5, kRoundK).with_zeros(weights.is_huge);
      for (const char* format : kInputFormats) {
        judge_.multiply({.x = x.as(format), .is_output_wide = true});
      }
      judge_.multiply({x.as("f32"), kInt8});
    }
  }
}

TEST_P(Conformance, InputsMayFillTheirOwnRange) {
  for_layouts(0, [&](const Corner& corner, const Format&) {
    judge_.load(synthesize(corner, kN, kK, Fill::kOrdinary).tensor());
    for (const Activations activations : {kExact, kInt8, kFp8}) {
      for (const char* format : kInputFormats) {
        const bool is_f16 = Format(format) == Format("f16");
        for (const float factor : {is_f16 ? 0x1p-16F : 0x1p-60F, is_f16 ? 0x1p13F : 0x1p60F}) {
          judge_.multiply(
              {bell_input(5, kK).times(factor).as(format), activations, Demand::kBound, true});
        }
      }
    }
  });
}

TEST_P(Conformance, AHugeF32InputOverflowsOnlyWhereTheResultDoes) {
  for (const Format format : {"uint8g128", "q4_k", "mxfp4"}) {
    judge_.load(quantize(bell_input(8, 256).times(0x1p-12F).as("f32"), format));
    judge_.multiply({.x = whole_input(3, 256).times(3e36F).as("f32")});
  }
}

TEST_P(Conformance, EachOutputMeetsItsBoundUnderAnInputWithALargeMean) {
  Input x = bell_input(5, 1024);
  for (float& value : x.values) value += 100;
  for (const Format format : {"nf4", "q4_k"}) {
    judge_.load(quantize(bell_input(40, 1024).as("f32"), format));
    judge_.multiply({.x = x.as("bf16"), .demand = Demand::kEachOutput});
  }
}

TEST_P(Conformance, NanInOneRowStaysThere) {
  for_layouts(0, [&](const Corner& corner, const Format& format) {
    // A kernel that pads k must not take the next row's start for zeros.
    constexpr std::int64_t kRaggedK = 168;
    judge_.load(synthesize(corner, kN, kRaggedK, Fill::kOrdinary).tensor());
    for (const std::int64_t m : {3, 40}) {
      Input x = bell_input(m, kRaggedK);
      x.values[kRaggedK] = NAN;
      judge_.multiply({x.as(format)});
    }
  });
}

TEST_P(Conformance, AnyM) {
  for (const std::int64_t m :
       {1,  2,  3,  4,  5,  6,  7,  8,  9,   12,  15,  16,  17,  24,  25,  31,
        32, 33, 47, 49, 63, 64, 65, 97, 127, 128, 129, 193, 255, 256, 257, 300}) {
    multiply_shape(m, 37, 264);
  }
}

TEST_P(Conformance, AnyN) {
  for (const std::int64_t n :
       {1, 2, 3, 7, 8, 15, 17, 31, 33, 63, 64, 65, 127, 128, 129, 255, 257}) {
    multiply_shape(n % 4 == 1 ? 1 : 21, n, 256);
  }
}

TEST_P(Conformance, AnyK) {
  for (const std::int64_t k :
       {1, 2, 3, 7, 8, 15, 16, 17, 31, 33, 63, 64, 65, 127, 128, 129, 172, 255, 257, 1025, 4104}) {
    multiply_shape(k % 4 == 1 ? 2 : 21, 19, k);
  }
  multiply_shape(1, 1, 1);
}

TEST_P(Conformance, NarrowResultsOfAnyShapeStayInsideY) {
  for (const std::int64_t n : {1, 7, 65, 130}) {
    judge_.load(synthesize(common_corner(), n, 256, Fill::kOrdinary).tensor());
    for (const std::int64_t m : {1, 9, 131}) {
      for (const char* format : {"f16", "bf16"}) judge_.multiply({bell_input(m, 256).as(format)});
      judge_.multiply({bell_input(m, 256).as("f16"), kInt8});
      judge_.multiply({bell_input(m, 256).as("bf16"), kFp8});
    }
  }
}

TEST_P(Conformance, OperandsNeedOnlyTheAlignmentOfTheirElements) {
  for (const std::int64_t m : {1, 8, 70}) {
    multiply_shape(m, 64, 512, /*is_misaligned=*/true);
    multiply_shape(m, 33, 131, /*is_misaligned=*/true);
    judge_.load(synthesize(common_corner(), 128, 256, Fill::kOrdinary).tensor());
    for (const char* format : {"f16", "bf16"}) {
      judge_.multiply({.x = bell_input(m, 256).as(format), .is_misaligned = true});
    }
  }
}

TEST_P(Conformance, RandomProductsMatchTheReference) {
  const bool is_brief = !takes_every_encoding();
  const std::vector<std::int64_t> seeds =
      seeds_to_test(first_seed_of_each_format(is_brief), (is_brief ? 12 : 1) * kSeedsOfWeights);
  const std::vector<std::string> wrong =
      find_wrong_products(device(), seeds, number_in("SUBTILE_TEST_THREADS", 2));
  for (std::size_t index = 0; index < wrong.size() && index < 10; ++index) {
    ADD_FAILURE() << wrong[index];
  }
  EXPECT_EQ(wrong.size(), 0) << "of " << seeds.size() << "; SUBTILE_TEST_SEED runs one again";
}

TEST_P(Conformance, MoreTilesThanTheDeviceRunsAtOnce) {
  // Long in N, so that a persistent grid wraps; then in K, so that every pipeline and split does.
  const std::int64_t scale = is_accelerator() ? 8 : 1;
  for (const Extents& shape : {Extents{2200 * scale + 8, 384}, Extents{136 * scale, 4480}}) {
    judge_.load(synthesize(common_corner(), shape[0], shape[1], Fill::kExact).tensor());
    multiply_exactly(3, shape[1], "f32");
    multiply_exactly(3, shape[1], "bf16");
    multiply_exactly(33 * scale, shape[1], "f16");
    multiply_losslessly(17, shape[1], "f32");
    if (is_accelerator())
      judge_.multiply({bell_input(264, shape[1]).times(0.25F).as("f16"), kInt8});
  }
}

TEST_P(Conformance, OneProductFeedsTheNextWithoutWaiting) {
  constexpr std::int64_t kSize = 512;
  const Tensor matrix = bell_input(kSize, kSize).times(1 / std::sqrt(float{kSize})).as("f32");
  const Weights weights = prepare(quantize(matrix, "int4g128"), device());
  for (const std::int64_t m : {1, 40}) {
    const auto run_chain = [&](bool waits) {
      Tensor x = to(bell_input(m, kSize).as("f16"), device());
      Tensor y = empty(x.shape(), "f16", device());
      for (int link = 0; link < 12; ++link) {
        matmul(x, weights, y);
        if (waits) synchronize(device());
        std::swap(x, y);
      }
      return values_of(x);
    };
    EXPECT_TRUE(run_chain(false) == run_chain(true)) << "m=" << m;
  }
}

TEST_P(Conformance, ThreadsShareWeightsAndClonesOutliveThem) {
  const Tensor source = synthesize(common_corner(), kN, kK, Fill::kExact).tensor();
  const Weights clone = prepare(source, device()).clone();
  std::vector<double> errors(4);
  std::vector<std::thread> callers;
  callers.reserve(errors.size());
  for (std::size_t index = 0; index < errors.size(); ++index) {
    callers.emplace_back([&, index] {
      const Tensor x = to(whole_input(1 + 9 * index, kK).as("f32"), device());
      const Reference reference(x, source);
      for (int run = 0; run < 10; ++run) errors[index] += reference.check(matmul(x, clone)).error;
    });
  }
  for (std::thread& caller : callers) caller.join();
  EXPECT_EQ(errors, std::vector<double>(errors.size(), 0));
}

TEST_P(Conformance, PreparingAddsAtMostFivePercentOrTenWithACodebook) {
  std::vector<Format> kept = {"f32", "f16", "bf16", "f8_e4m3", "f8_e5m2", "i8"};
  for (const Format& format : formats()) {
    // TQ1_0 packs its codes in base 3, more tightly than whole bits can.
    if (format.is_quantized() && format != Format("tq1_0")) kept.push_back(format);
  }
  for (const Format& format : kept) {
    const Tensor weights = random({256, 2048}, format);
    const Encoding encoding = format.codec().lower(packed_matrix(weights))->matrix().encoding;
    const double limit = encoding.values == Values::kCodebook ? 1.1 : 1.05;
    EXPECT_LE(prepared_bytes(weights, device()), limit * weights.bytes()) << format.name();
  }
}

SUBTILE_TEST_ON_EACH_DEVICE(Conformance);

}  // namespace
}  // namespace subtile::testing
