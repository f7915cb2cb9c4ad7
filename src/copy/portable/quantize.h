// The quantisers that need no `double`, a group of values to a thread: ggml's small blocks,
// integers without zero points, and FP8.

INLINE void write_small_block(const BlockJob* job, GLOBAL uchar* block, SmallBlock layout,
                              Group group, Levels levels, float minimum, float inverse) {
  uint high_bits = 0;
  for (int i = 0; i < 16; ++i) {
    const uint first = code_at(job, group, i, levels, minimum, inverse);
    const uint second = code_at(job, group, i + 16, levels, minimum, inverse);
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

INLINE void write_integers(const BlockJob* job, Group group, Levels levels, uint scale, Parts parts,
                           long index) {
  store_scale(parts.scales, job->scale_type, index, scale);
  const float inverse = inverse_of(real_value(job->scale_type, scale));
  GLOBAL uint* words = (GLOBAL uint*)parts.codes + index * (group.count / 32 * job->bits);
  ulong pending = 0;
  int filled = 0;
  ROLLED
  for (int i = 0; i < group.count; ++i) {
    pending |= (ulong)code_at(job, group, i, levels, 0, inverse) << filled;
    filled += job->bits;
    if (filled < 32) continue;
    *words++ = (uint)pending;
    pending >>= 32;
    filled -= 32;
  }
}

INLINE void quantize_integers(const BlockJob* job, Group group, Bounds bounds, Parts parts,
                              long index) {
  const SmallBlock layout = small_block(job->format);
  const int bits = job->format == kIntegers ? job->bits : layout.bits;
  const float middle = (float)(1 << (bits - 1));
  Levels levels = {kWholeLevels, job->format == kQ80 ? 1 - middle : -middle, middle - 1};
  float span = extreme_of(bounds);
  if (layout.has_lowest) {
    levels.lowest = 0;
    levels.highest = 2 * middle - 1;
    span = bounds.highest - bounds.lowest;
  }
  const float guess = divide(span, layout.has_lowest ? levels.highest : levels.lowest);
  const uint scale = stored_scale(job->scale_type, refine_scale(job, group, levels, guess));
  if (job->format == kIntegers) {
    write_integers(job, group, levels, scale, parts, index);
    return;
  }
  GLOBAL uchar* block = parts.codes + index * layout.bytes;
  const uint lowest = half_code(bounds.lowest);
  store_scale(block, kRealF16, 0, scale);
  if (layout.has_lowest) store_scale(block, kRealF16, 1, lowest);
  write_small_block(job, block, layout, group, levels, layout.has_lowest ? -half_value(lowest) : 0,
                    inverse_of(half_value(scale)));
}

// The thread of a tile's top row takes all of it. `largest` is that of the first group.
INLINE void quantize_fp8(const BlockJob* job, GLOBAL const uchar* values, float largest,
                         Parts parts, GLOBAL uint* findings, long index) {
  const long row = quotient(index, &job->groups_in_row);
  if (quotient(row, &job->rows_in_tile) * job->rows_in_tile.extent != row) return;
  const long step = job->groups_in_row.extent;
  const long end = min(index + job->rows_in_tile.extent * step, job->walk.count);
  if (job->tensor_scale != kNoTensorScale) largest = as_float(findings[kLargest]);
  ROLLED
  for (long i = index + step; i < end; i += step) {
    largest = larger(fabs(extreme_of(bounds_of(group_at(job, values, i), job->limit))), largest);
  }
  const float ideal = larger(0x1p-126F, divide(largest, job->is_e5m2 ? 57344 : 448));
  const uint code = stored_scale(job->scale_type, ideal);
  const float scale = scale_value(job->scale_type, code);
  if (job->tensor_scale == kNoTensorScale || index == 0) {
    store_scale(parts.scales, job->scale_type, tile_of(job, index), code);
  }
  ROLLED
  for (long i = index; i < end; i += step) {
    const Group group = group_at(job, values, i);
    GLOBAL uchar* codes = parts.codes + i * group.count;
    ROLLED
    for (int j = 0; j < group.count; ++j) {
      codes[j] = (uchar)fp8_code(job->is_e5m2, divide(value_at(group, j), scale));
    }
  }
}

INLINE void quantize_group(const BlockJob* job, GLOBAL const uchar* values, Parts parts,
                           GLOBAL uint* findings, long index) {
  const Group group = group_at(job, values, index);
  const Bounds bounds = bounds_of(group, job->limit);
  if (is_refused(bounds, findings)) return;
  const float largest = fabs(extreme_of(bounds));
  if (job->finds_largest) {
    raise_atomically(findings + kLargest, as_uint(largest));
  } else if (job->format == kFp8) {
    quantize_fp8(job, values, largest, parts, findings, index);
  } else {
    quantize_integers(job, group, bounds, parts, index);
  }
}
