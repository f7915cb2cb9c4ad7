// The arguments of the kernels that CUDA and OpenCL have beside the general one.

enum { kUnitsOfThread = 4 };

// Rows of whole bytes, moved in units of their alignment.
typedef struct {
  Walk walk;  // Over threads.
  long source_bit;
  long target_bit;
  // A thread moves one unit or `kUnitsOfThread`, this many bytes apart.
  long source_step;
  long target_step;
  ulong pattern;  // For a fill, which has no source: the code, repeated.
  int is_fill;
  int units;
} RowsJob;

// A batch of matrices to transpose. The source is contiguous across and the target down. Either
// direction may span several axes, so that short dimensions still make long runs.
typedef struct {
  Walk across;
  Walk down;
  Walk batches;
  long source_bit;
  long target_bit;
} Transposition;

enum { kRowsOfThread = 32, kTileHeaderEntries = 2 };

typedef struct {
  Transposition matrices;
  uint tiles_across;
  uint tiles_down;
  uint log_threads_across;
  uint threads_down;
  uint is_source_aligned;  // Whether its rows start on words.
  uint unit_words;         // Of a store: 4, 2 or 1, or 0 unless the target's rows are whole words.
  uint units_in_row;
  uint units_reciprocal;  // 2^31 / units_in_row, rounded up.
  uint table_entries;     // The longs before the tile in local memory: a header, places of rows.
} TilesJob;

// The most elements, as a power of two, that fit in a word.
INLINE int columns_of_thread(int bits) {
  return bits <= 2 ? 32 / bits : (bits <= 4 ? 8 : (bits <= 8 ? 4 : 32 / bits));
}

enum { kRealF16, kRealBF16, kRealF32 };  // As the host's `Real`.
enum { kOctetsOfThread = 4 };

// Aligned rows whose elements change type, taken eight at a time.
typedef struct {
  Walk walk;  // Over octets.
  long source_bit;
  long target_bit;
  Element from;
  Element to;
  int source_alignment;
  // The rest is for a source of more than 8 bits.
  int from_real;
  int to_real;
  float limit;  // The largest magnitude that a finite value keeps.
} ConversionJob;

enum { kScaleE8M0 = kRealF32 + 1, kScaleE4M3 };  // A scale's type is one of these or a real.

// The quantised formats that have kernels.
enum BlockFormat {
  kQ40,
  kQ41,
  kQ50,
  kQ51,
  kQ80,
  kQ2K,
  kQ3K,
  kQ4K,
  kQ5K,
  kQ6K,
  kIntegers,  // In rows, with scales apart. The codes of all that follow are not integers.
  kIq4Nl,
  kIq4Xs,
  kMxfp4,
  kNvfp4,  // The last of ggml's. The rest have their scales apart.
  kFp4,
  kNf4,
  kFp8,
};

// What the one scale of a whole tensor does.
enum { kNoTensorScale, kMultiplies, kDivides };

// The words in which quantising reports a value out of range, and the largest magnitude.
enum { kRefusal, kLargest, kFindings };

// As `ggml::Plane`, this many bytes into its block.
typedef struct {
  int offset;
  int bits;
  int run;
} Plane;

// How 256 values are fitted and stored. A term is the whole number that is a group's scale.
typedef struct {
  int bytes;
  int group;
  int scale_offset;
  Plane low;
  Plane high;
  float lowest;  // Of the levels.
  float highest;
  int has_minimums;
  int lowest_term;
  int highest_term;
  int smaller_terms;  // How many of the candidates lie below the nearest term.
  int candidates;
} Superblock;

// A block of 32: an f16 scale, perhaps the lowest value and the fifth bits, and then the codes.
typedef struct {
  int bits;
  int has_lowest;
  int bytes;
} SmallBlock;

INLINE SmallBlock small_block(int format) {
  const int bits = format <= kQ41 ? 4 : (format <= kQ51 ? 5 : 8);
  const int has_lowest = format == kQ41 || format == kQ51;
  const SmallBlock block = {bits, has_lowest, 2 + 2 * has_lowest + 4 * bits};
  return block;
}

// Between a quantised tensor and a view of f16, bf16 or f32 values.
typedef struct {
  // Over octets to dequantise, or groups to quantise, in row-major order. Its target is the view.
  Walk walk;
  long values_bit;
  long value_step;
  long part_offsets[3];  // In bytes.
  Axis octets_in_group;
  Axis groups_in_row;
  Axis rows_in_tile;  // That share FP8's scales.
  int format;
  int real;
  int has_aligned_octets;  // Whether each eight of the view are neighbours, on 16 bytes.
  float limit;             // The largest magnitude that the result can take.
  int scale_type;
  int tensor_scale;
  int is_e5m2;
  // For `kIntegers`.
  int bits;
  int has_zero_points;
  int group_shift;  // log2 of the octets in a group, or -1 if they are no power of two.
  // The rest is for quantising.
  int finds_largest;  // And writes nothing else: the first pass, where there is a tensor scale.
  int trials;
  float first_stretch;
  float last_stretch;
  Superblock superblock;
  // From `midpoints[i]` on, the nearest level of the table is `steps[i]` higher.
  float table[16];
  float midpoints[15];
  float steps[15];
} BlockJob;
