// Every case runs under the chosen plan and under each other kind of plan.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <vector>

#include "attention/attention.hpp"
#include "attention/tiling.hpp"
#include "cases.hpp"
#include "subtile/ptx/griddepcontrol.cuh"
#include "tile/device.cuh"

namespace subtile::attention {
namespace {

using testing::check;
using testing::DeviceVector;
using Bytes = DeviceVector<std::uint8_t>;

/// Lets the next kernel start, and only some time later writes what that kernel will read.
__global__ void write_late(uint4* target, const uint4* source, size_t count) {
  ptx::griddepcontrol_launch_dependents();
  ptx::griddepcontrol_wait();
  __nanosleep(20000);
  for (size_t i = threadIdx.x; i < count; i += blockDim.x) target[i] = source[i];
}

/// A case on the card, with its expected output.
class Trial {
 public:
  explicit Trial(const Case& c)
      : in_(c),
        q_(in_.q.bytes),
        k_(in_.k.bytes),
        v_(in_.v.bytes),
        mask_(in_.mask),
        sinks_(in_.sinks),
        expected_(c.sequences * c.tokens * c.heads * c.value_size),
        magnitudes_(expected_.size()) {
    const std::int64_t mask_row = c.cells * sizeof(half_t);
    problem = {c.sequences, c.tokens, c.cells, c.heads, c.kv_heads, c.key_size, c.value_size};
    problem.q = in_.q.operand(q_.data());
    problem.k = in_.k.operand(k_.data());
    problem.v = in_.v.operand(v_.data());
    if (c.masking != Masking::kNone) {
      problem.mask = {mask_.data(), c.mask_heads,        c.mask_sequences,
                      mask_row,     c.tokens * mask_row, c.mask_heads * c.tokens * mask_row};
    }
    problem.sinks = c.has_sinks ? sinks_.data() : nullptr;
    problem.scale = c.scale;
    problem.softcap = c.softcap;
    problem.max_bias = c.max_bias;
    problem.out_type = c.out;
    problem.rotates_output = c.rotates_output;
    for (int row = 0; row < c.sequences * c.tokens * c.heads; ++row) {
      in_.attend(row / c.heads / c.tokens, row / c.heads % c.tokens, row % c.heads,
                 &expected_[row * c.value_size], &magnitudes_[row * c.value_size]);
    }
  }

  /// The output's bytes. `before` is called just ahead of the launch.
  template <typename Before>
  std::vector<std::uint8_t> run(const Plan& plan, bool overlap, Before before) {
    const Bytes out(row_bytes(problem.out_type, expected_.size()), 0xff);
    const Bytes workspace(std::max<size_t>(workspace_bytes(problem, plan), 1), 0xff);
    const Bytes summary(std::max<size_t>(mask_summary_bytes(problem, plan), 1), 0xff);
    problem.out = out.data();
    if (mask_summary_bytes(problem, plan) > 0) {
      check(summarize_mask(problem, summary.data(), nullptr));
    }
    before();
    check(launch(problem, plan, {summary.data(), workspace.data(), overlap}));
    return out.read();
  }

  /// Rounding a weight moves its term by one rounding of the products' type, and a second one of
  /// f16's size covers the f32 arithmetic. A weight that is subnormal in f16 moves by 2^-25 of the
  /// largest, and no value reaches 4.
  void expect_right(const std::vector<std::uint8_t>& out) const {
    const auto rounding = [](Type type) {
      return type == Type::kF32 ? 0x1p-24 : type == Type::kBf16 ? 0x1p-8 : 0x1p-11;
    };
    for (size_t i = 0; i < expected_.size(); ++i) {
      const double bound = (rounding(problem.k.type) + rounding(Type::kF16)) * magnitudes_[i] +
                           rounding(problem.out_type) * std::abs(expected_[i]) +
                           problem.cells * 0x1p-25 * 4;
      ASSERT_NEAR(element(out, i), expected_[i], bound)
          << "row " << i / problem.value_size << ", element " << i % problem.value_size;
    }
  }

  Problem problem;

