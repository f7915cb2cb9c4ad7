// Reads the layout of `layout.hpp`: one column of LANES neighbouring rows at a time, as f32.
// The host defines the encoding (VALUES, BITS, ZERO, TABLE, GROUP, SCALES, OFFSETS, HAS_FACTORS)
// and the sizes PANEL, CHUNK, STRANDS and SUPERBLOCK. With a codebook, TABLE has its levels, and
// the members of `CodewordPacking` are CODEWORD_POINTS, HIGH_BITS, FIRST_HIGH, FIRST_SIGN and
// SUPERBLOCK_WORDS.
//
// Kernels unroll their loop over a chunk's columns, which turns every position below into a
// constant and merges the loads of one word.

// The host's `Values`, `Scales` and `Offsets`.
#define VALUES_INTEGER 0
#define VALUES_TABLE 1
#define VALUES_E4M3 2
#define VALUES_E5M2 3
#define VALUES_F16 4
#define VALUES_BF16 5
#define VALUES_F32 6
#define VALUES_CODEBOOK 7

#define SCALES_NONE 0
#define SCALES_F16 1
#define SCALES_BF16 2
#define SCALES_F32 3
#define SCALES_E8M0 4
#define SCALES_E4M3 5
#define SCALES_INT8_UNDER_F16 6
#define SCALES_UINT4_UNDER_F16 7
#define SCALES_ODD_UNDER_F16 8

#define OFFSETS_NONE 0
#define OFFSETS_ZERO_POINTS 1
#define OFFSETS_MINIMUMS 2

#define TABLE_SIZE 16
// Columns of a chunk that are sure to be in one group.
#define RUN (GROUP % CHUNK == 0 ? CHUNK : CHUNK / 2)

// The host's `Geometry`.
typedef struct {
  ulong rows, chunks, panel_bytes;
  ulong factors, super_scales, super_minimums, scales, offsets;
  uint one, unused;
} Geometry;

typedef struct {
  local const float* levels;
  // The host's `LevelCodebook::points`.
  global const uint* points;
} Tables;

// LANES neighbouring rows of the weights.
typedef struct {
  global const uchar* panel;
  uint lane;
  Geometry geometry;
  Tables tables;
} Rows;

// What the codes of one group share: w = scale · (T[code] − zero) − minimum.
typedef struct {
  Floats scale, zero, minimum;
} Group;

// The table goes to local memory, where lanes that read different entries do not take turns as
// they do in constant memory. A codebook is too large to copy for each work-group. The whole
// work-group must call this.
#ifdef TABLE
constant uint kTable[TABLE_SIZE] = {TABLE};
#endif
INLINE Tables load_tables(local float* table, global const uint* points) {
#ifdef TABLE
  for (uint i = get_local_id(0); i < TABLE_SIZE; i += get_local_size(0)) {
    table[i] = as_float(kTable[i]);
  }
  barrier(CLK_LOCAL_MEM_FENCE);
#endif
  const Tables tables = {table, points};
  return tables;
}

INLINE Rows rows_at(global const uchar* weights, Geometry geometry, ulong row, Tables tables) {
  const Rows rows = {weights + row / PANEL * geometry.panel_bytes, row % PANEL, geometry, tables};
  return rows;
}

// The rows' entries at `index` in the array of `type` that starts `section` bytes into the panel.
#define ENTRY(type, rows, section, index) \
  ((global const type*)((rows).panel + (section)) + (rows).lane + (size_t)(index) * PANEL)
#define LOAD(type, rows, section, index) \
  (*(global const WIDE(type)*)ENTRY(type, rows, section, index))

INLINE Floats load_f16(Rows rows, ulong section, size_t index) {
  return from_f16(LOAD(ushort, rows, section, index));
}

INLINE Floats load_bf16(Rows rows, ulong section, size_t index) {
  return as_floats(to_words(LOAD(ushort, rows, section, index)) << 16);
}

// One s or m.
INLINE Floats load_scale(Rows rows, ulong section, uint group) {
#if SCALES == SCALES_F16
  return load_f16(rows, section, group);
#elif SCALES == SCALES_BF16
  return load_bf16(rows, section, group);
#elif SCALES == SCALES_F32
  return LOAD(float, rows, section, group);
#elif SCALES == SCALES_E8M0
  return from_e8m0(to_words(LOAD(uchar, rows, section, group)));
#elif SCALES == SCALES_E4M3
  return from_e4m3(to_words(LOAD(uchar, rows, section, group)));
#elif SCALES == SCALES_INT8_UNDER_F16
  return to_floats(LOAD(char, rows, section, group));
#elif SCALES == SCALES_ODD_UNDER_F16
  return to_floats((to_words(LOAD(uchar, rows, section, group / 2)) >> group % 2 * 4 & 15u) * 2 +
                   1);
#else
  return 1.0f;
#endif
}

INLINE Group group_at(Rows rows, uint chunk, uint column) {
  const Geometry at = rows.geometry;
  const uint index = (chunk * (CHUNK / RUN) + column / RUN) / (GROUP / RUN);
  Group group;
  group.zero = ZERO;
  group.minimum = 0.0f;
#if SCALES == SCALES_UINT4_UNDER_F16
  const Words both = to_words(LOAD(uchar, rows, at.scales, index));
  group.scale = to_floats(both & 15u);
  group.minimum = to_floats(both >> 4);
#else
  group.scale = load_scale(rows, at.scales, index);
#if OFFSETS == OFFSETS_MINIMUMS
  group.minimum = load_scale(rows, at.offsets, index);
#elif OFFSETS == OFFSETS_ZERO_POINTS
  group.zero = to_floats(LOAD(uchar, rows, at.offsets, index));
#endif
#endif

#if SCALES >= SCALES_INT8_UNDER_F16
  const uint superblock = chunk / (SUPERBLOCK / CHUNK);
  group.scale *= load_f16(rows, at.super_scales, superblock);
  if (OFFSETS == OFFSETS_MINIMUMS) group.minimum *= load_f16(rows, at.super_minimums, superblock);
#endif
#if HAS_FACTORS
  const Floats factor = LOAD(float, rows, at.factors, 0);
  group.scale *= factor;
  if (OFFSETS == OFFSETS_MINIMUMS) group.minimum *= factor;
#endif
  return group;
}

