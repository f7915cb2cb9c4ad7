// Dequantising on a GPU, straight from a format's own bytes. The layouts and the order of the
// arithmetic are those of `value` in formats/ggml and of `decode_row` in
// formats/safetensors/integers.cpp.

// Eight values: scale * (code - zero) - minimum, with a code in each `bits` of `codes`.
typedef struct {
  ulong codes;
  int bits;
  int zero;
  float scale;
  float minimum;
} Octet;

INLINE float half_at(GLOBAL const uchar* bytes) { return half_value(*(GLOBAL const ushort*)bytes); }

// As `ggml::Plane::octet`, for blocks that start on even addresses.
INLINE ulong plane_octet(GLOBAL const uchar* plane, uint first, uint bits, uint run) {
  const ulong ones = 0x0101010101010101UL;
  if (run == 1) return ((plane[first / 8] * ones & 0x8040201008040201UL) + 0x7F * ones) >> 7 & ones;
  const uint in_run = run * 8 / bits;
  GLOBAL const ushort* pairs = (GLOBAL const ushort*)(plane + first / in_run * run + first % run);
  const uint shift = first % in_run / run * bits;
  const uint mask = ((1U << bits) - 1) * 0x01010101U;
  return ((pairs[0] | (uint)pairs[1] << 16) >> shift & mask) |
         (ulong)((pairs[2] | (uint)pairs[3] << 16) >> shift & mask) << 32;
}

INLINE Octet read_small_block(GLOBAL const uchar* blocks, long index, int format) {
  const SmallBlock layout = small_block(format);
  GLOBAL const uchar* block = blocks + (index >> 2) * layout.bytes;
  const uint first = (uint)(index & 3) * 8;
  Octet octet = {0, 8, layout.has_lowest ? 0 : 1 << (layout.bits - 1), half_at(block), 0};
  if (layout.has_lowest) octet.minimum = -half_at(block + 2);
  if (layout.bits == 8) {
    octet.codes = plane_octet(block + 2, first, 8, 32) ^ 0x8080808080808080UL;
  } else {
    octet.codes = plane_octet(block + layout.bytes - 16, first, 4, 16);
    if (layout.bits == 5) octet.codes |= plane_octet(block + layout.bytes - 20, first, 1, 1) << 4;
  }
  return octet;
}

INLINE Octet read_q2_k(GLOBAL const uchar* blocks, long index) {
  GLOBAL const uchar* block = blocks + (index >> 5) * 84;
  const uint first = (uint)(index & 31) * 8;
  const uint terms = block[first / 16];
  const Octet octet = {plane_octet(block + 16, first, 2, 32), 8, 0,
                       half_at(block + 80) * (float)(terms % 16),
                       half_at(block + 82) * (float)(terms / 16)};
  return octet;
}

INLINE Octet read_q3_k(GLOBAL const uchar* blocks, long index) {
  GLOBAL const uchar* block = blocks + (index >> 5) * 110;
  const uint first = (uint)(index & 31) * 8;
  const uint group = first / 16;
  const int low = block[96 + group % 8] >> group / 8 * 4 & 15;
  const int high = block[104 + group % 4] >> group / 4 * 2 & 3;
  const Octet octet = {
      plane_octet(block + 32, first, 2, 32) | plane_octet(block, first, 1, 32) << 2, 8, 4,
      half_at(block + 108) * (float)(low + 16 * high - 32), 0};
  return octet;
}

// Q4_K and Q5_K.
INLINE Octet read_superblock(GLOBAL const uchar* blocks, long index, int bits) {
  const int bytes = 16 + 32 * bits;
  GLOBAL const uchar* block = blocks + (index >> 5) * bytes;
  const uint first = (uint)(index & 31) * 8;
  GLOBAL const uchar* terms = block + 4 + first / 32 % 4;
  const uint low = terms[0];
  const uint middle = terms[4];
  const uint high = terms[8];
  const uint scale = first < 128 ? low % 64 : high % 16 + low / 64 * 16;
  const uint minimum = first < 128 ? middle % 64 : high / 16 + middle / 64 * 16;
  Octet octet = {plane_octet(block + bytes - 128, first, 4, 32), 8, 0,
                 half_at(block) * (float)scale, half_at(block + 2) * (float)minimum};
  if (bits == 5) octet.codes |= plane_octet(block + 16, first, 1, 32) << 4;
  return octet;
}

INLINE Octet read_q6_k(GLOBAL const uchar* blocks, long index) {
  GLOBAL const uchar* block = blocks + (index >> 5) * 210;
  const uint first = (uint)(index & 31) * 8;
  const int scale = (block[192 + first / 16] ^ 128) - 128;
  const Octet octet = {
      plane_octet(block, first, 4, 64) | plane_octet(block + 128, first, 2, 32) << 4, 8, 32,
      half_at(block + 208) * (float)scale, 0};
  return octet;
}

// The words that hold an octet of integers. Nothing is done with one as it is read, since between
// the branches here that would make each read wait for the one before.
typedef struct {
  uint codes[3];
  uint scale;
  uint zero_point[2];
  int codes_shift;
  int zero_point_shift;
} IntegerWords;

