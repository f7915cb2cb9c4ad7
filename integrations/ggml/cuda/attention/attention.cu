#include "attention.hpp"

#include <algorithm>
#include <cstdint>

#include "kernels/cell_tiles.cuh"
#include "kernels/epilogue.cuh"
#include "kernels/kernels.hpp"

namespace subtile::attention {
namespace {

/// The four lanes that will hold a query's scores each read their cells of its mask.
constexpr int kSummaryThreads = 4 * kPromptQueries;

/// A block for each `MaskTile`. The grid's z is the sequence and the head.
__global__ void summarize(const __grid_constant__ Arguments arguments, MaskTile* summary) {
  constexpr int kWords = kSummaryCells / 32;
  __shared__ std::uint32_t block_live[kWords];
  if (threadIdx.x < kWords) block_live[threadIdx.x] = 0;
  __syncthreads();

  const int heads = arguments.summary_shape.heads;
  const QueryTile queries{arguments, static_cast<int>(blockIdx.z / heads),
                          static_cast<int>(blockIdx.z % heads), static_cast<int>(blockIdx.y),
                          kPromptQueries};
  const int row = threadIdx.x / 4;
  const int first = blockIdx.x * kSummaryCells + first_column();
  const std::uint16_t* const mask = queries.mask_of(queries.query(row));
  std::uint32_t visible = 0;
  bool is_biased = false;
#pragma unroll
  for (int i = 0; i < kSummaryCells / 4; ++i) {
    const int column = i / 2 * 8 + i % 2;
    std::uint16_t value = first + column < arguments.problem.cells ? 0 : kHalfMinusInfinity;
    if (value == 0 && arguments.problem.mask.heads != 0) value = mask[first + column];
    if (value != kHalfMinusInfinity) visible |= visible_bit(column);
    is_biased |= value != kHalfMinusInfinity && !is_half_zero(value);
  }
#pragma unroll
  for (int word = 0; word < kWords; ++word) {
    const std::uint32_t own = (visible >> 2 * word & 0x03030303) << first_column();
    const std::uint32_t live = __reduce_or_sync(kAllLanes, own);
    if (ptx::lane_id() == 0) atomicOr(&block_live[word], live);
  }

  MaskTile& tile = summary[summary_index(queries, first)];
  tile.visible[row][threadIdx.x % 4] = visible;
  const bool is_whole = __syncthreads_and(visible == ~0U);
  is_biased = __syncthreads_or(is_biased);
  if (threadIdx.x < kWords) tile.live[threadIdx.x] = block_live[threadIdx.x];
  if (threadIdx.x == 0) {
    tile.is_whole = is_whole;
    tile.is_biased = is_biased;
  }
}

/// A block for each row of the output, and a thread for each four of its elements.
__global__ void merge_splits(const __grid_constant__ Arguments arguments) {
  ptx::griddepcontrol_launch_dependents();
  const float sink = sink_of(arguments.problem, blockIdx.x % arguments.problem.heads);
  const Vec4* const rows = workspace_row(arguments, blockIdx.x, 0);
  const int stride = partial_vectors(arguments.padded_head_size);
  ptx::griddepcontrol_wait();

  constexpr int kBatch = 16;  // The loads that are in flight together.
  Partial total;
#pragma unroll 1
  for (int first = 0; first < arguments.plan.splits; first += kBatch) {
    Partial parts[1 + kBatch] = {total};
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      const int split = first + i;
      if (split < arguments.plan.splits)
        parts[1 + i] = read_partial(rows + split * stride, threadIdx.x);
    }
    total = merge(parts);
  }
  store_total(arguments.problem, blockIdx.x, sink, threadIdx.x, total);
}

Kernel kernel_of(Mainloop mainloop, int head_size, bool is_bf16, int warps) {
  if (mainloop == Mainloop::kDecode) return decode_kernel(head_size, is_bf16, warps);
  return (mainloop == Mainloop::kMma ? mma_kernel : wgmma_kernel)(head_size, is_bf16);
}

Arguments arguments_of(const Problem& problem, const Plan& plan, const LaunchOptions& options) {
  return {.problem = problem,
          .plan = plan,
          .group = Divisor(problem.heads / problem.kv_heads),
          .kv_heads = Divisor(problem.kv_heads),
          .mask_heads = Divisor(std::max(problem.mask.heads, 1)),
          .mask_sequences = Divisor(problem.mask.sequences),
          .queries = group_queries(problem),
          .padded_head_size = padded_head_size(problem),
          .summary_shape = summary_shape(problem),
          .summary = static_cast<const MaskTile*>(options.mask_summary),
          .workspace = options.workspace};
}

cudaError_t enqueue(const Kernel& kernel, dim3 grid, bool is_clustered, const Arguments& arguments,
                    const LaunchOptions& options) {
  cudaLaunchAttribute attributes[2] = {};
  cudaLaunchConfig_t config{.gridDim = grid,
                            .blockDim = dim3(kernel.threads),
                            .dynamicSmemBytes = static_cast<size_t>(kernel.shared_bytes),
                            .stream = options.stream,
                            .attrs = attributes};
  if (options.overlap) {
    attributes[config.numAttrs].id = cudaLaunchAttributeProgrammaticStreamSerialization;
    attributes[config.numAttrs++].val.programmaticStreamSerializationAllowed = 1;
  }
  if (is_clustered) {
    attributes[config.numAttrs].id = cudaLaunchAttributeClusterDimension;
    attributes[config.numAttrs++].val.clusterDim = {grid.x, 1, 1};
  }
  return cudaLaunchKernelEx(&config, kernel.function, arguments);
}

}  // namespace

