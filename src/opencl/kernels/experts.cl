// The product with a stack. A work-group makes PANEL columns of y, of `geometry.rows`, and runs
// `sum_panel` for a tile of rows, or twice with a gate. With TOKENS of 1 each row is a tile, and
// otherwise the tiles come from the sort.
//
// With routing weights, one group takes all the tiles that can hold a token's rows, and adds each
// result to that token's f32 total in `totals`, which is [panel][token][PANEL]. A column always
// belongs to one work-item, so the order of these sums is fixed and needs no barrier.

#define IS_SORTED (TOKENS > 1)

kernel void experts(global const uchar* restrict weights, Geometry geometry,
                    global const uint* restrict points, global const uchar* restrict x,
                    ulong x_offset, global const uchar* restrict indices,
                    global const uchar* restrict sort, global const uchar* restrict routing_weights,
                    global uchar* workspace, Routing routing, RESULT_PARAMETERS,
                    local Floats* sums) {
  local float table[TABLE_SIZE];
  local float results[TOKENS * PANEL];
  if (routing.tiles == 0) return;  // The first launch, which only completes the build.
  const Tables tables = load_tables(table, points);

  const uint item = get_local_id(0);
  const uint items = get_local_size(0);
  const uint top_k = routing.top_k;
  const uint group_tiles = top_k == 0 ? 1 : IS_SORTED ? routing.tiles : top_k;
  // Neighbouring groups share a panel if they have one expert, and then find it in the cache.
  const uint block = (uint)get_group_id(0) % (routing.tiles / group_tiles);
  const ulong first_column = (ulong)((uint)get_group_id(0) / (routing.tiles / group_tiles)) * PANEL;
  const uint lanes = min(geometry.rows - first_column, (ulong)PANEL);

  const uint tokens = top_k == 0 ? 0 : routing.rows / top_k;
  const uint end_token = IS_SORTED ? tokens : min(block + 1, tokens);
  global float* totals = (global float*)(workspace + routing.totals_offset) + first_column * tokens;
  for (ulong token = block; token < end_token; ++token) {
    for (uint lane = item; lane < lanes; lane += items) totals[token * PANEL + lane] = 0.0f;
  }

  for (uint tile = block * group_tiles; tile < (block + 1) * group_tiles; ++tile) {
#if IS_SORTED
    global const int* listed =
        (global const int*)(sort + routing.sort_offset) + (ulong)tile * (1 + TOKENS);
    const int expert = listed[0];
    global const int* rows = listed + 1;
#else
    const int expert = expert_of(indices, routing, tile);
    const int rows[1] = {tile};
#endif
    global const uchar* x_rows[TOKENS];
#pragma unroll
    for (int t = 0; t < TOKENS; ++t) {
      const ulong x_row = (uint)max(rows[t], 0) / routing.repeats;
      x_rows[t] = x + (x_offset + x_row * geometry.chunks * CHUNK * INPUT_BYTES);
    }

    const uint passes = rows[0] < 0 ? 0 : routing.gate == GATE_NONE ? 1 : 2;
    for (uint pass = 0; pass < passes; ++pass) {
      const ulong first_row = first_column + pass * geometry.rows;
      global const uchar* matrix = weights + max(expert, 0) * routing.expert_bytes;
      sum_panel(rows_at(matrix, geometry, first_row, tables), expert < 0 ? 0 : geometry.chunks,
                x_rows, sums);
      for (uint result = item; result < TOKENS * PANEL; result += items) {
        const uint lane = result % PANEL;
        float sum = panel_total(sums, result / PANEL, lane);
        if (expert >= 0 && lane < lanes) {
          sum = add_bias(RESULT, expert * routing.bias_stride + first_row + lane, sum);
        }
        results[result] = pass == 0 ? sum : activate(routing.gate, results[result]) * sum;
      }
      barrier(CLK_LOCAL_MEM_FENCE);  // The results are written, and the sums are read.
    }

    // A tile may hold a token twice, so only the rows that are stored apart go side by side.
    const uint stored = top_k == 0 ? TOKENS * PANEL : 0;
    for (uint result = item; result < stored; result += items) {
      const int row = rows[IS_SORTED ? result / PANEL : 0];
      if (row >= 0 && result % PANEL < lanes) {
        store_value(RESULT, row, first_column + result % PANEL, results[result]);
      }
    }
    const uint added = top_k > 0 && expert >= 0 ? TOKENS : 0;
    for (uint t = 0; t < added && rows[t] >= 0; ++t) {
      const float weight =
          ((global const float*)(routing_weights + routing.weights_offset))[rows[t]];
      for (uint lane = item; lane < lanes; lane += items) {
        totals[(ulong)(rows[t] / top_k) * PANEL + lane] += weight * results[t * PANEL + lane];
      }
    }
  }

  for (ulong token = block; token < end_token; ++token) {
    for (uint lane = item; lane < lanes; lane += items) {
      store_value(RESULT, token, first_column + lane, totals[token * PANEL + lane]);
    }
  }
}
