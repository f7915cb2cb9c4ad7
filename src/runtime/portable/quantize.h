// Quantising on a GPU, a group of values to a thread. To give the host's bytes, every step follows
// formats/levels.hpp and formats/fitting.cpp, down to their sums in four lanes. No multiply-add may
// be fused.

typedef struct {
  GLOBAL const uchar* first;
  long step;
  int real;
  int count;
} Group;

INLINE float value_at(Group group, int index) {
  const int bits = group.real == kRealF32 ? 32 : 16;
  return real_value(group.real, (uint)load_code(group.first, index * group.step, bits, 1));
}

// Correctly rounded, which OpenCL's own need not be. For finite numbers and a divisor that is not
// 0.
INLINE float divide(float dividend, float divisor) {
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

INLINE float inverse_of(float scale) {
  return (as_uint(scale) & 0x7FC00000) != 0 ? divide(1, scale) : 0;
}
INLINE float smaller(float a, float b) { return a < b ? a : b; }
INLINE float larger(float a, float b) { return a > b ? a : b; }
INLINE float sum_of(const float* lanes) { return (lanes[0] + lanes[2]) + (lanes[1] + lanes[3]); }

typedef struct {
  float lowest;
  float highest;
} Bounds;

// A float of this size has no bits below the units.
INLINE float rounder(void) { return 0x1.8p23F; }
INLINE float clamped(float x, Bounds levels) {
  return smaller(larger(x, levels.lowest), levels.highest);
}

// The bounds are NaN if a value is beyond `limit`, or NaN itself.
INLINE Bounds bounds_of(Group group, float limit) {
  float low[4];
  float high[4];
  int is_within = 1;
  for (int i = 0; i < group.count; i += 8) {
    UNROLL
    for (int lane = 0; lane < 4; ++lane) {
      const float a = value_at(group, i + lane);
      const float b = value_at(group, i + lane + 4);
      is_within &= fabs(a) <= limit && fabs(b) <= limit;
      low[lane] = i == 0 ? smaller(a, b) : smaller(low[lane], smaller(a, b));
      high[lane] = i == 0 ? larger(a, b) : larger(high[lane], larger(a, b));
    }
  }
  Bounds bounds = {smaller(smaller(low[0], low[2]), smaller(low[1], low[3])),
                   larger(larger(high[0], high[2]), larger(high[1], high[3]))};
  if (!is_within) bounds.lowest = bounds.highest = as_float(0x7FC00000U);
  return bounds;
}

INLINE float refine_scale(const BlockJob* job, Group group, Bounds levels, float guess) {
  const float inverse = inverse_of(guess);
  float best = 1;
  float best_gain = 0;
  for (int trial = 0; trial < job->trials; ++trial) {
    const float stretch =
        job->first_stretch + divide((job->last_stretch - job->first_stretch) * (float)trial,
                                    (float)(job->trials > 1 ? job->trials - 1 : 1));
    float products[4] = {0, 0, 0, 0};
    float squares[4] = {0, 0, 0, 0};
    for (int i = 0; i < group.count; i += 4) {
      UNROLL
      for (int lane = 0; lane < 4; ++lane) {
        const float x = value_at(group, i + lane) * inverse;
        const float level = clamped(x * stretch, levels) + rounder() - rounder();
        const float weighted = fabs(x) * level;
        products[lane] += weighted * x;
        squares[lane] += weighted * level;
      }
    }
    if (sum_of(squares) == 0) continue;
    const float scale = divide(sum_of(products), sum_of(squares));
    if (scale * sum_of(products) > best_gain) {
      best_gain = scale * sum_of(products);
      best = scale;
    }
  }
  return guess * best;
}

// As `round_scale<half_t>`.
INLINE uint stored_scale(float scale) {
  const float magnitude = smaller(fabs(scale), 65504);
  const uint nearest = half_code(magnitude);
  return (nearest + (nearest >> 10 == 0 && half_value(nearest) < magnitude)) |
         as_uint(scale) >> 31 << 15;
}

INLINE uint code_at(Group group, int index, Bounds levels, float minimum, float inverse) {
  const float x = (value_at(group, index) + minimum) * inverse;
  return as_uint(clamped(x, levels) + (rounder() - levels.lowest)) & 0xFF;
}

INLINE void write_small_block(GLOBAL uchar* block, SmallBlock layout, Group group, Bounds levels,
                              float minimum, float inverse) {
  uint high_bits = 0;
  for (int i = 0; i < 16; ++i) {
    const uint first = code_at(group, i, levels, minimum, inverse);
    const uint second = code_at(group, i + 16, levels, minimum, inverse);
    if (layout.bits == 8) {
      block[2 + i] = (uchar)(first - 127);
      block[18 + i] = (uchar)(second - 127);
    } else {
      block[layout.bytes - 16 + i] = (uchar)((first & 15) | second << 4);
      high_bits |= (first >> 4 | second >> 4 << 16) << i;
    }
  }
  if (layout.bits == 5) store_code(block + layout.bytes - 20, 0, 32, 0, high_bits);
}

// Sets `*refusal` if a value is out of the format's range.
INLINE void quantize_group(const BlockJob* job, GLOBAL const uchar* values, GLOBAL uchar* codes,
                           GLOBAL uchar* scales, GLOBAL uchar* refusal, long index) {
  const Group group = {values + ((job->values_bit + locate(&job->walk, index).target) >> 3),
                       job->value_step, job->real, (int)job->octets_in_group.extent * 8};
  const Bounds bounds = bounds_of(group, job->limit);
  if (!(bounds.lowest <= bounds.highest)) {
    *refusal = 1;
    return;
  }
  const SmallBlock layout = small_block(job->format);
  const int bits = job->format == kIntegers ? job->bits : layout.bits;
  const float middle = (float)(1 << (bits - 1));
  Bounds levels = {job->format == kQ80 ? 1 - middle : -middle, middle - 1};
  float span = copysign(larger(bounds.highest, -bounds.lowest), bounds.highest + bounds.lowest);
  if (layout.has_lowest) {
    levels.lowest = 0;
    levels.highest = 2 * middle - 1;
    span = bounds.highest - bounds.lowest;
  }
  const float guess = divide(span, layout.has_lowest ? levels.highest : levels.lowest);
  const uint scale = stored_scale(refine_scale(job, group, levels, guess));
  const float inverse = inverse_of(half_value(scale));

  codes += job->part_offsets[0];
  if (job->format == kIntegers) {
    ((GLOBAL ushort*)(scales + job->part_offsets[1]))[index] = (ushort)scale;
    GLOBAL uint* words = (GLOBAL uint*)codes + index * (group.count / 32 * bits);
    ulong pending = 0;
    int filled = 0;
    for (int i = 0; i < group.count; ++i) {
      pending |= (ulong)code_at(group, i, levels, 0, inverse) << filled;
      filled += bits;
      if (filled < 32) continue;
      *words++ = (uint)pending;
      pending >>= 32;
      filled -= 32;
    }
  } else {
    GLOBAL uchar* block = codes + index * layout.bytes;
    const uint lowest = half_code(bounds.lowest);
    ((GLOBAL ushort*)block)[0] = (ushort)scale;
    if (layout.has_lowest) ((GLOBAL ushort*)block)[1] = (ushort)lowest;
    write_small_block(block, layout, group, levels, layout.has_lowest ? -half_value(lowest) : 0,
                      inverse);
  }
}
