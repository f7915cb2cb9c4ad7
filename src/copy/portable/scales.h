// The numbers that scales and codes are stored as, and division that rounds as the host's does.

#ifdef __CUDACC__
INLINE float divide(float dividend, float divisor) { return __fdiv_rn(dividend, divisor); }
#else
// OpenCL's own need not be correctly rounded, but is right where no rounding is needed.
static __attribute__((noinline)) float divide(float dividend, float divisor) {
  if (!isfinite(dividend) || !isfinite(divisor) || as_uint(divisor) << 1 == 0) {
    return dividend / divisor;
  }
  const Element f32 = {kIeee, 32, 23, 127, 0x7F7FFFFF, 0x7F800000};
  Number number = decode_element(f32, as_uint(dividend));
  const Number by = decode_element(f32, as_uint(divisor));
  const int shift = leading_zeros(number.significand | 1);
  const ulong wide = number.significand << shift;
  const ulong whole = wide / by.significand;
  number.is_negative ^= by.is_negative;
  number.exponent -= shift + by.exponent;
  number.significand = whole | (whole * by.significand != wide);
  return as_float((uint)encode_float(f32, number));
}
#endif

INLINE float smaller(float a, float b) { return a < b ? a : b; }
INLINE float larger(float a, float b) { return a > b ? a : b; }
INLINE float not_a_number(void) { return as_float(0x7FC00000U); }

// The bits of these two are those of a half with another bias.
INLINE float e2m1_value(uint code) {
  return half_value((code & 7) << 9 | (code & 8) << 12) * 0x1p14F;
}
INLINE float e4m3_value(uint code) {
  if ((code & 0x7F) == 0x7F) return not_a_number();
  return half_value((code & 0x7F) << 7 | (code & 0x80) << 8) * 0x1p8F;
}

// For a finite value. It saturates.
INLINE uint fp8_code(int is_e5m2, float value) {
  const Element f32 = {kIeee, 32, 23, 127, 0x7F7FFFFF, 0x7F800000};
  const ulong largest = is_e5m2 ? 0x7B : 0x7E;
  const Element fp8 = {kNanOnly, 8, is_e5m2 ? 2 : 3, is_e5m2 ? 15 : 7, largest, largest};
  return (uint)encode_float(fp8, decode_element(f32, as_uint(value)));
}

// For a value from 0 to 2^127.
INLINE uint e8m0_code(float value) {
  const uint bits = as_uint(value) & 0x7FFFFFFF;
  return bits < 0x600000 ? 0 : (bits + 0x400000) >> 23;
}

INLINE int scale_bits(int type) { return type >= kScaleE8M0 ? 8 : (type == kRealF32 ? 32 : 16); }

INLINE float scale_value(int type, uint code) {
  if (type == kScaleE4M3) return e4m3_value(code);
  if (type != kScaleE8M0) return real_value(type, code);
  return code == 255 ? not_a_number() : as_float(code == 0 ? 0x400000 : code << 23);
}

INLINE float load_scale(GLOBAL const uchar* scales, int type, long index) {
  const int bits = scale_bits(type);
  if (bits == 8) return scale_value(type, scales[index]);
  return real_value(type, (uint)load_code(scales, index * bits, bits, 1));
}

INLINE void store_scale(GLOBAL uchar* scales, int type, long index, uint code) {
  store_code(scales, index * scale_bits(type), scale_bits(type), 1, code);
}

// The code of the host's `storable_scale`.
INLINE uint stored_scale(int type, float scale) {
  if (type == kRealF32) return as_uint(scale);
  if (type == kScaleE8M0) return e8m0_code(scale) + (scale_value(type, e8m0_code(scale)) < scale);
  const float magnitude = smaller(fabs(scale), type == kRealF16 ? 65504 : 0x1.FEp127F);
  const uint nearest = rounded_code(type, magnitude);
  const int is_subnormal = nearest >> (type == kRealF16 ? 10 : 7) == 0;
  return (nearest + (is_subnormal && real_value(type, nearest) < magnitude)) |
         as_uint(scale) >> 31 << 15;
}

// Where FP8 keeps the scale of a group, which rows may share.
INLINE long tile_of(const BlockJob* job, long group) {
  if (job->tensor_scale != kNoTensorScale) return 0;
  const long row = quotient(group, &job->groups_in_row);
  return group + (quotient(row, &job->rows_in_tile) - row) * job->groups_in_row.extent;
}
