#pragma once

// A scheduler decides which weights, tokens and range of k a block works on next. Each is a struct
// in a file of its own, with
//
//     kName                      the last word of a plan's name
//     is_compiled_for(config)    the kernels that hold its code
//     serves(problem)            when the planner may choose it
//     tiling(problem, config)    how it cuts the tokens into CTA tiles
//     from(inputs)               itself, as a kernel's argument
//     assign(work, grid, worker) gives a CTA tile its tokens, and may change its range of k

#include <variant>

#include "cuda/gemm/scheduler/dense.hpp"
#include "cuda/gemm/scheduler/moe_combine.hpp"
#include "cuda/gemm/scheduler/moe_gemv.hpp"
#include "cuda/gemm/scheduler/moe_scan.hpp"
#include "cuda/gemm/scheduler/moe_sorted.hpp"
#include "cuda/type_list.hpp"

namespace subtile::cuda {

using Schedulers = TypeList<DenseScheduler, SortedMoeScheduler, GemvMoeScheduler,
                            ScanningMoeScheduler, CombiningMoeScheduler>;

/// A kernel picks its scheduler at run time. That costs a branch for each CTA tile, where a
/// template parameter would multiply the kernels.
using AnyScheduler = Schedulers::Into<std::variant>;

/// One scheduler's static members, for the host to pick by index.
struct SchedulerInfo {
  const char* name;
  bool sorts_tokens;
  bool waits_for_indices;
  bool is_persistent;
  bool has_passes;
  bool (*is_compiled_for)(const Config&);
  bool (*serves)(const GemmProblem&);
  TokenTiling (*tiling)(const GemmProblem&, const Config&);
  AnyScheduler (*from)(const SchedulerInputs&);
};

template <class Scheduler>
AnyScheduler make_scheduler(const SchedulerInputs& inputs) {
  return Scheduler::from(inputs);
}

template <class... Types>
constexpr std::array<SchedulerInfo, sizeof...(Types)> describe(TypeList<Types...>) {
  return {{{Types::kName, Types::kSortsTokens, Types::kWaitsForIndices, Types::kIsPersistent,
            Types::kHasPasses, &Types::is_compiled_for, &Types::serves, &Types::tiling,
            &make_scheduler<Types>}...}};
}

inline constexpr std::array kSchedulers = describe(Schedulers());

}  // namespace subtile::cuda