// The bits of a chunk from the multiple of 16 at or below `bit`. They hold the whole code that
// starts at `bit`, and within the 23 bits of a float's mantissa.
INLINE Words code_bits_at(Rows rows, uint chunk, uint bit) {
  const size_t word = (size_t)chunk * BITS + bit / 32;
  const Words low = LOAD(uint, rows, 0, word);
  if (bit % 32 < 16) return low;
  if (bit % 32 + BITS <= 32) return low >> 16;
  // Two shifts would become a funnel shift, which Oclgrind cannot run.
  return upsample(to_halfwords(LOAD(uint, rows, 0, word + 1)), to_halfwords(low >> 16));
}

INLINE Floats look_up(local const float* table, Words code) {
#if LANES == 1
  return table[code];
#elif LANES == 4
  return (float4)(table[code.x], table[code.y], table[code.z], table[code.w]);
#else
  return shuffle(vload16(0, table), code);
#endif
}

#if VALUES == VALUES_CODEBOOK

INLINE Words gather(global const uint* entries, Words index) {
#define GATHER4(four) (uint4)(entries[four.x], entries[four.y], entries[four.z], entries[four.w])
#if LANES == 1
  return entries[index];
#elif LANES == 4
  return GATHER4(index);
#else
  return (uint16)(GATHER4(index.s0123), GATHER4(index.s4567), GATHER4(index.s89ab),
                  GATHER4(index.scdef));
#endif
}

// Word `index` of the superblock that has the chunk.
INLINE Words superblock_word(Rows rows, uint chunk, uint index) {
  return LOAD(uint, rows, 0, (size_t)(chunk / (SUPERBLOCK / CHUNK)) * SUPERBLOCK_WORDS + index);
}

// The codes of one of a chunk's points.
INLINE Words point_at(Rows rows, uint chunk, uint point) {
  const uint word = chunk % (SUPERBLOCK / CHUNK) * CODEWORD_POINTS + point / 4;
  Words index = superblock_word(rows, chunk, word) >> point % 4 * 8 & 0xFFu;
#if HIGH_BITS > 0
  const Words high = superblock_word(rows, chunk, FIRST_HIGH + word * HIGH_BITS / 8);
  index |= (high >> word * HIGH_BITS % 8 >> point % 4 * 8 & ((1u << HIGH_BITS) - 1)) << 8;
#endif
  return gather(rows.tables.points, index);
}

// The codes of one of a chunk's four codewords.
INLINE Words codeword_at(Rows rows, uint chunk, uint codeword) {
  Words codes = point_at(rows, chunk, codeword * CODEWORD_POINTS);
#if CODEWORD_POINTS == 2
  codes |= point_at(rows, chunk, 2 * codeword + 1) << 4;
#endif
#if FIRST_SIGN < SUPERBLOCK_WORDS
  const Words signs = superblock_word(rows, chunk, FIRST_SIGN + chunk % (SUPERBLOCK / CHUNK));
  codes |= signs << (3 - codeword) & 0x88888888u;
#endif
  return codes;
}

#endif

// T[code] − zero.
INLINE Floats value_at(Rows rows, Floats zero, uint chunk, uint column) {
#if VALUES == VALUES_F32
  return LOAD(float, rows, 0, (size_t)chunk* CHUNK + column);
#elif VALUES == VALUES_F16
  return load_f16(rows, 0, (size_t)chunk * CHUNK + column);
#elif VALUES == VALUES_BF16
  return load_bf16(rows, 0, (size_t)chunk * CHUNK + column);
#elif VALUES == VALUES_CODEBOOK
  const uint position = column % 4 * 8 + (column & 4);
  return look_up(rows.tables.levels, codeword_at(rows, chunk, column / 8) >> position & 15u);
#else
  const uint slot = column % STRANDS * (CHUNK / STRANDS) + column / STRANDS;
  const Words code_bits = code_bits_at(rows, chunk, slot * BITS);
  const uint position = slot * BITS % 16;
  const uint mask = (1u << BITS) - 1;
#if VALUES == VALUES_INTEGER
  // Under the exponent of 2^(23 − position), the mantissa bit at `position` is worth one. So the
  // code needs neither a shift nor a conversion, and the subtraction is exact.
  const uint power = rows.geometry.one + ((23 - position) << 23);
  return as_floats((code_bits & mask << position) | power) - (as_float(power) + zero);
#elif VALUES == VALUES_TABLE
  return look_up(rows.tables.levels, code_bits >> position & mask);
#elif VALUES == VALUES_E4M3
  return from_e4m3(code_bits >> position & mask);
#else
  return from_e5m2(code_bits >> position & mask);
#endif
#endif
}

// The weight itself. Scaling sums instead would save a multiplication, but such sums can overflow
// where the result fits, and they cancel against the minimums.
INLINE Floats weight_at(Rows rows, Group group, uint chunk, uint column) {
  return group.scale * value_at(rows, group.zero, chunk, column) - group.minimum;
}
