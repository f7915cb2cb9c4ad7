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

/// A block for each row of the output, and a thread for each four of its padded elements.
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
        parts[1 + i] =
            read_partial(rows + split * stride, arguments.padded_head_size / 4, threadIdx.x);
    }
    total = merge(parts);
  }
  store_total(arguments.problem, blockIdx.x, sink, threadIdx.x, total, kAllLanes);
}

Kernel kernel_of(Mainloop mainloop, int head_size, Type cache, int warps) {
  if (mainloop == Mainloop::kDecode) return decode_kernel(head_size, cache, warps);
  return (mainloop == Mainloop::kMma ? mma_kernel : wgmma_kernel)(head_size, cache == Type::kBf16);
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

template <typename Parameter>
cudaError_t enqueue(const KernelOf<Parameter>& kernel, dim3 grid, bool is_clustered,
                    const Parameter& arguments, const LaunchOptions& options) {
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

/// Copies what is packed of the cache to `target`, and makes `problem` read it there.
cudaError_t dequantize_cache(Problem& problem, char* target, const LaunchOptions& options) {
  const auto redirect = [&](Operand& operand, int size) -> Dequantization::Part {
    if (!is_packed(operand.type)) return {};
    const Dequantization::Part part{operand, target, size};
    const std::int64_t row = row_bytes(Type::kF16, size);
    const std::int64_t cell = row * problem.kv_heads;
    operand = {target, Type::kF16, cell, row, cell * problem.cells};
    target += dequantized_bytes(problem, part.source, size);
    return part;
  };
  const Dequantization job{
      .parts = {redirect(problem.k, problem.key_size), redirect(problem.v, problem.value_size)},
      .cells = problem.cells,
      .kv_heads = problem.kv_heads};
  const KernelOf<Dequantization> kernel = dequantize_kernel();
  const int row_blocks = std::max(job.parts[0].size, job.parts[1].size) / kBlockElements;
  const dim3 grid(divide_up(problem.cells * problem.kv_heads * row_blocks, kernel.threads),
                  problem.sequences, 2);
  return enqueue(kernel, grid, false, job, options);
}

}  // namespace

cudaError_t load_kernels(DeviceProperties& device) {
  cudaError_t status = cudaSuccess;
  const auto note = [&](cudaError_t result) { status = status == cudaSuccess ? result : status; };
  int ordinal = 0;
  note(cudaGetDevice(&ordinal));
  note(cudaDeviceGetAttribute(&device.multiprocessors, cudaDevAttrMultiProcessorCount, ordinal));
  note(cudaDeviceGetAttribute(&device.shared_bytes, cudaDevAttrMaxSharedMemoryPerMultiprocessor,
                              ordinal));

  // Asks the code and not the card: a card may be running the PTX of an older one.
  cudaFuncAttributes attributes{};
  const Kernel probe = wgmma_kernel(64, false);
  note(cudaFuncGetAttributes(&attributes, probe.function));
  device.can_overlap = attributes.ptxVersion >= 90;
  device.has_wgmma = attributes.maxThreadsPerBlock >= probe.threads;
  device.max_cluster = device.can_overlap ? kMaxCluster : 1;

  // Kernels share a multiprocessor only if they agree on how much of its L1 is shared memory.
  const auto share_multiprocessor = [&](auto function) {
    note(cudaFuncSetAttribute(function, cudaFuncAttributePreferredSharedMemoryCarveout,
                              cudaSharedmemCarveoutMaxShared));
  };
  share_multiprocessor(summarize);
  share_multiprocessor(merge_splits);
  share_multiprocessor(dequantize_kernel().function);
  for (const int head_size : {64, 128, kMaxHeadSize}) {
    for (const Type cache : {Type::kF16, Type::kBf16, Type::kQ8_0}) {
      for (const Mainloop mainloop : {Mainloop::kDecode, Mainloop::kMma, Mainloop::kWgmma}) {
        if (mainloop == Mainloop::kWgmma && !device.has_wgmma) continue;
        const Kernel kernel = kernel_of(mainloop, head_size, cache, max_decode_warps(head_size));
        note(cudaFuncSetAttribute(kernel.function, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                  std::max(kernel.shared_bytes, device.shared_bytes / 2)));
        // A prompt's kernel has a multiprocessor to itself, and reads a packed cache through L1.
        if (mainloop != Mainloop::kDecode || !device.can_overlap) continue;
        share_multiprocessor(kernel.function);

        // Not every MIG slice of a Hopper has room for the largest cluster.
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
  Arguments arguments = arguments_of(problem, plan, options);
  if (plan.dequantizes) {
    char* const copy = static_cast<char*>(options.workspace) + partials_bytes(problem, plan);
    const cudaError_t status = dequantize_cache(arguments.problem, copy, options);
    if (status != cudaSuccess) return status;
  }
  const int head_size = arguments.padded_head_size;
  const Type cache = is_packed(problem.v.type) ? problem.v.type : problem.k.type;
  const dim3 grid(plan.splits, divide_up(arguments.queries, tile_queries(plan.mainloop)),
                  problem.sequences * problem.kv_heads);
  Kernel kernel = kernel_of(plan.mainloop, head_size, cache, plan.warps);
  kernel.shared_bytes = std::max(kernel.shared_bytes, plan.least_shared_bytes);
  const cudaError_t status = enqueue(kernel, grid, plan.is_clustered, arguments, options);
  if (status != cudaSuccess || partials_bytes(problem, plan) == 0) return status;
  return enqueue(Kernel{merge_splits, head_size / 4, 0},
                 problem.sequences * problem.tokens * problem.heads, false, arguments, options);
}

}  // namespace subtile::attention
