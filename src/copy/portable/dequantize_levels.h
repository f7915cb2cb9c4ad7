// Dequantising the formats whose codes are not integers: IQ4, FP4, NF4 and FP8. Each value is one
// product, of a scale and the level that its code stands for.

// As `kIq4Levels`, a signed byte each.
INLINE float iq4_value(uint code) {
  const ulong levels = code < 8 ? 0xF6EADDCFBFAD9881UL : 0x7159453526190D01UL;
  return (float)((int)((levels >> code % 8 * 8 & 0xFF) ^ 128) - 128);
}

// Of a format whose codes lie in blocks, with their scales.
INLINE Octet read_level_block(GLOBAL const uchar* blocks, long index, int format) {
  Octet octet = {0, 8, 0, 0, 0};
  if (format == kIq4Nl) {
    GLOBAL const uchar* block = blocks + (index >> 2) * 18;
    octet.codes = plane_octet(block + 2, (uint)(index & 3) * 8, 4, 16);
    octet.scale = half_at(block);
  } else if (format == kIq4Xs) {
    GLOBAL const uchar* block = blocks + (index >> 5) * 136;
    const uint group = (uint)(index & 31) / 4;
    const int low = block[4 + group / 2] >> group % 2 * 4 & 15;
    const int high = block[2 + group / 4] >> group % 4 * 2 & 3;
    octet.codes = plane_octet(block + 8, (uint)(index & 31) * 8, 4, 16);
    octet.scale = half_at(block) * (float)(low + 16 * high - 32);
  } else if (format == kMxfp4) {
    GLOBAL const uchar* block = blocks + (index >> 2) * 17;
    octet.codes =
        load_fields(block + 1 + (index & 1) * 8, 8, 1) >> (index & 2) * 2 & 0x0F0F0F0F0F0F0F0FUL;
    octet.scale = scale_value(kScaleE8M0, block[0]);
  } else {
    GLOBAL const uchar* block = blocks + (index >> 3) * 36;
    const uint scale = block[(index & 7) / 2];
    octet.codes = plane_octet(block + 4, (uint)(index & 7) * 8, 4, 8);
    octet.scale = scale == 0x7F ? 0 : e4m3_value(scale & 0x7F);
  }
  return octet;
}

// Of a format with scales apart. `extra` is NF4's table, or the one scale above NVFP4's.
INLINE Octet read_level_arrays(const BlockJob* job, GLOBAL const uchar* codes,
                               GLOBAL const uchar* scales, GLOBAL const float* extra, long index) {
  const long group = quotient(index, &job->octets_in_group);
  if (job->format == kFp8) {
    const Octet bytes = {((GLOBAL const ulong*)codes)[index], 8, 0,
                         load_scale(scales, job->scale_type, tile_of(job, group)), 0};
    return bytes;
  }
  Octet octet = {((GLOBAL const uint*)codes)[index], 4, 0,
                 load_scale(scales, job->scale_type, group), 0};
  if (job->format == kNf4) {
    octet.codes = (octet.codes >> 4 & 0x0F0F0F0F) | (octet.codes & 0x0F0F0F0F) << 4;
  }
  if (job->tensor_scale == kMultiplies) octet.scale *= *extra;
  if (job->tensor_scale == kDivides) octet.scale = divide(octet.scale, *extra);
  return octet;
}

INLINE float level_value(const BlockJob* job, GLOBAL const float* table, uint code) {
  if (job->format == kNf4) return table[code];
  if (job->format == kFp8) return job->is_e5m2 ? half_value(code << 8) : e4m3_value(code);
  return job->format <= kIq4Xs ? iq4_value(code) : e2m1_value(code);
}

INLINE void dequantize_levels(const BlockJob* job, GLOBAL uchar* values, GLOBAL const uchar* codes,
                              GLOBAL const uchar* scales, GLOBAL const uchar* extra, long index) {
  GLOBAL const float* floats = (GLOBAL const float*)(extra + job->part_offsets[2]);
  codes += job->part_offsets[0];
  const Octet octet =
      job->format <= kNvfp4
          ? read_level_block(codes, index, job->format)
          : read_level_arrays(job, codes, scales + job->part_offsets[1], floats, index);
  uint results[8];
  UNROLL
  for (int i = 0; i < 8; ++i) {
    const float level = level_value(job, floats, field_of(octet.codes, octet.bits, i));
    results[i] = limited_code(job->real, job->limit, octet.scale * level);
  }
  store_values(job, values + ((job->values_bit + locate(&job->walk, index).target) >> 3), results,
               job->real);
}
