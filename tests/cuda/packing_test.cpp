// The kernels that prepare weights, as plain C++ and on a card. Whatever they read, they must give
// the bytes that come from the rows which the format's codec lowers.

#include <cuda_runtime_api.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <random>
#include <string>
#include <vector>

#include <subtile/subtile.hpp>

#include "cuda/host_packing.hpp"
#include "cuda/pack/stored_source.hpp"
#include "formats/selection.hpp"
#include "ops/prepare/source.hpp"
#include "runtime/tensor.hpp"

namespace subtile::cuda {
namespace {

std::vector<Format> all_formats() {
  std::vector<Format> all = formats();
  const std::string variants =
      "int1g32 int2g16 int3g64 int5g48-bf16 int6g100 int7g7-f32 int8g512 int3 int4-tensor uint2g32 "
      "uint3g24 uint5g64-padded uint7 uint8g128-f32 uint4-tensor int3g128-padded int4g32-gidx "
      "uint3g20-gidx int8-bytes uint8g32-bytes uint8-tensor-bytes gptq2g32 gptq3g32 gptq3g32-gidx "
      "gptq4 gptq4g64-v2-bf16-gidx gptq8g16 awq4g32 awq4 fp8-tensor fp8g32-e8m0 fp8g24-e5m2-f16 "
      "fp8g16x64-bf16 fp8g3x1000 nf4g128 nf4g48 nf4g32-nested fp4-nested ";
  for (std::size_t start = 0; start < variants.size(); start = variants.find(' ', start) + 1)
    all.emplace_back(variants.substr(start, variants.find(' ', start) - start));
  return all;
}

std::optional<StoredForm> form_of(const Tensor& tensor) {
  const auto fetch = [&](std::span<const std::byte> part) {
    std::vector<std::byte> bytes(part.size());
    copy(view(bytes.data(), {std::ssize(part)}, "u8"),
         view(const_cast<std::byte*>(part.data()), {std::ssize(part)}, "u8", tensor.device()));
    return bytes;
  };
  const auto* codec = dynamic_cast<const DescribedCodec*>(&tensor.format().codec());
  return codec != nullptr ? codec->form(packed_matrix(tensor), fetch) : std::nullopt;
}

/// Overwrites one byte in `rarity` with noise, which makes scales of every size, and NaNs.
void disturb(const Tensor& tensor, int rarity) {
  std::vector<std::span<std::byte>> parts = packed_matrix(tensor).parts;
  if (tensor.format().name().ends_with("-gidx")) parts.pop_back();
  std::minstd_rand generator(rarity);
  for (const std::span<std::byte> part : parts) {
    if (part.size() == 1) continue;  // A whole tensor's zero point, which must fit.
    for (std::byte& byte : part) {
      if (generator() % rarity == 0) byte = static_cast<std::byte>(generator() >> 8);
    }
  }
}

/// A copy on `device` whose parts start `skew` bytes into their memory, and end where it does.
Tensor skewed(const Tensor& tensor, Device device, int skew) {
  std::vector<Region> parts;
  for (const Region& part : tensor.state().parts) {
    parts.push_back(backend_of(device).allocate(skew + part.bytes).subregion(skew, part.bytes));
    backend_of(device).upload(parts.back(), part.address(), {});
  }
  return make_tensor({tensor.shape(), tensor.format(), device, std::move(parts)});
}

using Packer = PackedWeights (*)(const StoredForm&, const RowChoice&);

struct Trial {
  std::int64_t rows;
  /// Rounded up to the format's block.
  std::int64_t columns;
  int rarity = 0;
  int skew = 0;
  std::optional<RowChoice> chosen;
  std::int64_t experts = 1;
  std::optional<Range> cut;
};

/// Returns whether the format has a form for the trial.
bool expect_equal_packing(const Format& format, const Trial& trial, Device device, Packer packer) {
  const std::int64_t columns = round_up(trial.columns, format.block_size());
  SCOPED_TRACE(format.name() + " " + describe({trial.rows, columns}));
  if (format.name() == "c64") return false;
  const Tensor tensor = random({trial.rows, columns}, format, 3);
  if (trial.rarity > 0) disturb(tensor, trial.rarity);
  const Tensor placed = skewed(tensor, device, trial.skew);
  std::optional<StoredForm> form = form_of(placed);
  if (form && trial.cut) form = select_columns(*form, trial.cut->start, trial.cut->stop);
  if (!form) return false;
  const RowChoice rows = trial.chosen.value_or(RowChoice{0, trial.rows, trial.rows, trial.rows});
  form->matrix.rows = trial.experts * rows.padded;

  const auto whole = format.codec().lower(packed_matrix(tensor));
  const auto some_rows = select_rows(whole->matrix(), form->matrix.rows, [&](std::int64_t row) {
    const std::int64_t in_expert = std::min(row % rows.padded, rows.count - 1);
    return RowSource{whole.get(), rows.first + row / rows.padded * rows.stride + in_expert};
  });
  const PackedWeights expected =
      trial.cut ? pack_on_host(*select_columns(*some_rows, trial.cut->start, trial.cut->stop))
                : pack_on_host(*some_rows);
  const PackedWeights actual = packer(*form, rows);

  EXPECT_TRUE(actual.bytes == expected.bytes)
      << "from byte "
      << std::ranges::mismatch(actual.bytes, expected.bytes).in1 - actual.bytes.begin();
  for (const auto member : {&MatrixRanges::worst_row, &MatrixRanges::whole_range}) {
    EXPECT_EQ((actual.ranges.*member).exponent, (expected.ranges.*member).exponent);
    EXPECT_EQ((actual.ranges.*member).fits_f16, (expected.ranges.*member).fits_f16);
    EXPECT_EQ((actual.ranges.*member).fits_one_step, (expected.ranges.*member).fits_one_step);
  }
  return true;
}

void expect_equal_packing(Device device, Packer packer) {
  const std::vector<Trial> trials = {
      {.rows = 35, .columns = 400},
      {.rows = 1, .columns = 1, .skew = 1},
      {.rows = 9, .columns = 267, .rarity = 1, .skew = 2},
      {.rows = 32, .columns = 512, .rarity = 40},
      {.rows = 21, .columns = 48, .rarity = 200, .chosen = {{9, 3, 32, 7}}, .experts = 2},
      {.rows = 5, .columns = 640, .rarity = 100, .cut = {{7, 300}}},
      {.rows = 3, .columns = 640, .cut = {{277, 531}}},
      {.rows = 3, .columns = 64, .cut = {{35, 41}}}};
  std::string undescribed;
  for (const Format& format : all_formats()) {
    if (!expect_equal_packing(format, trials.front(), device, packer)) {
      undescribed += format.name() + " ";
      continue;
    }
    for (const Trial& trial : std::span(trials).subspan(1))
      expect_equal_packing(format, trial, device, packer);
  }
  EXPECT_EQ(undescribed,
            "f64 f8_e4m3fnuz f8_e5m2fnuz f8_e8m0 f6_e2m3 f6_e3m2 c64 bool i64 i32 i16 u64 u32 u16 "
            "mlx4g64 nvfp4-scaled ");
}

PackedWeights pack_stored_on_host(const StoredForm& form, const RowChoice& rows) {
  const bool has_columns = !form.columns.empty();
  return pack_on_host(form.matrix,
                      StoredSource{form.places, rows, has_columns ? form.columns.data() : nullptr,
                                   has_columns ? form.groups.data() : nullptr});
}

TEST(PackingKernels, SelectRowsAndColumnsOfPreparedWeightsAsPlainCode) {
  constexpr std::array kRows = {38, 0, 33, 1};
  for (const Format& format : all_formats()) {
    if (format.name() == "c64") continue;
    const Tensor tensor = random({40, round_up(std::int64_t{640}, format.block_size())}, format);
    const auto whole = format.codec().lower(packed_matrix(tensor));
    const Geometry geometry = geometry_of(whole->matrix());
    const PackedWeights prepared = pack_on_host(*whole);
    std::vector<PreparedRow> rows;
    rows.reserve(std::size(kRows));
    for (const int row : kRows)
      rows.push_back(
          {arrays_at(geometry, prepared.bytes.data()).from_tile_row(geometry, row / Tile::kH),
           row % Tile::kH});
    const auto some_rows = select_rows(whole->matrix(), kRows.size(), [&](std::int64_t row) {
      return RowSource{whole.get(), kRows[row]};
    });

    PreparedRows source{geometry.layout, whole->matrix().encoding.group, rows.data()};
    EXPECT_TRUE(pack_on_host(some_rows->matrix(), RowsSource<PreparedRows>{source}).bytes ==
                pack_on_host(*some_rows).bytes)
        << format.name();

    const ColumnSelection cut = select_columns(some_rows->matrix(), 277, 531);
    const std::vector<std::int32_t> columns(cut.columns.begin(), cut.columns.end());
    const std::vector<std::int32_t> groups(cut.groups.begin(), cut.groups.end());
    source.columns = columns.data();
    source.groups = groups.data();
    source.first_superblock = static_cast<int>(cut.first_superblock);
    EXPECT_TRUE(pack_on_host(cut.matrix, RowsSource<PreparedRows>{source}).bytes ==
                pack_on_host(*select_columns(*some_rows, 277, 531)).bytes)
        << format.name();
  }
}

TEST(PackingKernels, GiveTheHostsBytesAndRangesAsPlainCode) {
  expect_equal_packing(Device(), pack_stored_on_host);
}

class PackingOnCard : public testing::Test {
 protected:
  void SetUp() override {
    if (devices().front().kind() != DeviceKind::kCuda) GTEST_SKIP() << "no CUDA device";
  }

