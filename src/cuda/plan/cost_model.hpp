#pragma once

// A plan's time, from the device's bandwidth, clock, tensor cores and multiprocessors. The largest
// of four limits sets the pace of a mainloop:
//
//     memory       the weights' bytes over the bandwidth
//     issue        the instructions and products of the busiest multiprocessor
//     latency      one warp's k iterations, each of which waits for the one before
//     pipeline     the same with a trip to memory for every `stages` iterations
//
// To that come the start of each wave of blocks, and the ramp at the end.

#include "cuda/plan/launch_config.hpp"

namespace subtile::cuda {

/// What the device's properties do not say. `bench_cuda_fit` has fitted these on an H100 and an
/// H200, so that the fastest plans rank first.
struct Costs {
  // Microseconds.
  double wave = 1.47;       ///< For a block to start and end, or a small kernel to run.
  double gemv_wave = 1.06;  ///< The same for a GEMV's later waves, which other blocks partly hide.
  double cluster = 1.11;    ///< For a cluster to be placed and to exchange its sums.
  double gemv_cluster = 0.439;  ///< The same for a GEMV, which has few sums.
  double sort = 5.49;           ///< To sort tokens by expert and gather x.
  double dequantize = 4.83;     ///< To start dequantising, and then a product without PDL.
  double cp_async_latency = 0.281;
  double tma_latency = 0.999;
  double ldg_latency = 1.12;
  double ldg_wave = 1.42;    ///< As `wave`, for a block that loads into registers.
  double scan = 0.055;       ///< To look for an expert among 32 indices.
  double stream_k = 0.376;   ///< To raise a flag and to see it.
  double mma_stream_k = 2;   ///< The same with `mma.sync`, where nothing loads meanwhile.
  double peer = 0.444;       ///< To start reading one more block's partial sums.
  double late_start = 0.13;  ///< Lost by blocks that find no room beside the previous launch.
  double carveout = 0.57;    ///< For a multiprocessor to empty, so that it can enlarge its L1.

  // Clocks.
  double mma_instruction = 6.44;    ///< For a warp to issue an instruction for both its slices.
  double wgmma_instruction = 4.16;  ///< The same for a consumer warp, which has one slice.
  double ldg_instruction = 1.68;    ///< The same for a warp that loads into registers.
  double ldg_x_row = 1.14;          ///< To read one token of a tile through L1.
  double peer_sums = 10.2;   ///< To write an m16n8 accumulator to the workspace and read it again.
  double x_row = 1.79;       ///< To copy one token of a tile with `cp.async`.
  double mma_sums = 32.2;    ///< For a warp to hand an m16n8 accumulator to the reduction.
  double wgmma_sums = 35.2;  ///< The same for a consumer warp.
  double table = 79.1;       ///< To fill 32 KiB of a block's table.
  double warp = 63.5;        ///< Of a multiprocessor's issue slots, for a warp to start and end.
  double transpose = 279;    ///< The instructions that dgrad adds to a slice's decoding.

  // Shares of a nominal rate.
  double wgmma_issue = 0.761;  ///< Of the issue slots, since consumers wait for their products.
  double mma_issue = 0.961;    ///< The same for the `cp.async` mainloop.
  double ldg_issue = 1.04;     ///< The same for the one that loads into registers.
  double wgmma_rate = 0.742;   ///< Of the tensor cores.
  double a8_time = 0.858;      ///< Of the 16-bit products' time, for int8 weights and activations.
  double fp8_time = 0.518;     ///< The same for E4M3.

  // Under PDL a block goes wherever there is room first, so some multiprocessors get too many. Each
  // of these scales the spare places that are taken.
  double mma_crowding = 0.206;
  double wgmma_crowding = 0.555;
  double layer_crowding = 0.622;   ///< For any mainloop, after a kernel that is unlike it.
  double cluster_crowding = 0.28;  ///< For clusters of more than two blocks, with or without PDL.

  /// The share of a multiprocessor's registers and shared memory that the previous launch leaves.
  double room = 0.418;

  // The share of each of these that is lost or won.
  double idle_bandwidth = 0.286;  ///< The bandwidth of multiprocessors that have fewer blocks.
  double rereading = 0.257;       ///< The weights that L2 would have held for the next token tile.
  double contention = 0.144;      ///< The other warps' instructions, before a stage is refilled.
  double tail = 0.129;            ///< A block's time, when blocks come in several waves.
  double drift = 0.124;     ///< A GEMV wave's time, since the next kernel waits for its last warp.
  double ramp = 0.312;      ///< The time of the bytes in flight, where they are not prefetched.
  double prefetch = 0.305;  ///< The same time where they are, which hides the start.

  // The share that is added to a mainloop of wide `mma.sync` tiles, as cards without `wgmma` run.
  double lone_block = 0.255;  ///< Where no second block fills the waits at a block's barriers.
  double k_warps = 0.147;     ///< Where warps split k, so that fewer of them share a tile of x.
};

/// Good for ranking plans, and otherwise only roughly right.
double estimate_microseconds(const Plan& plan, const GemmProblem& problem,
                             const DeviceProperties& device, const Costs& costs = {});

}  // namespace subtile::cuda
