// The host's `Finishing`: the gate, and the sum over a token's experts.

INLINE float result_at(global const float* sums, ulong width, int kind, ulong row, ulong column) {
  if (kind == GATE_NONE) return sums[row * width + column];
  return activate(kind, sums[row * 2 * width + column]) * sums[(row * 2 + 1) * width + column];
}

// Work-items run along the columns in dimension 0 and along the rows in dimension 1. `top_k` is
// zero without routing weights.
kernel void finish(global const uchar* sums_buffer, ulong sums_offset, ulong m, ulong width,
                   int kind, global const uchar* routing_buffer, ulong routing_offset, ulong top_k,
                   RESULT_PARAMETERS) {
  global const float* sums = (global const float*)(sums_buffer + sums_offset);
  global const float* routing = (global const float*)(routing_buffer + routing_offset);
  for (ulong token = get_global_id(1); token < m; token += get_global_size(1)) {
    for (ulong column = get_global_id(0); column < width; column += get_global_size(0)) {
      float total = top_k == 0 ? result_at(sums, width, kind, token, column) : 0.0f;
      for (ulong row = token * top_k; row < (token + 1) * top_k; ++row) {
        total += routing[row] * result_at(sums, width, kind, row, column);
      }
      store_result(RESULT, token, column, total);
    }
  }
}
