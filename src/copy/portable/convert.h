// The GPU kernel that converts aligned rows, a vec8 of elements at a time. Needs `as_float`,
// `as_uint`, `half_value` and `half_code`, which rounds to nearest even.

INLINE float real_value(int real, uint code) {
  if (real == kRealF16) return half_value(code);
  return as_float(real == kRealBF16 ? code << 16 : code);
}

// The same bits as `convert_element`.
INLINE uint real_code(int real, float value) {
  const uint bits = as_uint(value);
  if ((bits & 0x7FFFFFFF) > 0x7F800000) return real == kRealF32 ? 0x7FFFFFFF : 0x7FFF;
  if (real == kRealF16) return half_code(value);
  return real == kRealBF16 ? (bits + 0x7FFF + (bits >> 16 & 1)) >> 16 : bits;
}

// Eight fields of up to 8 bits. `alignment` is that of the bytes that they fill.
INLINE ulong load_fields(GLOBAL const uchar* bytes, int bits, int alignment) {
  if (bits == 1) return *bytes;
  if (bits == 2 && alignment >= 2) return *(GLOBAL const ushort*)bytes;
  if (bits == 4 && alignment >= 4) return *(GLOBAL const uint*)bytes;
  if (bits == 8 && alignment >= 8) return *(GLOBAL const ulong*)bytes;
  ulong fields = 0;
  UNROLL
  for (int i = 0; i < 8; ++i) {
    if (i < bits) fields |= (ulong)bytes[i] << 8 * i;
  }
  return fields;
}

INLINE uint field_of(ulong fields, int bits, int index) {
  const uint four = (uint)(index < 4 ? fields : fields >> 4 * bits);
  return four >> index % 4 * bits & ((1U << bits) - 1);
}

// Eight codes of 8, 16 or 32 bits, side by side and aligned to their size or to 16 bytes.
INLINE void store_vec8(GLOBAL uchar* target, int bits, const uint* codes) {
  if (bits == 8) {
    const uint2 two = {codes[0] | codes[1] << 8 | codes[2] << 16 | codes[3] << 24,
                       codes[4] | codes[5] << 8 | codes[6] << 16 | codes[7] << 24};
    *(GLOBAL uint2*)target = two;
  } else if (bits == 16) {
    const uint4 four = {codes[0] | codes[1] << 16, codes[2] | codes[3] << 16,
                        codes[4] | codes[5] << 16, codes[6] | codes[7] << 16};
    *(GLOBAL uint4*)target = four;
  } else {
    const uint4 first = {codes[0], codes[1], codes[2], codes[3]};
    const uint4 second = {codes[4], codes[5], codes[6], codes[7]};
    ((GLOBAL uint4*)target)[0] = first;
    ((GLOBAL uint4*)target)[1] = second;
  }
}

INLINE void convert_real_vec8(const ConversionJob* job, GLOBAL uchar* target,
                              GLOBAL const uchar* source) {
  const uint4 first = *(GLOBAL const uint4*)source;
  uint codes[8] = {first.x, first.y, first.z, first.w, 0, 0, 0, 0};
  if (job->from_real == kRealF32) {
    const uint4 second = ((GLOBAL const uint4*)source)[1];
    codes[4] = second.x;
    codes[5] = second.y;
    codes[6] = second.z;
    codes[7] = second.w;
  } else {
    UNROLL
    for (int i = 7; i >= 0; --i) codes[i] = codes[i / 2] >> i % 2 * 16 & 0xFFFF;
  }
  UNROLL
  for (int i = 0; i < 8; ++i) {
    codes[i] = real_code(job->to_real, real_value(job->from_real, codes[i]));
  }
  store_vec8(target, job->to.bits, codes);
}

// A narrow source has few codes, so the group converts each once, into `table`.
INLINE void convert_vec8s(const ConversionJob* job, GLOBAL uchar* target,
                          GLOBAL const uchar* source, LOCAL uint* table, long group, uint thread,
                          uint threads) {
  const int bits = job->from.bits;
  const long first = group * threads * kVec8sOfThread + thread;
  ulong fields[kVec8sOfThread];
  long places[kVec8sOfThread];
  UNROLL
  for (int i = 0; i < kVec8sOfThread; ++i) {
    if (first + i * threads >= job->walk.count) break;
    const Place at = locate(&job->walk, first + i * threads);
    GLOBAL const uchar* from = source + ((job->source_bit + at.source) >> 3);
    places[i] = (job->target_bit + at.target) >> 3;
    if (bits <= 8) {
      fields[i] = load_fields(from, bits, job->source_alignment);
    } else {
      convert_real_vec8(job, target + places[i], from);
    }
  }
  for (uint code = thread; bits <= 8 && code < 1U << bits; code += threads) {
    table[code] = (uint)convert_element(job->from, job->to, code);
  }
  synchronize_group();
  UNROLL
  for (int i = 0; i < kVec8sOfThread; ++i) {
    if (bits > 8 || first + i * threads >= job->walk.count) break;
    uint codes[8];
    UNROLL
    for (int j = 0; j < 8; ++j) codes[j] = table[field_of(fields[i], bits, j)];
    store_vec8(target + places[i], job->to.bits, codes);
  }
}
