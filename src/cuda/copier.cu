#include "cuda/copier.hpp"

#include <algorithm>
#include <bit>
#include <map>
#include <mutex>
#include <tuple>

#include <subtile/core.hpp>
#include <subtile/ptx/shf.hpp>

#include "base/arithmetic.hpp"
#include "copy/gpu_plan.hpp"
#include "cuda/runtime.hpp"

namespace subtile::portable {

#undef INLINE
#define INLINE __device__ __forceinline__
#define ROLLED _Pragma("unroll 1")
#define HAS_DOUBLES 1

INLINE void synchronize_group() { __syncthreads(); }
INLINE void or_atomically(uint* word, uint bits) { atomicOr(word, bits); }
INLINE void replace_bits(uint* word, uint mask, uint value) {
  atomicXor(word, (*word ^ value) & mask);
}
INLINE void raise_atomically(uint* word, uint least) { atomicMax(word, least); }
INLINE uint shift_pair(uint low, uint high, int shift) { return ptx::shf_r_wrap(low, high, shift); }
INLINE float as_float(uint bits) { return bit_cast<float>(bits); }
INLINE uint as_uint(float value) { return bit_cast<uint>(value); }
INLINE float half_value(uint code) { return half_t::from_bits(code); }
INLINE uint half_code(float value) { return half_t(value).bits(); }

// clang-format off: each uses those before it.
#include "copy/portable/tiles.h"
#include "copy/portable/octets.h"
#include "copy/portable/scales.h"
#include "copy/portable/dequantize.h"
#include "copy/portable/dequantize_levels.h"
#include "copy/portable/levels.h"
#include "copy/portable/quantize.h"
#include "copy/portable/fit_groups.h"
#include "copy/portable/fit_superblocks.h"
// clang-format on

}  // namespace subtile::portable

namespace subtile::cuda {
namespace {

using namespace portable;

constexpr int kThreads = 256;
// Beyond this many blocks, each thread takes several turns.
constexpr std::int64_t kMostBlocks = 1 << 24;

__device__ long first_index() { return long{blockIdx.x} * kThreads + threadIdx.x; }
__device__ long index_step() { return long{gridDim.x} * kThreads; }

__global__ void __launch_bounds__(kThreads)
    copy_general(const __grid_constant__ CopyJob job, uchar* target, const uchar* source) {
  const long run = run_of_thread(&job);
  for (long first = first_index() * run; first < job.walk.count; first += index_step() * run) {
    copy_run(&job, target, source, first, min(first + run, job.walk.count));
  }
}

/// The type that one instruction moves under that promise.
template <class Size>
using UnitOf = std::tuple_element_t<std::countr_zero(Size::align),
                                    std::tuple<uchar, ushort, uint, uint2, uint4>>;

template <class Size>
__global__ void __launch_bounds__(kThreads)
    copy_rows(const __grid_constant__ RowsJob job, uchar* target, const uchar* source) {
  using Unit = UnitOf<Size>;
  const ulong words[] = {job.pattern, job.pattern};
  Unit pattern;
  memcpy(&pattern, words, sizeof pattern);
  for (long index = first_index(); index < job.walk.count; index += index_step()) {
    const Place at = locate(&job.walk, index);
    const uchar* const from = source + ((job.source_bit + at.source) >> 3);
    uchar* const to = target + ((job.target_bit + at.target) >> 3);
    Unit units[kUnitsOfThread];
#pragma unroll
    for (int i = 0; i < kUnitsOfThread; ++i) {
      units[i] = pattern;
      if (i < job.units && !job.is_fill)
        units[i] = *reinterpret_cast<const Unit*>(from + i * job.source_step);
    }
#pragma unroll
    for (int i = 0; i < kUnitsOfThread; ++i) {
      if (i < job.units) *reinterpret_cast<Unit*>(to + i * job.target_step) = units[i];
    }
  }
}

template <int Bits>
__global__ void __launch_bounds__(kThreads)
    copy_tiles(const __grid_constant__ TilesJob job, uchar* target, const uchar* source) {
  extern __shared__ long memory[];
  transpose_tile(&job, target, source, memory, blockIdx.x, threadIdx.x, kThreads, Bits);
}

__global__ void __launch_bounds__(kThreads)
    convert_rows(const __grid_constant__ ConversionJob job, uchar* target, const uchar* source) {
  __shared__ uint table[256];
  convert_octets(&job, target, source, table, blockIdx.x, threadIdx.x, kThreads);
}

template <BlockFormat Format>
__global__ void __launch_bounds__(kThreads)
    dequantize_blocks(const __grid_constant__ BlockJob job, uchar* values, uchar* codes,
                      uchar* scales, uchar* zero_points) {
  dequantize_octets(&job, values, codes, scales, zero_points, blockIdx.x, threadIdx.x, kThreads,
                    Format);
}

__global__ void __launch_bounds__(kThreads)
    dequantize_level_blocks(const __grid_constant__ BlockJob job, uchar* values, uchar* codes,
                            uchar* scales, uchar* extra) {
  if (first_index() < job.walk.count)
    dequantize_levels(&job, values, codes, scales, extra, first_index());
}

template <BlockKernel Kernel>
__global__ void __launch_bounds__(kThreads, 1)
    quantize_blocks(const __grid_constant__ BlockJob job, uchar* values, uchar* codes,
                    uchar* scales, uchar* extra, uint* findings) {
  const long index = first_index();
  if (index >= job.walk.count) return;
  const Parts parts = parts_of(&job, codes, scales, extra);
  if constexpr (Kernel == BlockKernel::kQuantizeGroup) {
    quantize_group(&job, values, parts, findings, index);
  } else if constexpr (Kernel == BlockKernel::kFitGroup) {
    fit_group(&job, values, parts, findings, index);
  } else {
    fit_superblock(&job, values, parts, findings, index);
  }
}

template <class Job>
using CopyFunction = void (*)(Job, uchar*, const uchar*);

CopyFunction<RowsJob> rows_kernel(int alignment) {
  switch (alignment) {
    case 16: return copy_rows<aligned_size_t<16>>;
    case 8: return copy_rows<aligned_size_t<8>>;
    case 4: return copy_rows<aligned_size_t<4>>;
    case 2: return copy_rows<aligned_size_t<2>>;
    default: return copy_rows<aligned_size_t<1>>;
  }
}

CopyFunction<TilesJob> tiles_kernel(int bits) {
  const CopyFunction<TilesJob> narrow[] = {copy_tiles<1>, copy_tiles<2>, copy_tiles<3>,
                                           copy_tiles<4>, copy_tiles<5>, copy_tiles<6>,
                                           copy_tiles<7>, copy_tiles<8>};
  if (bits <= 8) return narrow[bits - 1];
  return bits == 16 ? copy_tiles<16> : copy_tiles<32>;
}

std::int64_t blocks_for(std::int64_t threads) {
  return std::min(divide_up(threads, kThreads), kMostBlocks);
}

/// `bases` are the addresses that the kernel takes after its job.
template <class Job, class... Pointer, class... Base>
void run(void (*kernel)(Job, Pointer...), Job job, std::int64_t blocks, int shared_bytes,
         Stream stream, Base... bases) {
  static_assert(sizeof...(Base) == sizeof...(Pointer));
  void* arguments[] = {&job, static_cast<void*>(&bases)...};
  launch(reinterpret_cast<const void*>(kernel),
         {.grid = dim3(blocks), .block = kThreads, .shared_bytes = shared_bytes}, arguments,
         stream);
}

class CudaCopier final : public Copier {
 public:
  explicit CudaCopier(int index) : index_(index) {}

