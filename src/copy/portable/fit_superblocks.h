// The quantisers of the K-quants and IQ4_XS, a superblock of 256 values to a thread. They follow
// formats/ggml/encode.cpp.

#if HAS_DOUBLES

INLINE void clear_bytes(GLOBAL uchar* bytes, int count) {
  ROLLED
  for (int i = 0; i < count; ++i) bytes[i] = 0;
}

// Into bytes that were cleared. A plane of no bits takes nothing.
INLINE void put_field(GLOBAL uchar* block, Plane plane, uint index, uint code) {
  if (plane.bits == 0) return;
  const uint in_run = plane.run * 8 / plane.bits;
  block[plane.offset + index / in_run * plane.run + index % plane.run] |=
      (uchar)((code & ((1U << plane.bits) - 1)) << index % in_run / plane.run * plane.bits);
}

INLINE Group subgroup(const BlockJob* job, Group whole, int index) {
  const int count = job->superblock.group;
  const Group group = {whole.first + (index * count * whole.step >> 3), whole.step, whole.real,
                       count};
  return group;
}

INLINE Affine fit_affine(const BlockJob* job, Group group, Bounds bounds, Levels levels) {
  const float minimum = larger(0, -bounds.lowest);
  const float step = divide(bounds.highest + minimum, levels.highest);
  const float inverse = inverse_of(step);
  const float count = (float)group.count;
  Affine best = {step, minimum};
  float best_gain = 0;
  ROLLED
  for (int trial = 0; trial < job->trials; ++trial) {
    float slope = divide(1, stretch_of(job, trial));
    float offset = levels.highest * (1 - slope) * 0.5F;
    ROLLED
    for (int turn = 0; turn < 2 && slope > 0; ++turn) {
      const float stretch = divide(1, slope);
      float xs[4] = {0, 0, 0, 0};
      float picked[4] = {0, 0, 0, 0};
      Moments sums = {{0, 0, 0, 0}, {0, 0, 0, 0}};
      ROLLED
      for (int i = 0; i < group.count; i += 4) {
        UNROLL
        for (int lane = 0; lane < 4; ++lane) {
          const float x = (value_at(group, i + lane) + minimum) * inverse;
          const float level = nearest_whole(levels, (x - offset) * stretch);
          xs[lane] += x;
          picked[lane] += level;
          add_moments(&sums, lane, x, level, level);
        }
      }
      const float products = sum_of(sums.products);
      const float squares = sum_of(sums.squares);
      const float determinant = count * squares - sum_of(picked) * sum_of(picked);
      if (determinant <= 0) break;
      offset = divide(squares * sum_of(xs) - sum_of(picked) * products, determinant);
      offset = smaller(minimum * inverse, offset);
      const float explained = products - offset * sum_of(picked);
      slope = divide(explained, squares);
      const float gain = slope * explained + offset * (2 * sum_of(xs) - count * offset);
      if (gain > best_gain) {
        best_gain = gain;
        best.scale = slope * step;
        best.minimum = minimum - offset * step;
      }
    }
  }
  return best;
}

// A group's scale and minimum, in units of the superblock's.
typedef struct {
  int scale;
  int minimum;
} Terms;

INLINE int term_below(const BlockJob* job, float ideal, float step) {
  if (step == 0) return 0;
  return (int)smaller(larger(divide(ideal, step), 0), (float)(job->superblock.highest_term - 1));
}

// The terms that are tried for a group, in the host's order.
INLINE Terms candidate(const BlockJob* job, Affine ideal, Affine unit, int index) {
  const Superblock* layout = &job->superblock;
  Terms terms = {0, 0};
  if (layout->has_minimums) {
    terms.scale = term_below(job, ideal.scale, unit.scale) + index / 2;
    const float shift = (unit.scale * (float)terms.scale - ideal.scale) * layout->highest * 0.5F;
    terms.minimum = term_below(job, ideal.minimum + shift, unit.minimum) + index % 2;
  } else {
    const float ratio = unit.scale == 0 ? 0 : divide(ideal.scale, unit.scale);
    const int size = (int)floor(fabs(ratio) + 0.5F) - layout->smaller_terms + index;
    terms.scale = min(max(ratio < 0 ? -size : size, layout->lowest_term), layout->highest_term);
  }
  return terms;
}

INLINE Affine affine_of(Affine unit, Terms terms) {
  const Affine affine = {unit.scale * (float)terms.scale, unit.minimum * (float)terms.minimum};
  return affine;
}

