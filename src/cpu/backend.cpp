#include "cpu/backend.hpp"

#include <limits>
#include <utility>

#include "base/fail.hpp"
#include "cpu/group.hpp"
#include "cpu/memory.hpp"
#include "cpu/packing.hpp"
#include "cpu/peak.hpp"
#include "cpu/read_back.hpp"
#include "cpu/rows.hpp"
#include "runtime/threads/thread_pool.hpp"

namespace subtile::cpu {
namespace {

class CpuWeights final : public Prepared {
 public:
  explicit CpuWeights(PackedWeights weights) : weights_(std::move(weights)) {}
  CpuWeights(const CpuWeights&) = delete;
  CpuWeights& operator=(const CpuWeights&) = delete;

  const PackedWeights& packed() const { return weights_; }

  std::int64_t bytes() const override { return weights_.memory.bytes; }

  std::unique_ptr<Prepared> clone() const override {
    PackedWeights copy = weights_;
    copy.memory = allocate_memory(weights_.memory.bytes);
    copy_memory(copy.memory.address(), weights_.memory.address(), copy.memory.bytes);
    return std::make_unique<CpuWeights>(std::move(copy));
  }

  void overwrite(const Prepared& other) override {
    if (&other == this) return;
    const PackedWeights& source = static_cast<const CpuWeights&>(other).weights_;
    // The order of the columns and the legal kernels both follow from the values.
    weights_.matrix.column_sources = source.matrix.column_sources;
    weights_.traits = source.traits;
    copy_memory(weights_.memory.address(), source.memory.address(), weights_.memory.bytes);
  }

  std::unique_ptr<Lowering> read_back() const override { return read_back_weights(weights_); }

  bool can_gate(std::int64_t rows) const override { return alone_.can_gate(rows); }
  bool can_combine(const Problem& problem) const override { return alone_.can_combine(problem); }
  std::int64_t shared_sort_bytes(const Problem& problem, const Multiplicand& down,
                                 const Problem& down_problem) const override {
    return alone_.shared_sort_bytes(problem, down, down_problem);
  }
  std::vector<std::string> plans(const Problem& problem) const override {
    return alone_.plans(problem);
  }
  std::int64_t workspace_bytes(const Problem& problem) const override {
    return alone_.workspace_bytes(problem);
  }
  void multiply(const Problem& problem, const Operands& operands) const override {
    alone_.multiply(problem, operands);
  }

  void dequantize(const Region& target, Real type, Stream) const override {
    unpack_weights(weights_, type, target.address());
  }

  void gather_rows(const Gathering& gathering) const override { unpack_rows(weights_, gathering); }

 private:
  PackedWeights weights_;
  Group alone_{{Member{&weights_, weights_.matrix.rows}}};
};

class CpuBackend final : public Backend {
 public:
  std::string description() const override {
    const std::string_view plan = best_real_kernel().name;
    const int count = threads();
    return fmt::format("{}, {} {}, {}", processor_name(), count, count == 1 ? "thread" : "threads",
                       plan.substr(0, plan.find('-')));
  }
  bool is_accelerator() const override { return false; }
  std::int64_t cache_bytes() const override { return last_cache_bytes(); }

  Region allocate(std::int64_t bytes) override { return allocate_memory(bytes); }

  // Fresh pages would cost more than a small product, so each thread keeps its last scratch.
  Region scratch(std::int64_t bytes, Stream) override {
    if (bytes > kMostCachedScratchBytes) return allocate_memory(bytes);
    thread_local Region cached;
    if (cached.owner.use_count() != 1 || cached.bytes < bytes) cached = allocate_memory(bytes);
    return cached.subregion(0, bytes);
  }

  void upload(const Region& target, const void* source, Stream) override {
    copy_memory(target.address(), source, target.bytes);
  }
  void download(void* target, const Region& source, Stream) override {
    copy_memory(target, source.address(), source.bytes);
  }
  void copy(const Region& target, const Region& source, Stream) override {
    copy_memory(target.address(), source.address(), source.bytes);
  }
  void synchronize(Stream) override {}

  void finish(const Finishing& finishing) override { finish_apart(finishing); }

  std::int64_t prepared_bytes(const LoweredMatrix& matrix) const override {
    return Layout(matrix).bytes();
  }

  std::unique_ptr<Prepared> prepare(const Lowering& lowering, Region storage) override {
    start_threads();
    return std::make_unique<CpuWeights>(pack_weights(lowering, std::move(storage)));
  }

  std::unique_ptr<Multiplicand> group(std::span<const GroupPart> parts, std::int64_t) override {
    std::vector<Member> members;
    for (const GroupPart& part : parts) {
      members.push_back({&static_cast<const CpuWeights&>(*part.prepared).packed(), part.rows});
      if (!can_share_x(members.front().weights->matrix, members.back().weights->matrix))
        return nullptr;
    }
    return std::make_unique<Group>(std::move(members), std::vector(parts.begin(), parts.end()));
  }

  std::vector<double> time(FunctionRef<void(Stream)> enqueue, int repeats) override {
    enqueue({});
    std::vector<double> seconds(repeats);
    for (double& elapsed : seconds) elapsed = seconds_of([&] { enqueue({}); });
    return seconds;
  }

  Peak measure_peak(Real input, Activations activations) override {
    const Problem large{
        .m = std::numeric_limits<int>::max(), .input = input, .activations = activations};
    return measure_limits(Plans(candidates(), {}, large).best());
  }
};

}  // namespace

Backend* find_backend(int index) {
  // Never destroyed: another thread may still be in a call while the process exits.
  static auto& backend = *new CpuBackend;
  return index == 0 ? &backend : nullptr;
}

}  // namespace subtile::cpu
