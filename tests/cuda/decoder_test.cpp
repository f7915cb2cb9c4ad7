// Packs matrices on the host and reads them back with the code that the kernels run.

#include <gtest/gtest.h>

#include <cmath>
#include <cstring>
#include <numbers>
#include <set>
#include <tuple>
#include <utility>

#include <subtile/subtile.hpp>

#include "cuda/dequant/a8_decoder.hpp"
#include "cuda/dequant/exact_decoder.hpp"
#include "cuda/dequant/fp8_decoder.hpp"
#include "cuda/dequant/rounded_decoder.hpp"
#include "cuda/gemm/configs.hpp"
#include "cuda/gemm/epilogue/gate_curve.hpp"
#include "cuda/gemm/prologue/quantized_x.hpp"
#include "cuda/host_packing.hpp"
#include "cuda/layout/row_range.hpp"
#include "cuda/layout/weight_at.hpp"
#include "cuda/pack/read_back.hpp"
#include "runtime/tensor.hpp"

namespace subtile::cuda {
namespace {

// A ragged second row of tiles, and an even and an odd tile along k.
constexpr int kRows = 35;
constexpr int kColumns = 256;

class Packed {
 public:
  explicit Packed(const Format& format)
      : tensor_(random({kRows, kColumns}, format, 7)),
        source_(packed_matrix(tensor_)),
        lowering_(format.codec().lower(source_)),
        geometry_(geometry_of(lowering_->matrix())),
        bytes_(pack_on_host(*lowering_).bytes) {
    for (int row = 0; row < kRows; ++row) {
      lowering_->lower_row(row, rows_.emplace_back(encoding(), geometry_.padded_columns()));
    }
  }

  const Encoding& encoding() const { return lowering_->matrix().encoding; }
  const Geometry& geometry() const { return geometry_; }

  WeightArrays weights() const { return arrays_at(geometry_, bytes_.data()); }

  template <class T>
  CodeTable table(int parts = 1) const {
    return make_code_table<T>(encoding(), parts, std::get<std::vector<T>>(points_).data());
  }
  ExactTable exact_table() const { return {encoding().table, std::get<1>(points_).data()}; }

  double expected(int row, int column) const {
    return weight_value(encoding(), rows_[row], column);
  }
  double factor(int row) const { return rows_[row].factor; }

  /// What an error is measured against: a weight near zero can be the difference of two large
  /// terms.
  double magnitude(int row, int column) const {
    if (encoding().offsets != Offsets::kMinimums) return std::abs(expected(row, column));
    const int group = column / encoding().group;
    const LoweredRow& params = rows_[row];
    return std::abs(params.super_scales[column / kSuperblock] * params.scales[group]) *
               (1 << encoding().bits) +
           std::abs(params.super_minimums[column / kSuperblock] * params.offsets[group]);
  }

  /// Calls `visit(place, first row of the lane, first column)` for the lanes that have two rows.
  template <class Visit>
  void for_each_lane(Visit visit) const {
    for (int row = 0; row + 1 < kRows; row += 2) {
      for (int tile = 0; tile < geometry_.tile_columns; ++tile) {
        const std::byte* start =
            &bytes_[row / Tile::kH * geometry_.tile_row_bytes + geometry_.layout.load_start(tile)];
        for (int lane = row % Step::kH * 2; lane < row % Step::kH * 2 + 4; ++lane) {
          visit(SlicePlace{geometry_.layout.view(start, tile), row % Tile::kH / Step::kH, lane},
                row, tile * Tile::kC);
        }
      }
    }
  }