INLINE void write_terms(GLOBAL uchar* block, int format, int group, Terms terms) {
  if (format == kQ2K) {
    block[group] = (uchar)(terms.scale | terms.minimum << 4);
  } else if (format == kQ6K) {
    block[192 + group] = (uchar)terms.scale;
  } else if (format == kQ3K || format == kIq4Xs) {
    const Plane low = {format == kQ3K ? 96 : 4, 4, format == kQ3K ? 8 : 1};
    const Plane high = {format == kQ3K ? 104 : 2, 2, format == kQ3K ? 4 : 1};
    put_field(block, low, group, terms.scale + 32);
    put_field(block, high, group, (terms.scale + 32) >> 4);
  } else if (group < 4) {
    block[4 + group] = (uchar)terms.scale;
    block[8 + group] = (uchar)terms.minimum;
  } else {
    block[group] |= (uchar)(terms.scale / 16 * 64);
    block[4 + group] |= (uchar)(terms.minimum / 16 * 64);
    block[8 + group] = (uchar)(terms.scale % 16 + terms.minimum % 16 * 16);
  }
}

// Returns the superblock's scale and minimum, as they are stored.
INLINE Affine write_unit(const Superblock* layout, GLOBAL uchar* block, const Affine* ideals) {
  Bounds scales = {ideals[0].scale, ideals[0].scale};
  Affine largest = {0, 0};
  ROLLED
  for (int i = 0; i < 256 / layout->group; ++i) {
    scales.lowest = smaller(scales.lowest, ideals[i].scale);
    scales.highest = larger(scales.highest, ideals[i].scale);
    largest.scale = larger(ideals[i].scale, largest.scale);
    largest.minimum = larger(ideals[i].minimum, largest.minimum);
  }
  const float term = (float)(layout->has_minimums ? layout->highest_term : layout->lowest_term);
  const uint scale = stored_scale(
      kRealF16, divide(layout->has_minimums ? largest.scale : extreme_of(scales), term));
  const uint minimum =
      layout->has_minimums ? stored_scale(kRealF16, divide(largest.minimum, term)) : 0;
  store_scale(block + layout->scale_offset, kRealF16, 0, scale);
  if (layout->has_minimums) store_scale(block + layout->scale_offset, kRealF16, 1, minimum);
  const Affine unit = {half_value(scale), half_value(minimum)};
  return unit;
}

INLINE void fit_superblock(const BlockJob* job, GLOBAL const uchar* values, Parts parts,
                           GLOBAL uint* findings, long index) {
  const Superblock* layout = &job->superblock;
  const Levels levels = {job->format == kIq4Xs ? kTableLevels : kWholeLevels, layout->lowest,
                         layout->highest};
  const Group whole = group_at(job, values, index);
  Affine ideals[16];
  ROLLED
  for (int i = 0; i < 256 / layout->group; ++i) {
    const Group group = subgroup(job, whole, i);
    const Bounds bounds = bounds_of(group, job->limit);
    if (is_refused(bounds, findings)) return;
    if (layout->has_minimums) {
      ideals[i] = fit_affine(job, group, bounds, levels);
    } else {
      ideals[i].scale = refine_scale(job, group, levels, divide(extreme_of(bounds), levels.lowest));
      ideals[i].minimum = 0;
    }
  }

  GLOBAL uchar* block = parts.codes + index * layout->bytes;
  clear_bytes(block, layout->bytes);
  const Affine unit = write_unit(layout, block, ideals);
  ROLLED
  for (int i = 0; i < 256 / layout->group; ++i) {
    const Group group = subgroup(job, whole, i);
    Terms best = {0, 0};
    double least_error = no_error_yet();
    ROLLED
    for (int trial = 0; trial < layout->candidates; ++trial) {
      const Terms terms = candidate(job, ideals[i], unit, trial);
      const double error =
          squared_error(job, group, levels, affine_of(unit, terms), layout->has_minimums);
      if (error < least_error) {
        least_error = error;
        best = terms;
      }
    }
    write_terms(block, job->format, i, best);
    const Affine affine = affine_of(unit, best);
    const float inverse = inverse_of(affine.scale);
    ROLLED
    for (int j = 0; j < group.count; ++j) {
      const uint code = code_at(job, group, j, levels, affine.minimum, inverse);
      put_field(block, layout->low, i * group.count + j, code);
      put_field(block, layout->high, i * group.count + j, code >> layout->low.bits);
    }
  }
}

#endif