INLINE IntegerWords read_integers(const BlockJob* job, GLOBAL const uchar* codes,
                                  GLOBAL const uchar* scales, GLOBAL const uchar* zero_points,
                                  long index) {
  const int bits = job->bits;
  GLOBAL const uint* first = (GLOBAL const uint*)codes + (index * bits >> 2);
  IntegerWords words = {
      {first[0], 0, 0}, 0, {1U << (bits - 1), 0}, ((int)(index & 3) * bits & 3) * 8, 0};
  if (words.codes_shift + 8 * bits > 32) words.codes[1] = first[1];
  if (words.codes_shift + 8 * bits > 64) words.codes[2] = first[2];

  const long group =
      job->group_shift >= 0 ? index >> job->group_shift : quotient(index, &job->octets_in_group);
  if (job->scale_type == kRealF32) {
    words.scale = ((GLOBAL const uint*)scales)[group];
  } else {
    words.scale = ((GLOBAL const ushort*)scales)[group];
  }
  if (job->has_zero_points) {
    // Packed down the rows, with a word for each group side by side.
    const long groups = job->groups_in_row.extent;
    const long row = quotient(group, &job->groups_in_row);
    GLOBAL const uint* word =
        (GLOBAL const uint*)zero_points + ((row * bits >> 5) - row) * groups + group;
    words.zero_point_shift = (int)(row & 31) * bits & 31;
    words.zero_point[0] = word[0];
    if (words.zero_point_shift + bits > 32) words.zero_point[1] = word[groups];
  }
  return words;
}

INLINE Octet decode_integers(const BlockJob* job, IntegerWords words) {
  const uint low = shift_pair(words.codes[0], words.codes[1], words.codes_shift);
  const uint high = shift_pair(words.codes[1], words.codes[2], words.codes_shift);
  const uint zero = shift_pair(words.zero_point[0], words.zero_point[1], words.zero_point_shift);
  const Octet octet = {low | (ulong)high << 32, job->bits, (int)(zero & ((1U << job->bits) - 1)),
                       real_value(job->scale_type, words.scale), 0};
  return octet;
}

INLINE void store_values(const BlockJob* job, GLOBAL uchar* target, const uint* codes, int real) {
  const int bits = real == kRealF32 ? 32 : 16;
  if (job->has_aligned_octets) {
    store_octet(target, bits, codes);
  } else {
    UNROLL
    for (int i = 0; i < 8; ++i) store_code(target, i * job->value_step, bits, 1, codes[i]);
  }
}

INLINE void write_values(const BlockJob* job, GLOBAL uchar* target, Octet octet, int real) {
  // 2^23 + code, less 2^23 + zero, is the difference without a conversion.
  const uint two_to_23 = 0x4B000000;
  const float zero = as_float(two_to_23 | octet.zero);
  float values[8];
  uint codes[8];
  UNROLL
  for (int i = 0; i < 8; ++i) {
    const float code = as_float(two_to_23 | field_of(octet.codes, octet.bits, i));
    values[i] = octet.scale * (code - zero) - octet.minimum;
    codes[i] = rounded_code(real, values[i]);
  }
  if (!(fabs(octet.scale) * 256 + fabs(octet.minimum) <= job->limit)) {
    UNROLL
    for (int i = 0; i < 8; ++i) codes[i] = limited_code(real, job->limit, values[i]);
  }
  store_values(job, target, codes, real);
}

// All reads come before any write, so that they are in flight together.
INLINE void dequantize_octets(const BlockJob* job, GLOBAL uchar* values, GLOBAL const uchar* codes,
                              GLOBAL const uchar* scales, GLOBAL const uchar* zero_points,
                              long group, uint thread, uint threads, int format) {
  const long first = group * threads * kOctetsOfThread + thread;
  codes += job->part_offsets[0];
  Octet octets[kOctetsOfThread];
  IntegerWords words[kOctetsOfThread];
  long places[kOctetsOfThread];
  UNROLL
  for (int i = 0; i < kOctetsOfThread; ++i) {
    const long index = first + i * threads < job->walk.count ? first + i * threads : 0;
    places[i] = (job->values_bit + locate(&job->walk, index).target) >> 3;
    if (format == kIntegers) {
      words[i] = read_integers(job, codes, scales + job->part_offsets[1],
                               zero_points + job->part_offsets[2], index);
    } else if (format == kQ2K) {
      octets[i] = read_q2_k(codes, index);
    } else if (format == kQ3K) {
      octets[i] = read_q3_k(codes, index);
    } else if (format == kQ6K) {
      octets[i] = read_q6_k(codes, index);
    } else if (format == kQ4K || format == kQ5K) {
      octets[i] = read_superblock(codes, index, format == kQ4K ? 4 : 5);
    } else {
      octets[i] = read_small_block(codes, index, format);
    }
  }
  UNROLL
  for (int i = 0; i < kOctetsOfThread; ++i) {
    if (first + i * threads >= job->walk.count) break;
    if (format == kIntegers) octets[i] = decode_integers(job, words[i]);
    if (job->real == kRealF16) {
      write_values(job, values + places[i], octets[i], kRealF16);
    } else {
      write_values(job, values + places[i], octets[i],
                   job->real == kRealF32 ? kRealF32 : kRealBF16);
    }
  }
}
