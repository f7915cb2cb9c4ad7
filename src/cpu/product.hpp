#pragma once

#include <cstdint>
#include <span>

#include "cpu/packing.hpp"
#include "runtime/backend.hpp"

namespace subtile::cpu {

/// One product on one kernel: how it is cut into tasks, and the loops around the kernel's calls.
///
/// x is taken a *slab* of rows at a time, and packed into records, `[chunk][row]`. A task then
/// multiplies a *block* of the slab's rows by a few panels, over all of K. No sum is shared between
/// tasks, so no cut changes a result.
///
/// With a stack, a slab's rows all take one expert, and as many slabs as the records have room for
/// run together.
class Product {
 public:
  Product(const PackedWeights& weights, const Kernel& kernel, const Problem& problem);

  /// Never less for more rows.
  std::int64_t workspace_bytes() const;
  void run(const Operands& operands) const;

 private:
  struct Slab;
  struct Cut;

  std::int64_t records_bytes() const;
  std::int64_t shared_bytes() const;
  std::int64_t worker_bytes() const;
  Cut cut(int rows, int workers) const;

  void pack_slabs(const Operands& operands, std::span<const Slab> slabs, int rows,
                  int workers) const;
  void run_task(const Operands& operands, const Slab& slab, const Cut& cut, std::int64_t task,
                std::byte* scratch) const;
  void run_slabs(const Operands& operands, std::span<const Slab> slabs) const;
  void run_stack(const Operands& operands) const;

  const PackedWeights& weights_;
  const Kernel& kernel_;
  Recipe recipe_;
  Routines routines_;
  std::int64_t rows_;
  Real input_;
  /// Zero without a stack.
  std::int64_t experts_;
  /// The columns of y, and the panels that they take: those of one expert, or all.
  std::int64_t width_;
  std::int64_t panels_;
  /// The rows that the records have room for.
  int room_rows_;
};

}  // namespace subtile::cpu
