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
  double wave = 1.37;        ///< For a block to start and end, or a small kernel to run.
  double cluster = 0.887;    ///< For a cluster to be placed and to exchange its sums.
  double sort = 3.57;        ///< To sort tokens by expert and gather x.
  double dequantize = 5.24;  ///< To start dequantising, and then a product without PDL.
  double cp_async_latency = 0.348;
  double tma_latency = 1.15;

  // Clocks.
  double mma_instruction =
      6.57;  ///< For a warp to issue one instruction for each of its two slices.
  double wgmma_instruction = 3.6;  ///< The same for a consumer warp, which has one slice.
  double x_row = 3.6;              ///< To copy one token of a tile with `cp.async`.
  double mma_sums = 13.8;          ///< For a warp to hand an m16n8 accumulator to the reduction.
  double wgmma_sums = 46.2;        ///< The same for a consumer warp.
  double pair_table = 1020;        ///< To fill a block's `PairTable`.
  double transpose = 192;          ///< The instructions that dgrad adds to a slice's decoding.

  // Shares of a nominal rate.
  double wgmma_issue = 0.606;  ///< Of the issue slots, since consumers wait for their products.
  double wgmma_rate = 0.845;   ///< Of the tensor cores.
  double a8_time = 0.893;      ///< Of the 16-bit products' time, for 8-bit weights and activations.

  // Under PDL a block goes wherever there is room first, so some multiprocessors get too many.
  double crowding = 0.662;  ///< The share of the spare room that large blocks and clusters take.
  double mma_crowding =
      0.658;  ///< The spare places that small ones take, over the root of their count.

  // The share of each of these that is lost or won.
  double idle_bandwidth = 0.433;  ///< The bandwidth of multiprocessors that have fewer blocks.
  double tail = 0.188;            ///< A block's time, when blocks come in several waves.
  double drift = 0.23;      ///< A GEMV wave's time, since the next kernel waits for its last warp.
  double ramp = 0.183;      ///< The time of the bytes in flight, where they are not prefetched.
  double prefetch = 0.417;  ///< The same time where they are, which hides the start.
};

/// Good for ranking plans, and otherwise only roughly right.
double estimate_microseconds(const Plan& plan, const GemmProblem& problem,
                             const DeviceProperties& device, const Costs& costs = {});

}  // namespace subtile::cuda