  CopyKernel kernel_for(const CopyPlan& plan) override {
    if (plan_rows(plan) || plan_conversion(plan)) return CopyKernel::kRows;
    return plan_tiles(plan, kThreads) ? CopyKernel::kTiled : CopyKernel::kGeneral;
  }

  void copy(const CopyPlan& plan, Stream stream) override {
    const DeviceScope scope(index_);
    const auto start = [&](auto kernel, const auto& job, std::int64_t blocks, int shared_bytes) {
      run(kernel, job, blocks, shared_bytes, stream, plan.target, plan.source);
    };
    if (const auto rows = plan_rows(plan)) {
      start(rows_kernel(rows->alignment), rows->job, blocks_for(rows->job.walk.count), 0);
    } else if (const auto conversion = plan_conversion(plan)) {
      start(convert_rows, *conversion,
            divide_up(conversion->walk.count, kThreads * kOctetsOfThread), 0);
    } else if (const auto tiles = plan_tiles(plan, kThreads)) {
      start(tiles_kernel(plan.job.to.bits), tiles->job, tiles->tiles, tiles->local_bytes);
    } else {
      const std::int64_t threads = divide_up(plan.job.walk.count, run_of_thread(&plan.job));
      start(copy_general, plan.job, blocks_for(threads), 0);
    }
  }

  void convert_blocks(const BlockPlan& plan, Stream stream) override {
    const decltype(&dequantize_level_blocks) dequantizers[] = {
        dequantize_blocks<kQ40>, dequantize_blocks<kQ41>,     dequantize_blocks<kQ50>,
        dequantize_blocks<kQ51>, dequantize_blocks<kQ80>,     dequantize_blocks<kQ2K>,
        dequantize_blocks<kQ3K>, dequantize_blocks<kQ4K>,     dequantize_blocks<kQ5K>,
        dequantize_blocks<kQ6K>, dequantize_blocks<kIntegers>};
    const DeviceScope scope(index_);
    const auto start = [&](auto kernel, int of_thread, auto... findings) {
      run(kernel, plan.job, divide_up(plan.job.walk.count, kThreads * of_thread), 0, stream,
          plan.values.base, plan.parts[0].base, plan.parts[1].base, plan.parts[2].base,
          findings...);
    };
    using enum BlockKernel;
    switch (plan.kernel) {
      case kDequantizeOctets: return start(dequantizers[plan.job.format], kOctetsOfThread);
      case kDequantizeLevels: return start(dequantize_level_blocks, 1);
      case kQuantizeGroup: return start(quantize_blocks<kQuantizeGroup>, 1, plan.findings.base);
      case kFitGroup: return start(quantize_blocks<kFitGroup>, 1, plan.findings.base);
      case kFitSuperblock: return start(quantize_blocks<kFitSuperblock>, 1, plan.findings.base);
    }
  }

 private:
  int index_;
};

}  // namespace

Copier& find_copier(int index) {
  static std::mutex mutex;
  static auto& copiers = *new std::map<int, CudaCopier>;  // Like the back ends, never destroyed.
  const std::scoped_lock lock(mutex);
  return copiers.try_emplace(index, index).first->second;
}

}  // namespace subtile::cuda
