// What becomes of a finished sum: the bias, the residual, and its place in y.

// The host's `Ending`.
typedef struct {
  ulong y_offset, y_stride, residual_offset, bias_offset;
  int output, has_residual, residual_type, has_bias, bias_type, unused;
} Ending;

// Among the last of every product's arguments. Absent buffers are never read.
#define RESULT_PARAMETERS \
  global uchar *y, global const uchar *bias, global const uchar *residual, Ending ending
#define RESULT y, bias, residual, ending

INLINE float add_bias(RESULT_PARAMETERS, ulong index, float sum) {
  return ending.has_bias ? sum + load_real(bias + ending.bias_offset, ending.bias_type, index)
                         : sum;
}

// For a value that has its bias already.
INLINE void store_value(RESULT_PARAMETERS, ulong token, ulong column, float value) {
  const ulong index = token * ending.y_stride + column;
  if (ending.has_residual) {
    value += load_real(residual + ending.residual_offset, ending.residual_type, index);
  }
  store_real(y + ending.y_offset, ending.output, index, value);
}

INLINE void store_result(RESULT_PARAMETERS, ulong token, ulong column, float sum) {
  store_value(RESULT, token, column, add_bias(RESULT, column, sum));
}
