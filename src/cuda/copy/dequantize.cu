// Dequantising straight from a format's own bytes. A thread decodes a few vec8s, and neighbouring
// threads neighbouring ones, so that a warp's stores are contiguous. The arithmetic is the
// reference decoder's, step for step, so no multiply-add may be fused.

#include <array>

#include <subtile/core.hpp>
#include <subtile/ptx/shf.hpp>

#include "base/arithmetic.hpp"
#include "cuda/copy/formats.hpp"
#include "cuda/copy/launch.cuh"
#include "formats/ggml/types.hpp"

namespace subtile::cuda {
namespace {

using namespace copying;

/// All of a thread's reads come before its writes, so that they are in flight together.
constexpr int kVec8sOfThread = 4;
constexpr int kVec8sOfBlock = kVec8sOfThread * kThreads;

using Vec8 = Array<float, 8>;
using Levels = std::array<float, 16>;

/// Field `index` of eight that follow each other.
__device__ std::uint32_t field_of(std::uint64_t fields, int bits, int index) {
  const auto four = static_cast<std::uint32_t>(index < 4 ? fields : fields >> 4 * bits);
  return four >> index % 4 * bits & ((1U << bits) - 1);
}

/// `2^23 + code`, which takes no conversion. The difference of two such numbers is exact.
__device__ float biased(std::uint32_t code) { return bit_cast<float>(0x4B000000 | code); }

template <class Decode>
__device__ Vec8 decode_each(std::uint64_t fields, int bits, Decode decode) {
  Vec8 values;
#pragma unroll
  for (int i = 0; i < 8; ++i) values[i] = decode(field_of(fields, bits, i));
  return values;
}

template <class Number>
__device__ void store_as(const ValueView& view, std::byte* target, const Vec8& values) {
  const Array<Number, 8> numbers = convert<Number>(values);
  if (view.is_aligned) {
    uint4 words[sizeof numbers / sizeof(uint4)];
    memcpy(words, &numbers, sizeof words);
#pragma unroll
    for (std::size_t i = 0; i < std::size(words); ++i)
      reinterpret_cast<uint4*>(target)[i] = words[i];
  } else {
#pragma unroll
    for (int i = 0; i < 8; ++i) *reinterpret_cast<Number*>(target + i * view.stride) = numbers[i];
  }
}

__device__ void store_vec8(const ValueView& view, long index, const Vec8& values) {
  std::byte* const target = view.first + (locate(&view.walk, index).target >> 3);
  if (view.type == Real::kF16) return store_as<half_t>(view, target, values);
  if (view.type == Real::kBF16) return store_as<bfloat16_t>(view, target, values);
  store_as<float>(view, target, values);
}

__device__ long vec8_index(int step) {
  return long{blockIdx.x} * kVec8sOfBlock + step * kThreads + threadIdx.x;
}

template <class Block>
__global__ void __launch_bounds__(kThreads)
    dequantize_blocks(const __grid_constant__ ValueView view, const Block* __restrict__ blocks,
                      const __grid_constant__ Levels levels) {
  constexpr Encoding kEncoding = Block::kEncoding;
  constexpr unsigned kVec8s = Block::kSize / 8;
  std::uint64_t codes[kVec8sOfThread];
  GroupParameters groups[kVec8sOfThread];
#pragma unroll
  for (int step = 0; step < kVec8sOfThread; ++step) {
    const std::uint64_t index = vec8_index(step) < view.walk.count ? vec8_index(step) : 0;
    const Block& block = blocks[index / kVec8s];
    const unsigned first = index % kVec8s * 8;
    codes[step] = ggml::codes_of(block, first);
    groups[step] = ggml::group_of(block, first / kEncoding.group);
    if constexpr (kEncoding.has_two_levels()) groups[step].scale *= block.scale;
    if constexpr (ggml::HasMinimum<Block>) groups[step].offset *= block.minimum;
  }

  [[maybe_unused]] __shared__ float table[16];
  if constexpr (kEncoding.values == Values::kTable) {
    if (threadIdx.x < 16) table[threadIdx.x] = levels[threadIdx.x];
    __syncthreads();
  }

#pragma unroll
  for (int step = 0; step < kVec8sOfThread; ++step) {
    if (vec8_index(step) >= view.walk.count) break;
    const GroupParameters group = groups[step];
    store_vec8(view, vec8_index(step), decode_each(codes[step], 8, [&](std::uint32_t code) {
                 constexpr Encoding kOwn = Block::kEncoding;
                 if constexpr (kOwn.values == Values::kTable) {
                   return group.scale * table[code];
                 } else {
                   const float value = group.scale * (biased(code) - biased(kOwn.zero));
                   return kOwn.offsets == Offsets::kMinimums ? value - group.offset : value;
                 }
               }));
  }
}

/// The words that hold a vec8 of a stream. Nothing is done with one as it is read, since between
/// the branches here that would make each read wait for the one before.
class StreamWords {
 public:
  StreamWords() = default;
  __device__ StreamWords(const Fields& stream, long index) {
    const auto* first =
        reinterpret_cast<const std::uint32_t*>(stream.bytes.data()) + (index * stream.bits >> 2);
    const int end = shift_of(stream) + 8 * stream.bits;
    words_[0] = first[0];
    if (end > 32) words_[1] = first[1];
    if (end > 64) words_[2] = first[2];
  }

