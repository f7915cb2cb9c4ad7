// The host's `Gate`.
#define GATE_NONE 0
#define GATE_SILU 1
#define GATE_GELU 2

// 1 + erf(t) and 1 + tanh(t) cancel for negative t, so they are taken as erfc(−t) and as
// 2 / (1 + exp(−2t)).
INLINE float activate(int kind, float a) {
  if (kind == GATE_GELU) return 0.5f * a * erfc(-M_SQRT1_2_F * a);
  const float twice_root = M_2_SQRTPI_F * M_SQRT2_F;  // 2 √(2/π).
  const float t = kind == GATE_SILU ? a : twice_root * (a + 0.044715f * a * a * a);
  return a / (1.0f + exp(-t));
}
