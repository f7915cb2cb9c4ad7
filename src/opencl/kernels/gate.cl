// y[m, width] = gate(sums[:, :width]) · sums[:, width:].

// The host's `Gate`.
#define GATE_SILU 1
#define GATE_GELU 2
#define GATE_GELU_TANH 3

// 1 + erf(t) and 1 + tanh(t) cancel for negative t, so they are taken as erfc(−t) and as
// 2 / (1 + exp(−2t)).
INLINE float activate(int kind, float a) {
  if (kind == GATE_GELU) return 0.5f * a * erfc(-M_SQRT1_2_F * a);
  if (kind != GATE_SILU && kind != GATE_GELU_TANH) return a;
  const float twice_root = M_2_SQRTPI_F * M_SQRT2_F;  // 2 √(2/π).
  const float t = kind == GATE_SILU ? a : twice_root * (a + 0.044715f * a * a * a);
  return a / (1.0f + exp(-t));
}

// Work-items run along the columns in dimension 0 and along the rows in dimension 1.
kernel void gate(global const uchar* sums, ulong sums_offset, ulong m, ulong width, int kind,
                 RESULT_PARAMETERS) {
  for (ulong token = get_global_id(1); token < m; token += get_global_size(1)) {
    global const float* row = (global const float*)(sums + sums_offset) + token * 2 * width;
    for (ulong column = get_global_id(0); column < width; column += get_global_size(0)) {
      store_result(RESULT, token, column, activate(kind, row[column]) * row[width + column]);
    }
  }
}
