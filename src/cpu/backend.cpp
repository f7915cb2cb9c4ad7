#include "cpu/backend.hpp"

#include <unistd.h>

#include <bit>
#include <chrono>

#include "cpu/memory.hpp"
#include "runtime/thread_pool.hpp"

namespace subtile::cpu {
namespace {

float load(const std::byte* data, Real type, std::int64_t index) {
  if (type == Real::kF32) return reinterpret_cast<const float*>(data)[index];
  if (type == Real::kF16) return static_cast<float>(reinterpret_cast<const _Float16*>(data)[index]);
  return std::bit_cast<float>(std::uint32_t{reinterpret_cast<const std::uint16_t*>(data)[index]}
                              << 16);
}

void store(std::byte* data, Real type, std::int64_t index, float value) {
  const auto bits = std::bit_cast<std::uint32_t>(value);
  if (type == Real::kF32) reinterpret_cast<float*>(data)[index] = value;
  if (type == Real::kF16) reinterpret_cast<_Float16*>(data)[index] = _Float16(value);
  if (type == Real::kBF16)
    reinterpret_cast<std::uint16_t*>(data)[index] = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
}

class DenseWeights final : public Prepared {
 public:
  explicit DenseWeights(const Lowering& lowering)
      : n_(lowering.matrix().rows), k_(lowering.matrix().source_columns), values_(n_ * k_) {
    const LoweredMatrix& matrix = lowering.matrix();
    LoweredRow lowered(matrix.encoding, matrix.columns);
    for (std::int64_t row = 0; row < n_; ++row) {
      lowering.lower_row(row, lowered);
      for (std::int64_t column = 0; column < matrix.columns; ++column) {
        const auto source = matrix.column_sources.empty() ? column : matrix.column_sources[column];
        if (source >= 0)
          values_[row * k_ + source] = weight_value(matrix.encoding, lowered, column);
      }
    }
  }
  std::int64_t bytes() const override { return n_ * k_ * 4; }
  std::unique_ptr<Prepared> clone() const override { return std::make_unique<DenseWeights>(*this); }
  std::vector<std::string> plans(const Problem&) const override { return {"dense"}; }
  std::int64_t workspace_bytes(const Problem&) const override { return 0; }
  void multiply(const Problem& problem, const Operands& operands) const override {
    if (!problem.plan.empty() && problem.plan != "dense") fail_unknown_plan(*this, problem);
    for (std::int64_t index = 0; index < problem.m * n_; ++index) {
      double sum = 0;
      for (std::int64_t k = 0; k < k_; ++k) {
        sum += double{values_[index % n_ * k_ + k]} *
               load(operands.x.address(), problem.input, index / n_ * k_ + k);
      }
      store(operands.y.address(), operands.output, index, sum);
    }
  }
  void dequantize(const Region& target, Real type, Stream) const override {
    for (std::int64_t i = 0; i < n_ * k_; ++i) store(target.address(), type, i, values_[i]);
  }

 private:
  std::int64_t n_, k_;
  std::vector<float> values_;
};

class CpuBackend final : public Backend {
 public:
  std::string description() const override { return "CPU"; }
  bool is_accelerator() const override { return false; }
  std::int64_t cache_bytes() const override { return sysconf(_SC_LEVEL3_CACHE_SIZE); }

  Region allocate(std::int64_t bytes) override { return allocate_memory(bytes); }
  Region scratch(std::int64_t bytes, Stream) override { return allocate_memory(bytes); }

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

  std::int64_t prepared_bytes(const LoweredMatrix& matrix) const override {
    return matrix.rows * matrix.source_columns * 4;
  }
  std::unique_ptr<Prepared> prepare(const Lowering& lowering) override {
    return std::make_unique<DenseWeights>(lowering);
  }

  std::vector<double> time(FunctionRef<void(Stream)> enqueue, int repeats) override {
    enqueue({});
    std::vector<double> seconds(repeats);
    for (double& elapsed : seconds) {
      const auto start = std::chrono::steady_clock::now();
      enqueue({});
      elapsed = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    }
    return seconds;
  }
  Peak measure_peak(Real, Activations) override { return {}; }
};

}  // namespace

Backend* find_backend(int index) {
  static CpuBackend backend;
  return index == 0 ? &backend : nullptr;
}

}  // namespace subtile::cpu
