#pragma once

#include <array>
#include <map>
#include <vector>

#include "attention/plan.hpp"
#include "ggml/cuda/card.hpp"
#include "ggml/cuda/kernels/launch.hpp"

namespace subtile::ggml::cuda {

/// Queues steps on one stream, and owns the scratch memory that they share.
class Launcher {
 public:
  Launcher(Card& card, cudaStream_t stream, bool may_overlap);

  /// Steps that have run before, and `can_capture`, neither allocate nor wait.
  void run(const std::vector<Step>& steps);

  /// False if a step prepares its matrix each time, which waits for the card.
  static bool can_capture(const std::vector<Step>& steps);

  /// Changes when scratch memory moves. A graph captured under another generation is stale.
  int generation() const { return generation_; }

  /// Drops what it holds of prepared weights.
  void forget_weights() { groups_.clear(); }

 private:
  void queue(const Product& product, Queue queue);
  void queue(const Lookup& lookup, Queue queue);
  void queue(const Attention& step, Queue queue);

  Weights weights_of(const Product& product);
  Weights prepare_for_now(const Matrix& matrix, bool is_stack);
  const void* summary_of_mask(const Attention& step, const attention::Problem& problem,
                              std::int64_t bytes);
  Tensor view_of(const Operand& operand, Extents shape) const;
  void reserve(Scratch& scratch, std::int64_t bytes);

  /// Which cells of a mask attention can skip. All layers of a graph share it.
  struct MaskSummary {
    Operand mask;
    std::array<int, 5> extents;
    std::int64_t offset;
  };

  Card& card_;
  cudaStream_t stream_;
  bool can_overlap_;
  attention::DeviceProperties properties_;
  int generation_ = 0;
  Scratch workspace_;
  Scratch prepared_for_now_;
  Scratch summary_memory_;
  std::vector<MaskSummary> summaries_;
  std::int64_t summary_bytes_ = 0;
  std::map<std::array<const Weights*, Product::kMostParts>, Weights> groups_;
};

}  // namespace subtile::ggml::cuda
