// What becomes of a finished sum: the bias, the residual, and its place in y.

// The host's `Ending`.
typedef struct {
  ulong y_offset, y_stride, residual_offset;
  ulong bias_offset, bias_stride;
  ulong experts_offset, expert_count, expert_bytes, repeats;
  int output, has_residual, residual_type, has_bias, bias_type, index_bytes;
} Ending;

// The last of every product's arguments but its local memory. Absent buffers are never read.
#define RESULT_PARAMETERS                                                 \
  global uchar *y, global const uchar *bias, global const uchar *experts, \
      global const uchar *residual, Ending ending
#define RESULT y, bias, experts, residual, ending

// Zero without a stack, and -1 for an index that is out of range.
INLINE long expert_of(global const uchar* experts, Ending ending, ulong token) {
  if (ending.expert_count == 0) return 0;
  const long index = load_index(experts + ending.experts_offset, ending.index_bytes, token);
  return (ulong)index < ending.expert_count ? index : -1;
}

INLINE void store_result(RESULT_PARAMETERS, ulong token, ulong column, float sum) {
  if (ending.has_bias) {
    // The index is read again here, so that it takes no register during the mainloop.
    const long expert = expert_of(experts, ending, token);
    if (expert >= 0) {
      sum += load_real(bias + ending.bias_offset, ending.bias_type,
                       expert * ending.bias_stride + column);
    }
  }
  const ulong index = token * ending.y_stride + column;
  if (ending.has_residual) {
    sum += load_real(residual + ending.residual_offset, ending.residual_type, index);
  }
  store_real(y + ending.y_offset, ending.output, index, sum);
}
