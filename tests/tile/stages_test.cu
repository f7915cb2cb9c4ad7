// Pipelines, rings, tensor maps and clusters: the parts that move a mainloop's stages.

#include <string>

#include "subtile/tile.cuh"
#include "tile/device.cuh"

namespace subtile::testing {
namespace {

constexpr int kChunk = 256;  // Words in a stage.
constexpr int kChunks = 23;
constexpr int kMostStages = 5;
constexpr size_t kChunkBytes = kChunk * sizeof(uint32_t);

template <typename... Parameters, typename... Arguments>
void launch(void (*kernel)(Parameters...), unsigned blocks, unsigned threads,
            cudaLaunchAttribute attribute, Arguments... arguments) {
  const cudaLaunchConfig_t config{
      .gridDim = blocks, .blockDim = threads, .attrs = &attribute, .numAttrs = 1};
  check(cudaLaunchKernelEx(&config, kernel, arguments...));
}

cudaLaunchAttribute cluster_of(unsigned blocks) {
  cudaLaunchAttribute attribute{.id = cudaLaunchAttributeClusterDimension};
  attribute.val.clusterDim = {blocks, 1, 1};
  return attribute;
}

/// Checks that `stream(source, result)` leaves a copy of the source in the result.
template <typename Stream>
void expect_streamed(Stream stream) {
  const auto values = scrambled<uint32_t>(kChunks * kChunk, 1, 1000000);
  const DeviceVector source(values);
  const DeviceVector<uint32_t> result(values.size(), 0);
  stream(source.data(), result.data());
  EXPECT_EQ(result.read(), values);
}

__global__ void stream_through_pipeline(const uint32_t* source, uint32_t* result) {
  constexpr int kStages = 3;
  __shared__ alignas(16) uint32_t stages[kStages][kChunk];
  Pipeline pipeline;
  const auto fetch = [&](int chunk) {
    if (chunk < kChunks) {
      memcpy_async(ThisWarp{}, stages[chunk % kStages], source + chunk * kChunk,
                   aligned_size_t<16>{kChunkBytes}, pipeline);
    }
    pipeline.commit();
  };
  for (int chunk = 0; chunk < kStages - 1; ++chunk) fetch(chunk);
  for (int chunk = 0; chunk < kChunks; ++chunk) {
    pipeline.wait<kStages - 2>();
    __syncwarp();
    fetch(chunk + kStages - 1);
    for (int i = threadIdx.x; i < kChunk; i += 32)
      result[chunk * kChunk + i] = stages[chunk % kStages][i];
  }
}

TEST_F(Gpu, PipelineDeliversStagesInOrder) {
  expect_streamed(
      [](auto* source, auto* result) { stream_through_pipeline<<<1, 32>>>(source, result); });
}

// Warp 0 produces and warps 1 and 2 consume. The announcing producer runs two cursors: the first
// half of each stage is fetched a whole ring ahead of the second.
template <bool Announce>
__global__ void stream_through_ring(const uint32_t* source, uint32_t* result, int stage_count) {
  __shared__ alignas(16) uint32_t stages[kMostStages][kChunk];
  __shared__ StageBarriers barriers[kMostStages];
  const Ring ring(barriers, stage_count);
  ring.init(ThisBlock{}, Announce ? 1 : 32, 64);
  __syncthreads();

  RingCursor at;
  if (threadIdx.x >= 32) {
    for (int chunk = 0; chunk < kChunks; ++chunk, ring.advance(at)) {
      ring.wait(at);
      for (int i = threadIdx.x - 32; i < kChunk; i += 64)
        result[chunk * kChunk + i] = stages[at.stage][i];
      ring.release(at);
    }
  } else if constexpr (!Announce) {
    for (int chunk = 0; chunk < kChunks; ++chunk, ring.advance(at)) {
      ring.acquire(at);
      memcpy_async(ThisWarp{}, stages[at.stage], source + chunk * kChunk,
                   aligned_size_t<16>{kChunkBytes}, ring.full(at));
      ring.commit(at);
    }
    ptx::cp_async_commit_group();
    ptx::cp_async_wait_group<0>();
  } else if constexpr (ptx::kHasSm90) {
    if (!ptx::elect_one()) return;
    const aligned_size_t<16> half{kChunkBytes / 2};
    RingCursor behind;
    for (int chunk = 0; chunk < kChunks + stage_count - 1; ++chunk) {
      if (chunk < kChunks) {
        ring.acquire(at);
        memcpy_async(stages[at.stage], source + chunk * kChunk, half,
                     ring.announce(at, kChunkBytes), L2Hint::kEvictFirst);
        ring.advance(at);
      }
      if (const int late = chunk - (stage_count - 1); late >= 0) {
        memcpy_async(stages[behind.stage] + kChunk / 2, source + late * kChunk + kChunk / 2, half,
                     ring.announced(behind));
        ring.advance(behind);
      }
    }
  }
}

template <bool Announce>
void expect_rings() {
  for (int stages = 1; stages <= kMostStages; ++stages) {
    SCOPED_TRACE(stages);
    expect_streamed([&](auto* source, auto* result) {
      stream_through_ring<Announce><<<1, 96>>>(source, result, stages);
    });
  }
}

TEST_F(Gpu, RingOfAnyLengthDeliversEveryStage) { expect_rings<false>(); }
TEST_F(Hopper, RingTakesAnnouncedCopiesFromTwoCursors) { expect_rings<true>(); }

// Each of two blocks loads one row of a two-row stage into both, and writes out the other's row.
__global__ void stream_through_cluster(const __grid_constant__ TensorMap<2> map, uint32_t* result) {
  if constexpr (ptx::kHasSm90) {
    constexpr int kRow = kChunk / 2;
    __shared__ alignas(128) uint32_t stages[2][2][kRow];
    __shared__ StageBarriers barriers[2];
    const Ring ring(barriers, 2);
    const int rank = ptx::cluster_rank();
    ring.init(ThisBlock{}, 1, ptx::cluster_size() * kRow);
    ptx::cluster_arrive_relaxed();
    ptx::cluster_wait();
    RingCursor at;
    for (int chunk = 0; chunk < kChunks; ++chunk, ring.advance(at)) {
      if (threadIdx.x == 0) {
        ring.acquire(at);
        load_tile_multicast(stages[at.stage][rank], map, {2 * chunk + rank, 0},
                            ring.announce(at, kChunkBytes), 0b11,
                            chunk % 2 == 0 ? L2Hint::kNone : L2Hint::kEvictFirst);
      }
      ring.wait(at);
      result[(2 * chunk + 1 - rank) * kRow + threadIdx.x] = stages[at.stage][1 - rank][threadIdx.x];
      ring.release_in_block(at, 0);
      ring.release_in_block(at, 1);
    }
    ptx::cluster_sync();
  }
}

TEST_F(Hopper, MulticastFillsTheRingsOfAWholeCluster) {
  expect_streamed([](auto* source, auto* result) {
    const auto map = make_tensor_map<2>(
        {source, 4, {2 * kChunks, kChunk / 2}, {kChunkBytes / 2}, {1, kChunk / 2}});
    launch(stream_through_cluster, 2, kChunk / 2, cluster_of(2), map, result);
  });
}

__global__ void read_next_block(uint32_t* seen) {
  if constexpr (ptx::kHasSm90) {
    __shared__ uint32_t mine;
    mine = 100 + blockIdx.x;
    ptx::cluster_sync();
    seen[blockIdx.x] = *ptx::mapa(&mine, (ptx::cluster_rank() + 1) % ptx::cluster_size());
    ptx::cluster_sync();
  }
}

TEST_F(Hopper, BlocksOfAClusterReadEachOther) {
  const DeviceVector<uint32_t> seen(6, 0);
  launch(read_next_block, 6, 1, cluster_of(3), seen.data());
  EXPECT_EQ(seen.read(), (std::vector<uint32_t>{101, 102, 100, 104, 105, 103}));
}

// Warp 0 hands its count of elected lanes to warp 1, while warp 2 stays out of the barrier.
__global__ void hand_over(uint32_t* seen) {
  __shared__ uint32_t elected;
  if (threadIdx.x < 32) {
    const uint32_t count = __popc(__ballot_sync(~0u, ptx::elect_one()));
    if (threadIdx.x == 0) elected = count;
    __syncwarp();
    ptx::bar_arrive(1, 64);
  } else if (threadIdx.x < 64) {
    ptx::bar_sync(1, 64);
    seen[ptx::lane_id()] = elected;
  }
}

TEST_F(Gpu, NamedBarrierJoinsSomeWarps) {
  const DeviceVector<uint32_t> seen(32, 0);
  hand_over<<<1, 96>>>(seen.data());
  EXPECT_EQ(seen.read(), std::vector<uint32_t>(32, 1));
}

// Three warpgroups start with 168 registers a thread. The last two can grow only if the first
// shrinks.
__global__ void __launch_bounds__(384, 1) move_registers(uint32_t* seen) {
  if constexpr (ptx::kHasSm90a) {
    if (threadIdx.x < 128) {
      ptx::setmaxnreg_dec<40>();
    } else {
      ptx::setmaxnreg_inc<232>();
      seen[threadIdx.x - 128] = 1;
    }
  }
}

TEST_F(Hopper, WarpgroupsTradeRegisters) {
  const DeviceVector<uint32_t> seen(256, 0);
  move_registers<<<1, 384>>>(seen.data());
  EXPECT_EQ(seen.read(), std::vector<uint32_t>(256, 1));
}

__global__ void increment_slowly(uint32_t* counter) {
  ptx::griddepcontrol_launch_dependents();
  ptx::griddepcontrol_wait();
  const uint32_t before = *static_cast<volatile uint32_t*>(counter);
  __nanosleep(50000);
  *counter = before + 1;
}

TEST_F(Hopper, OverlappedKernelsWaitForTheirPredecessor) {
  cudaLaunchAttribute overlap{.id = cudaLaunchAttributeProgrammaticStreamSerialization};
  overlap.val.programmaticStreamSerializationAllowed = 1;
  const DeviceVector<uint32_t> counter(1, 0);
  for (int i = 0; i < 20; ++i) launch(increment_slowly, 1, 1, overlap, counter.data());
  EXPECT_EQ(counter.read()[0], 20u);
}

template <int Rank>
__global__ void dump_tile(const __grid_constant__ TensorMap<Rank> map, int3 origin, int bytes,
                          L2Hint hint, uint16_t* dump) {
  if constexpr (ptx::kHasSm90) {
    __shared__ alignas(1024) uint16_t tile[2048];
    __shared__ Barrier barrier;
    if (threadIdx.x == 0) {
      prefetch(map);
      barrier.init(1);
      fence_barrier_init();
      const AnnouncedBytes announced = barrier.arrive_and_expect_bytes(bytes);
      if constexpr (Rank == 2) {
        load_tile(tile, map, {origin.y, origin.z}, announced, hint);
      } else {
        load_tile(tile, map, {origin.x, origin.y, origin.z}, announced, hint);
      }
    }
    __syncthreads();
    barrier.wait(0);
    for (int i = threadIdx.x; i < bytes / 2; i += blockDim.x) dump[i] = tile[i];
  }
}

// The tile hangs over the end of every dimension, and rows and slices are padded.
template <int Rank>
void expect_tile(TileSwizzle swizzle, L2Hint hint) {
  constexpr int kSlices = 3, kRows = 21, kColumns = 85, kPitch = 96, kSlicePitch = 24 * kPitch;
  constexpr int kTileSlices = Rank - 1, kTileRows = 16;
  const uint32_t width = swizzle == TileSwizzle::kNone ? 24 : static_cast<int>(swizzle) / 2;
  const int3 origin{Rank == 2 ? 0 : 2, 9, 72};
  const auto values = scrambled<uint16_t>(kSlices * kSlicePitch, 1, 60000);
  const DeviceVector source(values);
  TensorMap<Rank> map;
  if constexpr (Rank == 2) {
    map = make_tensor_map<2>(
        {source.data(), 2, {kRows, kColumns}, {2 * kPitch}, {kTileRows, width}, swizzle});
  } else {
    map = make_tensor_map<3>({source.data(),
                              2,
                              {kSlices, kRows, kColumns},
                              {2 * kSlicePitch, 2 * kPitch},
                              {kTileSlices, kTileRows, width},
                              swizzle});
  }

  std::vector<uint16_t> expected(kTileSlices * kTileRows * width);
  for (size_t i = 0; i < expected.size(); ++i) {
    const int slice = origin.x + i / width / kTileRows;
    const int row = origin.y + i / width % kTileRows;
    const int column = origin.z + i % width;
    if (slice < kSlices && row < kRows && column < kColumns) {
      expected[swizzled_offset(swizzle, 2 * i) / 2] =
          values[slice * kSlicePitch + row * kPitch + column];
    }
  }
  const DeviceVector<uint16_t> dump(expected.size(), 0xffff);
  dump_tile<<<1, 64>>>(map, origin, 2 * expected.size(), hint, dump.data());
  EXPECT_EQ(dump.read(), expected) << Rank << " dimensions, swizzle " << static_cast<int>(swizzle);
}

TEST_F(Hopper, TilesArriveSwizzledWithZerosOutsideTheTensor) {
  for (auto swizzle : {TileSwizzle::kNone, TileSwizzle::k32, TileSwizzle::k64, TileSwizzle::k128}) {
    for (L2Hint hint : {L2Hint::kNone, L2Hint::kEvictFirst}) {
      expect_tile<2>(swizzle, hint);
      expect_tile<3>(swizzle, hint);
    }
  }
}

TEST(TensorMap, RefusalNamesTheBrokenRule) {
  alignas(16) static const char data[16] = {};
  const auto refusal = [](const TiledTensor<2>& tensor) -> std::string {
    try {
      make_tensor_map(tensor);
    } catch (const std::invalid_argument& error) {
      return error.what();
    }
    return "accepted";
  };
  EXPECT_EQ(refusal({nullptr, 2, {8, 64}, {128}, {8, 64}}),
            "tensor map: the address must be a non-zero multiple of 16, not 0");
  EXPECT_EQ(refusal({reinterpret_cast<void*>(24), 2, {8, 64}, {128}, {8, 64}}),
            "tensor map: the address must be a non-zero multiple of 16, not 24");
  EXPECT_EQ(refusal({data, 3, {8, 64}, {128}, {8, 64}}),
            "tensor map: an element must have 1, 2, 4 or 8 bytes, not 3");
  EXPECT_EQ(refusal({data, 2, {0, 64}, {128}, {8, 64}}),
            "tensor map: an extent must be 1 to 2^32, not 0");
  EXPECT_EQ(refusal({data, 2, {8, 64}, {130}, {8, 64}}),
            "tensor map: a stride must be a multiple of 16 bytes below 2^40, not 130");
  EXPECT_EQ(refusal({data, 2, {8, 64}, {128}, {257, 64}}),
            "tensor map: a tile's extent must be 1 to 256, not 257");
  EXPECT_EQ(refusal({data, 2, {8, 64}, {128}, {8, 12}}),
            "tensor map: a tile's row must be a multiple of 16 bytes, not 24");
  EXPECT_EQ(refusal({data, 2, {8, 64}, {128}, {8, 32}, TileSwizzle::k128}),
            "tensor map: a swizzled tile's row must have as many bytes as the swizzle, not 64");
}

}  // namespace
}  // namespace subtile::testing