  static PackedWeights pack_and_download(const StoredForm& form, const RowChoice& rows) {
    Backend& backend = backend_of("cuda");
    std::vector<std::byte> bytes(geometry_of(form.matrix).bytes(), kStale);
    const Region target = backend.allocate(std::ssize(bytes));
    backend.upload(target, bytes.data(), {});
    const MatrixRanges ranges = pack_stored(backend, form, rows, target.address());
    backend.download(bytes.data(), target, {});
    return {std::move(bytes), ranges};
  }

  static std::vector<float> values_of(const Tensor& tensor, Stream stream = {}) {
    const Tensor on_host = to(tensor, "cpu", stream);
    const auto* first = static_cast<const float*>(on_host.data());
    return {first, first + on_host.size()};
  }
};

TEST_F(PackingOnCard, GivesTheHostsBytesAndRanges) {
  expect_equal_packing("cuda", pack_and_download);
}

TEST_F(PackingOnCard, TakesMoreRowsThanOneLaunchDoes) {
  for (const Format format : {"q4_0", "uint4"}) {
    EXPECT_TRUE(expect_equal_packing(format, {.rows = 70001, .columns = 64, .rarity = 5000}, "cuda",
                                     pack_and_download));
  }
}

TEST_F(PackingOnCard, TakesWholeTensorsFromAnywhereAndShardsThatNeedNoOtherRows) {
  const auto is_staged = [](const Format& format, Device home, Range rows) {
    const WeightsState state{{rows.size(), 512}, format, "cuda"};
    const Tensor tensor = to(random({64, 512}, format), home);
    return Source(tensor, state, {{0, 1}, rows, {0, 512}}).stage().has_value();
  };
  for (const Format format : {"int4g128", "q4_k", "gptq4g128-gidx", "nf4"}) {
    EXPECT_TRUE(is_staged(format, "cpu", {0, 64}));
    EXPECT_TRUE(is_staged(format, "cuda", {0, 64}));
    EXPECT_TRUE(is_staged(format, "cuda", {3, 40}));
  }
  EXPECT_TRUE(is_staged("int4g128", "cpu", {3, 40}));
  EXPECT_FALSE(is_staged("gptq4g128", "cpu", {3, 40}));
  EXPECT_FALSE(is_staged("f64", "cuda", {0, 64}));
}

TEST_F(PackingOnCard, ShardsOfStacksHaveTheValuesOfSlices) {
  for (const Format format :
       {"int4g128", "uint4g32", "q4_k", "nvfp4", "gptq4g64-gidx", "fp8", "bf16", "f64"}) {
    const Tensor tensor = random({3, 40, 768}, format);
    const Weights whole = prepare(tensor, "cuda");
    for (const Shard shard : {Shard{0, 1, 3}, {1, 5, 38}, {2, 256, 512}, {2, 275, 700}}) {
      const auto expected =
          values_of(dequantize(whole.slice(shard.dimension, shard.start, shard.stop)));
      for (const Device home : {"cpu", "cuda"}) {
        EXPECT_TRUE(values_of(dequantize(prepare(to(tensor, home), "cuda", shard))) == expected)
            << format.name() << " on " << home.name() << " from " << shard.start;
      }
    }
  }
}

// Nothing orders a stream that does not block with the one that packs, but the call's own wait.
TEST_F(PackingOnCard, AProductStraightAfterPrepareOrReloadSeesTheNewWeights) {
  cudaStream_t handle = nullptr;
  ASSERT_EQ(cudaStreamCreateWithFlags(&handle, cudaStreamNonBlocking), cudaSuccess);
  const Stream stream{handle};
  const Extents shape{8192, 4096};
  const Tensor x = to(random({1, shape[1]}, "f16"), "cuda");
  const Tensor y = empty({1, shape[0]}, "f32", "cuda");
  const Tensor landing = empty(shape, "q4_0", "cuda");
  std::vector<Tensor> versions;
  std::vector<std::vector<float>> expected;
  const auto multiply = [&](const Weights& weights) {
    MatmulOptions options;
    options.stream = stream;
    matmul(x, weights, y, options);
    return values_of(y, stream);
  };
  for (const int seed : {1, 2}) {
    versions.push_back(to(random(shape, "q4_0", seed), "cuda"));
    const Weights settled = prepare(versions.back());
    ASSERT_EQ(cudaDeviceSynchronize(), cudaSuccess);
    expected.push_back(multiply(settled));
  }
  ASSERT_FALSE(expected[0] == expected[1]);

  const Weights weights = prepare(versions[1]);
  for (int round = 0; round < 20; ++round) {
    EXPECT_TRUE(multiply(prepare(versions[round % 2])) == expected[round % 2]);
    copy(landing, versions[round % 2], stream);  // `reload` must wait for this too.
    weights.reload(landing, stream);
    EXPECT_TRUE(multiply(weights) == expected[round % 2]);
  }
  cudaStreamDestroy(handle);
}

}  // namespace
}  // namespace subtile::cuda
