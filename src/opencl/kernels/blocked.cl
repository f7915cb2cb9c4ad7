// The product for many tokens on a CPU, where a work-group is one work-item and local memory is
// the first-level cache. The item takes LANES rows and TOKENS tokens. It decodes a block of columns
// once, and runs over it with tile after tile of TILE_TOKENS × LANES sums in vector registers.
//
// x is staged in those tiles: [⌈m / TILE_TOKENS⌉][columns][TILE_TOKENS].

kernel __attribute__((reqd_work_group_size(1, 1, 1))) void blocked(
    global const uchar* restrict weights, Geometry geometry, global const uint* restrict points,
    global const uchar* restrict x, ulong x_offset, ulong m, RESULT_PARAMETERS) {
  local Floats block[BLOCK_CHUNKS * CHUNK];
  local Floats sums[TOKENS];
  local float table[TABLE_SIZE];
  const Tables tables = load_tables(table, points);

  // Neighbouring groups share their tokens, which are far more bytes than their weights.
  const ulong first_row = (ulong)get_group_id(0) * LANES;
  const ulong first_token = (ulong)get_group_id(1) * TOKENS;
  const uint tokens = min(m - first_token, (ulong)TOKENS);
  const ulong columns = geometry.chunks * CHUNK;
  const Rows rows = rows_at(weights, geometry, first_row, tables);

  for (uint t = 0; t < TOKENS; ++t) sums[t] = 0.0f;

  for (uint first_chunk = 0; first_chunk < geometry.chunks; first_chunk += BLOCK_CHUNKS) {
    const uint chunks = min((uint)geometry.chunks - first_chunk, (uint)BLOCK_CHUNKS);
    for (uint i = 0; i < chunks; ++i) {
      Group group;
#pragma unroll
      for (int column = 0; column < CHUNK; ++column) {
        if (column % RUN == 0) group = group_at(rows, first_chunk + i, column);
        block[i * CHUNK + column] = weight_at(rows, group, first_chunk + i, column);
      }
    }

    for (uint tile = 0; tile < tokens; tile += TILE_TOKENS) {
      global const float* x_tile = (global const float*)(x + x_offset) +
                                   (first_token + tile) * columns +
                                   (ulong)first_chunk * CHUNK * TILE_TOKENS;
      Floats sum[TILE_TOKENS];
#pragma unroll
      for (int t = 0; t < TILE_TOKENS; ++t) sum[t] = 0.0f;
      for (size_t column = 0; column < chunks * CHUNK; ++column) {
#pragma unroll
        for (int t = 0; t < TILE_TOKENS; ++t) {
          sum[t] += block[column] * x_tile[column * TILE_TOKENS + t];
        }
      }
#pragma unroll
      for (int t = 0; t < TILE_TOKENS; ++t) sums[tile + t] += sum[t];
    }
  }

  const uint lanes = min(geometry.rows - first_row, (ulong)LANES);
  for (uint t = 0; t < tokens; ++t) {
    for (uint lane = 0; lane < lanes; ++lane) {
      store_result(RESULT, first_token + t, first_row + lane, ((local const float*)&sums[t])[lane]);
    }
  }
}
