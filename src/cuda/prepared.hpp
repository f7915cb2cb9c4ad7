#pragma once

#include <array>
#include <mutex>

#include "cuda/kernels/products.hpp"
#include "cuda/plan.hpp"
#include "runtime/backend.hpp"

namespace subtile::cuda {

/// Weights on a card, and the launches that multiply by them.
class CudaWeights final : public Prepared {
 public:
  /// `backend` is device `index`, which `card` describes.
  CudaWeights(Backend& backend, int index, const Card& card, const Lowering& lowering);

  static std::int64_t bytes_for(const LoweredMatrix& matrix);

  std::int64_t bytes() const override { return storage_.bytes + column_sources_.bytes; }
  std::unique_ptr<Prepared> clone() const override;
  std::vector<std::string> plans(const Problem& problem) const override;
  std::int64_t workspace_bytes(const Problem& problem) const override;
  void multiply(const Problem& problem, const Operands& operands) const override;
  void dequantize(const Region& target, Real type, Stream stream) const override;

  Task task_of(const Problem& problem) const;
  const Card& card() const { return card_; }

 private:
  /// The planner weighs hundreds of plans, which takes longer than a launch.
  struct RecentPlans {
    struct Entry {
      int tokens = 0;
      bool needs_split = false;
      std::optional<int> narrow_kind;
      Plan plan;
    };
    std::mutex mutex;
    std::array<Entry, 61> entries;  // A prime, since batch sizes tend to be powers of two.
  };

  Plan find_plan(const Problem& problem, const Task& task) const;
  /// The bytes of x as the plan needs it rewritten, or zero if it reads x as it is.
  std::int64_t staged_bytes(const Problem& problem, const Task& task, const Plan& plan) const;
  DeviceInput stage_input(const Problem& problem, const Task& task, const Plan& plan,
                          const Operands& operands, bool is_overlapped) const;
  DeviceWeights device_weights() const;

  Backend* backend_;
  int index_;
  Card card_;
  Geometry geometry_;
  std::int64_t source_columns_;
  std::array<float, 16> table_;
  /// For f16, for bf16 and for split products.
  std::array<CodeTable, 3> code_tables_;
  int decoder_;
  bool fits_f16_;
  Region storage_;
  Region column_sources_;
  std::shared_ptr<RecentPlans> recent_ = std::make_shared<RecentPlans>();
};

}  // namespace subtile::cuda
