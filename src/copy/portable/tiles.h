// A transposition on a GPU, for elements of 1 to 32 bits that start at any bit. Each thread reads a
// word from each of 32 rows, transposes them in registers, and so holds whole words of the target.
// Those pass through local memory to be stored side by side.
//
// `bits` must be a constant, or the arrays leave the registers. Needs `synchronize_group`,
// `replace_bits` and `shift_pair`, which is the low word of (high:low) >> shift.

// Swaps the off-diagonal quarters of ever smaller squares. Bits above the elements stay garbage.
INLINE void transpose_squares(uint* words, int bits) {
  const int side = columns_of_thread(bits);
  UNROLL
  for (int level = 4; level >= 0; --level) {
    const int gap = 1 << level;
    if (gap >= side) continue;
    const int shift = gap * bits;
    const uint mask = (uint)(low_bits(side * bits) / ((1UL << shift) + 1));
    UNROLL
    for (int row = 0; row < kRowsOfThread; ++row) {
      if ((row & gap) != 0) continue;
      const uint upper = words[row];
      const uint lower = words[row + gap];
      words[row] = (upper & mask) | (lower << shift & ~mask);
      words[row + gap] = (upper >> shift & mask) | (lower & ~mask);
    }
  }
}

// Reads `width` bits from `bit` on in each row, and no word that holds none of them.
INLINE void read_rows(uint* words, GLOBAL const uchar* source, LOCAL const long* rows, long bit,
                      int width, int is_aligned, int bits) {
  if (is_aligned) {
    GLOBAL const uchar* start = source + (bit >> 5) * 4;
    const int shift = 32 % bits == 0 ? 0 : (int)(bit & 31);
    UNROLL
    for (int row = 0; row < kRowsOfThread; ++row) {
      GLOBAL const uint* word = (GLOBAL const uint*)(start + rows[row]);
      words[row] = word[0];
      if (32 % bits != 0) words[row] = shift_pair(word[0], shift + width > 32 ? word[1] : 0, shift);
    }
  } else {
    UNROLL
    for (int row = 0; row < kRowsOfThread; ++row) {
      GLOBAL const uint* word = (GLOBAL const uint*)source + ((rows[row] + bit) >> 5);
      const int shift = (int)((rows[row] + bit) & 31);
      words[row] = shift_pair(word[0], shift + width > 32 ? word[1] : 0, shift);
    }
  }
}

// Joins the squares' rows into `bits` words for each row of the target.
INLINE void stash_rows(LOCAL uint* stash, const uint* words, uint row_words, int bits) {
  const int side = columns_of_thread(bits);
  const int width = side * bits;
  UNROLL
  for (int row = 0; row < side; ++row) {
    ulong pending = 0;
    UNROLL
    for (int square = 0; square < kRowsOfThread / side; ++square) {
      const int filled = square * width % 32;
      pending |= (words[square * side + row] & low_bits(width)) << filled;
      if (filled + width >= 32) {
        stash[row * row_words + square * width / 32] = (uint)pending;
        pending >>= 32;
      }
    }
  }
}

// Word `index` of those that a row of `width` bits touches when it starts at `bit`.
INLINE void store_shifted(GLOBAL uchar* target, long bit, int width, LOCAL const uint* row,
                          int index) {
  const int start = 32 * index - (int)(bit & 31);
  if (start >= width) return;
  const uint low = start < 0 ? 0 : row[start >> 5];
  const uint high = (start | 31) + 1 < width ? row[(start >> 5) + 1] : 0;
  const uint value = shift_pair(low, high, start & 31);
  uint mask = start < 0 ? ~0U << -start : ~0U;
  if (width - start < 32) mask &= (1U << (width - start)) - 1;
  GLOBAL uint* word = (GLOBAL uint*)target + (bit >> 5) + index;
  if (mask == ~0U) {
    *word = value;
  } else {
    // Others may be changing the rest of the word, but these bits are this thread's alone.
    replace_bits(word, mask, value);
  }
}

// The part of a tile that lies within the matrix, and where its rows go.
typedef struct {
  long target_bit;
  uint rows;
  uint width;  // In bits.
} TileTarget;

