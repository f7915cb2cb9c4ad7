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

/// What the device's properties do not say. `bench_cuda_fit` has fitted these on an H100, so that
/// the fastest plans rank first.
struct Costs {
  // Microseconds.
  double wave = 1.34;        ///< For a block to start and end, or a small kernel to run.
  double cluster = 1.09;     ///< For a cluster to be placed and to exchange its sums.
  double sort = 2.1;         ///< To sort tokens by expert and gather x.
  double dequantize = 5.16;  ///< To start dequantising, and then a product without PDL.
  double cp_async_latency = 0.227;
  double tma_latency = 1.26;
  double ldg_latency = 0.811;
  double ldg_wave = 2.18;  ///< As `wave`, for a block that loads into registers.
  double scan = 0.0483;    ///< To look for an expert among 32 indices.
  double stream_k = 1.95;  ///< To raise a flag and to see it.
  double peer = 0.381;     ///< To start reading one more block's partial sums.

  // Clocks.
  double mma_instruction = 11;  ///< For a warp to issue one instruction for each of its two slices.
  double wgmma_instruction = 4.42;  ///< The same for a consumer warp, which has one slice.
  double ldg_instruction = 5.65;    ///< The same for a warp that loads into registers.
  double ldg_x_row = 3.19;          ///< To read one token of a tile through L1.
  double peer_sums = 15;     ///< To write an m16n8 accumulator to the workspace and read it again.
  double x_row = 2.98;       ///< To copy one token of a tile with `cp.async`.
  double mma_sums = 14;      ///< For a warp to hand an m16n8 accumulator to the reduction.
  double wgmma_sums = 54.6;  ///< The same for a consumer warp.
  double table = 749;        ///< To fill 32 KiB of a block's table.
  double warp = 101;         ///< Of a multiprocessor's issue slots, for a warp to start and end.
  double transpose = 269;    ///< The instructions that dgrad adds to a slice's decoding.

  // Shares of a nominal rate.
  double wgmma_issue = 0.693;  ///< Of the issue slots, since consumers wait for their products.
  double mma_issue = 0.752;    ///< The same for the `cp.async` mainloop.
  double ldg_issue = 2.56;     ///< The same for the one that loads into registers.
  double wgmma_rate = 0.743;   ///< Of the tensor cores.
  double a8_time = 0.873;      ///< Of the 16-bit products' time, for int8 weights and activations.
  double fp8_time = 0.604;     ///< The same for E4M3.

  // Under PDL a block goes wherever there is room first, so some multiprocessors get too many.
  double crowding = 0.638;  ///< The share of the spare room that large blocks and clusters take.
  double mma_crowding =
      0.407;  ///< The spare places that small ones take, over the root of their count.

  // The share of each of these that is lost or won.
  double idle_bandwidth = 0.285;  ///< The bandwidth of multiprocessors that have fewer blocks.
  double tail = 0.16;             ///< A block's time, when blocks come in several waves.
  double drift = 0.148;     ///< A GEMV wave's time, since the next kernel waits for its last warp.
  double ramp = 0.187;      ///< The time of the bytes in flight, where they are not prefetched.
  double prefetch = 0.273;  ///< The same time where they are, which hides the start.

  // The share that is added to a mainloop of wide `mma.sync` tiles, as cards without `wgmma` run.
  double lone_block = 0.242;  ///< Where no second block fills the waits at a block's barriers.
  double k_warps = 0.151;     ///< Where warps split k, so that fewer of them share a tile of x.
};

/// Good for ranking plans, and otherwise only roughly right.
double estimate_microseconds(const Plan& plan, const GemmProblem& problem,
                             const DeviceProperties& device, const Costs& costs = {});

}  // namespace subtile::cuda
