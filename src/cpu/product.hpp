#pragma once

#include <cstdint>
#include <span>

#include "cpu/packing.hpp"
#include "runtime/backend.hpp"

namespace subtile::cpu {

/// One of the matrices that a product takes side by side.
struct Member {
  const PackedWeights* weights;
  /// The rows of one expert. A lone matrix does not know its experts, and takes the count from the
  /// problem.
  std::int64_t rows;
};

/// Whether the gate and up matrices of a GLU, of so many rows in all, each start on a panel.
bool can_fuse_glu(std::span<const Member> members, std::int64_t rows);

/// One product on one kernel: how it is cut into tasks, and the loops around the kernel's calls.
///
/// x is taken a *slab* of rows at a time, and packed into records, `[chunk][row]`. A task then
/// multiplies a *block* of the slab's rows by a few panels, over all of K. No sum is shared between
/// tasks, so no tiling changes a result. Several matrices share the records and one run of the
/// threads. For a GLU, a task takes the same panels of the gate matrix and then of the up matrix.
///
/// With a stack, a slab's rows all take one expert, and as many slabs as the records have room for
/// run together. With routing weights, a thread takes a *stripe* of y's columns through all those
/// slabs, and adds each result to its token's f32 total. So a token's experts add up in rising
/// order on any number of threads.
class Product {
 public:
  Product(std::span<const Member> members, const Kernel& kernel, const Problem& problem);

  /// Never shrinks as M grows, so a workspace for the largest batch serves all.
  std::int64_t workspace_bytes() const;
  void run(const Operands& operands) const;

 private:
  struct Slab;
  struct Tiling;
  struct Block;
  struct Panels;
  struct Round;

  std::int64_t records_bytes() const;
  std::int64_t result_width() const { return gate_ == Gate::kNone ? sums_ : sums_ / 2; }
  std::int64_t token_totals_bytes() const;
  float* token_totals(const Operands& operands, std::int64_t token) const;
  std::int64_t shared_bytes() const;
  std::int64_t worker_bytes() const;
  Tiling choose_tiling(int rows, int workers) const;

  /// The members whose panels the tasks go over, and the columns of y that one of them gives.
  std::span<const Member> leading_members() const;
  std::int64_t width_of(const Member& member) const;
  std::int64_t tasks_per_block(int task_panels) const;
  Panels find_panels(std::int64_t expert, std::int64_t task, int task_panels) const;
  Panels up_panels(const Panels& first) const;

  void pack_slabs(const Operands& operands, std::span<const Slab> slabs, int rows,
                  int workers) const;
  void sum_panels(const Block& block, const Panels& panels, float* totals,
                  std::byte* scratch) const;
  void run_task(const Operands& operands, const Slab& slab, const Tiling& tiling, std::int64_t task,
                std::byte* scratch) const;
  void run_stripes(const Operands& operands, const Round& round, int workers) const;
  void run_slabs(const Operands& operands, const Round& round) const;
  std::byte* worker_scratch(const Operands& operands, int worker) const;
  void run_stack(const Operands& operands) const;

  std::span<const Member> members_;
  /// The first member, whose columns stand for those of all.
  const PackedWeights& weights_;
  const Kernel& kernel_;
  DecodeParams params_;
  Routines routines_;
  std::int64_t rows_;
  Real input_;
  /// The number of experts, or zero for a plain matrix.
  std::int64_t experts_;
  Gate gate_;
  std::int64_t top_k_;
  Sorting sorting_;
  /// N: the dot products for each row of x, before any gate halves them.
  std::int64_t sums_;
  /// The rows that the records have room for.
  int room_rows_;
};

}  // namespace subtile::cpu