INLINE void write_rows(const TilesJob* job, GLOBAL uchar* target, TileTarget tile,
                       LOCAL const long* table, LOCAL const uint* stash, uint thread, uint threads,
                       int unit_words, int bits) {
  const uint row_words = job->threads_down * bits;
  const long step = job->matrices.across.axes[0].target_step;
  for (uint i = thread; i < tile.rows * job->units_in_row; i += threads) {
    const uint row = (uint)((ulong)(2 * i) * job->units_reciprocal >> 32);
    const uint unit = i - row * job->units_in_row;
    const long bit = tile.target_bit + (job->matrices.across.rank > 1 ? table[row] : row * step);
    LOCAL const uint* words =
        stash + row * row_words + row / columns_of_thread(bits) + unit * unit_words;
    if (unit_words == 0) {
      store_shifted(target, bit, (int)tile.width, words, (int)unit);
    } else if (unit * unit_words * 32 < tile.width) {
      GLOBAL uchar* start = target + (bit >> 3);
      if (unit_words == 4) {
        const uint4 four = {words[0], words[1], words[2], words[3]};
        ((GLOBAL uint4*)start)[unit] = four;
      } else if (unit_words == 2) {
        const uint2 two = {words[0], words[1]};
        ((GLOBAL uint2*)start)[unit] = two;
      } else {
        ((GLOBAL uint*)start)[unit] = words[0];
      }
    }
  }
}

INLINE uint at_most(long value, uint limit) { return value < limit ? (uint)value : limit; }

INLINE void transpose_tile(const TilesJob* job, GLOBAL uchar* target, GLOBAL const uchar* source,
                           LOCAL long* memory, uint tile, uint thread, uint threads, int bits) {
  const Transposition* matrices = &job->matrices;
  const uint side = columns_of_thread(bits);
  const uint tile_columns = side << job->log_threads_across;
  const uint tile_rows = job->threads_down * kRowsOfThread;

  const uint tiles = job->tiles_across * job->tiles_down;
  const Place batch = locate(&matrices->batches, tile / tiles);
  const long first_column = (long)(tile % tiles % job->tiles_across) * tile_columns;
  const long first_row = (long)(tile % tiles / job->tiles_across) * tile_rows;
  const uint columns = at_most(matrices->across.count - first_column, tile_columns);
  const uint rows = at_most(matrices->down.count - first_row, tile_rows);

  LOCAL TileTarget* out = (LOCAL TileTarget*)memory;
  LOCAL long* source_rows = memory + kTileHeaderEntries;
  LOCAL long* target_rows = source_rows + tile_rows;
  LOCAL uint* stash = (LOCAL uint*)(memory + job->table_entries);
  // Rows past the end repeat the last, so that reading needs no test.
  for (uint row = thread; row < tile_rows; row += threads) {
    const long bit = matrices->source_bit + batch.source +
                     locate(&matrices->down, first_row + at_most(row, rows - 1)).source;
    source_rows[row] = job->is_source_aligned ? bit >> 3 : bit;
  }
  if (matrices->across.rank > 1) {
    for (uint column = thread; column < columns; column += threads) {
      target_rows[column] = locate(&matrices->across, first_column + column).target;
    }
  }
  // Kept in local memory, since reading takes all the registers.
  if (thread == 0) {
    const long step = matrices->across.rank > 1 ? 0 : matrices->across.axes[0].target_step;
    out->target_bit = matrices->target_bit + batch.target + first_row * bits + first_column * step;
    out->rows = columns;
    out->width = rows * bits;
  }
  synchronize_group();

  const uint across = thread & ((1U << job->log_threads_across) - 1);
  const uint down = thread >> job->log_threads_across;
  if (across * side < columns && down * kRowsOfThread < rows) {
    uint words[kRowsOfThread];
    read_rows(words, source, source_rows + down * kRowsOfThread,
              (first_column + across * side) * bits, at_most(columns - across * side, side) * bits,
              job->is_source_aligned, bits);
    transpose_squares(words, bits);
    // A word of padding after each thread's rows puts a warp's stores in different banks.
    const uint row_words = job->threads_down * bits;
    stash_rows(stash + across * (side * row_words + 1) + down * bits, words, row_words, bits);
  }
  synchronize_group();

  if (job->unit_words == 4) {
    write_rows(job, target, *out, target_rows, stash, thread, threads, 4, bits);
  } else {
    write_rows(job, target, *out, target_rows, stash, thread, threads, job->unit_words, bits);
  }
}
