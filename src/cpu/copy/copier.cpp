#include "cpu/copy/copier.hpp"

#include <algorithm>

#include "base/arithmetic.hpp"
#include "cpu/copy/row_mover.hpp"
#include "cpu/copy/transpose.hpp"
#include "runtime/threads/thread_pool.hpp"

namespace subtile::cpu {
namespace {

constexpr std::int64_t kTaskElements = 1 << 16;
// Setting out on a shorter row, or on a smaller matrix, takes longer than its elements do.
constexpr std::int64_t kShortestRow = 4;
constexpr std::int64_t kSmallestMatrix = 128;

void for_each_task(std::int64_t count, FunctionRef<void(std::int64_t, std::int64_t)> task) {
  parallel_for(divide_up(count, kTaskElements), threads(), [&](std::int64_t index, int /*worker*/) {
    task(index * kTaskElements, std::min((index + 1) * kTaskElements, count));
  });
}

void copy_rows(const CopyPlan& plan) {
  const portable::CopyJob& job = plan.job;
  const RowMover mover(job, job.from.bits);
  for_each_task(job.walk.count, [&](std::int64_t index, std::int64_t end) {
    while (index < end) {
      const portable::Place at = locate(&job.walk, index);
      const std::int64_t count = std::min(job.walk.axes[0].extent - at.column, end - index);
      mover.move(static_cast<std::byte*>(plan.target), job.target_bit + at.target,
                 static_cast<const std::byte*>(plan.source), job.source_bit + at.source, count);
      index += count;
    }
  });
}

class CpuCopier final : public Copier {
 public:
  CopyKernel kernel_for(const CopyPlan& plan) override {
    const portable::Transposition& matrices = plan.transposition;
    const bool is_small = plan.kernel == CopyKernel::kTiled
                              ? matrices.across.count * matrices.down.count < kSmallestMatrix
                              : plan.job.walk.axes[0].extent < kShortestRow;
    return is_small ? CopyKernel::kGeneral : plan.kernel;
  }

  void copy(const CopyPlan& plan, Stream /*stream*/) override {
    const CopyKernel kernel = kernel_for(plan);
    if (kernel == CopyKernel::kTiled) return transpose(plan);
    if (kernel == CopyKernel::kRows) return copy_rows(plan);
    for_each_task(plan.job.walk.count, [&](std::int64_t first, std::int64_t end) {
      const portable::CopyJob job = plan.job;  // A copy that stores of bytes cannot alias.
      copy_run(&job, static_cast<portable::uchar*>(plan.target),
               static_cast<const portable::uchar*>(plan.source), first, end);
    });
  }
};

}  // namespace

Copier& find_copier(int /*index*/) {
  static auto& copier = *new CpuCopier;  // Like the back end, never destroyed.
  return copier;
}

}  // namespace subtile::cpu
