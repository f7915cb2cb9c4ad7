#include "cuda/launch_product.hpp"

#include <algorithm>

#include <subtile/error.hpp>
#include <subtile/tile/tensor_map.cuh>

#include "cuda/runtime.hpp"

namespace subtile::cuda {
namespace {

TensorMap<2> map_input(const Arguments& arguments, int tile_tokens) {
  constexpr TileSwizzle kSwizzle = TileSwizzle::k128;
  const auto row_bytes = static_cast<std::uint64_t>(arguments.x.row_bytes);
  try {
    return make_tensor_map<2>(
        {.data = arguments.x.data,
         .element_bytes = 2,
         .extents = {static_cast<std::uint64_t>(arguments.tokens), row_bytes / 2},
         .stride_bytes = {row_bytes},
         .tile = {static_cast<std::uint32_t>(tile_tokens), static_cast<int>(kSwizzle) / 2},
         .swizzle = kSwizzle});
  } catch (const std::exception& error) {
    throw Error(error.what());
  }
}

}  // namespace

void launch_product(const void* kernel, const Config& config, const Footprint& footprint,
                    const Card& card, Arguments arguments, bool is_overlapped, Stream stream) {
  const Schedule& schedule = footprint.schedule;
  std::int64_t clusters = footprint.patches();
  if (schedule.stores_directly) {
    clusters = std::min<std::int64_t>(clusters, card.multiprocessors * footprint.resident_blocks);
  }
  Launch shape{.grid = dim3(clusters, schedule.split),
               .block = dim3(kWarpSize, schedule.row_warps, schedule.k_warps),
               .shared_bytes = footprint.shared_bytes,
               .cluster = schedule.split,
               .is_overlapped = is_overlapped};
  TensorMap<2> x;
  if (config.has_teams()) shape.block = dim3(footprint.threads);
  if (config.mainloop == Mainloop::kWarpgroup) x = map_input(arguments, config.tokens);
  void* pointers[] = {&arguments, &x};
  launch(kernel, shape, pointers, stream);
}

}  // namespace subtile::cuda