 private:
  Tensor tensor_;
  PackedMatrix source_;
  std::unique_ptr<Lowering> lowering_;
  Geometry geometry_;
  std::vector<std::byte> bytes_;
  std::vector<LoweredRow> rows_;
  std::tuple<std::vector<half_t>, std::vector<bfloat16_t>> points_{
      points_as<half_t>(encoding().codebook), points_as<bfloat16_t>(encoding().codebook)};
};

/// Counts the elements of a fragment that are further than `tolerance` from the lowered weights.
template <class Value>
int count_wrong(const Packed& packed, int lane, int row, int column, double tolerance,
                Value value) {
  int wrong = 0;
  for (int element = 0; element < kLaneCodesInStep; ++element) {
    const Position at = FragmentA<half_t>::position(lane, element);
    const int half = at.row / 8;
    if (column + at.column >= packed.geometry().columns) continue;
    const double error = value(element, half) * packed.factor(row + half) -
                         packed.expected(row + half, column + at.column);
    wrong += !(std::abs(error) <= tolerance * packed.magnitude(row + half, column + at.column));
  }
  return wrong;
}

template <int Index, class T, Arrangement Lanes = Arrangement::kStriped>
int count_wrong_rounded(const Packed& packed) {
  // The table, the scale and the product are each rounded once.
  const double tolerance = std::ldexp(3.1, -T::kMantissaBits - 1);
  const Layout layout = DecoderTraits<Decoders::At<Index>>::specialize(packed.geometry().layout);
  const CodeTable table = packed.table<T>();
  int wrong = 0;
  packed.for_each_lane([&](const SlicePlace& place, int row, int column) {
    const std::int8_t* exponents = packed.weights().exponents + row;
    const Gains gains =
        RoundedDecoder<Decoders::At<Index>, T, Lanes>::gains({exponents[0], exponents[1]});
    RoundedDecoder<Decoders::At<Index>, T, Lanes> decoder(layout, place, gains.before);
    for (int time = 0; time < kStepsInSlice; ++time) {
      constexpr bool kIsBlocked = Lanes == Arrangement::kBlocked;
      const auto values =
          decoder.decode(kIsBlocked ? time % 4 * 2 + time / 4 : time, table).elements();
      const int step = kIsBlocked ? place.lane % 4 * 2 + time / 4 : time;
      wrong += count_wrong(
          packed, kIsBlocked ? time % 4 : place.lane, row, column + step * Step::kC, tolerance,
          [&](int element, int half) { return double{values[element]} * gains.after[half]; });
    }
  });
  return wrong;
}

template <int Index>
int count_wrong_exact(const Packed& packed) {
  const Layout layout = DecoderTraits<Decoders::At<Index>>::specialize(packed.geometry().layout);
  const CodeTable table = packed.table<bfloat16_t>(kBf16Parts);
  int wrong = 0;
  packed.for_each_lane([&](const SlicePlace& place, int row, int column) {
    ExactDecoder<Decoders::At<Index>> decoder(layout, place);
    for (int step = 0; step < kStepsInSlice; ++step) {
      decoder.enter(step);
      std::array<double, kLaneCodesInStep> codes{};
      for (int part = 0; part < decoder.part_count(table); ++part) {
        const auto values = decoder.decode(step, part, table).elements();
        for (int element = 0; element < kLaneCodesInStep; ++element)
          codes[element] += values[element];
      }
      wrong += count_wrong(
          packed, place.lane, row, column + step * Step::kC, 0x1p-23, [&](int element, int half) {
            const double bias =
                layout.offsets == Offsets::kMinimums ? decoder.params().offset[half] : 0;
            return decoder.params().scale[half] * codes[element] + bias;
          });
    }
  });
  return wrong;
}

/// Half a unit of E4M3's last place, or of its subnormals' if that is more.
template <int Index>
int count_wrong_fp8(const Packed& packed) {
  using SliceDecoder = Fp8Decoder<Decoders::At<Index>>;
  const Layout layout = DecoderTraits<Decoders::At<Index>>::specialize(packed.geometry().layout);
  const CodeTable table = packed.table<half_t>();
  int wrong = 0;
  packed.for_each_lane([&](const SlicePlace& place, int row, int first) {
    const std::int8_t* exponents = packed.weights().exponents + row;
    const Gains gains = SliceDecoder::gains({exponents[0], exponents[1]});
    SliceDecoder slice(layout, place, gains.before);
    for (int index = 0; index < kStepsInSlice / 2; ++index) {
      const auto fragment = slice.decode(index, table);
      for (int element = 0; element < 16; ++element) {
        const Position at = fragment.position(place.lane, element);
        const int half = at.row / 8;
        const int column = first + index * 32 + at.column / 16 * 16 + fp8_column_at(at.column % 16);
        if (column >= packed.geometry().columns) continue;
        const double unit = gains.after[half] * packed.factor(row + half);
        const double error = static_cast<float>(fragment.elements()[element]) * unit -
                             packed.expected(row + half, column);
        wrong += !(std::abs(error) <= std::max(0x1.08p-4 * packed.magnitude(row + half, column),
                                               0x1.08p-10 * std::abs(unit)));
      }
    }
  });
  return wrong;
}

template <int Index>
void check_decoder(const Packed& packed, std::set<int>& used) {
  if (!can_decode(kDecoders[Index], packed.geometry().layout)) return;
  SCOPED_TRACE(testing::Message() << "decoder " << Index);
  used.insert(Index);
  EXPECT_EQ((count_wrong_rounded<Index, half_t>(packed)), 0);
  EXPECT_EQ((count_wrong_rounded<Index, bfloat16_t>(packed)), 0);
  if constexpr (LdgGemv8::kValue.serves(kDecoders[Index])) {
    EXPECT_EQ((count_wrong_rounded<Index, half_t, Arrangement::kBlocked>(packed)), 0);
    EXPECT_EQ((count_wrong_rounded<Index, bfloat16_t, Arrangement::kBlocked>(packed)), 0);
  }
  if constexpr (Fp8Wgmma128::kValue.serves(kDecoders[Index])) {
    EXPECT_EQ(count_wrong_fp8<Index>(packed), 0);
  }
  if constexpr (kDecoders[Index].has_bf16x3()) {
    EXPECT_EQ(count_wrong_exact<Index>(packed), 0);
  }
}

const std::vector<std::string> kFormats = {
    "int2g64", "uint3g32", "int4g32-bf16", "int4g128",  "uint4g128", "q4_0",        "q4_k",
    "q4_1",    "q5_1",     "q2_k",         "q3_k",      "q5_k",      "q6_k",        "q8_0",
    "int1g64", "uint3g48", "int7g32",      "uint8g128", "int4",      "q1_0",        "iq1_s",
    "iq2_xs",  "iq4_xs",   "mxfp4",        "nvfp4",     "nf4",       "fp8g128x128", "f8_e5m2",
    "f16",     "bf16",     "f32",          "int2g128",  "int3g128",  "iq1_m",       "iq2_xxs",
    "iq2_s",   "iq3_xxs",  "iq3_s"};

TEST(CudaLayout, HoldsEveryWeight) {
  for (const std::string& name : kFormats) {
    const Packed packed(name);
    int wrong = 0;
    for (int row = 0; row < kRows; ++row) {
      for (int column = 0; column < packed.geometry().columns; ++column) {
        const double error =
            weight_at(packed.geometry(), packed.weights(), packed.exact_table(), row, column) -
            packed.expected(row, column);
        wrong += !(std::abs(error) <= 0x1p-23 * packed.magnitude(row, column));
      }
    }
    EXPECT_EQ(wrong, 0) << name;
  }
}

TEST(CudaLayout, ReadsBackWhatWasPacked) {
  for (const Format format : kFormats) {
    const Tensor tensor = random({kRows, kColumns}, format);
    const auto lowering = format.codec().lower(packed_matrix(tensor));
    std::vector<std::byte> bytes = pack_on_host(*lowering).bytes;
    EXPECT_TRUE(pack_on_host(*read_back(lowering->matrix(), [&] { return bytes; })).bytes == bytes)
        << format.name();
  }
}

TEST(CudaDecoders, FindBothCodesOfEveryByteInAPairTable) {
  const Packed packed("nf4");
  const auto& values = packed.encoding().table;
  std::vector<Array<std::uint32_t, 4>> memory(PairTable::kBytes / 16);
  auto* const entries = reinterpret_cast<std::byte*>(memory.data());
  constexpr int kThreads = 96;
  for (int thread = 0; thread < kThreads; ++thread) {
    PairTable::fill<half_t, 4>(entries, packed.table<half_t>(), thread, kThreads);
  }
  int wrong = 0;
  for (int lane = 0; lane < kWarpSize; ++lane) {
    for (std::uint32_t byte = 0; byte < 256; ++byte) {
      for (int place = 0; place < 4; ++place) {
        const auto pair = PairTable{entries, lane}.look_up<half_t, 4>(byte << 8 * place)[place];
        wrong += half_t(pair[0]).bits() != half_t(values[byte % 16]).bits() ||
                 half_t(pair[1]).bits() != half_t(values[byte / 16]).bits();
      }
    }
  }
  EXPECT_EQ(wrong, 0);
}

TEST(CudaGateCurves, AreTheirFunctionsToFloatPrecision) {
  const auto check = [](const GateCurve& curve, auto share) {
    for (int step = -2000; step <= 2000; ++step) {
      const auto a = static_cast<float>(std::sinh(step / 200.0));
      ASSERT_NEAR(curve(a), a * share(double{a}), 4e-7 * std::abs(a)) << a;
    }
  };
  check(kSiluCurve, [](double a) { return 1 / (1 + std::exp(-a)); });
  check(kGeluCurve, [](double a) { return std::erfc(-a / std::numbers::sqrt2) / 2; });
  check(kGeluTanhCurve, [](double a) {
    return (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (a + 0.044715 * a * a * a))) / 2;
  });
}

TEST(CudaDecoders, GiveEachLaneItsFragment) {
  std::set<int> used;
  for (const std::string& name : kFormats) {
    SCOPED_TRACE(name);
    const Packed packed(name);
    [&]<int... Indices>(std::integer_sequence<int, Indices...>) {
      (check_decoder<Indices>(packed, used), ...);
    }(std::make_integer_sequence<int, kDecoders.size()>());
  }
  EXPECT_EQ(used.size(), kDecoders.size());
}

template <int Index>
int count_wrong_a8(const Format& format) {
  const Packed packed(format);
  EXPECT_EQ(find_a8_kind(packed.geometry().layout), Index);
  int wrong = 0;
  packed.for_each_lane([&](const SlicePlace& place, int row, int first) {
    const A8Decoder<A8Kinds::At<Index>> slice(packed.geometry().layout, place, {1, 1});
    for (int index = 0; index < kStepsInSlice * kLaneCodesInStep; ++index) {
      const auto& fragment = slice.fragments[index / 16];
      const Position at = fragment.position(place.lane, index % 16);
      const int half = at.row / 8;
      const int column =
          first + index / 16 * 32 + at.column / 16 * 16 + QuantizedX::column_at(at.column % 16);
      const double value = static_cast<float>(fragment.elements()[index % 16]);
      wrong += value * slice.scale[half] * packed.factor(row + half) !=
               packed.expected(row + half, column);
    }
  });
  return wrong;
}

TEST(CudaDecoders, GiveEachLaneItsInt8Fragment) {
  EXPECT_EQ(count_wrong_a8<0>("int4g128"), 0);
  EXPECT_EQ(count_wrong_a8<1>("int8"), 0);
}

TEST(CudaDecoders, TakeOneStepForOrdinaryQuantisedWeights) {
  for (const Format format : {"int4g128", "int3g128", "int2g128", "q4_0", "q4_k", "q3_k", "q2_k"}) {
    for (const Tensor& tensor :
         {random({64, 4096}, format), quantize(random({64, 4096}, "f32"), format)}) {
      const auto lowering = format.codec().lower(packed_matrix(tensor));
      EXPECT_TRUE(kDecoders[find_decoder(geometry_of(lowering->matrix()).layout)].is_one_step());
      EXPECT_TRUE(pack_on_host(*lowering).ranges.worst_row.fits_one_step) << format.name();
    }
  }
}

TEST(CudaLayout, IsWithinFivePercentOfTheFile) {
  for (const Format format : {"f32", "f16", "bf16", "q4_0", "q5_0", "q8_0", "q2_k", "q3_k", "q4_k",
                              "q5_k", "q6_k", "int4g128"}) {
    const Tensor tensor = random({64, 512}, format);
    const PackedMatrix matrix = packed_matrix(tensor);
    EXPECT_LE(geometry_of(format.codec().lower(matrix)->matrix()).bytes(),
              tensor.bytes() * 105 / 100)
        << format.name();
  }
}

TEST(CudaLayout, KeepsCodebookTypesWithinTenPercentOfTheFile) {
  for (const Format format : {"iq1_s", "iq1_m", "iq2_xxs", "iq2_xs", "iq2_s", "iq3_xxs", "iq3_s"}) {
    const Tensor tensor = random({64, 2048}, format);
    EXPECT_LE(geometry_of(format.codec().lower(packed_matrix(tensor))->matrix()).bytes(),
              tensor.bytes() * 110 / 100)
        << format.name();
  }
}

TEST(CudaRowRange, NoticesScalesThatF16CannotHoldTogether) {
  const Encoding encoding{.bits = 4, .zero = 8, .group = 32, .scales = Scales::kF32};
  const auto measure = [&](float first, float second) {
    const RowRanges ranges(encoding);
    Magnitudes span;
    for (const float scale : {first, second}) ranges.add_group(span, 1, scale, 1, 0);
    return ranges.finish(span, 1);
  };
  EXPECT_EQ(measure(0x1p40F, 0x1p16F).exponent, -30);
  EXPECT_TRUE(measure(0x1p40F, 0x1p16F).fits_f16);
  EXPECT_FALSE(measure(0x1p40F, 0x1p15F).fits_f16);
  EXPECT_TRUE(measure(0x1p40F, 0x1p29F).fits_one_step);
  EXPECT_FALSE(measure(0x1p40F, 0x1p28F).fits_one_step);
  EXPECT_TRUE(measure(0x1p-60F, 0).fits_f16);
  EXPECT_EQ(measure(1, NAN).exponent, kNotFinite);
  EXPECT_EQ(measure(-INFINITY, 1).exponent, kNotFinite);
}

/// Counts the finite values of `Stored` that the field reads wrongly, in either row of a pair.
template <class Stored>
int count_misread(const ScaleField& field) {
  int wrong = 0;
  for (std::uint32_t code = 0; code < 1U << 8 * sizeof(Stored); ++code) {
    const std::uint32_t word = code | (~code << 8 * sizeof(Stored));
    Stored pair[2];
    std::memcpy(static_cast<void*>(pair), &word, sizeof pair);
    const RowPair read = field.load(reinterpret_cast<const std::byte*>(&word), 0);
    for (int row = 0; row < 2; ++row) {
      const auto expected = static_cast<float>(pair[row]);
      wrong += std::isfinite(expected) && read[row] != expected;
    }
  }
  return wrong;
}

TEST(CudaScaleField, ReadsEveryFiniteValueOfTheNarrowTypes) {
  EXPECT_EQ(count_misread<half_t>(scale_field(Scales::kF16)), 0);
  EXPECT_EQ(count_misread<bfloat16_t>(scale_field(Scales::kBF16)), 0);
  EXPECT_EQ(count_misread<float_e4m3_t>(scale_field(Scales::kE4M3)), 0);
  EXPECT_EQ(count_misread<float_ue8m0_t>(scale_field(Scales::kE8M0)), 0);
}

}  // namespace
}  // namespace subtile::cuda
