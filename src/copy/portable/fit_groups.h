// The quantisers that compare errors, a group of values to a thread. The host compares them in
// `double`, so these need it too. They follow formats/quantize/fitting.cpp and each format's
// `encode`.

#if HAS_DOUBLES

INLINE double no_error_yet(void) { return (double)as_float(0x7F800000U); }

// E2M1 is judged by magnitudes.
INLINE double squared_error(const BlockJob* job, Group group, Levels levels, Affine affine,
                            int is_even) {
  const float inverse = inverse_of(affine.scale);
  if (inverse == 0) {
    double total = 0;
    ROLLED
    for (int i = 0; i < group.count; ++i) {
      const double miss = fabs((double)value_at(group, i) + (double)affine.minimum);
      total += miss * miss * (is_even ? 1 : miss);
    }
    return total;
  }
  float totals[4] = {0, 0, 0, 0};
  ROLLED
  for (int i = 0; i < group.count; i += 4) {
    UNROLL
    for (int lane = 0; lane < 4; ++lane) {
      float x = (value_at(group, i + lane) + affine.minimum) * inverse;
      if (levels.kind == kE2m1Levels) x = fabs(x);
      const float miss = x - nearest_level(job, levels, x);
      totals[lane] += is_even ? miss * miss : miss * miss * fabs(x);
    }
  }
  return (double)sum_of(totals) * affine.scale * affine.scale * (is_even ? 1 : fabs(affine.scale));
}

INLINE void fit_zero_point(const BlockJob* job, Group group, Bounds bounds, Parts parts,
                           long index) {
  const float top = (float)((1 << job->bits) - 1);
  const float lowest = smaller(0, bounds.lowest);
  const float guess = divide(larger(0, bounds.highest) - lowest, top);
  const float below = guess == 0 ? 0 : smaller(top - 1, floor(divide(-lowest, guess)));
  uint best_scale = 0;
  float best_zero = 0;
  double least_error = no_error_yet();
  ROLLED
  for (int above = 0; above < 2 && guess != 0; ++above) {
    const float zero = below + (float)above;
    const Levels levels = {kWholeLevels, -zero, top - zero};
    const uint scale = stored_scale(job->scale_type, refine_scale(job, group, levels, guess));
    const Affine affine = {real_value(job->scale_type, scale), 0};
    const double error = squared_error(job, group, levels, affine, 0);
    if (error < least_error) {
      least_error = error;
      best_scale = scale;
      best_zero = zero;
    }
  }
  const Levels levels = {kWholeLevels, -best_zero, top - best_zero};
  write_integers(job, group, levels, best_scale, parts, index);

  // The rows that share a word belong to other threads. The host has cleared it.
  const long groups = job->groups_in_row.extent;
  const long row = quotient(index, &job->groups_in_row);
  GLOBAL uint* word = (GLOBAL uint*)parts.extra + ((row * job->bits >> 5) - row) * groups + index;
  const int shift = (int)(row & 31) * job->bits & 31;
  or_atomically(word, (uint)best_zero << shift);
  if (shift + job->bits > 32) or_atomically(word + groups, (uint)best_zero >> (32 - shift));
}

// Sixteen codes or more, two to a byte: neighbours, or the two halves of the group.
INLINE void write_nibbles(const BlockJob* job, GLOBAL uchar* bytes, Group group, Levels levels,
                          float scale) {
  const float inverse = inverse_of(scale);
  const int are_halves = job->format <= kNvfp4;
  ROLLED
  for (int i = 0; i < group.count / 2; ++i) {
    const int low = are_halves ? i : 2 * i + (job->format == kNf4);
    const int high = are_halves ? i + group.count / 2 : low ^ 1;
    bytes[i] = (uchar)(code_at(job, group, low, levels, 0, inverse) |
                       code_at(job, group, high, levels, 0, inverse) << 4);
  }
}

// IQ4_NL and NF4.
INLINE void fit_table(const BlockJob* job, Group group, Bounds bounds, Parts parts, long index) {
  const Levels levels = {kTableLevels, job->table[0], job->table[15]};
  const float extreme = extreme_of(bounds);
  const int is_nf4 = job->format == kNf4;
  float scale =
      refine_scale(job, group, levels, is_nf4 ? fabs(extreme) : divide(extreme, levels.lowest));
  GLOBAL uchar* bytes = parts.codes + index * (is_nf4 ? group.count / 2 : 18);
  if (is_nf4) {
    store_scale(parts.scales, kRealF32, index, as_uint(scale));
    UNROLL
    for (int i = 0; i < 16; ++i) {
      if (index == 0) store_scale(parts.extra, kRealF32, i, as_uint(job->table[i]));
    }
  } else {
    const uint code = fabs(extreme) < 0x1p-24F ? 0 : stored_scale(kRealF16, scale);
    store_scale(bytes, kRealF16, 0, code);
    scale = half_value(code);
    bytes += 2;
  }
  write_nibbles(job, bytes, group, levels, scale);
}

INLINE void fit_e2m1(const BlockJob* job, Group group, Bounds bounds, float largest, Parts parts,
                     long index) {
  float tensor_scale = 1;
  if (job->tensor_scale != kNoTensorScale) {
    tensor_scale = larger(0x1p-112F, divide(largest, 6 * 448));
    const float stored = job->tensor_scale == kDivides ? divide(1, tensor_scale) : tensor_scale;
    if (index == 0) store_scale(parts.extra, kRealF32, 0, as_uint(stored));
  }
  const Levels levels = {kE2m1Levels, -6, 6};
  const int is_mx = job->scale_type == kScaleE8M0;
  const float ideal = divide(divide(fabs(extreme_of(bounds)), 6), tensor_scale);
  const int nearest = (int)(is_mx ? e8m0_code(ideal) : fp8_code(0, ideal));
  const int last = is_mx ? min(nearest + 1, 254) : min(nearest + 5, 0x7E);
  int best = nearest;
  double least_error = no_error_yet();
  ROLLED
  for (int code = is_mx ? nearest : max(nearest - 1, 0); code <= last; ++code) {
    const Affine affine = {scale_value(job->scale_type, code) * tensor_scale, 0};
    const double error = squared_error(job, group, levels, affine, 1);
    if (error < least_error) {
      least_error = error;
      best = code;
    }
  }

  GLOBAL uchar* scale = parts.scales + index;
  GLOBAL uchar* bytes = parts.codes + index * (group.count / 2);
  if (job->format == kMxfp4) {
    scale = parts.codes + index * 17;
    bytes = scale + 1;
  } else if (job->format == kNvfp4) {
    scale = parts.codes + (index >> 2) * 36 + (index & 3);
    bytes = parts.codes + (index >> 2) * 36 + 4 + (index & 3) * 8;
  }
  *scale = (uchar)best;
  write_nibbles(job, bytes, group, levels, scale_value(job->scale_type, best) * tensor_scale);
}

INLINE void fit_group(const BlockJob* job, GLOBAL const uchar* values, Parts parts,
                      GLOBAL uint* findings, long index) {
  const Group group = group_at(job, values, index);
  const Bounds bounds = bounds_of(group, job->limit);
  if (is_refused(bounds, findings)) return;
  if (job->format == kIntegers) {
    fit_zero_point(job, group, bounds, parts, index);
  } else if (job->format == kIq4Nl || job->format == kNf4) {
    fit_table(job, group, bounds, parts, index);
  } else {
    fit_e2m1(job, group, bounds, as_float(findings[kLargest]), parts, index);
  }
}

#endif
