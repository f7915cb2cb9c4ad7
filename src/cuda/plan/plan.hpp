#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace subtile::cuda {

inline constexpr int kMostResidentBlocks = 16;

/// Every choice about one product. `launch_config.hpp` says what follows from a plan and whether it
/// is legal, and `planner.hpp` picks one.
struct Plan {
  int config = 0;     ///< An index into `kConfigs`.
  int scheduler = 0;  ///< An index into `kSchedulers`.
  /// A block's warps along N and along K.
  int row_warps = 1;
  int k_warps = 1;
  /// The depth of the pipeline in shared memory.
  int stages = 2;
  /// The blocks that share a CTA tile's k. They form a cluster, except in dgrad.
  int split_k = 1;
  /// The most blocks that one multiprocessor may hold. Under PDL blocks go wherever the previous
  /// kernel leaves room, so without a limit some multiprocessors get far more than others.
  int blocks = kMostResidentBlocks;
  /// Whether a transposed product first writes W's dense transpose. The rest of the plan is then
  /// that of the forward product with it.
  bool dequantizes = false;
  /// Zero, or the blocks among which stream-K shares the work. `split_k` is then 1.
  int stream_k = 0;

  friend bool operator==(const Plan&, const Plan&) = default;
};

/// Such as `gemv8/warps1x8/stages4/splitk2/blocks3`, or with `streamk264` for `splitk2`. A
/// scheduler other than the first adds its name.
std::string name_of(const Plan& plan);

/// The plan of that name, legal or not.
std::optional<Plan> parse_plan(std::string_view name);

}  // namespace subtile::cuda
