// The product for few tokens: a work-group runs `sum_panel` once, for TOKENS neighbouring rows of
// x.

kernel void streaming(global const uchar* restrict weights, Geometry geometry,
                      global const uint* restrict points, global const uchar* restrict x,
                      ulong x_offset, ulong m, RESULT_PARAMETERS, local Floats* sums) {
  local float table[TABLE_SIZE];
  const Tables tables = load_tables(table, points);

  // Neighbouring groups share a panel, so that all but the first find it in the cache.
  const uint token_blocks = (m + TOKENS - 1) / TOKENS;
  const ulong first_token = (ulong)((uint)get_group_id(0) % token_blocks) * TOKENS;
  const ulong first_row = (ulong)((uint)get_group_id(0) / token_blocks) * PANEL;

  global const uchar* x_rows[TOKENS];
#pragma unroll
  for (int t = 0; t < TOKENS; ++t) {
    const ulong token = first_token + t < m ? first_token + t : first_token;
    x_rows[t] = x + (x_offset + token * geometry.chunks * CHUNK * INPUT_BYTES);
  }
  sum_panel(rows_at(weights, geometry, first_row, tables), geometry.chunks, x_rows, sums);

  for (uint result = get_local_id(0); result < TOKENS * PANEL; result += get_local_size(0)) {
    const uint t = result / PANEL;
    const uint lane = result % PANEL;
    if (first_token + t >= m || first_row + lane >= geometry.rows) continue;
    store_result(RESULT, first_token + t, first_row + lane, panel_total(sums, t, lane));
  }
}
