#include "cuda/copy/copier.hpp"

#include <algorithm>
#include <bit>
#include <map>
#include <mutex>
#include <tuple>

#include <subtile/core.hpp>
#include <subtile/ptx/shf.hpp>

#include "base/arithmetic.hpp"
#include "copy/gpu_plan.hpp"
#include "cuda/copy/formats.hpp"
#include "cuda/copy/launch.cuh"

namespace subtile::portable {

#undef INLINE
#define INLINE __device__ __forceinline__

INLINE void synchronize_group() { __syncthreads(); }
INLINE void replace_bits(uint* word, uint mask, uint value) {
  atomicXor(word, (*word ^ value) & mask);
}
INLINE uint shift_pair(uint low, uint high, int shift) { return ptx::shf_r_wrap(low, high, shift); }
INLINE float as_float(uint bits) { return bit_cast<float>(bits); }
INLINE uint as_uint(float value) { return bit_cast<uint>(value); }
INLINE float half_value(uint code) { return half_t::from_bits(code); }
INLINE uint half_code(float value) { return half_t(value).bits(); }

#include "copy/portable/convert.h"
#include "copy/portable/tiles.h"

}  // namespace subtile::portable

namespace subtile::cuda {
namespace {

using namespace copying;
using namespace portable;

// Beyond this many blocks, each thread takes several indices.
constexpr std::int64_t kMostBlocks = 1 << 24;

__global__ void __launch_bounds__(kThreads)
    copy_general(const __grid_constant__ CopyJob job, uchar* target, const uchar* source) {
  const long run = run_of_thread(&job);
  for (long first = thread_index() * run; first < job.walk.count; first += thread_count() * run) {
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
  for (long index = thread_index(); index < job.walk.count; index += thread_count()) {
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
  convert_vec8s(&job, target, source, table, blockIdx.x, threadIdx.x, kThreads);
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

class CudaCopier final : public Copier, public FormatKernels {
 public:
  explicit CudaCopier(int index) : index_(index) {}

  CopyKernel kernel_for(const CopyPlan& plan) override {
    if (plan_rows(plan) || plan_conversion(plan)) return CopyKernel::kRows;
    return plan_tiles(plan, kThreads) ? CopyKernel::kTiled : CopyKernel::kGeneral;
  }

  void copy(const CopyPlan& plan, Stream stream) override {
    const DeviceScope scope(index_);
    const auto run = [&](auto kernel, const auto& job, std::int64_t blocks, int shared_bytes) {
      start(kernel, blocks, shared_bytes, stream, job, static_cast<uchar*>(plan.target),
            static_cast<const uchar*>(plan.source));
    };
    if (const auto rows = plan_rows(plan)) {
      run(rows_kernel(rows->alignment), rows->job, blocks_for(rows->job.walk.count), 0);
    } else if (const auto conversion = plan_conversion(plan)) {
      run(convert_rows, *conversion, divide_up(conversion->walk.count, kThreads * kVec8sOfThread),
          0);
    } else if (const auto tiles = plan_tiles(plan, kThreads)) {
      run(tiles_kernel(plan.job.to.bits), tiles->job, tiles->tiles, tiles->local_bytes);
    } else {
      const std::int64_t threads = divide_up(plan.job.walk.count, run_of_thread(&plan.job));
      run(copy_general, plan.job, blocks_for(threads), 0);
    }
  }

  FormatKernels* format_kernels() override { return this; }

  void dequantize(const FormatJob& job, Stream stream) override {
    const DeviceScope scope(index_);
    launch_dequantize(job, stream);
  }

  void quantize(const FormatJob& job, std::uint32_t* largest, Stream stream) override {
    const DeviceScope scope(index_);
    launch_quantize(job, largest, stream);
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
