#pragma once

#include <list>
#include <vector>

#include "ggml/cuda/buffer.hpp"
#include "ggml/cuda/launcher.hpp"
#include "ggml/cuda/pass/program.hpp"

namespace subtile::ggml::cuda {

/// What `SUBTILE_CUDA_DISABLE` can turn off, to find which of them is behind a fault.
struct Features {
  bool fusion = true;
  bool graphs = true;
  bool overlap = true;
};

/// Runs ggml's graphs on one stream, and replays those that come back as CUDA graphs.
///
/// From token to token llama.cpp keeps its graph, and so its uid, which is all that is compared
/// then. A new uid costs the pass, and finds its CUDA graph again if the steps are the same in
/// every address, extent and parameter, as they are when a server returns to a batch size.
class Executor {
 public:
  Executor(Card& card, cudaStream_t stream, Features features);

  void run(const ggml_cgraph& graph);

 private:
  struct Entry {
    std::uint64_t uid = 0;
    std::vector<Step> steps;
    std::vector<Buffer*> buffers;
    bool is_worth_capturing = false;
    /// The launcher's generation after these steps last ran, or -1.
    int generation = -1;
    Owned<cudaGraphExec_t, cudaGraphExecDestroy> captured;
  };

  Entry& find(const ggml_cgraph& graph);
  Program compile(const ggml_cgraph& graph);
  void forget_if_stale();
  void capture(Entry& entry);

  cudaStream_t stream_;
  Features features_;
  Launcher launcher_;
  Scratch arena_;
  std::uint64_t epoch_ = 0;
  std::list<Entry> entries_;  ///< The most recently used first.
};

}  // namespace subtile::ggml::cuda
