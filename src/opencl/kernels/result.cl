// What becomes of a finished sum: the bias, accumulation, and its place in y.

// The host's `Ending`.
typedef struct {
  ulong y_offset, y_stride;
  ulong bias_offset, bias_stride;
  ulong experts_offset, expert_count, expert_bytes, repeats;
  int output, accumulates, has_bias, bias_type;
  int index_bytes, unused;
} Ending;

// The last of every product's arguments but its local memory. Absent buffers are never read.
#define RESULT_PARAMETERS \
  global uchar *y, global const uchar *bias, global const uchar *experts, Ending ending
#define RESULT y, bias, experts, ending

// Zero without a stack, and -1 for an index that is out of range.
INLINE long expert_of(global const uchar* experts, Ending ending, ulong token) {
  if (ending.expert_count == 0) return 0;
  global const uchar* indices = experts + ending.experts_offset;
  const long index = ending.index_bytes == 8 ? ((global const long*)indices)[token]
                                             : ((global const int*)indices)[token];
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
  if (ending.accumulates) sum += load_real(y + ending.y_offset, ending.output, index);
  store_real(y + ending.y_offset, ending.output, index, sum);
}