 private:
  float element(const std::vector<std::uint8_t>& out, size_t i) const {
    const auto read = [&](auto value) -> float {
      std::memcpy(&value, &out[i * sizeof(value)], sizeof(value));
      return value;
    };
    if (problem.out_type == Type::kF32) return read(0.0F);
    return problem.out_type == Type::kF16 ? read(half_t{}) : read(bfloat16_t{});
  }

  Inputs in_;
  Bytes q_;
  Bytes k_;
  Bytes v_;
  DeviceVector<half_t> mask_;
  DeviceVector<float> sinks_;
  std::vector<double> expected_;
  std::vector<double> magnitudes_;
};

class Attention : public testing::Gpu {
 protected:
  void SetUp() override {
    Gpu::SetUp();
    if (!IsSkipped()) check(load_kernels(device_));
  }

  std::vector<Plan> plans(const Problem& problem) const {
    const int most_warps = max_decode_warps(padded_head_size(problem));
    std::vector<Plan> all = {choose_plan(problem, device_),
                             {.mainloop = Mainloop::kDecode, .prefetch = 1},
                             {.mainloop = Mainloop::kDecode, .splits = 19, .warps = most_warps},
                             {.mainloop = Mainloop::kMma},
                             {.mainloop = Mainloop::kMma, .splits = 3}};
    if (is_packed(problem.k.type) || is_packed(problem.v.type)) {
      all.push_back({.mainloop = Mainloop::kMma, .splits = 2, .dequantizes = true});
    }
    if (!device_.can_overlap) return all;
    for (const int splits : {2, std::min(4, device_.max_cluster), device_.max_cluster}) {
      all.push_back({.mainloop = Mainloop::kDecode, .splits = splits, .is_clustered = true});
    }
    if (!device_.has_wgmma) return all;
    for (const int splits : {1, 2}) all.push_back({.mainloop = Mainloop::kWgmma, .splits = splits});
    return all;
  }

  void expect_right(const Case& c) const {
    Trial trial(c);
    ASSERT_STREQ(refusal(trial.problem), nullptr);
    for (const Plan& plan : plans(trial.problem)) {
      SCOPED_TRACE(::testing::Message()
                   << plan_name(plan) << ": " << c.tokens << " tokens, " << c.cells << " cells, "
                   << c.heads << " heads of " << c.key_size << ", K type " << static_cast<int>(c.k)
                   << ", masking " << static_cast<int>(c.masking));
      const auto out = trial.run(plan, false, [] {});
      trial.expect_right(out);
      EXPECT_TRUE(out == trial.run(plan, device_.can_overlap, [] {})) << "the bits changed";
    }
  }

