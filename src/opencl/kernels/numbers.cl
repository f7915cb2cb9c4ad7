// The number types that every kernel shares. Needs LANES, the width of `Floats` and `Words`.
//
// Halves are only ever loaded and stored, which OpenCL 1.2 allows without cl_khr_fp16.

#define INLINE static inline __attribute__((always_inline))

#define PASTE_EXPANDED(a, b) a##b
#define PASTE(a, b) PASTE_EXPANDED(a, b)
#if LANES == 1
#define WIDE(name) name
#else
#define WIDE(name) PASTE(name, LANES)
#endif

typedef WIDE(float) Floats;
typedef WIDE(uint) Words;

#define as_floats WIDE(as_float)
#define as_words WIDE(as_uint)
#define to_floats WIDE(convert_float)
#define to_words WIDE(convert_uint)
#define to_halfwords WIDE(convert_ushort)

// The host's `Real`.
#define REAL_F16 0
#define REAL_BF16 1
#define REAL_F32 2

// Takes bits that are already loaded, because a driver may split `vloada_halfn` from global memory
// into one load an element.
INLINE Floats from_f16(WIDE(ushort) bits) { return WIDE(vload_half)(0, (const half*)&bits); }

INLINE float load_real(global const uchar* array, int type, ulong index) {
  if (type == REAL_F32) return ((global const float*)array)[index];
  if (type == REAL_F16) return vload_half(index, (global const half*)array);
  return as_float((uint)((global const ushort*)array)[index] << 16);
}

// From an array of integers of 4 or 8 bytes.
INLINE long load_index(global const uchar* array, int bytes, ulong index) {
  return bytes == 8 ? ((global const long*)array)[index] : ((global const int*)array)[index];
}

// Rounds to nearest even.
INLINE void store_real(global uchar* array, int type, ulong index, float value) {
  if (type == REAL_F32) {
    ((global float*)array)[index] = value;
  } else if (type == REAL_F16) {
    vstore_half_rte(value, index, (global half*)array);
  } else {
    const uint bits = as_uint(value);
    const uint rounded = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
    ((global ushort*)array)[index] = value == value ? rounded : 0x7FC0;
  }
}

// The magnitude of an 8-bit float, as if it had no infinity or NaN. Subnormals are converted as
// integers, since a device may flush f32 subnormals or take a hundred cycles over them.
INLINE Floats finite_fp8(Words magnitude, int mantissa_bits, int bias) {
  const Floats normal = as_floats((magnitude << (23 - mantissa_bits)) + ((127u - bias) << 23));
  const Floats subnormal = to_floats(magnitude) * as_float((128u - bias - mantissa_bits) << 23);
  return magnitude < (1u << mantissa_bits) ? subnormal : normal;
}

INLINE Floats from_e4m3(Words code) {
  const Words magnitude = code & 0x7Fu;
  const Floats value = magnitude == 0x7Fu ? (Floats)NAN : finite_fp8(magnitude, 3, 7);
  return as_floats(as_words(value) | (code & 0x80u) << 24);
}

INLINE Floats from_e5m2(Words code) {
  const Words magnitude = code & 0x7Fu;
  const Floats special = as_floats(magnitude << 21 | 0x7F800000u);
  const Floats value = magnitude >= 0x7Cu ? special : finite_fp8(magnitude, 2, 15);
  return as_floats(as_words(value) | (code & 0x80u) << 24);
}

// Codes 0 and 255 are 2^-127 and NaN: the exponent field alone would give zero and infinity.
INLINE Floats from_e8m0(Words code) {
  const Words top_of_mantissa = (code == 0u || code == 255u) ? (Words)0x400000u : (Words)0u;
  return as_floats(code << 23 | top_of_mantissa);
}
