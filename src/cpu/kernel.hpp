#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>

#include "cpu/layout.hpp"

// The border between the back end, which is compiled once, and the kernels, which are compiled for
// each instruction set. Only plain data and function pointers cross it. A kernel must not call an
// inline function that other files have too: the linker keeps one copy of it, and that could be the
// copy whose instructions this processor lacks. A test looks for such copies in the object files.

namespace subtile::cpu {

/// What a kernel's multiplications take.
enum class Arithmetic {
  kF32,   ///< x as it is, and weights decoded to f32.
  kInt8,  ///< x rounded to 8 bits under a scale for each block, and the codes themselves.
  kBF16,  ///< x and the decoded weights, both rounded to bf16.
};

/// Which codes an instruction set's faster, unsigned dot product takes. See `BiasedDot`.
struct DotLimits {
  int largest_byte = 255;
  /// The most that `|byte − bias|` may add up to over the columns of one step.
  int largest_sum = std::numeric_limits<int>::max();

  /// Whether it takes bytes from 0 to `largest`, less `bias`.
  constexpr bool takes(int largest, int bias, int step) const {
    return largest <= largest_byte && bias * step <= largest_sum &&
           (largest - bias) * step <= largest_sum;
  }
  /// Whether it takes all integers of that width, less the middle one.
  constexpr bool takes_integers(int bits, int step) const {
    return takes((1 << bits) - 1, 1 << (bits - 1), step);
  }
};

/// How one kernel turns one layout's codes into values. It unpacks each code to
///
///     byte = has_table ? table[code] : code − subtrahend
///
/// and `T[code] − Encoding::zero` is then `byte − bias − rest`. Integer dot products take off
/// `bias`, and `rest` is left to floating point.
struct DecodeParams {
  const Layout* layout = nullptr;
  /// Null, or `LevelCodebook::points`, through which codewords first become codes into a table.
  const std::uint32_t* points = nullptr;
  /// False for floating-point codes, and for a table that bytes cannot hold. Of all that follows,
  /// only `real_table` then counts.
  bool has_bytes = false;
  bool has_table = false;
  bool is_signed = false;
  /// Columns whose integer sum goes to floating point as one: 16 or 32.
  int step = kBlockColumns;
  int subtrahend = 0;
  int bias = 0;
  int rest = 0;
  /// Whether `scale · byte − scale · zero`, in one fused operation, rounds as the formula does.
  bool can_fold_zeros = false;
  std::uint8_t table[16] = {};
  float real_table[16] = {};
};

/// Memory that a thread's kernel may use as it likes, aligned to a cache line.
inline constexpr int kKernelScratchBytes = 48 << 10;
/// Records and totals have room for a multiple of this many rows, the height of an AMX tile.
inline constexpr int kRowMultiple = 16;

inline constexpr int kPrefetchStreams = 4;
inline constexpr int kLeastPrefetchSpan = kPrefetchStreams * kCacheLine;

/// Memory that a later call needs, for a kernel to prefetch a little at a time.
struct PrefetchRange {
  const std::byte* start;
  int bytes;
  /// A power of two. Memory is prefetched in aligned spans of this size, each as `kPrefetchStreams`
  /// streams side by side, so a line is sure to be fetched only when the range has passed its
  /// span's end.
  int span_bytes = kLeastPrefetchSpan;
};

/// One chunk of weights times some rows of x.
struct Work {
  Chunk chunk;
  /// A record for each row: this chunk's columns of x, as `Routines::pack` left them.
  const std::byte* records;
  int rows;
  /// The f32 accumulators, `[rows][kPanelRows]`, to which the product is added.
  float* totals;
  std::byte* scratch;
  PrefetchRange next_weights;
  /// Only AMX prefetches these: the other kernels read x slowly enough for the hardware prefetcher.
  PrefetchRange next_records;
};

/// The functions of a kernel that suit one set of decode parameters.
struct Routines {
  int record_bytes;
  /// Packs `columns` values of one row of x, a multiple of `kBlockColumns`, into a record: the form
  /// in which `multiply` reads them.
  void (*pack)(const DecodeParams& params, const float* x, int columns, std::byte* record);
  void (*multiply)(const DecodeParams& params, const Work& work);
};

/// A way to read a range of memory: as several streams side by side, each of whole cache lines.
struct ReadPattern {
  int streams;
  /// Zero leaves prefetching to the hardware.
  int prefetch_bytes;
};

/// What decides the shape of a kernel's tasks. The unit of time is one row of x times one panel.
struct TaskCosts {
  /// The most rows that should share one decoding of a chunk. More would leave the L2 cache.
  int most_rows;
  /// The time to decode one panel.
  float decoding;
  /// The time to fetch one row of x from beyond the L2 cache.
  float fetching;
};

/// The function `1 / (1 + exp(−linear · a − cubic · a³))`.
struct Sigmoid {
  float linear;
  float cubic;
};

/// One arithmetic on one instruction set. Its name is that of its plan.
struct Kernel {
  const char* name;
  Arithmetic arithmetic;
  TaskCosts costs;
  DotLimits limits;
  Routines (*select)(const DecodeParams& params);

  /// Conversions between an array of `type` and floats.
  void (*to_f32)(Real type, const std::byte* source, int count, float* target);
  void (*from_f32)(Real type, const float* source, int count, std::byte* target);
  /// Writes a chunk's weights as `[columns][kPanelRows]`. Only `kF32` kernels have it.
  void (*decode)(const DecodeParams& params, const Chunk& chunk, std::byte* scratch,
                 float* weights);
  /// Multiplies each value by `a · sigmoid(a)` of its gate. Only `kF32` kernels have it.
  void (*gate)(Sigmoid sigmoid, const float* gates, int count, float* values);

  /// Loops that find the machine's limits. `spin` returns how many multiply-adds it did.
  void (*read)(const std::byte* memory, std::int64_t bytes, ReadPattern pattern);
  std::int64_t (*spin)(int rounds);
};

}  // namespace subtile::cpu
