#pragma once

// Queues the plug-in's own kernels on the current card. Every call can be captured in a graph, and
// throws if the launch fails.
//
// Each kernel lets its successor start at once, so that a product fetches its first weights behind
// it, and waits for its predecessor before it reads anything but a step's `early_inputs`.

#include <cuda_runtime_api.h>

#include <span>

#include "ggml/cuda/pass/step.hpp"

namespace subtile::ggml::cuda {

struct Queue {
  cudaStream_t stream = nullptr;
  /// Whether the launch may overlap the previous kernel.
  bool overlaps = false;
};

/// Readies the kernels for the current card. Returns whether they can overlap on it.
bool load_kernels();

void launch(const Map& map, Queue queue);
void launch(const Norm& norm, Queue queue);
/// The steps are `Heads` that share a launch.
void launch(std::span<const Step> heads, Queue queue);
void launch(const Softmax& softmax, Queue queue);
void launch(const SumRows& sum, Queue queue);
void launch(const ScaleRows& scaling, Queue queue);
void launch(const Route& route, Queue queue);
void launch(const StridedProduct& product, Queue queue);

/// Small copies from pinned memory of the host. Both of a copy's ends are aligned to 16 bytes.
struct Transfers {
  static constexpr int kMost = 16;
  struct Transfer {
    std::byte* target;
    const std::byte* source;
    unsigned bytes;
  };

  Transfer each[kMost];
  int count = 0;
};

void launch(const Transfers& transfers, cudaStream_t stream);

}  // namespace subtile::ggml::cuda
