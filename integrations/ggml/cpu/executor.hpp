#pragma once

#include <subtile/threads.hpp>

namespace subtile::ggml::cpu {

/// ggml's CPU back end runs on the calling thread's OpenMP team. So does this, with the same
/// threads, and with the affinity and priority that ggml gave them.
class OpenMpExecutor final : public Executor {
 public:
  explicit OpenMpExecutor(int threads) : threads_(threads) {}

  int threads() const override { return threads_; }

  void run(int count, Work work, void* context) override {
    // Never fewer threads than ggml asks for: libgomp would end the others, and start them again.
#pragma omp parallel for num_threads(threads_) schedule(static, 1)
    for (int index = 0; index < count; ++index) work(context, index);
  }

 private:
  int threads_;
};

}  // namespace subtile::ggml::cpu
