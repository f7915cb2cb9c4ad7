// What the text in copy/portable/ needs from OpenCL C.

#define INLINE static inline __attribute__((always_inline))
#define UNROLL _Pragma("unroll")
// A GPU first copies all of a kernel's argument to slow memory if a loop indexes it. A CPU gains
// nothing from unrolled loops over axes, and is slow to compile them.
#if IS_CPU
#define OVER_AXES
#else
#define OVER_AXES UNROLL
#endif
#define GLOBAL global
#define LOCAL local

INLINE ulong multiply_high(ulong a, ulong b) { return mul_hi(a, b); }
INLINE int leading_zeros(ulong value) { return (int)clz(value); }

INLINE void synchronize_group(void) { barrier(CLK_LOCAL_MEM_FENCE); }
// OpenCL leaves a plain read undefined while others change the word, so this makes none.
INLINE void replace_bits(global uint* word, uint mask, uint value) {
  atomic_and(word, ~mask);
  atomic_or(word, value & mask);
}
INLINE uint shift_pair(uint low, uint high, int shift) {
  return (uint)(upsample(high, low) >> (shift & 31));
}

// Halves are only ever loaded and stored, which OpenCL 1.2 allows without cl_khr_fp16.
INLINE float half_value(uint code) {
  const ushort bits = (ushort)code;
  return vload_half(0, (const half*)&bits);
}

INLINE uint half_code(float value) {
  ushort bits;
  vstore_half_rte(value, 0, (half*)&bits);
  return bits;
}
