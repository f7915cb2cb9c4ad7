#include "cuda/plan/planner.hpp"

#include <gtest/gtest.h>

#include <set>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "cuda/gemm/scheduler/schedulers.hpp"
#include "cuda/gemm/scheduler/stream_k.hpp"
#include "cuda/plan/describe_problem.hpp"

namespace subtile::cuda {
namespace {

constexpr DeviceProperties kH100;
constexpr DeviceProperties kA100{.multiprocessors = 108,
                                 .shared_bytes = 164 << 10,
                                 .block_shared_bytes = 163 << 10,
                                 .cache_bytes = 40 << 20,
                                 .clocks_per_microsecond = 1410,
                                 .bytes_per_microsecond = 1.555e6,
                                 .tensor_fmas_per_clock = 1024,
                                 .has_clusters = false,
                                 .has_wgmma = false};
constexpr DeviceProperties kRtx3090{.multiprocessors = 82,
                                    .shared_bytes = 100 << 10,
                                    .block_shared_bytes = 99 << 10,
                                    .most_threads = 1536,
                                    .cache_bytes = 6 << 20,
                                    .clocks_per_microsecond = 1695,
                                    .bytes_per_microsecond = 0.936e6,
                                    .tensor_fmas_per_clock = 256,
                                    .has_clusters = false,
                                    .has_wgmma = false};
constexpr Encoding kInt4{.bits = 4, .zero = 8, .group = 128, .scales = Scales::kF16};
constexpr Encoding kF32{.values = Values::kF32, .bits = 32};

GemmProblem gemm_of(const Encoding& encoding, int n, int k, Problem problem,
                    const DeviceProperties& device = kH100) {
  return describe_problem(problem, make_geometry(encoding, n, k), k, {}, device.has_clusters);
}

Plan plan_of(const GemmProblem& gemm, const DeviceProperties& device = kH100) {
  const std::optional<Plan> plan = choose_plan(gemm, device);
  EXPECT_TRUE(plan.has_value());
  return plan.value_or(Plan());
}

/// Checks every plan that is listed.
std::vector<Plan> list_checked_plans(const GemmProblem& gemm, const DeviceProperties& device) {
  const std::vector<Plan> plans = list_plans(gemm, device);
  EXPECT_TRUE(!plans.empty() && plans.front() == plan_of(gemm, device));
  for (const Plan& plan : plans) {
    SCOPED_TRACE(name_of(plan));
    const Config& config = kConfigs[plan.config];
    const LaunchConfig launch = launch_config(plan, mainloop_problem(plan, gemm), device);
    EXPECT_EQ(parse_plan(name_of(plan)), plan);
    EXPECT_TRUE(can_force(plan, gemm, device));
    EXPECT_GE(launch.resident_blocks, 1);
    EXPECT_LE(launch.shared_bytes, device.block_shared_bytes);
    EXPECT_LE(plan.split_k, device.has_clusters || config.is_dgrad() ? launch.grid.k_tiles : 1);
    EXPECT_TRUE(device.has_wgmma || !config.uses_wgmma());
    EXPECT_EQ(config.is_bf16x3(), gemm.needs_bf16x3);
  }
  return plans;
}

TEST(CudaPlanner, FindsPlansThatFitForEveryShapeAndCard) {
  for (const DeviceProperties& device : {kH100, kRtx3090}) {
    for (const Encoding& encoding : {kInt4, kF32}) {
      for (const auto& [n, k] : {std::pair{1, 1}, {576, 172}, {5472, 10944}, {151936, 8192}}) {
        for (const int m : {1, 9, 100, 70000}) {
          for (const Real input : {Real::kF16, Real::kF32}) {
            for (const bool is_transposed : {false, true})
              list_checked_plans(
                  gemm_of(encoding, n, k, {.m = m, .input = input, .is_transposed = is_transposed},
                          device),
                  device);
          }
        }
      }
    }
  }
}

TEST(CudaPlanner, FindsAPlanForEveryDecoder) {
  for (const DeviceProperties& device : {kH100, kRtx3090}) {
    for (int decoder = 0; decoder < std::ssize(kDecoders); ++decoder) {
      for (const int m : {1, 12, 40, 700}) {
        GemmProblem gemm = gemm_of(kInt4, 4096, 4096, {.m = m, .input = Real::kF16}, device);
        gemm.geometry.layout = kDecoders[decoder].layout;
        gemm.decoder =
            kDecoders[decoder].use == Use::kGemvOnly ? find_decoder(gemm.geometry.layout) : decoder;
        EXPECT_TRUE(choose_plan(gemm, device).has_value())
            << "decoder " << decoder << ", M = " << m;
      }
    }
  }
}

TEST(CudaPlanner, GivesOneTokenToAGemvAndManyToWgmma) {
  const auto config = [](int m, const DeviceProperties& device) {
    return kConfigs[plan_of(gemm_of(kInt4, 14336, 4096, {.m = m, .input = Real::kF16}, device),
                            device)
                        .config];
  };
  EXPECT_TRUE(config(1, kH100).is_gemv());
  EXPECT_EQ(config(512, kH100).mainloop, Mainloop::kWgmma);
  EXPECT_EQ(config(512, kRtx3090).mainloop, Mainloop::kMma);
}

TEST(CudaPlanner, QuantisesActivationsOnlyWhereThatPays) {
  constexpr Encoding kInt8{.bits = 8, .zero = 128, .group = 128, .scales = Scales::kF16};
  const auto quantizes = [](const Encoding& encoding, int n, int m) {
    const GemmProblem gemm = gemm_of(
        encoding, n, 4096, {.m = m, .input = Real::kF16, .activations = Activations::kInt8});
    return kConfigs[plan_of(gemm).config].mainloop == Mainloop::kWgmmaA8;
  };
  for (const int n : {4096, 14336}) {
    EXPECT_FALSE(quantizes(kInt8, n, 16));
    for (const int m : {512, 4096}) {
      EXPECT_TRUE(quantizes(kInt8, n, m));
      EXPECT_FALSE(quantizes(kInt4, n, m));
    }
  }
}

TEST(CudaPlanner, SortsTokensByExpertOnlyWhenThereAreMany) {
  const auto plan_for = [](int rows) {
    return plan_of(
        gemm_of(kInt4, 1536, 2048, {.m = rows, .input = Real::kF16, .stack = {128, 1536}}));
  };
  EXPECT_FALSE(kSchedulers[plan_for(8).scheduler].sorts_tokens);
  EXPECT_TRUE(kSchedulers[plan_for(4096).scheduler].sorts_tokens);
  EXPECT_FALSE(
      is_legal(plan_for(8), gemm_of(kInt4, 1536, 2048, {.m = 8, .input = Real::kF16}), kH100));
}

TEST(CudaPlanner, KeepsTheBlocksOfAnMlpFromCrowdingTogether) {
  for (const int m : {1, 8, 16}) {
    const Problem down{.m = m, .input = Real::kBF16, .is_in_layer = true};
    const Problem gate_up{.m = m, .input = Real::kBF16, .gate = Gate::kSilu, .is_in_layer = true};
    for (const GemmProblem& gemm :
         {gemm_of(kInt4, 4096, 14336, down), gemm_of(kInt4, 28672, 4096, gate_up)}) {
      const Plan plan = plan_of(gemm);
      const LaunchConfig launch = launch_config(plan, gemm, kH100);
      EXPECT_LE(launch.resident_blocks, blocks_on_busiest(launch.blocks(), plan, kH100))
          << name_of(plan);
    }
  }
}

TEST(CudaPlanner, PrefetchesFourBitWeightsInALayerOfAnySize) {
  const Problem problem{.m = 1, .input = Real::kBF16, .gate = Gate::kSilu, .is_in_layer = true};
  for (const auto& [n, k] : {std::pair{43008, 5376}, {51200, 5120}, {57344, 8192}})
    EXPECT_EQ(kConfigs[plan_of(gemm_of(kInt4, n, k, problem)).config].mainloop, Mainloop::kMma);
}

TEST(CudaPlanner, AvoidsStreamKWhereManyTokenTilesWouldReadLargeWeightsAgain) {
  const Problem problem{.m = 4096, .input = Real::kF16, .is_transposed = true};
  EXPECT_EQ(plan_of(gemm_of(kInt4, 14336, 4096, problem)).stream_k, 0);
}

TEST(CudaPlanner, GivesEachExpertOfASumItsOwnWarp) {
  for (const int top_k : {1, 2, 6, 8}) {
    const Problem problem{
        .m = 2 * top_k, .input = Real::kBF16, .stack = {128, 2048}, .top_k = top_k};
    for (const Plan& plan : list_checked_plans(gemm_of(kInt4, 2048, 768, problem), kH100))
      EXPECT_EQ(plan.k_warps, top_k);
  }
}

TEST(CudaPlanner, GivesEachHalfOfAGluItsOwnWarps) {
  for (const DeviceProperties& device : {kH100, kRtx3090}) {
    for (const Encoding& encoding : {kInt4, kF32}) {
      for (const int m : {1, 100}) {
        const GemmProblem gemm =
            gemm_of(encoding, 64, 128, {.m = m, .input = Real::kF16, .gate = Gate::kSilu}, device);
        for (const Plan& plan : list_checked_plans(gemm, device))
          EXPECT_TRUE(kConfigs[plan.config].uses_wgmma() || plan.k_warps % 2 == 0);
      }
    }
  }
}

// A config that is never chosen only costs time to compile.
TEST(CudaPlanner, ChoosesEveryConfigForSomeProduct) {
  std::set<int> chosen;
  for (const DeviceProperties& device : {kH100, kA100}) {
    for (int m = 8; m <= 4096; m += m < 512 ? 8 : 512) {
      for (const Problem& problem :
           {Problem{.m = m, .input = Real::kF16},
            {.m = m, .input = Real::kF32},
            {.m = m, .input = Real::kF32, .activations = Activations::kInt8},
            {.m = m, .input = Real::kF16, .activations = Activations::kFp8},
            {.m = m, .input = Real::kF16, .is_transposed = true}}) {
        chosen.insert(plan_of(gemm_of(kInt4, 14336, 4096, problem, device), device).config);
      }
    }
  }
  chosen.insert(
      plan_of(gemm_of(kInt4, 28672, 8192, {.m = 1, .input = Real::kF16}, kH100), kH100).config);
  for (int config = 0; config < std::ssize(kConfigs); ++config)
    EXPECT_TRUE(chosen.contains(config)) << kConfigs[config].name;
}

TEST(CudaPlanner, KeepsOneOrderOfSumsForEveryBatchIfAsked) {
  for (const DeviceProperties& device : {kH100, kRtx3090}) {
    for (Problem problem : {Problem{.input = Real::kF16},
                            {.input = Real::kF32},
                            {.input = Real::kF16, .is_transposed = true}}) {
      std::set<std::tuple<bool, bool, int, int>> orders;
      problem.is_batch_invariant = true;
      for (const int m : {1, 9, 64, 257, 70000}) {
        problem.m = m;
        const GemmProblem gemm = gemm_of(kInt4, 576, 7168, problem, device);
        for (const Plan& plan : list_checked_plans(gemm, device))
          orders.emplace(plan.dequantizes, kConfigs[plan.config].uses_wgmma(), plan.split_k,
                         plan.k_warps);
        Plan other = plan_of(gemm, device);
        ++other.split_k;
        EXPECT_FALSE(can_force(other, gemm, device));
      }
      EXPECT_EQ(orders.size(), 1U);
    }
  }
}

TEST(CudaPlanner, SplitsDgradUntilTheCardIsFull) {
  const GemmProblem gemm =
      gemm_of(kInt4, 14336, 4096, {.m = 1, .input = Real::kF16, .is_transposed = true});
  EXPECT_GE(launch_config(plan_of(gemm), gemm, kH100).blocks(), kH100.multiprocessors * 9 / 10);
}

TEST(CudaPlanner, DequantisesFirstWhereDgradIsSlowerOrCannotRun) {
  const auto dequantizes = [](const Encoding& encoding, int m, Real input,
                              const DeviceProperties& device) {
    return plan_of(gemm_of(encoding, 4096, 4096, {.m = m, .input = input, .is_transposed = true},
                           device),
                   device)
        .dequantizes;
  };
  EXPECT_FALSE(dequantizes(kInt4, 1, Real::kF16, kH100));
  EXPECT_TRUE(dequantizes(kInt4, 1 << 16, Real::kF16, kH100));
  EXPECT_TRUE(dequantizes(kInt4, 1, Real::kF32, kH100));
  EXPECT_TRUE(dequantizes(kF32, 1, Real::kF16, kRtx3090));
}

TEST(CudaPlan, RefusesNamesThatAreMalformedOrOutOfRange) {
  const auto accepts = [&](const std::string& name, bool is_transposed) {
    const std::optional<Plan> plan = parse_plan(name);
    return plan &&
           is_legal(*plan,
                    gemm_of(kInt4, 256, 256, {.input = Real::kF16, .is_transposed = is_transposed}),
                    kH100);
  };
  EXPECT_TRUE(accepts("gemv8/warps1x2/stages2/splitk1/blocks2", false));
  for (const char* name :
       {"", "gemv8", "gemv9/warps1x2/stages2/splitk1/blocks2",
        "gemv8/warps1x2/stages2/splitk1/blocks2/", "gemv8/warps0x2/stages2/splitk1/blocks2",
        "gemv8/warps65536x65536/stages2/splitk1/blocks2", "gemv8/warps1x2/stages9/splitk1/blocks2",
        "gemv8/warps1x2/stages2/splitk3/blocks2", "gemv8/warps1x2/stages2/splitk1/blocks0",
        "gemv8/warps1x2/stages2/splitk1/blocks2/sorted",
        "dequantize/gemv8/warps1x2/stages2/splitk1/blocks2",
        "bf16x3-mma8/warps1x2/stages2/splitk1/blocks2", "mma64/warps1x1/stages2/splitk1/blocks2",
        "wgmma64/warps4x1/stages2/splitk1/blocks2"}) {
    EXPECT_FALSE(accepts(name, false)) << name;
  }
  EXPECT_TRUE(accepts("dgrad-wgmma16/warps8x1/stages2/splitk2/blocks16", true));
  for (const char* name :
       {"gemv8/warps1x2/stages2/splitk1/blocks2", "dgrad-wgmma16/warps8x1/stages1/splitk1/blocks16",
        "dgrad-wgmma16/warps8x1/stages2/splitk0/blocks16",
        "dgrad-wgmma16/warps8x1/stages2/splitk3/blocks16",
        "dgrad-wgmma256/warps8x1/stages3/splitk1/blocks16"}) {
    EXPECT_FALSE(accepts(name, true)) << name;
  }
}

TEST(CudaScheduler, VisitsEachCtaTileOnce) {
  for (const int raster_group : {1, 3, 7}) {
    const TileGrid grid{.row_tiles = 5, .token_tiles = 7, .raster_group = raster_group};
    std::set<std::pair<int, int>> seen;
    for (int index = 0; index < grid.tiles(); ++index) {
      const TileCoordinates tile = rasterize(grid, index);
      ASSERT_TRUE(tile.row < 5 && tile.token < 7);
      seen.emplace(tile.row, tile.token);
    }
    EXPECT_EQ(seen.size(), 35U);
  }
}

/// Walks every block through its CTA tiles as a kernel does.
void check_stream_k(int tiles, int k_tiles, int blocks) {
  SCOPED_TRACE(testing::Message() << tiles << " tiles of " << k_tiles << " for " << blocks);
  TileGrid grid{.row_tiles = tiles, .token_tiles = 1, .k_tiles = k_tiles, .split_k = 1};
  StreamK::share_out(grid, blocks);
  // For each tile, the k that blocks have reached, and how many of them have handed on their sums.
  std::vector<int> reached(tiles);
  std::vector<int> contributors(tiles);
  std::set<int> loads;
  for (int block = 0; block < blocks; ++block) {
    const StreamK stream(grid, block);
    int load = 0;
    for (int tile = stream.first_tile(); tile < tiles;) {
      const bool is_shared = tile < grid.stream_tiles;
      WorkTile work{.k = {0, k_tiles}};
      if (is_shared) stream.assign(work, tile, {});
      ASSERT_EQ(work.k.first, reached[tile]);
      ASSERT_GT(work.k.end, work.k.first);
      if (work.peers == kContributes) {
        ASSERT_EQ(load, 0) << "a block has one slot, and must fill it before it waits";
        ++contributors[tile];
      } else {
        ASSERT_EQ(work.peers, contributors[tile]);
      }
      reached[tile] = work.k.end;
      load += work.k.end - work.k.first;
      tile = is_shared ? stream.after(tile) : tile + blocks;
    }
    loads.insert(load);
  }
  EXPECT_EQ(reached, std::vector<int>(tiles, k_tiles));
  EXPECT_LE(*loads.rbegin() - *loads.begin(), 1);
}

TEST(CudaScheduler, SharesStreamKEvenlyAndFindsEachTilesPeers) {
  for (const int tiles : {1, 7, 32, 112, 133, 224, 1000}) {
    for (const int k_tiles : {1, 5, 32, 112}) {
      for (const int blocks : {3, 108, 132, 264, 4 * tiles}) {
        if (blocks <= tiles * k_tiles) check_stream_k(tiles, k_tiles, blocks);
      }
    }
  }
}

TEST(CudaPlanner, GivesEachMultiprocessorTwoNarrowMmaBlocksRatherThanOneThatSplitsK) {
  constexpr DeviceProperties kSm80OnH100{.has_clusters = false, .has_wgmma = false};
  for (const auto& [n, k] : {std::pair{14336, 4096}, {28672, 8192}}) {
    const Problem problem{.m = 64, .input = Real::kF16};
    const Plan plan = plan_of(gemm_of(kInt4, n, k, problem, kSm80OnH100), kSm80OnH100);
    EXPECT_EQ(name_of(plan), "mma64/warps4x1/stages4/streamk264/blocks2");
  }
}

TEST(CudaPlanner, TakesStreamKOnlyWithAWorkspace) {
  for (const DeviceProperties& device : {kH100, kA100}) {
    Problem problem{.m = 256, .input = Real::kF16};
    EXPECT_GT(plan_of(gemm_of(kInt4, 17920, 8192, problem, device), device).stream_k, 0);
    problem.spares_workspace = true;
    EXPECT_EQ(plan_of(gemm_of(kInt4, 17920, 8192, problem, device), device).stream_k, 0);
  }
}

TEST(CudaScheduler, DealsEachTileOfKToOneWorker) {
  for (const int blocks : {1, 3, 8}) {
    for (const int columns : {1, 2, 8}) {
      const TileGrid grid{.k_tiles = 29, .split_k = blocks};
      std::vector<int> takers(grid.k_tiles);
      for (int worker = 0; worker < blocks * columns; ++worker) {
        const KRange k = split_k(grid, {worker / columns, worker % columns, columns});
        for (int tile = k.first; tile < k.end; tile += k.stride) ++takers.at(tile);
      }
      EXPECT_EQ(takers, std::vector<int>(grid.k_tiles, 1));
    }
  }
}

}  // namespace
}  // namespace subtile::cuda
