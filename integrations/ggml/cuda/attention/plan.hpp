#pragma once

// Chooses how a problem runs. Nothing here needs CUDA.

#include <cstddef>
#include <string>

#include "problem.hpp"

namespace subtile::attention {

/// What the planner knows of a card and of the code that it runs.
struct DeviceProperties {
  int multiprocessors = 0;
  /// The shared memory of one of them.
  int shared_bytes = 0;
  /// Whether it runs code for sm_90 or later, with programmatic dependent launch and clusters.
  bool can_overlap = false;
  /// Whether that is code for sm_90a, which only Hopper runs.
  bool has_wgmma = false;
  /// The most blocks in a cluster of the decode kernel.
  int max_cluster = 1;
};

enum class Mainloop {
  /// For few queries. Each warp takes its own cells, for the same 8 queries.
  kDecode,
  /// For prompts. Each warp takes its own queries, and multiplies with `mma.sync`.
  kMma,
  /// For prompts on Hopper. One warpgroup loads, and two take turns at `wgmma` and the softmax.
  kWgmma,
};

struct Plan {
  Mainloop mainloop = Mainloop::kDecode;
  /// The blocks that share the cells of the same queries (split-KV).
  int splits = 1;
  /// Whether those blocks are a cluster, and merge their results through shared memory. Otherwise a
  /// second kernel merges them from the workspace. Only for `kDecode`.
  bool is_clustered = false;
  /// Whether a first kernel dequantises a packed cache into the workspace. For prompts, where each
  /// tile of queries would otherwise decode it again.
  bool dequantizes = false;
  /// The warps of a `kDecode` block: 4 or 8.
  int warps = 4;
  /// How many of its first tiles a `kDecode` warp prefetches into L2: 1 or 2.
  int prefetch = 2;
  /// The shared memory that a `kDecode` block takes even if it needs less. Blocks that start during
  /// the previous kernel go wherever there is room, and this keeps two from sharing a
  /// multiprocessor.
  int least_shared_bytes = 0;
};

/// The plan for a problem that has no `refusal`. It does not depend on the problem's pointers.
Plan choose_plan(const Problem& problem, const DeviceProperties& device);

/// The scratch memory of one launch, often 0. It may hold anything, and is aligned to 16 bytes.
std::size_t workspace_bytes(const Problem& problem, const Plan& plan);

/// The size of what `summarize_mask` writes, aligned to 16 bytes, or 0 if the plan needs none.
std::size_t mask_summary_bytes(const Problem& problem, const Plan& plan);

/// Such as "decode/warps4/prefetch1/cluster8".
std::string plan_name(const Plan& plan);

}  // namespace subtile::attention
