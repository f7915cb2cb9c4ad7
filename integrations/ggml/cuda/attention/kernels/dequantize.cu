// Dequantises a packed cache to f16, ahead of a prompt that has many tiles of queries.

#include <cstdint>

#include "block.cuh"
#include "packed_loader.cuh"

namespace subtile::attention {
namespace {

constexpr int kThreads = 256;

/// A thread for each block of 32 elements. The grid's y is the sequence, and its z is K or V.
__global__ __launch_bounds__(kThreads) void dequantize(const __grid_constant__ Dequantization job) {
  constexpr int kBlockChunks = kBlockElements / kChunkElements;
  // The odd chunk keeps the threads' stores in different banks.
  __shared__ Chunk staged[kThreads][kBlockChunks + 1];
  ptx::griddepcontrol_launch_dependents();
  const Dequantization::Part& part = job.parts[blockIdx.z];
  const Operand& source = part.source;
  const unsigned row_blocks = part.size / kBlockElements;
  const unsigned blocks = part.target == nullptr ? 0 : job.cells * job.kv_heads * row_blocks;
  const unsigned first = blockIdx.x * kThreads;
  const unsigned index = first + threadIdx.x;
  const unsigned row = index / max(row_blocks, 1);
  const bool is_q8 = source.type == Type::kQ8_0;
  const char* const at =
      static_cast<const char*>(source.data) + blockIdx.y * source.sequence_stride +
      row / job.kv_heads * source.row_stride + row % job.kv_heads * source.head_stride +
      (index - row * row_blocks) * (is_q8 ? kQ8BlockBytes : kQ4BlockBytes);
  const unsigned offset = reinterpret_cast<std::uintptr_t>(at) % sizeof(Chunk);
  ptx::griddepcontrol_wait();

  PackedBlock block;
  block.load(reinterpret_cast<const Chunk*>(at - offset), is_q8, index < blocks);
  block.decode(offset, is_q8, [&](int i, const Chunk& chunk) { staged[threadIdx.x][i] = chunk; });
  __syncthreads();
#pragma unroll
  for (int pass = 0; pass < kBlockChunks; ++pass) {
    const unsigned i = pass * kThreads + threadIdx.x;
    if (first + i / kBlockChunks >= blocks) return;
    static_cast<Chunk*>(
        part.target)[(std::size_t{blockIdx.y} * blocks + first) * kBlockChunks + i] =
        staged[i / kBlockChunks][i % kBlockChunks];
  }
}

}  // namespace

KernelOf<Dequantization> dequantize_kernel() { return {dequantize, kThreads, 0}; }

}  // namespace subtile::attention