cudaError_t load_kernels(DeviceProperties& device) {
  cudaError_t status = cudaSuccess;
  const auto note = [&](cudaError_t result) { status = status == cudaSuccess ? result : status; };
  int ordinal = 0;
  note(cudaGetDevice(&ordinal));
  note(cudaDeviceGetAttribute(&device.multiprocessors, cudaDevAttrMultiProcessorCount, ordinal));

  // Asks the code and not the card: a newer card, or Hopper without sm_90a code, runs sm_80's PTX.
  cudaFuncAttributes attributes{};
  const Kernel probe = wgmma_kernel(64, false);
  note(cudaFuncGetAttributes(&attributes, probe.function));
  device.is_hopper = attributes.maxThreadsPerBlock >= probe.threads;
  device.max_cluster = device.is_hopper ? kMaxCluster : 1;

  // Kernels share a multiprocessor only if they agree on how much of its L1 is shared memory.
  const auto share_multiprocessor = [&](auto function) {
    note(cudaFuncSetAttribute(function, cudaFuncAttributePreferredSharedMemoryCarveout,
                              cudaSharedmemCarveoutMaxShared));
  };
  share_multiprocessor(summarize);
  share_multiprocessor(merge_splits);
  for (const int head_size : {64, 128, kMaxHeadSize}) {
    for (const bool is_bf16 : {false, true}) {
      for (const Mainloop mainloop : {Mainloop::kDecode, Mainloop::kMma, Mainloop::kWgmma}) {
        if (mainloop == Mainloop::kWgmma && !device.is_hopper) continue;
        const Kernel kernel = kernel_of(mainloop, head_size, is_bf16, max_decode_warps(head_size));
        note(cudaFuncSetAttribute(kernel.function, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                  kernel.shared_bytes));
        // A prompt's kernel has a multiprocessor to itself, and reads a packed cache through L1.
        if (mainloop != Mainloop::kDecode || !device.is_hopper) continue;
        share_multiprocessor(kernel.function);

        // Not every Hopper, nor every MIG slice of one, has room for a cluster of 16.
        note(cudaFuncSetAttribute(kernel.function, cudaFuncAttributeNonPortableClusterSizeAllowed,
                                  1));
        const cudaLaunchConfig_t config{
            .gridDim = dim3(kMaxCluster),
            .blockDim = dim3(kernel.threads),
            .dynamicSmemBytes = static_cast<size_t>(kernel.shared_bytes)};
        int blocks = 1;
        note(cudaOccupancyMaxPotentialClusterSize(&blocks, kernel.function, &config));
        while (device.max_cluster > std::max(blocks, 1)) device.max_cluster /= 2;
      }
    }
  }
  return status;
}

cudaError_t summarize_mask(const Problem& problem, void* summary, cudaStream_t stream) {
  const Arguments arguments = arguments_of(problem, {}, {});
  const SummaryShape& shape = arguments.summary_shape;
  const cudaLaunchConfig_t config{
      .gridDim = dim3(shape.cell_tiles, shape.query_tiles, shape.sequences * shape.heads),
      .blockDim = dim3(kSummaryThreads),
      .stream = stream};
  return cudaLaunchKernelEx(&config, summarize, arguments, static_cast<MaskTile*>(summary));
}

cudaError_t launch(const Problem& problem, const Plan& plan, const LaunchOptions& options) {
  const Arguments arguments = arguments_of(problem, plan, options);
  const int head_size = arguments.padded_head_size;
  const dim3 grid(plan.splits, divide_up(arguments.queries, tile_queries(plan.mainloop)),
                  problem.sequences * problem.kv_heads);
  const cudaError_t status =
      enqueue(kernel_of(plan.mainloop, head_size, problem.k.type == Type::kBf16, plan.warps), grid,
              plan.is_clustered, arguments, options);
  if (status != cudaSuccess || workspace_bytes(problem, plan) == 0) return status;
  return enqueue({merge_splits, problem.value_size / 4, 0},
                 problem.sequences * problem.tokens * problem.heads, false, arguments, options);
}

}  // namespace subtile::attention
