// The mainloop for few tokens: each weight is decoded in registers and used for TOKENS rows of x.
//
// A work-group takes one panel. A work-item takes LANES of its rows and one slice of k: every
// `slices`-th chunk, so that the group as a whole reads the panel front to back. The slices' sums
// meet in local memory, in a fixed order. On a CPU the group is a single work-item.
//
// x has type INPUT, and rows of whole chunks that start on multiples of 16 bytes.

#define ITEMS_ACROSS (PANEL / LANES)
#define IS_CPU_SHAPE (LANES > 4)
#define INPUT_BYTES (INPUT == REAL_F32 ? 4 : 2)
#define COLUMNS_A_LOAD (16 / INPUT_BYTES)
// A CPU has no other work-item to run while a multiply-add waits for the one before it.
#define CHAINS (IS_CPU_SHAPE && TOKENS == 1 ? 2 : 1)

INLINE void load_columns(global const uchar* x, float* columns) {
#if INPUT == REAL_F16
  const uint4 pairs = *(global const uint4*)x;
  vstore8(vload_half8(0, (const half*)&pairs), 0, columns);
#elif INPUT == REAL_BF16
  const uint4 pairs = *(global const uint4*)x;
  float8 values;
  values.even = as_float4(pairs << 16);
  values.odd = as_float4(pairs & 0xFFFF0000u);
  vstore8(values, 0, columns);
#elif !IS_CPU_SHAPE
  vstore4(*(global const float4*)x, 0, columns);
#else  // A CPU broadcasts from memory for free, but from a register at the price of a shuffle.
#pragma unroll
  for (int i = 0; i < COLUMNS_A_LOAD; ++i) columns[i] = ((global const float*)x)[i];
#endif
}

// Leaves each slice's sums in `sums`, for `panel_total`. The whole work-group must call this.
INLINE void sum_panel(Rows rows, uint chunks, global const uchar** x_rows, local Floats* sums) {
  const uint item = get_local_id(0);
  const uint slices = get_local_size(0) / ITEMS_ACROSS;
  // The lane is set apart, so that the compiler sees one panel address for the whole group and can
  // keep it out of the items' registers.
  rows.lane = item % ITEMS_ACROSS * LANES;

  Floats sum[TOKENS][CHAINS];
#pragma unroll
  for (int t = 0; t < TOKENS; ++t) sum[t][0] = sum[t][CHAINS - 1] = 0.0f;

  for (uint chunk = item / ITEMS_ACROSS; chunk < chunks; chunk += slices) {
    Group group;
    float columns[TOKENS][COLUMNS_A_LOAD];
#pragma unroll
    for (int column = 0; column < CHUNK; ++column) {
      if (column % RUN == 0) group = group_at(rows, chunk, column);
      const Floats weight = weight_at(rows, group, chunk, column);
#pragma unroll
      for (int t = 0; t < TOKENS; ++t) {
        if (column % COLUMNS_A_LOAD == 0) {
          load_columns(x_rows[t] + ((size_t)chunk * CHUNK + column) * INPUT_BYTES, columns[t]);
        }
        sum[t][column % CHAINS] += weight * columns[t][column % COLUMNS_A_LOAD];
      }
    }
  }

  // As floats, `sums` is [TOKENS][slices][PANEL].
#pragma unroll
  for (int t = 0; t < TOKENS; ++t) {
    sums[t * get_local_size(0) + item] = CHAINS == 1 ? sum[t][0] : sum[t][0] + sum[t][CHAINS - 1];
  }
  barrier(CLK_LOCAL_MEM_FENCE);
}

INLINE float panel_total(local const Floats* sums, uint t, uint lane) {
  const uint slices = get_local_size(0) / ITEMS_ACROSS;
  local const float* parts = (local const float*)sums + t * slices * PANEL + lane;
  float total = 0.0f;
  for (uint slice = 0; slice < slices; ++slice) total += parts[slice * PANEL];
  return total;
}
