// The product for many tokens on a GPU. A work-group makes a tile of TOKENS × ROWS results. For
// each chunk it decodes the tile's weights into local memory, one row a work-item, and copies x
// beside them. Then each work-item multiplies 8 tokens by 8 rows in registers, which takes four
// 16-byte reads of local memory for 64 multiply-adds.
//
// A work-item's tokens and rows are each two vec4s, half a tile apart, so that neighbouring items
// read neighbouring banks. x is staged in vec4s of tokens: [⌈m / 4⌉][columns][4]. LANES is 1.

#define ROW_ITEMS (ROWS / 8)
#define TOKEN_ITEMS (TOKENS / 8)
#define ITEMS (ROW_ITEMS * TOKEN_ITEMS)

INLINE uint place_in_tile(uint item, uint index, uint extent) {
  return index / 4 * (extent / 2) + item * 4 + index % 4;
}

kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1))) void tiled(
    global const uchar* restrict weights, Geometry geometry, global const uint* restrict points,
    global const uchar* restrict x, ulong x_offset, ulong m, RESULT_PARAMETERS) {
  local float4 weight_tile[CHUNK][ROWS / 4];
  local float4 x_tile[TOKENS / 4][CHUNK + 1];  // One more puts each vec4 in other banks.
  local float table[TABLE_SIZE];
  const Tables tables = load_tables(table, points);

  const uint item = get_local_id(0);
  const uint row_item = item % ROW_ITEMS;
  const uint token_item = item / ROW_ITEMS;
  const uint token_tiles = (m + TOKENS - 1) / TOKENS;
  const ulong first_token = (ulong)((uint)get_group_id(0) % token_tiles) * TOKENS;
  const ulong first_row = (ulong)((uint)get_group_id(0) / token_tiles) * ROWS;
  // A tile that overhangs the matrix repeats the last row or vec4, and does not store the repeats.
  const uint last_row = min(geometry.rows - first_row, (ulong)ROWS) - 1;
  const uint last_vector = (min(m - first_token, (ulong)TOKENS) - 1) / 4;
  const ulong columns = geometry.chunks * CHUNK;
  global const float4* x_vectors = (global const float4*)(x + x_offset) + first_token / 4 * columns;

  float4 sum[8][2];
#pragma unroll
  for (int t = 0; t < 8; ++t) sum[t][0] = sum[t][1] = 0.0f;

  for (uint chunk = 0; chunk < (uint)geometry.chunks; ++chunk) {
#pragma unroll
    for (uint first = 0; first < TOKENS / 4 * CHUNK; first += ITEMS) {
      const uint vector = (first + item) / CHUNK;
      const uint column = (first + item) % CHUNK;
      x_tile[vector][column] =
          x_vectors[min(vector, last_vector) * columns + chunk * CHUNK + column];
    }
    for (uint row = item; row < ROWS; row += ITEMS) {
      const Rows rows = rows_at(weights, geometry, first_row + min(row, last_row), tables);
      Group group;
#pragma unroll
      for (int column = 0; column < CHUNK; ++column) {
        if (column % RUN == 0) group = group_at(rows, chunk, column);
        ((local float*)weight_tile[column])[row] = weight_at(rows, group, chunk, column);
      }
    }
    barrier(CLK_LOCAL_MEM_FENCE);  // The tiles are written.

#pragma unroll 4
    for (int column = 0; column < CHUNK; ++column) {
      const float4 low = weight_tile[column][row_item];
      const float4 high = weight_tile[column][row_item + ROW_ITEMS];
      float tokens[8];
      vstore4(x_tile[token_item][column], 0, tokens);
      vstore4(x_tile[token_item + TOKEN_ITEMS][column], 1, tokens);
#pragma unroll
      for (int t = 0; t < 8; ++t) {
        sum[t][0] += low * tokens[t];
        sum[t][1] += high * tokens[t];
      }
    }
    barrier(CLK_LOCAL_MEM_FENCE);  // The tiles are read.
  }

  // The copy is indexed at run time, so that `sum` stays in registers and the stores stay a loop.
  float results[8][8];
#pragma unroll
  for (int t = 0; t < 8; ++t) vstore8((float8)(sum[t][0], sum[t][1]), 0, results[t]);
#pragma unroll 1
  for (uint i = 0; i < 8 * 8; ++i) {
    const ulong token = first_token + place_in_tile(token_item, i / 8, TOKENS);
    const ulong row = first_row + place_in_tile(row_item, i % 8, ROWS);
    if (token < m && row < geometry.rows) {
      store_result(RESULT, token, row, results[i / 8][i % 8]);
    }
  }
}
