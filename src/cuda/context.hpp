#pragma once

#include <array>
#include <mutex>

#include "cuda/codebooks.hpp"
#include "cuda/device_properties.hpp"
#include "cuda/plan/plan_cache.hpp"
#include "runtime/backend.hpp"

namespace subtile::cuda {

/// What all the weights on one card share. It lives as long as the process.
class Context {
 public:
  Context(Backend& backend, int index);

  Backend& backend() const { return backend_; }
  int index() const { return index_; }
  const DeviceProperties& properties() const { return properties_; }

  std::optional<Plan> find_plan(const GemmProblem& problem) {
    return plans_.find(problem, properties_);
  }

  DevicePoints find_points(Codebook codebook) { return codebooks_.find(codebook, backend_); }

  /// Loads a decoder's forward or transposed kernels, unless that has been done.
  void load_kernels(int decoder, bool is_transposed);

 private:
  Backend& backend_;
  int index_;
  DeviceProperties properties_;
  PlanCache plans_;
  Codebooks codebooks_;
  std::array<std::array<std::once_flag, 2>, kDecoders.size()> loaded_;
};

}  // namespace subtile::cuda