  DeviceProperties device_;
};

TEST_F(Attention, EachHeadSizeAndCacheType) {
  for (const int size : {64, 96, 128, 256}) {
    for (const Type type : {Type::kF16, Type::kBf16, Type::kQ8_0, Type::kQ4_0}) {
      expect_right({.tokens = 1, .key_size = size, .k = type});
      expect_right(
          {.tokens = 35, .cells = 530, .heads = 4, .kv_heads = 1, .key_size = size, .k = type});
    }
  }
}

TEST_F(Attention, KeysAndValuesDiffer) {
  expect_right({.tokens = 5, .key_size = 8});
  expect_right({.tokens = 5, .key_size = 72, .value_size = 40});
  expect_right({.tokens = 5, .key_size = 192, .value_size = 128});
  expect_right({.tokens = 5, .k = Type::kQ8_0, .v = Type::kF16});
  expect_right({.tokens = 5, .key_size = 72, .value_size = 64, .v = Type::kQ4_0});
  expect_right({.tokens = 5,
                .heads = 6,
                .kv_heads = 3,
                .key_size = 32,
                .value_size = 96,
                .k = Type::kQ4_0,
                .v = Type::kQ8_0});
}

TEST_F(Attention, AnyGroupOfHeads) {
  for (const int group : {1, 3, 7, 16, 20}) {
    for (const int tokens : {1, 19}) {
      expect_right({.tokens = tokens, .cells = 200, .heads = 2 * group, .key_size = 64});
    }
  }
}

TEST_F(Attention, MasksHideCellsThatHoldNaN) {
  for (const Masking masking :
       {Masking::kNone, Masking::kWindow, Masking::kInterleaved, Masking::kBiased}) {
    expect_right({.tokens = 3, .cells = 113, .masking = masking});
    expect_right({.tokens = 3, .cells = 113, .key_size = 256, .masking = masking});
    expect_right({.sequences = 2,
                  .tokens = 75,
                  .cells = 513,
                  .heads = 4,
                  .key_size = 64,
                  .k = Type::kQ8_0,
                  .masking = masking});
  }
  expect_right({.cells = 1, .masking = Masking::kNone});
  expect_right({.cells = 20});  // All of them are padding.
}

TEST_F(Attention, MasksRepeatOverHeadsAndSequences) {
  for (const Masking masking : {Masking::kWindow, Masking::kBiased}) {
    expect_right(
        {.sequences = 4, .tokens = 3, .masking = masking, .mask_heads = 4, .mask_sequences = 2});
    expect_right({.sequences = 3,
                  .tokens = 40,
                  .key_size = 64,
                  .masking = masking,
                  .mask_heads = 8,
                  .mask_sequences = 1});
  }
}

// A warp inspects 32 tiles at a time, and the ring of stages goes round many times.
TEST_F(Attention, LongCaches) {
  expect_right({.tokens = 2, .cells = 8448});
  expect_right({.tokens = 2, .cells = 8448, .k = Type::kQ4_0, .masking = Masking::kWindow});
  expect_right({.tokens = 9, .cells = 4500, .heads = 2, .kv_heads = 1, .key_size = 256});
}

TEST_F(Attention, SinksSoftCapAndAlibi) {
  for (const int tokens : {1, 24}) {
    expect_right({.tokens = tokens, .key_size = 64, .has_sinks = true});
    expect_right({.tokens = tokens, .softcap = 3});
    expect_right({.tokens = tokens, .key_size = 256, .softcap = 50, .q_factor = 8});
    expect_right({.tokens = tokens,
                  .heads = 12,
                  .masking = Masking::kBiased,
                  .has_sinks = true,
                  .softcap = 10,
                  .max_bias = 8});
  }
}

TEST_F(Attention, WholePrompts) {
  expect_right(
      {.tokens = 300, .cells = 1100, .heads = 4, .kv_heads = 1, .key_size = 64, .k = Type::kQ8_0});
}

TEST_F(Attention, EachTypeOfQueryAndOutput) {
  expect_right({.tokens = 6, .q = Type::kF16, .out = Type::kBf16});
  expect_right({.tokens = 6, .q = Type::kBf16, .out = Type::kF16});
}

TEST_F(Attention, RotatesTheOutput) {
  for (const int size : {64, 128, 192, 256}) {
    for (const int tokens : {1, 7}) {  // With 3 heads in a group, half of a warp has no row.
      expect_right({.tokens = tokens,
                    .heads = 6,
                    .key_size = size,
                    .k = Type::kQ8_0,
                    .has_sinks = true,
                    .rotates_output = true});
    }
  }
}

TEST_F(Attention, QueriesBeyondTheRangeOfHalves) {
  expect_right({.tokens = 6, .scale = 0x1p-24F, .q_factor = 0x1p20F});
}

TEST_F(Attention, ScalesThatAreNotPositive) {
  expect_right({.tokens = 6, .scale = -0.1F});
  expect_right({.tokens = 6, .scale = 0});
}

TEST_F(Attention, WaitsForTheKernelThatWritesItsInputs) {
  Trial trial({.tokens = 4, .v = Type::kQ8_0});
  const Problem& problem = trial.problem;
  for (const Operand& operand : {problem.q, problem.k, problem.v}) {
    const size_t bytes = operand.sequence_stride;
    const Bytes saved(bytes, 0);
    void* const data = const_cast<void*>(operand.data);
    check(cudaMemcpy(saved.data(), data, bytes, cudaMemcpyDefault));
    for (const Plan& plan : plans(problem)) {
      SCOPED_TRACE(plan_name(plan));
      trial.expect_right(trial.run(plan, device_.can_overlap, [&] {
        check(cudaMemset(data, 0xff, bytes));
        write_late<<<1, 256>>>(static_cast<uint4*>(data),
                               reinterpret_cast<const uint4*>(saved.data()), bytes / sizeof(uint4));
      }));
    }
  }
}

}  // namespace
}  // namespace subtile::attention
