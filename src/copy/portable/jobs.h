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
enum { kVec8sOfThread = 4 };

// Aligned rows whose elements change type, taken eight at a time.
typedef struct {
  Walk walk;  // Over vec8s.
  long source_bit;
  long target_bit;
  Element from;
  Element to;
  int source_alignment;
  // The rest is for a source of more than 8 bits.
  int from_real;
  int to_real;
} ConversionJob;
