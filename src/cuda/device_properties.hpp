#pragma once

#include <cstdint>

namespace subtile::cuda {

/// The shared memory that the driver reserves in each block.
inline constexpr int kReservedBytes = 1024;
/// A kernel's static shared memory, which holds its barriers, rounded up to the stages' alignment.
inline constexpr int kBarrierBytes = 1024;
inline constexpr int kRegistersInMultiprocessor = 65536;

/// What the planner knows of a device. The defaults are an H100 SXM's.
struct DeviceProperties {
  int multiprocessors = 132;
  /// The shared memory of a multiprocessor, and the most that one block may ask for.
  int shared_bytes = 228 << 10;
  int block_shared_bytes = 227 << 10;
  /// The threads that a multiprocessor can hold.
  int most_threads = 2048;
  std::int64_t cache_bytes = 50 << 20;
  double clocks_per_microsecond = 1980;
  /// The memory's nominal bandwidth.
  double bytes_per_microsecond = 3.352e6;
  /// The 16-bit multiply-adds with f32 sums that a multiprocessor's tensor cores do in a clock.
  int tensor_fmas_per_clock = 2048;
  /// Whether the device, and the code that it runs, have clusters and programmatic dependent launch
  /// (PDL).
  bool has_clusters = true;
  bool has_wgmma = true;
};

}  // namespace subtile::cuda
