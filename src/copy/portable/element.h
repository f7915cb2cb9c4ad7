// Conversion between any two element types. It uses integers alone, so no device's rounding mode,
// flushing of subnormals or lack of doubles can change a bit.

enum ElementKind {
  kUnsigned,
  kSigned,
  kBool,
  kIeee,          // A float with infinities and NaNs.
  kNanOnly,       // Its highest magnitude is NaN.
  kFinite,        // Every code is a number.
  kUnsignedZero,  // NaN has the place of -0.
  kPowerOfTwo,    // E8M0.
  kComplex,       // Only ever copied as it is.
};

typedef struct {
  int kind;
  int bits;
  int mantissa_bits;
  int bias;
  ulong largest;  // The code of the largest finite value.
} Element;

// Unless it is infinite or NaN, significand * 2^exponent.
typedef struct {
  int is_negative;
  int is_infinite;
  int is_nan;
  int exponent;
  ulong significand;
} Number;

INLINE ulong low_bits(int count) { return ~0UL >> (64 - count); }

// value / 2^shift, to nearest even.
INLINE ulong shift_rounding(ulong value, int shift) {
  if (shift <= 0) return value << -shift;
  if (shift > 64) return 0;
  const ulong with_half = value >> (shift - 1);
  const ulong kept = with_half >> 1;
  const ulong is_above_half = with_half << (shift - 1) != value;
  return kept + (with_half & (kept | is_above_half) & 1);
}

INLINE Number decode_element(Element type, ulong code) {
  Number number = {0, 0, 0, 0, code};
  const ulong sign = 1UL << (type.bits - 1);
  if (type.kind == kBool) {
    number.significand = code != 0;
  } else if (type.kind == kSigned) {
    number.is_negative = code >= sign;
    if (number.is_negative) number.significand = (0 - code) & low_bits(type.bits);
  } else if (type.kind == kPowerOfTwo) {
    number.is_nan = code > type.largest;
    number.exponent = (int)code - type.bias;
    number.significand = 1;
  } else if (type.kind != kUnsigned) {
    const ulong magnitude = code & (sign - 1);
    const int field = (int)(magnitude >> type.mantissa_bits);
    const int above_subnormal = field > 0 ? field - 1 : 0;
    number.is_negative = code >= sign;
    number.is_infinite = type.kind == kIeee && magnitude == type.largest + 1;
    number.is_nan =
        type.kind == kUnsignedZero ? code == sign : magnitude > type.largest && !number.is_infinite;
    number.exponent = above_subnormal + 1 - type.bias - type.mantissa_bits;
    number.significand = magnitude - ((ulong)above_subnormal << type.mantissa_bits);
  }
  return number;
}

INLINE ulong encode_integer(Element type, Number number) {
  if (number.is_nan || number.significand == 0) return 0;
  const ulong most_negative = type.kind == kSigned ? type.largest + 1 : 0;
  const ulong limit = number.is_negative ? most_negative : type.largest;
  ulong magnitude = limit;
  if (!number.is_infinite && number.exponent <= leading_zeros(number.significand)) {
    magnitude = shift_rounding(number.significand, -number.exponent);
    if (magnitude > limit) magnitude = limit;
  }
  return (number.is_negative ? 0 - magnitude : magnitude) & low_bits(type.bits);
}

INLINE ulong encode_power_of_two(Element type, Number number) {
  if (number.is_nan || (number.is_negative && number.significand != 0)) return type.largest + 1;
  if (number.is_infinite) return type.largest;
  if (number.significand == 0) return 0;
  const int top = 63 - leading_zeros(number.significand);
  const long code =
      top + number.exponent + type.bias + (long)shift_rounding(number.significand, top) - 1;
  return code < 0 ? 0 : ((ulong)code < type.largest ? (ulong)code : type.largest);
}

INLINE ulong encode_float(Element type, Number number) {
  const ulong sign = 1UL << (type.bits - 1);
  if (number.is_nan) return type.kind == kUnsignedZero ? sign : sign - 1;
  const ulong overflow = type.largest + (type.kind == kIeee);  // Infinity, if the type has it.
  ulong magnitude = 0;
  if (number.is_infinite) {
    magnitude = overflow;
  } else if (number.significand != 0) {
    const int top = 63 - leading_zeros(number.significand) + number.exponent;
    const int binade = top > 1 - type.bias ? top : 1 - type.bias;
    // The significand's leading one, and any carry from rounding, add to the exponent's field.
    magnitude = ((ulong)(binade + type.bias - 1) << type.mantissa_bits) +
                shift_rounding(number.significand, binade - type.mantissa_bits - number.exponent);
    if (magnitude > type.largest) magnitude = overflow;
  }
  const int has_sign = number.is_negative && (magnitude != 0 || type.kind != kUnsignedZero);
  return has_sign ? sign | magnitude : magnitude;
}

INLINE ulong convert_element(Element from, Element to, ulong code) {
  const Number number = decode_element(from, code);
  if (to.kind == kBool) return number.is_nan || number.significand != 0;
  if (to.kind == kUnsigned || to.kind == kSigned) return encode_integer(to, number);
  return to.kind == kPowerOfTwo ? encode_power_of_two(to, number) : encode_float(to, number);
}
