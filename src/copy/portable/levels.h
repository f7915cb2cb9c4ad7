// What the quantisers on a GPU share. To give the host's bytes, every step follows
// formats/quantize/levels.hpp and formats/quantize/fitting.cpp, down to their sums in four lanes.
// No multiply-add may be fused.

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

INLINE Group group_at(const BlockJob* job, GLOBAL const uchar* values, long index) {
  const Group group = {values + ((job->values_bit + locate(&job->walk, index).target) >> 3),
                       job->value_step, job->real, (int)job->octets_in_group.extent * 8};
  return group;
}

// `extra` holds zero points, a table or a scale for the whole tensor.
typedef struct {
  GLOBAL uchar* codes;
  GLOBAL uchar* scales;
  GLOBAL uchar* extra;
} Parts;

INLINE Parts parts_of(const BlockJob* job, GLOBAL uchar* codes, GLOBAL uchar* scales,
                      GLOBAL uchar* extra) {
  const Parts parts = {codes + job->part_offsets[0], scales + job->part_offsets[1],
                       extra + job->part_offsets[2]};
  return parts;
}

INLINE float inverse_of(float scale) {
  return (as_uint(scale) & 0x7FC00000) != 0 ? divide(1, scale) : 0;
}
INLINE float sum_of(const float* lanes) { return (lanes[0] + lanes[2]) + (lanes[1] + lanes[3]); }

typedef struct {
  float lowest;
  float highest;
} Bounds;

typedef struct {
  float scale;
  float minimum;
} Affine;

enum { kWholeLevels, kTableLevels, kE2m1Levels };

typedef struct {
  int kind;
  float lowest;
  float highest;
} Levels;

// A float of this size has no bits below the units.
INLINE float rounder(void) { return 0x1.8p23F; }
INLINE float clamped(float x, Levels levels) {
  return smaller(larger(x, levels.lowest), levels.highest);
}
INLINE float nearest_whole(Levels levels, float x) {
  return clamped(x, levels) + rounder() - rounder();
}

// E2M1 takes a magnitude.
INLINE float nearest_level(const BlockJob* job, Levels levels, float x) {
  if (levels.kind == kWholeLevels) return nearest_whole(levels, x);
  if (levels.kind == kE2m1Levels) {
    x = smaller(x, 6);
    const float octave = larger(as_float(as_uint(x) & 0x7F800000), 1);
    return x + octave * 0x1p22F - octave * 0x1p22F;
  }
  float level = levels.lowest;
  UNROLL
  for (int i = 0; i < 15; ++i) level += x >= job->midpoints[i] ? job->steps[i] : 0;
  return level;
}

INLINE uint code_at(const BlockJob* job, Group group, int index, Levels levels, float minimum,
                    float inverse) {
  const float x = (value_at(group, index) + minimum) * inverse;
  if (levels.kind == kWholeLevels) {
    return as_uint(clamped(x, levels) + (rounder() - levels.lowest)) & 0xFF;
  }
  if (levels.kind == kE2m1Levels) {
    const float level = nearest_level(job, levels, fabs(x));
    return (uint)smaller(smaller(2 * level, level + 2), level * 0.5F + 4) |
           (x < 0 && level > 0 ? 8 : 0);
  }
  uint passed = 0;
  UNROLL
  for (int i = 0; i < 15; ++i) passed += x >= job->midpoints[i];
  return passed;
}

// The bounds are NaN if a value is beyond `limit`, or NaN itself.
INLINE Bounds bounds_of(Group group, float limit) {
  float low[4];
  float high[4];
  int is_within = 1;
  ROLLED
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
  if (!is_within) bounds.lowest = bounds.highest = not_a_number();
  return bounds;
}

// Whether the bounds are NaN, which it reports.
INLINE int is_refused(Bounds bounds, GLOBAL uint* findings) {
  if (bounds.lowest <= bounds.highest) return 0;
  raise_atomically(findings + kRefusal, 1);
  return 1;
}

INLINE float extreme_of(Bounds bounds) {
  return copysign(larger(bounds.highest, -bounds.lowest), bounds.highest + bounds.lowest);
}

INLINE float stretch_of(const BlockJob* job, int trial) {
  return job->first_stretch + divide((job->last_stretch - job->first_stretch) * (float)trial,
                                     (float)(job->trials > 1 ? job->trials - 1 : 1));
}

// What a least-squares fit of levels to values sums, in four lanes.
typedef struct {
  float products[4];
  float squares[4];
} Moments;

// `weighted` is the level times the value's weight in the fit.
INLINE void add_moments(Moments* sums, int lane, float x, float level, float weighted) {
  sums->products[lane] += weighted * x;
  sums->squares[lane] += weighted * level;
}

INLINE float refine_scale(const BlockJob* job, Group group, Levels levels, float guess) {
  const float inverse = inverse_of(guess);
  float best = 1;
  float best_gain = 0;
  ROLLED
  for (int trial = 0; trial < job->trials; ++trial) {
    const float stretch = stretch_of(job, trial);
    Moments sums = {{0, 0, 0, 0}, {0, 0, 0, 0}};
    ROLLED
    for (int i = 0; i < group.count; i += 4) {
      UNROLL
      for (int lane = 0; lane < 4; ++lane) {
        const float x = value_at(group, i + lane) * inverse;
        const float level = nearest_level(job, levels, x * stretch);
        add_moments(&sums, lane, x, level, fabs(x) * level);
      }
    }
    const float products = sum_of(sums.products);
    const float squares = sum_of(sums.squares);
    if (squares == 0) continue;
    const float scale = divide(products, squares);
    if (scale * products > best_gain) {
      best_gain = scale * products;
      best = scale;
    }
  }
  return guess * best;
}