  __device__ std::uint64_t fields(const Fields& stream) const {
    std::uint32_t low = ptx::shf_r_wrap(words_[0], words_[1], shift_of(stream));
    std::uint32_t high = ptx::shf_r_wrap(words_[1], words_[2], shift_of(stream));
    // Only nibbles are ever swapped, and only bytes flipped.
    if (stream.order == Fields::Order::kSwappedPairs)
      low = (low >> 4 & 0x0F0F0F0F) | (low & 0x0F0F0F0F) << 4;
    low ^= stream.flip * 0x01010101;
    high ^= stream.flip * 0x01010101;
    return low | std::uint64_t{high} << 32;
  }

 private:
  /// A thread's vec8s are a multiple of four apart, so all start at one place in their words.
  __device__ static int shift_of(const Fields& stream) { return threadIdx.x * stream.bits % 4 * 8; }

  std::uint32_t words_[3] = {};
};

// Finding a scale or a zero point in any layout takes more instructions than decoding a vec8. So
// the block finds each of its groups' once, while the codes are on their way.
__global__ void __launch_bounds__(kThreads)
    dequantize_arrays(const __grid_constant__ FormatJob job,
                      const __grid_constant__ Levels levels) {
  const StoredArrays& stored = job.stored;
  const Fields& stream = stored.places.codes;
  const long count = job.values.walk.count;
  StreamWords words[kVec8sOfThread];
#pragma unroll
  for (int step = 0; step < kVec8sOfThread; ++step) {
    if (vec8_index(step) < count) words[step] = StreamWords(stream, vec8_index(step));
  }

  __shared__ float2 groups[kVec8sOfBlock];  // The scale, and the `biased` zero point.
  __shared__ float table[16];
  const long first = long{blockIdx.x} * kVec8sOfBlock;
  const long first_group = quotient(first, &job.vec8s_in_group);
  const long last_group = quotient(min(first + kVec8sOfBlock, count) - 1, &job.vec8s_in_group);
#pragma unroll 1
  for (long index = first_group + threadIdx.x; index <= last_group; index += kThreads) {
    const long row = quotient(index, &job.groups_in_row);
    const long group = index - row * job.groups_in_row.extent;
    const std::uint32_t zero = stored.encoding.offsets == Offsets::kZeroPoints
                                   ? stored.places.zero_points.at(row, group)
                                   : stored.encoding.zero;
    groups[index - first_group] = {stored.scaled(stored.places.scales.at(row, group)),
                                   biased(zero)};
  }
  if (const int code = kThreads - 1 - threadIdx.x; code < 16)
    table[code] = stored.table.empty() ? levels[code] : load_at<float>(stored.table, code);
  __syncthreads();

#pragma unroll
  for (int step = 0; step < kVec8sOfThread; ++step) {
    if (vec8_index(step) >= count) break;
    const float2 group =
        groups[static_cast<int>(quotient(vec8_index(step), &job.vec8s_in_group) - first_group)];
    const std::uint64_t fields = words[step].fields(stream);
    const auto scaled = [&](int bits, auto level) {
      return decode_each(fields, bits, [&](std::uint32_t code) { return group.x * level(code); });
    };
    Vec8 values;
    if (stored.encoding.values == Values::kInteger) {
      values = scaled(stream.bits, [&](std::uint32_t code) { return biased(code) - group.y; });
    } else if (stored.encoding.values == Values::kTable) {
      values = scaled(4, [&](std::uint32_t code) { return table[code]; });
    } else if (stored.encoding.values == Values::kE4M3) {
      values = scaled(8, [](std::uint32_t code) { return float_e4m3_t::from_bits(code); });
    } else {
      values = scaled(8, [](std::uint32_t code) { return float_e5m2_t::from_bits(code); });
    }
    store_vec8(job.values, vec8_index(step), values);
  }
}

/// E2M1's own values, with its −0, in place of the whole numbers that it is lowered to.
Levels levels_of(const Encoding& encoding) {
  Levels levels = encoding.table;
  for (int code = 0; code < 16 && is_e2m1(encoding); ++code)
    levels[code] = float_e2m1_t::from_bits(code);
  return levels;
}

}  // namespace

void launch_dequantize(const FormatJob& job, Stream stream) {
  const std::int64_t blocks = divide_up(job.values.walk.count, kVec8sOfBlock);
  const Levels levels = levels_of(job.stored.encoding);
  const StoredPlaces& places = job.stored.places;
  if (places.block_type < 0) return start(dequantize_arrays, blocks, 0, stream, job, levels);
  ggml::visit_block_type(places.block_type, [&]<class Block>(Block*) {
    if constexpr (ggml::Writable<Block>) {
      start(dequantize_blocks<Block>, blocks, 0, stream, job.values,
            reinterpret_cast<const Block*>(places.codes.bytes.data()), levels);
    }
  });
}

}  // namespace subtile::cuda
