// What is done to prepared weights: slices, joins, groups, gathered rows, storage and reloads.

#include <algorithm>
#include <limits>

#include "ops/features.hpp"

namespace subtile::testing {
namespace {

TEST_P(Features, ASliceKeepsEveryValue) {
  for (const Corner& corner : corners_to_test()) {
    SCOPED_TRACE(corner.name());
    const Tensor source = synthesize(corner, 40, 600, Fill::kOrdinary).tensor();
    const Weights weights = prepare(source, device());
    const Tensor values = dequantize(weights);
    for (const auto& [dimension, start, stop] :
         {std::array{0, 7, 39}, {1, 0, 300}, {1, 256, 600}, {1, 301, 555}, {1, 17, 18}}) {
      const Values32 expected = values_of(values.slice(dimension, start, stop));
      EXPECT_EQ(values_of(dequantize(weights.slice(dimension, start, stop))), expected) << start;
      EXPECT_EQ(values_of(dequantize(prepare(source, device(), {dimension, start, stop}))),
                expected)
          << start;
    }
    const Weights part = weights.slice(1, 101, 555).slice(1, 200, 454);
    const Tensor x = bell_input(3, 254).as("f16");
    expect_product(moved(x), part, {}, plain_product(x, values.slice(1, 301, 555)));
  }
}

TEST_P(Features, ASliceMayCutThroughAGroup) {
  Synthetic weights = synthesize(common_corner(), 1, 384, Fill::kExact);
  weights.rows[0].codes.assign(384, 9);
  weights.rows[0].scales = {1, 2, 4};
  const Weights whole = prepare(weights.tensor(), device());
  const Tensor ones = moved(dense_tensor(Values32(192, 1), {192}));
  EXPECT_EQ(values_of(matmul(ones, whole.slice(1, 0, 192))), Values32{256});
  EXPECT_EQ(values_of(matmul(ones, whole.slice(1, 192, 384))), Values32{640});
}

TEST_P(Features, ASliceMayCutThroughACodeword) {
  for (const Format format : {"iq1_s", "iq1_m", "iq2_xxs", "iq2_xs", "iq2_s", "iq3_xxs", "iq3_s"}) {
    if (!takes_every_encoding() && format != Format("iq3_s")) continue;
    SCOPED_TRACE(format.name());
    const Tensor source = random({40, 768}, format);
    const Tensor values = dequantize(source);
    const Weights whole = prepare(source, device());
    const Weights joined = join({whole.slice(0, 0, 13), whole.slice(0, 13, 40)});
    EXPECT_EQ(values_of(unprepare(joined)), values_of(values));
    for (const auto& [start, stop] : {std::pair{0, 13}, {3, 6}, {259, 701}}) {
      const Tensor expected = dense(values.slice(1, start, stop));
      const Weights part =
          joined.slice(1, start / 2, stop + 2).slice(1, start - start / 2, stop - start / 2);
      EXPECT_EQ(values_of(dequantize(part)), values_of(expected)) << start;
      const Weights shard = prepare(source, device(), {1, start, stop});
      EXPECT_EQ(values_of(dequantize(shard)), values_of(expected)) << start;
      if (!takes_every_encoding()) continue;  // Each plan would take a compile.
      const Tensor x = bell_input(start == 0 ? 1 : 3, stop - start).as("f16");
      expect_product(moved(x), shard, {}, plain_product(x, expected));
      const Tensor gradient = bell_input(2, 40).as("f16");
      expect_product(moved(gradient), shard, {.transposed = true},
                     plain_product(gradient, transposed(expected)));
    }
  }
}

TEST_P(Features, JoinedWeightsGiveTheirResultsSideBySide) {
  std::vector<Weights> parts;
  Values32 values;
  for (const auto& [n, format] : {std::pair{33, "q4_k"}, {8, "q4_k"}, {0, "q4_0"}, {21, "q4_0"}}) {
    const Tensor part = random({n, 256}, format, n);
    parts.push_back(prepare(part, device()));
    std::ranges::copy(values_of(dequantize(parts.back())), std::back_inserter(values));
  }
  const Weights joined = join(parts);
  const Tensor source = dense_tensor(values, {62, 256});
  EXPECT_EQ(values_of(dequantize(joined)), values);
  EXPECT_EQ(values_of(dequantize(joined.slice(0, 30, 50))), values_of(source.slice(0, 30, 50)));
  const Tensor bias = random({62}, "f16");
  for (const std::int64_t m : {1, 70}) {
    const Tensor x = bell_input(m, 256).as("f16");
    expect_product(moved(x), joined, {.bias = moved(bias)},
                   plain_product(x, source, values_of(bias)));
    const Tensor gradient = bell_input(m, 62).as("bf16");
    expect_product(moved(gradient), joined, {.accumulate = m > 1, .transposed = true},
                   plain_product(gradient, transposed(source)));
  }
}

TEST_P(Features, StacksJoinAndSliceToo) {
  const Weights first = prepare(random({3, 20, 256}, "q4_0"), device());
  const Weights joined = join({first, prepare(random({3, 14, 256}, "q4_k", 1), device())});
  const Tensor values = dequantize(joined);
  EXPECT_EQ(values_of(values.slice(1, 0, 20)), values_of(dequantize(first)));
  for (const int dimension : {0, 1, 2}) {
    EXPECT_EQ(values_of(dequantize(joined.slice(dimension, 1, 3))),
              values_of(values.slice(dimension, 1, 3)));
  }
  const Values32 experts = {2, 0, 2, 7};
  const Tensor x = bell_input(4, 256).as("f16");
  const Tensor bias = random({3, 34}, "f32");
  expect_product(moved(x), joined,
                 {.bias = moved(bias), .experts = moved(dense_tensor(experts, {4}, "i32"))},
                 plain_product(x, values, values_of(bias), experts));
}

TEST_P(Features, AGroupGivesItsPartsResultsSideBySide) {
  using Parts = std::vector<std::pair<int, const char*>>;
  std::size_t variant = 0;
  for (const Parts& layout :
       {Parts{{256, "q4_k"}, {64, "q4_k"}, {64, "q4_k"}}, Parts{{192, "q4_k"}, {192, "q4_k"}},
        Parts{{37, "q4_0"}, {37, "q4_0"}}, Parts{{128, "q4_k"}, {128, "q4_0"}},
        Parts{{33, "q4_k"}, {0, "q8_0"}, {8, "q4_k"}, {21, "q4_0"}}}) {
    for (const bool is_stack : {false, true}) {
      std::vector<Weights> parts;
      std::int64_t bytes = 0;
      for (const auto& [n, format] : layout) {
        const Extents shape = is_stack ? Extents{3, n, 256} : Extents{n, 256};
        parts.push_back(prepare(random(shape, format, ++variant), device()));
        bytes += parts.back().bytes();
      }
      const Tensor values = dequantize(join(parts));
      const Weights together = group(parts);
      parts.clear();  // The group keeps them.
      EXPECT_EQ(together.bytes(), bytes);
      EXPECT_EQ(values_of(dequantize(together)), values_of(values));
      const std::int64_t n = together.shape().end()[-2];
      const Tensor bias = random(is_stack ? Extents{3, n} : Extents{n}, "f16");
      for (const std::int64_t m : {1, 70}) {
        const Tensor x = bell_input(m, 256).as(kInputFormats[++variant % 3]);
        Values32 experts(is_stack ? 2 * m : 0);
        for (std::size_t i = 0; i < experts.size(); ++i) experts[i] = (i * 7 + 2) % 4;
        MatmulOptions options{.bias = moved(bias), .accumulate = variant % 2 == 0};
        if (is_stack) options.experts = moved(dense_tensor(experts, {m, 2}, "i64"));
        const Sums sums = plain_product(x, values, values_of(bias), experts);
        expect_product(moved(x), together, options, sums);
        options.gate = Gate::kSilu;
        expect_product(moved(x), together, options, gated(sums, n, Gate::kSilu));
      }
      if (is_stack) continue;
      const Tensor gradient = bell_input(3, n).as("bf16");
      const Tensor residual = random({3, 256}, "bf16", 9);
      expect_product(moved(gradient), together, {.transposed = true, .residual = moved(residual)},
                     plus(plain_product(gradient, transposed(values)), values_of(residual)));
    }
  }
}

TEST_P(Features, AGroupSharesItsPartsStorage) {
  const auto draw = [](int rows, int seed) { return random({rows, 256}, "q4_0", seed); };
  const Weights first = prepare(draw(64, 1), device());
  const Weights second = prepare(draw(64, 2), device());
  const Weights together = group({first, second});
  const Weights kept = together.clone();
  const Tensor x = bell_input(3, 256).as("f16");

  second.reload(draw(64, 3));
  const Tensor values = dequantize(join({first, prepare(draw(64, 3), device())}));
  expect_product(moved(x), together, {}, plain_product(x, values));
  EXPECT_EQ(values_of(dequantize(kept.slice(0, 64, 128))), values_of(draw(64, 2)));

  together.reload(group({second, first}));
  EXPECT_EQ(values_of(dequantize(first)), values_of(draw(64, 3)));
  EXPECT_EQ(values_of(dequantize(second)), values_of(draw(64, 1)));
  together.reload(draw(128, 4));
  EXPECT_EQ(values_of(dequantize(second)), values_of(draw(128, 4).slice(0, 64, 128)));
}

TEST_P(Features, GatheredRowsAreThoseOfDequantize) {
  const Values32 indices = {69, 0, -1, 33, 70, 33, 32, 0x1p30F};
  const auto expect_rows = [&](const Weights& weights, const char* type, const char* index_type) {
    const Values32 all = values_of(dequantize(weights, type));
    const std::int64_t k = weights.shape()[1];
    // The rows start one element into their memory, between values that must stay.
    Values32 expected(8 * k + 2, 7);
    const Tensor memory = moved(dense_tensor(expected, {8 * k + 2}, type));
    for (std::int64_t i = 0; i < 8 * k; ++i) {
      const auto row = static_cast<std::int64_t>(indices[i / k]);
      expected[1 + i] = row >= 0 && row < 70 ? all[row * k + i % k] : 0;
    }
    gather_rows(weights, moved(dense_tensor(indices, {2, 4}, index_type)),
                memory.slice(0, 1, 1 + 8 * k).reshape({2, 4, k}));
    EXPECT_EQ(values_of(memory), expected) << weights.format().name() << " as " << type;
  };
  std::size_t variant = 0;
  for (const Corner& corner : corners_to_test()) {
    ++variant;
    expect_rows(prepare(synthesize(corner, 70, 300, Fill::kOrdinary).tensor(), device()),
                kInputFormats[variant % 3], variant % 2 == 0 ? "i32" : "i64");
  }
  const Weights together = group(
      {prepare(random({33, 256}, "q4_k"), device()), prepare(random({37, 256}, "q4_0"), device())});
  expect_rows(together, "f32", "i32");

  // Cut to 32 bits, these would name rows.
  std::array far = {std::int64_t{1} << 32, std::numeric_limits<std::int64_t>::min()};
  const Tensor rows = moved(dense_tensor(Values32(512, 7), {2, 256}));
  gather_rows(together, moved(view(far.data(), {2}, "i64")), rows);
  EXPECT_EQ(values_of(rows), Values32(512));
}

TEST_P(Features, WeightsMayLieInTheCallersMemory) {
  std::vector<Tensor> sources = {random({3, 20, 256}, "q4_k"), moved(random({70, 256}, "q4_0"))};
  for (const Corner& corner : some_corners()) {
    sources.push_back(synthesize(corner, 40, 300, Fill::kOrdinary).tensor());
  }
  for (const Tensor& source : sources) {
    SCOPED_TRACE(source.format().name());
    // Some OpenCL devices want more than 256 bytes of alignment.
    constexpr std::int64_t kGuard = 1024;
    const std::int64_t bytes = prepared_bytes(source, device());
    const Tensor memory = empty({bytes + 2 * kGuard}, "u8", device());
    fill(memory, 0xff);
    const Tensor storage = memory.slice(0, kGuard, kGuard + bytes);
    const Weights weights = prepare(source, storage);
    const Weights own = prepare(source, device());
    EXPECT_EQ(weights.bytes(), bytes);
    EXPECT_EQ(weights.device(), device());
    EXPECT_EQ(values_of(memory.slice(0, 0, kGuard)), Values32(kGuard, 0xff));
    EXPECT_EQ(values_of(memory.slice(0, kGuard + bytes, 2 * kGuard + bytes)),
              Values32(kGuard, 0xff));
    EXPECT_EQ(values_of(dequantize(weights)), values_of(dequantize(own)));
    if (source.shape().size() == 2) {
      const Tensor x = bell_input(3, source.shape()[1]).as("f16");
      expect_product(moved(x), weights, {}, plain_product(x, source));
    }
    const Weights kept = weights.clone();
    fill(storage, 0);
    EXPECT_NE(values_of(dequantize(weights)), values_of(dequantize(own)));
    EXPECT_EQ(values_of(dequantize(kept)), values_of(dequantize(own)));
  }
}

TEST_P(Features, TheShapeAndFormatGiveThePreparedSize) {
  for (const Format& format : formats()) {
    if (format.name().starts_with('c') && !format.is_quantized()) continue;  // Complex numbers.
    const std::int64_t odd = round_up(300, format.block_size());
    for (const Extents& shape : {Extents{72, 512}, Extents{3, 21, odd}, Extents{0, 512}}) {
      EXPECT_EQ(prepared_bytes(shape, format, device()),
                prepared_bytes(random(shape, format, 5), device()))
          << format.name() << " " << describe(shape);
    }
  }
}

TEST_P(Features, ReloadingChangesTheValuesInPlace) {
  for (const Corner& corner : some_corners()) {
    const Weights weights = prepare(synthesize(corner, 40, 600, Fill::kExact).tensor(), device());
    const Weights kept = weights.clone();
    const Values32 old_values = values_of(dequantize(kept));
    const Tensor source = synthesize(corner, 40, 600, Fill::kOrdinary).tensor();
    weights.reload(source);
    const Tensor x = bell_input(3, 600).as("f16");
    expect_product(moved(x), weights, {}, plain_product(x, source));
    EXPECT_EQ(values_of(dequantize(kept)), old_values);
  }
}

}  // namespace
}  // namespace subtile::testing
