#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "opencl/layout.hpp"
#include "opencl/properties.hpp"
#include "runtime/backend.hpp"

namespace subtile::opencl {

/// Each is a file in `kernels/`.
enum class Mainloop { kStreaming, kTiled, kBlocked, kTransposed, kExperts };

/// One compiled form of a mainloop.
struct Variant {
  /// The plan's name. Variants that differ only in `input` share it.
  std::string_view name;
  Mainloop mainloop;
  /// The kind of device that it is shaped for. It is right on both.
  bool is_for_cpu;
  /// Rows that a work-item decodes at once.
  int lanes;
  /// Tokens that a work-group takes.
  int tokens;
  /// The type of x that it reads. Others are staged as f32.
  Real input = Real::kF32;

  /// Whether it takes a stack's rows sorted by expert.
  bool sorts() const { return mainloop == Mainloop::kExperts && tokens > 1; }
  /// The local memory in which a work-item of `kernels/panel.cl` leaves its sums.
  int item_sums_bytes() const { return tokens * lanes * int{sizeof(float)}; }
};

inline constexpr std::array kVariants = {
    Variant{"gpu-streaming-1", Mainloop::kStreaming, false, 4, 1, Real::kF16},
    Variant{"gpu-streaming-1", Mainloop::kStreaming, false, 4, 1, Real::kBF16},
    Variant{"gpu-streaming-1", Mainloop::kStreaming, false, 4, 1},
    Variant{"gpu-streaming-4", Mainloop::kStreaming, false, 4, 4},
    Variant{"gpu-streaming-8", Mainloop::kStreaming, false, 4, 8},
    Variant{"gpu-tiled", Mainloop::kTiled, false, 1, 64},
    Variant{"cpu-streaming", Mainloop::kStreaming, true, 16, 1},
    Variant{"cpu-blocked", Mainloop::kBlocked, true, 16, 96},
    Variant{"gpu-transposed-1", Mainloop::kTransposed, false, 4, 1},
    Variant{"gpu-transposed-4", Mainloop::kTransposed, false, 4, 4},
    Variant{"cpu-transposed-4", Mainloop::kTransposed, true, 16, 4},
    Variant{"cpu-transposed-16", Mainloop::kTransposed, true, 16, 16},
    Variant{"gpu-experts", Mainloop::kExperts, false, 4, 1},
    Variant{"gpu-experts-sorted", Mainloop::kExperts, false, 4, 4},
    Variant{"cpu-experts", Mainloop::kExperts, true, 16, 1},
    Variant{"cpu-experts-sorted", Mainloop::kExperts, true, 16, 4},
};

/// Chunks that the blocked mainloop decodes at once: 16 KB, half of a first-level cache.
inline constexpr int kBlockChunks = 8;

/// Vectors of rows that the transposed mainloop decodes at once on a CPU: 16 KB again.
inline constexpr int kTransposedDepth = 8;

/// A variant, fitted to one device and one matrix.
struct WorkShape {
  /// Work-items in a group, and the rows that it takes (at a time, if it is transposed).
  int items = 1;
  int rows = 0;
  /// Tokens that are interleaved in x as the kernel reads it. One means plain rows.
  int tile_tokens = 1;
  std::int64_t local_bytes = 0;
};

/// Empty if the device is too small for the variant, or is not offered it.
std::optional<WorkShape> work_shape(const Variant& variant, const Layout& layout,
                                    const Properties& device);

/// Everything about one product. Running it makes no further choice.
struct Plan {
  /// An index into `kVariants`.
  std::size_t variant = 0;
  WorkShape shape;
  /// Work-groups along the columns of y and along M.
  std::int64_t row_blocks = 0;
  std::int64_t token_blocks = 0;
  /// The length of a row of x as the kernel reads it, padding included.
  std::int64_t x_columns = 0;
  /// The size of x after staging, or zero if the kernel reads x where it lies.
  std::int64_t staged_bytes = 0;
  /// With a stack: the tiles of rows that `kernels/routing.cl` describes, the size of a sort that
  /// the product keeps to itself, and that of the tokens' totals.
  std::int64_t tiles = 0;
  std::int64_t sort_bytes = 0;
  std::int64_t totals_bytes = 0;

  /// The three arrays lie in this order.
  std::int64_t scratch_bytes() const { return staged_bytes + sort_bytes + totals_bytes; }
};

/// The columns of y, unless the product is transposed.
std::int64_t result_columns(const Problem& problem, const Layout& layout);

/// The size of a sorting plan's list of tiles, whoever holds it.
std::int64_t tile_list_bytes(const Plan& plan);

/// Whether a problem with a `top_k` is faster in one launch, whose work-groups each take a token's
/// experts in turn, than with `Backend::finish` after it.
bool should_combine(const Problem& problem, const Layout& layout, const Properties& device);

/// The plan that `problem.plan` names, or the best one if it names none. Empty if it is not legal.
std::optional<Plan> plan_product(const Problem& problem, const Layout& layout,
                                 const Properties& device);

/// The names of all legal plans, the best first.
std::vector<std::string_view> plan_names(const Problem& problem, const Layout& layout,
                                         const Properties& device);

}  // namespace subtile::opencl
