// Quantising with the host's own `Fitter`, a block or a group to a thread. It gives the host's
// bytes as long as no multiply-add is fused. The fitter is an argument and not a template's, so
// three kernels serve every format.

#include <algorithm>

#include "base/arithmetic.hpp"
#include "cuda/copy/formats.hpp"
#include "cuda/copy/launch.cuh"
#include "formats/ggml/types.hpp"

namespace subtile::cuda {
namespace {

using namespace copying;
using lanes::Floats;

/// Consecutive values of one row, as the searches take them.
struct StridedGroup {
  const ValueView& view;
  const std::byte* first;
  std::int64_t size;

  __device__ static StridedGroup at(const ValueView& view, long vec8, std::int64_t size) {
    return {view, view.first + (locate(&view.walk, vec8).target >> 3), size};
  }

  __device__ StridedGroup part(std::int64_t start, std::int64_t count) const {
    return {view, first + start * view.stride, count};
  }

  __device__ Floats load(std::int64_t start) const {
    const std::byte* const source = first + start * view.stride;
    if (view.type == Real::kF32) {
      const auto [a, b, c, d] = load_four<float, float4>(source);
      return {a, b, c, d};
    }
    const auto [a, b, c, d] = load_four<unsigned short, ushort4>(source);
    const auto widen = [&]<class Number>(Number) -> Floats {
      return {Number::from_bits(a), Number::from_bits(b), Number::from_bits(c),
              Number::from_bits(d)};
    };
    return view.type == Real::kF16 ? widen(half_t()) : widen(bfloat16_t());
  }

