// y[m, k] = x[m, rows] · W. A work-group takes one chunk of columns and TOKENS tokens, and runs
// down all the rows. A lane still keeps to its rows, so the sums of lanes and of work-items meet
// only at the end, in an order that depends on neither m nor the token.
//
// x is staged as f32 rows of `x_stride`, padded with zeros to the rows that an item takes at once.

#define IS_CPU_SHAPE (LANES > 4)

#if IS_CPU_SHAPE

// The group is one work-item, and local memory is the first-level cache. A chunk's sums are too
// many for the registers, so DEPTH vectors of rows are decoded first, and a sum is then loaded and
// stored once for DEPTH multiply-adds.
//
// As vectors, `scratch` is block[CHUNK][DEPTH] and then sums[TOKENS][CHUNK].
INLINE void sum_rows(global const uchar* weights, Geometry geometry, Tables tables, uint chunk,
                     global const float* x, ulong x_stride, uint tokens, local Floats* scratch,
                     local float* totals) {
  local Floats* restrict block = scratch;
  local Floats* restrict sums = scratch + CHUNK * DEPTH;
  for (uint i = 0; i < tokens * CHUNK; ++i) sums[i] = 0.0f;

  for (ulong first_row = 0; first_row < geometry.rows; first_row += DEPTH * LANES) {
#pragma unroll 1
    for (uint step = 0; step < DEPTH; ++step) {
      const ulong row = first_row + step * LANES;
      if (row >= geometry.rows) {
        for (int column = 0; column < CHUNK; ++column) block[column * DEPTH + step] = 0.0f;
        continue;
      }
      const Rows rows = rows_at(weights, geometry, row, tables);
      Group group;
#pragma unroll
      for (int column = 0; column < CHUNK; ++column) {
        if (column % RUN == 0) group = group_at(rows, chunk, column);
        block[column * DEPTH + step] = weight_at(rows, group, chunk, column);
      }
    }

    for (uint t = 0; t < tokens; ++t) {
      Floats values[DEPTH];
#pragma unroll
      for (int step = 0; step < DEPTH; ++step) {
        values[step] = WIDE(vload)(step, x + t * x_stride + first_row);
      }
#pragma unroll 2
      for (size_t column = 0; column < CHUNK; ++column) {
        Floats sum = sums[t * CHUNK + column];
#pragma unroll
        for (int step = 0; step < DEPTH; ++step) sum += block[column * DEPTH + step] * values[step];
        sums[t * CHUNK + column] = sum;
      }
    }
  }

  for (uint i = 0; i < tokens * CHUNK; ++i) {
    const float8 eight = sums[i].lo + sums[i].hi;
    const float4 four = eight.lo + eight.hi;
    totals[i] = (four.x + four.z) + (four.y + four.w);
  }
}

#else

// One more than a chunk puts each work-item's sums in other banks.
#define PITCH (CHUNK + 1)

// Adds up one token's sums over the group. Each CHUNK work-items are summed first, into the place
// of the first of them, so that the whole group has work.
INLINE void sum_items(const float* sum, local float* parts, local float* totals) {
  const uint item = get_local_id(0);
  const uint items = get_local_size(0);
#pragma unroll
  for (int column = 0; column < CHUNK; ++column) parts[item * PITCH + column] = sum[column];
  barrier(CLK_LOCAL_MEM_FENCE);  // The items' sums are written.
  for (uint task = item; task / CHUNK * CHUNK < items; task += items) {
    const uint first = task / CHUNK * CHUNK;
    float total = 0.0f;
    for (uint other = first; other < min(first + CHUNK, items); ++other) {
      total += parts[other * PITCH + task % CHUNK];
    }
    parts[first * PITCH + task % CHUNK] = total;
  }
  barrier(CLK_LOCAL_MEM_FENCE);  // The partial sums are written.
  for (uint column = item; column < CHUNK; column += items) {
    float total = 0.0f;
    for (uint first = 0; first < items; first += CHUNK) total += parts[first * PITCH + column];
    totals[column] = total;
  }
  barrier(CLK_LOCAL_MEM_FENCE);  // The partial sums are read, and the totals written.
}

// Work-items take four rows at a time, and each keeps all TOKENS × CHUNK sums in registers.
//
// As floats, `scratch` is [items][PITCH].
INLINE void sum_rows(global const uchar* weights, Geometry geometry, Tables tables, uint chunk,
                     global const float* x, ulong x_stride, uint tokens, local Floats* scratch,
                     local float* totals) {
  const uint item = get_local_id(0);
  const uint items = get_local_size(0);
  float sum[TOKENS][CHUNK];
#pragma unroll
  for (int i = 0; i < TOKENS * CHUNK; ++i) sum[i / CHUNK][i % CHUNK] = 0.0f;

  for (ulong row = item * LANES; row < geometry.rows; row += items * LANES) {
    const Rows rows = rows_at(weights, geometry, row, tables);
    float4 values[TOKENS];
#pragma unroll
    for (int t = 0; t < TOKENS; ++t) {
      values[t] = *(global const float4*)(x + (t < tokens ? t : 0) * x_stride + row);
    }
    Group group;
#pragma unroll
    for (int column = 0; column < CHUNK; ++column) {
      if (column % RUN == 0) group = group_at(rows, chunk, column);
      const float4 weight = weight_at(rows, group, chunk, column);
#pragma unroll
      for (int t = 0; t < TOKENS; ++t) {
        sum[t][column] += weight.x * values[t].x;
        sum[t][column] += weight.y * values[t].y;
        sum[t][column] += weight.z * values[t].z;
        sum[t][column] += weight.w * values[t].w;
      }
    }
  }

  // Written out, because PoCL 3.1 loses the totals when these barriers are in a loop.
  local float* parts = (local float*)scratch;
  sum_items(sum[0], parts, totals);
#if TOKENS == 4
  sum_items(sum[1], parts, totals + CHUNK);
  sum_items(sum[2], parts, totals + 2 * CHUNK);
  sum_items(sum[3], parts, totals + 3 * CHUNK);
#elif TOKENS != 1
#error "a GPU's group takes one token or four"
#endif
}

#endif

kernel void transposed(global const uchar* restrict weights, Geometry geometry,
                       global const uint* restrict points, ulong k, ulong sources_offset,
                       int has_sources, global const uchar* restrict x, ulong x_offset,
                       ulong x_stride, ulong m, RESULT_PARAMETERS, local Floats* scratch) {
  local float totals[TOKENS * CHUNK];
  local float table[TABLE_SIZE];
  const Tables tables = load_tables(table, points);

  // Neighbouring groups share their tokens, and the cache lines of their scales.
  const uint chunk = (uint)get_group_id(0) % (uint)geometry.chunks;
  const ulong first_token = (ulong)((uint)get_group_id(0) / (uint)geometry.chunks) * TOKENS;
  const uint tokens = min(m - first_token, (ulong)TOKENS);
  sum_rows(weights, geometry, tables, chunk,
           (global const float*)(x + x_offset) + first_token * x_stride, x_stride, tokens, scratch,
           totals);

  for (uint result = get_local_id(0); result < tokens * CHUNK; result += get_local_size(0)) {
    const ulong column = (ulong)chunk * CHUNK + result % CHUNK;
    const long source =
        has_sources ? ((global const int*)(weights + sources_offset))[column] : (long)column;
    if (source < 0 || source >= (long)k) continue;
    store_result(RESULT, first_token + result / CHUNK, source, totals[result]);
  }
}
