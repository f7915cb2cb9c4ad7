#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "cpu/product.hpp"
#include "runtime/backend.hpp"

namespace subtile::cpu {

/// Plans and runs the products of one matrix, or of several that `can_share_x`.
class Group final : public Multiplicand {
 public:
  /// `owners` keep the members alive, unless the caller does.
  explicit Group(std::vector<Member> members, std::vector<GroupPart> owners = {})
      : members_(std::move(members)), owners_(std::move(owners)) {}

  bool can_gate(std::int64_t rows) const override { return can_fuse_glu(members_, rows); }
  bool can_combine(const Problem& problem) const override;
  std::int64_t shared_sort_bytes(const Problem& problem, const Multiplicand& down,
                                 const Problem& down_problem) const override;
  std::vector<std::string> plans(const Problem& problem) const override;
  std::int64_t workspace_bytes(const Problem& problem) const override;
  void multiply(const Problem& problem, const Operands& operands) const override;

 private:
  Plans legal_plans(const Problem& problem) const;
  const Kernel& kernel_for(const Problem& problem) const;

  std::vector<Member> members_;
  std::vector<GroupPart> owners_;
};

/// Whether every kernel packs x alike for both, however either is reloaded.
bool can_share_x(const LoweredMatrix& a, const LoweredMatrix& b);

}  // namespace subtile::cpu
