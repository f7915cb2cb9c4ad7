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
  double wave = 1.43;        ///< For a block to start and end, or a small kernel to run.
  double cluster = 1.71;     ///< For a cluster to be placed and to exchange its sums.
  double sort = 3.5;         ///< To sort tokens by expert and gather x.
  double dequantize = 5.25;  ///< To start dequantising, and then a product without PDL.
  double cp_async_latency = 0.35;
  double tma_latency = 1.2;
  double ldg_latency = 0.735;
  double ldg_wave = 1.73;  ///< As `wave`, for a block that loads into registers.
  double scan = 0.0202;    ///< To look for an expert among 32 indices.
  double stream_k = 1.28;  ///< To raise a flag and to see it.
  double peer = 0.413;     ///< To start reading one more block's partial sums.

  // Clocks.
  double mma_instruction =
      11.8;  ///< For a warp to issue one instruction for each of its two slices.
  double wgmma_instruction = 4.4;  ///< The same for a consumer warp, which has one slice.
  double ldg_instruction = 5.47;   ///< The same for a warp that loads into registers.
  double ldg_x_row = 3.87;         ///< To read one token of a tile through L1.
  double peer_sums = 17;     ///< To write an m16n8 accumulator to the workspace and read it again.
  double x_row = 2.74;       ///< To copy one token of a tile with `cp.async`.
  double mma_sums = 11.5;    ///< For a warp to hand an m16n8 accumulator to the reduction.
  double wgmma_sums = 61.6;  ///< The same for a consumer warp.
  double table = 890;        ///< To fill 32 KiB of a block's table.
  double warp = 65.1;        ///< Of a multiprocessor's issue slots, for a warp to start and end.
  double transpose = 258;    ///< The instructions that dgrad adds to a slice's decoding.

  // Shares of a nominal rate.
  double wgmma_issue = 0.762;  ///< Of the issue slots, since consumers wait for their products.
  double mma_issue = 0.859;    ///< The same for the `cp.async` mainloop.
  double ldg_issue = 1.35;     ///< The same for the one that loads into registers.
  double wgmma_rate = 0.817;   ///< Of the tensor cores.
  double a8_time = 0.886;      ///< Of the 16-bit products' time, for int8 weights and activations.
  double fp8_time = 0.631;     ///< The same for E4M3.

  // Under PDL a block goes wherever there is room first, so some multiprocessors get too many.
  double crowding = 0.659;  ///< The share of the spare room that large blocks and clusters take.
  double mma_crowding =
      0.639;  ///< The spare places that small ones take, over the root of their count.

  // The share of each of these that is lost or won.
  double idle_bandwidth = 0.196;  ///< The bandwidth of multiprocessors that have fewer blocks.
  double tail = 0.217;            ///< A block's time, when blocks come in several waves.
  double drift = 0.199;     ///< A GEMV wave's time, since the next kernel waits for its last warp.
  double ramp = 0.172;      ///< The time of the bytes in flight, where they are not prefetched.
  double prefetch = 0.374;  ///< The same time where they are, which hides the start.
};

/// Good for ranking plans, and otherwise only roughly right.
double estimate_microseconds(const Plan& plan, const GemmProblem& problem,
                             const DeviceProperties& device, const Costs& costs = {});

}  // namespace subtile::cuda
