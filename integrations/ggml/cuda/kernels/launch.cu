// All the kernels are one translation unit, since nvcc spends longer on their headers than on them.

#include "ggml/cuda/kernels/launch.hpp"

#include <algorithm>
#include <bit>
#include <climits>
#include <stdexcept>

#include "ggml/cuda/kernels/heads.cuh"
#include "ggml/cuda/kernels/map.cuh"
#include "ggml/cuda/kernels/norm.cuh"
#include "ggml/cuda/kernels/route.cuh"
#include "ggml/cuda/kernels/row_reductions.cuh"
#include "ggml/cuda/kernels/strided_product.cuh"
#include "ggml/cuda/kernels/vec_heads.cuh"
#include "ggml/cuda/runtime.hpp"

namespace subtile::ggml::cuda {
namespace {

constexpr int kTransferThreads = 256;

/// A row of blocks for each transfer. They read the host's memory directly, 16 bytes to a thread.
__global__ void __launch_bounds__(kTransferThreads)
    run_transfers(const __grid_constant__ Transfers transfers) {
  const auto& [target, source, bytes] = transfers.each[blockIdx.y];
  const unsigned start = (blockIdx.x * blockDim.x + threadIdx.x) * sizeof(uint4);
  if (start >= bytes) return;
  const uint4 chunk = *reinterpret_cast<const uint4*>(source + start);
  if (start + sizeof chunk <= bytes) {
    *reinterpret_cast<uint4*>(target + start) = chunk;
    return;
  }
  const unsigned words[] = {chunk.x, chunk.y, chunk.z, chunk.w};
#pragma unroll
  for (unsigned i = 0; i < sizeof chunk; ++i) {
    if (start + i < bytes) target[start + i] = static_cast<std::byte>(words[i / 4] >> i % 4 * 8);
  }
}

std::int64_t divide_up(std::int64_t count, std::int64_t size) { return (count + size - 1) / size; }

unsigned whole_warps(std::int64_t threads, int most) {
  return std::min<std::int64_t>(divide_up(threads, kLanes) * kLanes, most);
}

struct Grid {
  std::int64_t blocks;
  dim3 threads;
  int shared_bytes = 0;
  unsigned block_rows = 1;
};

template <class... Parameters, class... Arguments>
void start(void (*kernel)(Parameters...), const Grid& grid, Queue queue,
           const Arguments&... arguments) {
  if (grid.blocks > INT_MAX) throw std::length_error("a tensor is too large for one launch");
  cudaLaunchAttribute overlap{.id = cudaLaunchAttributeProgrammaticStreamSerialization};
  overlap.val.programmaticStreamSerializationAllowed = 1;
  const cudaLaunchConfig_t config{.gridDim = dim3(grid.blocks, grid.block_rows),
                                  .blockDim = grid.threads,
                                  .dynamicSmemBytes = static_cast<std::size_t>(grid.shared_bytes),
                                  .stream = queue.stream,
                                  .attrs = &overlap,
                                  .numAttrs = queue.overlaps ? 1U : 0U};
  check(cudaLaunchKernelEx(&config, kernel, arguments...), "launch a kernel");
}

/// Calls `visit` with a value of the element type that the product's kernel should be built for.
template <class Visit>
void with_element(const StridedProduct& product, Visit visit) {
  if (product.x.type != GGML_TYPE_F32 || !has_vec4_rows(product.x) || !has_vec4_rows(product.w)) {
    return visit(AnyElement());
  }
  if (product.w.type == GGML_TYPE_F32) return visit(float());
  product.w.type == GGML_TYPE_F16 ? visit(half_t()) : visit(bfloat16_t());
}

}  // namespace

bool load_kernels() {
  // A multiprocessor runs two kernels at once only if they agree on how its memory is divided
  // between L1 and shared memory, and the products want all they can get of the latter.
  const auto share_with_products = [](auto*... kernels) {
    (check(cudaFuncSetAttribute(kernels, cudaFuncAttributePreferredSharedMemoryCarveout,
                                cudaSharedmemCarveoutMaxShared),
           "load a kernel"),
     ...);
  };
  share_with_products(map_elements, copy_elements, normalize_rows<true>, transform_heads,
                      transform_vec_heads, route_rows, scale_rows, multiply_dots<float>);
  // A newer card that runs the PTX for sm_80 has no `griddepcontrol` in it.
  cudaFuncAttributes attributes;
  check(cudaFuncGetAttributes(&attributes, map_elements), "load a kernel");
  return attributes.ptxVersion >= 90;
}

void launch(const Map& map, Queue queue) {
  using enum Map::Addressing;
  constexpr int kManyElements = 1 << 16;
  const Operand& domain = domain_of(map);
  const unsigned columns_each = domain.elements() < kManyElements ? 1 : MapConfig::kMostColumns;
  const unsigned least_threads = ggml_blck_size(map.y.type);
  const unsigned threads =
      std::clamp<std::uint64_t>(std::bit_ceil<std::uint64_t>(divide_up(domain.ne[0], columns_each)),
                                least_threads, MapConfig::kThreads);
  const unsigned rows = MapConfig::kThreads / threads;
  const unsigned blocks_in_row = divide_up(domain.ne[0], threads * columns_each);
  const bool is_function = is_real(map.y.type) && is_real(map.a.type) &&
                           (map.addressing == kPlain || map.addressing == kBias);
  start(is_function ? map_elements : copy_elements,
        {divide_up(domain.rows(), rows) * blocks_in_row, dim3(threads, rows)}, queue, map,
        blocks_in_row, columns_each);
}

void launch(const Norm& norm, Queue queue) {
  const bool is_aligned = has_vec4_rows(norm.x) && has_vec4_rows(norm.weight) &&
                          has_vec4_rows(norm.addend) && has_vec4_rows(norm.y) &&
                          has_vec4_rows(norm.y_copy);
  const unsigned threads =
      whole_warps(divide_up(norm.x.ne[0], NormConfig::kColumnsInThread), NormConfig::kMostThreads);
  start(is_aligned ? normalize_rows<true> : normalize_rows<false>, {norm.x.rows(), threads}, queue,
        norm);
}

void launch(std::span<const Step> heads, Queue queue) {
  const bool has_vectors = std::ranges::all_of(
      heads, [](const Step& step) { return VecHeadsConfig::serves(std::get<Heads>(step)); });
  HeadsLaunch arguments{};
  std::ranges::fill(arguments.first_blocks, UINT_MAX);
  Grid grid{0, dim3(kLanes, has_vectors ? VecHeadsConfig::kWarps : HeadsConfig::kWarps)};
  for (std::size_t index = 0; index < heads.size(); ++index) {
    const Heads& part = arguments.parts[index] = std::get<Heads>(heads[index]);
    const int heads_in_warp = has_vectors ? kLanes / VecHeadsConfig::lanes_in_head(part) : 1;
    arguments.first_blocks[index] = grid.blocks;
    arguments.blocks_in_token[index] = divide_up(part.x.ne[1], grid.threads.y * heads_in_warp);
    grid.blocks += arguments.blocks_in_token[index] * part.x.ne[2] * part.x.ne[3];
    if (!has_vectors)
      grid.shared_bytes = std::max(grid.shared_bytes, HeadsConfig::shared_bytes(part));
  }
  start(has_vectors ? transform_vec_heads : transform_heads, grid, queue, arguments);
}

void launch(const Softmax& softmax, Queue queue) {
  const unsigned threads = whole_warps(divide_up(softmax.x.ne[0], 4), kMostRowThreads);
  start(softmax_rows, {softmax.x.rows(), threads}, queue, softmax);
}

void launch(const SumRows& sum, Queue queue) {
  start(sum_rows, {sum.x.rows(), whole_warps(divide_up(sum.x.ne[0], 4), kMostRowThreads)}, queue,
        sum);
}

void launch(const ScaleRows& scaling, Queue queue) {
  start(scale_rows, {scaling.x.rows(), whole_warps(divide_up(scaling.x.ne[0], 4), kMostRowThreads)},
        queue, scaling);
}

void launch(const Route& route, Queue queue) {
  start(route_rows, {route.x.rows(), whole_warps(route.x.ne[0], Route::kMostColumns)}, queue,
        route);
}

void launch(const StridedProduct& product, Queue queue) {
  constexpr int kFewResults = 8192;
  constexpr int kFewTiles = 1024;
  const Operand& y = product.y;
  const std::int64_t depth = product.w.ne[0];
  with_element(product, [&]<class Element>(Element) {
    if (product.experts || product.is_exact || y.elements() <= kFewResults) {
      const unsigned threads = depth >= 4 * kDotThreads ? kDotThreads : kLanes;
      const unsigned blocks_in_row = divide_up(y.ne[0], kDotThreads / threads);
      return start(multiply_dots<Element>,
                   {blocks_in_row * y.rows(), dim3(threads, kDotThreads / threads)}, queue, product,
                   blocks_in_row);
    }
    const unsigned row_tiles = divide_up(y.ne[0], TileConfig::kSide);
    const unsigned token_tiles = divide_up(y.ne[1], TileConfig::kSide);
    const std::int64_t tiles = y.ne[2] * y.ne[3] * row_tiles * token_tiles;
    const std::int64_t warps = divide_up(depth, (tiles < kFewTiles ? 4 : 64) * TileConfig::kDepth);
    start(multiply_tiles<Element>,
          {tiles, dim3(kLanes, std::min<std::int64_t>(warps, TileConfig::kMostWarps))}, queue,
          product, row_tiles, token_tiles);
  });
}

void launch(const Transfers& transfers, cudaStream_t stream) {
  unsigned most = 0;
  for (int i = 0; i < transfers.count; ++i) most = std::max(most, transfers.each[i].bytes);
  start(run_transfers,
        {.blocks = divide_up(most, kTransferThreads * sizeof(uint4)),
         .threads = kTransferThreads,
         .block_rows = static_cast<unsigned>(transfers.count)},
        {stream}, transfers);
}

}  // namespace subtile::ggml::cuda