 private:
  template <class One, class Four>
  __device__ Four load_four(const std::byte* source) const {
    if (view.is_aligned) return *reinterpret_cast<const Four*>(source);
    const auto one = [&](int i) { return *reinterpret_cast<const One*>(source + i * view.stride); };
    return {one(0), one(1), one(2), one(3)};
  }
};

// Magnitudes are in the order of their bits, with NaN last.
__global__ void __launch_bounds__(kThreads)
    find_largest(const __grid_constant__ ValueView view, std::uint32_t* largest) {
  std::uint32_t own = 0;
#pragma unroll 1
  for (long index = thread_index(); index < view.walk.count; index += thread_count()) {
    const StridedGroup vec8 = StridedGroup::at(view, index, 8);
    const Floats fours[] = {lanes::magnitude(vec8.load(0)), lanes::magnitude(vec8.load(4))};
#pragma unroll
    for (int i = 0; i < 8; ++i) own = max(own, bit_cast<std::uint32_t>(fours[i / 4][i % 4]));
  }
  own = __reduce_max_sync(~0U, own);
  if (threadIdx.x % 32 == 0 && own > *largest) atomicMax(largest, own);
}

/// False for a thread beyond the end, and for all if the format cannot hold some value.
__device__ bool has_work(const FormatJob& job, const float* largest) {
  return thread_index() < job.rows * job.groups_in_row.extent && *largest <= job.limit;
}

template <bool HasTwoLevels>
__global__ void __launch_bounds__(kThreads, 1)
    quantize_blocks(const __grid_constant__ FormatJob job, const __grid_constant__ Fitter fitter,
                    const float* largest) {
  if (!has_work(job, largest)) return;
  constexpr int kMostValues = HasTwoLevels ? kSuperblock : 64;
  alignas(8) std::uint8_t codes[kMostValues];
  float scales[kMostValues / kSmallestGroup];
  float offsets[kMostValues / kSmallestGroup];
  float super_scale = 0;
  float super_minimum = 0;
  const LoweredBlock lowered{codes, scales, offsets, &super_scale, &super_minimum};

  const StridedGroup values =
      StridedGroup::at(job.values, thread_index() * job.vec8s_in_group.extent, job.stored.group);
  if constexpr (HasTwoLevels) {
    fitter.quantize_superblock(values, lowered);
  } else {
    const int size = fitter.quantizer().group;
#pragma unroll 1
    for (int i = 0; i * size < values.size; ++i) {
      const GroupParameters parameters = fitter.fit_group(values.part(i * size, size), 0);
      fitter.round_group(values.part(i * size, size), parameters, 0, codes + i * size);
      scales[i] = parameters.scale;
      offsets[i] = parameters.offset;
    }
  }

  auto* const target = const_cast<std::byte*>(job.stored.places.codes.bytes.data());
  ggml::visit_block_type(job.stored.places.block_type, [&]<class Block>(Block*) {
    if constexpr (ggml::Writable<Block> && Block::kEncoding.has_two_levels() == HasTwoLevels) {
      static_assert(Block::kSize <= kMostValues);
      ggml::store_block(lowered, reinterpret_cast<Block*>(target)[thread_index()]);
    }
  });
}

// Where rows share a scale, the thread of the first takes them all.
__global__ void __launch_bounds__(kThreads, 1)
    quantize_arrays(const __grid_constant__ FormatJob job, const __grid_constant__ Fitter fitter,
                    const float* tensor_largest) {
  if (!has_work(job, tensor_largest)) return;
  const StoredPlaces& places = job.stored.places;
  const long groups = job.groups_in_row.extent;
  const long first_row = quotient(thread_index(), &job.groups_in_row);
  const long group = thread_index() - first_row * groups;
  if (places.scales.rows_sharing != 1 && first_row % places.scales.rows_sharing != 0) return;
  const long end_row = min(first_row + places.scales.rows_sharing, job.rows);
  const auto values_of = [&](long row) {
    return StridedGroup::at(job.values, (row * groups + group) * job.vec8s_in_group.extent,
                            job.stored.group);
  };

  float largest = *tensor_largest;
  if (thread_index() == 0) job.stored.write_shared_parts(largest);
  if (fitter.is_fp8() && places.scales.group_stride != 0) {
    largest = 0;
#pragma unroll 1
    for (long row = first_row; row < end_row; ++row)
      largest = fmaxf(largest, bounds_of(values_of(row)).magnitude());
  }
  const GroupParameters parameters = fitter.fit_group(values_of(first_row), largest);
  places.scales.set(first_row, group, parameters.scale);
  if (job.stored.encoding.offsets == Offsets::kZeroPoints)
    places.zero_points.set(first_row, group, static_cast<std::uint32_t>(parameters.offset));

#pragma unroll 1
  for (long row = first_row; row < end_row; ++row) {
    const StridedGroup values = values_of(row);
#pragma unroll 1
    for (long first = 0; first < values.size; first += kSmallestGroup) {
      std::uint8_t codes[kSmallestGroup];
      fitter.round_group(values.part(first, kSmallestGroup), parameters, largest, codes);
      places.codes.set_vec8(row, group * values.size + first, codes);
      places.codes.set_vec8(row, group * values.size + first + 8, codes + 8);
    }
  }
}

/// Zeroes the words of the zero points, so that the bits that pad them are the same every time.
__global__ void __launch_bounds__(kThreads)
    clear_zero_points(const __grid_constant__ FormatJob job, const float* largest) {
  const std::span bytes = job.stored.places.zero_points.bytes;
  auto* const words = reinterpret_cast<std::uint32_t*>(const_cast<std::byte*>(bytes.data()));
  if (thread_index() < std::ssize(bytes) / 4 && *largest <= job.limit) words[thread_index()] = 0;
}

}  // namespace

void launch_quantize(const FormatJob& job, std::uint32_t* largest, Stream stream) {
  // Enough blocks to fill any card, and few enough that their atomics cost nothing.
  constexpr std::int64_t kMostSearchBlocks = 4096;
  start(find_largest, std::min(divide_up(job.values.walk.count, kThreads), kMostSearchBlocks), 0,
        stream, job.values, largest);
  const auto* found = reinterpret_cast<const float*>(largest);
  if (const std::int64_t bytes = std::ssize(job.stored.places.zero_points.bytes); bytes > 0)
    start(clear_zero_points, divide_up(bytes / 4, kThreads), 0, stream, job, found);

  const auto kernel = job.stored.places.block_type < 0       ? quantize_arrays
                      : job.stored.encoding.has_two_levels() ? quantize_blocks<true>
                                                             : quantize_blocks<false>;
  start(kernel, divide_up(job.rows * job.groups_in_row.extent, kThreads), 0, stream, job,
        Fitter(job.quantizer), found);
}

}  // namespace subtile::cuda
