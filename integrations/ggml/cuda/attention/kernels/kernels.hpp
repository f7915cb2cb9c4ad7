#pragma once

// What the launcher and the kernels tell each other.

#include <cstdint>

#include "../plan.hpp"
#include "../problem.hpp"
#include "../tiling.hpp"

namespace subtile::attention {

/// Division by a number known only at launch. Exact while dividend * divisor stays below 2^31.
class Divisor {
 public:
  explicit Divisor(int value) : value_(value), reciprocal_(0x7fffffffU / value + 1) {}

  SUBTILE_HOST_DEVICE int value() const { return value_; }
  SUBTILE_HOST_DEVICE int divide(int dividend) const {
    return static_cast<int>(std::uint64_t{reciprocal_} * static_cast<unsigned>(dividend) >> 31);
  }
  SUBTILE_HOST_DEVICE int remainder(int dividend) const {
    return dividend - divide(dividend) * value_;
  }

 private:
  int value_;
  std::uint32_t reciprocal_;
};

/// The one parameter of a kernel. A mainloop's grid is splits x query tiles x (KV heads of all
/// sequences).
struct Arguments {
  Problem problem;
  Plan plan;
  Divisor group;
  Divisor kv_heads;
  Divisor mask_heads;
  Divisor mask_sequences;
  int queries;  ///< Of one group.
  int padded_head_size;
  SummaryShape summary_shape;
  const MaskTile* summary;
  void* workspace;
};

/// K and V, to be copied to dense f16 as [sequence][cell][head][element].
struct Dequantization {
  struct Part {
    Operand source;
    void* target = nullptr;  ///< Null for one that is not packed.
    int size = 0;
  };
  Part parts[2];
  int cells;
  int kv_heads;
};

template <typename Parameter>
struct KernelOf {
  void (*function)(Parameter);
  int threads;
  int shared_bytes;
};
using Kernel = KernelOf<Arguments>;

KernelOf<Dequantization> dequantize_kernel();

// `head_size` is a padded one. The kernels multiply in bf16 for a bf16 cache, and otherwise in f16.

/// The kernel for a packed `cache` takes any mix of f16, q8_0 and q4_0.
Kernel decode_kernel(int head_size, Type cache, int warps);
Kernel mma_kernel(int head_size, bool is_bf16);
/// In code for any target but sm_90a this kernel is empty, and allows fewer than its `threads`.
Kernel wgmma_kernel(int head_size, bool is_bf16);

}  // namespace subtile::attention
