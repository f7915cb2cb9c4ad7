#pragma once

#include "cuda/plan/launch_config.hpp"

namespace subtile::cuda {

/// What the parts of one kind of mainloop cost.
struct MainloopCosts {
  // Microseconds.
  double wave;
  double cluster;
  double exposed_start;  ///< When there is no room to start while the previous kernel runs.
  double lone_block;     ///< When nothing hides a block's start and end.
  double idle_memory;    ///< Between two kernels, but for what the second fetches early.

  // Clocks of a whole multiprocessor.
  double decoding_instruction;  ///< For one slice.
  double token_product;         ///< With one slice.
  double token_fetch;           ///< For one tile.
  double reduction;             ///< Of one `Sums`.
  double pair_table;

  // Clocks from the start to the end of one warp's turn.
  double turn_for_instruction;
  double turn_for_token;
  double turn_for_fetch;
  double barrier;
  double fetch_latency;

  // How much of the room for blocks beyond an even share gets taken: by large clusters, if the
  // share is one block, if all can start early, and otherwise.
  double cluster_crowding;
  double single_crowding;
  double early_crowding;
  double late_crowding;

  // How much of each of these is lost.
  double uneven_warps;   ///< The time of quarters of a multiprocessor that have a warp less.
  double uneven_blocks;  ///< The bandwidth of multiprocessors that have fewer blocks.
  double partial_wave;   ///< The room that the last wave leaves empty.
  double tail;           ///< A block's turns, when blocks come in several waves.
  double drift;          ///< A wave's time, as its blocks do not end together.
  double queue;          ///< The time of the bytes in flight, which reach blocks unevenly.

  // Bytes in a clock, for the whole card.
  double memory_rate;
  double cache_rate;

  // How sharply the largest limit hides the others: within a slice, within computing, and in all.
  double strip_sharpness;
  double computing_sharpness;
  double sharpness;
};

/// `bench_cuda_fit` fits these to what `bench_cuda_plans` measured, so that the fastest plans rank
/// first. It takes them as one array of positive numbers.
struct Costs {
  MainloopCosts stream;
  MainloopCosts wide;  ///< The other warps that fetch for themselves.
  MainloopCosts warpgroup;
  double sorting;  ///< Microseconds.
};

extern const Costs kH100Costs;

/// Good for ranking plans, and otherwise only roughly right.
double estimate_microseconds(const Plan& plan, const GemmProblem& task,
                             const DeviceProperties& card, const Costs& costs = kH100Costs);

}  // namespace subtile::cuda
