// Plain elements, with no scales. Those under 8 bits form one stream: rows are not padded.

#include <algorithm>
#include <cmath>
#include <type_traits>
#include <vector>

#include <subtile/core/narrow_float.hpp>

#include "base/arithmetic.hpp"
#include "base/fail.hpp"
#include "formats/bit_stream.hpp"
#include "formats/families.hpp"
#include "formats/random.hpp"
#include "formats/stored_form.hpp"
#include "formats/tables.hpp"

namespace subtile {
namespace {

/// Converts the elements from index `first` on.
using Reader = void (*)(std::span<const std::byte> bytes, std::int64_t first, int bits,
                        std::span<float> values);
using Writer = void (*)(std::span<const float> values, std::int64_t first, int bits,
                        std::span<std::byte> bytes);

struct ElementType {
  std::string name;
  int bits;
  Reader read;
  Writer write = nullptr;
  ValueRange range;
  bool is_integer = false;
  /// Absent where the elements are lowered to f32.
  std::optional<Encoding> encoding;
};

template <class Number>
void read_numbers(std::span<const std::byte> bytes, std::int64_t first, int /*bits*/,
                  std::span<float> values) {
  for (std::size_t i = 0; i < values.size(); ++i) {
    values[i] = static_cast<float>(load_at<Number>(bytes, first + i));
  }
}

// Most models come as f16, whose subnormals keep a compiler from vectorising its decoder.
template <>
void read_numbers<half_t>(std::span<const std::byte> bytes, std::int64_t first, int /*bits*/,
                          std::span<float> values) {
  static const std::vector<float> by_bits = [] {
    std::vector<float> all(1 << 16);
    for (std::uint32_t bits = 0; bits < all.size(); ++bits) all[bits] = half_t::from_bits(bits);
    return all;
  }();
  for (std::size_t i = 0; i < values.size(); ++i)
    values[i] = by_bits[load_at<std::uint16_t>(bytes, first + i)];
}

template <class Number>
void write_numbers(std::span<const float> values, std::int64_t first, int /*bits*/,
                   std::span<std::byte> bytes) {
  for (std::size_t i = 0; i < values.size(); ++i) {
    const float value = std::is_integral_v<Number> ? std::rint(values[i]) : values[i];
    store_at(bytes, first + i, static_cast<Number>(value));
  }
}

template <float (*Value)(int code, int bits)>
void read_fields(std::span<const std::byte> bytes, std::int64_t first, int bits,
                 std::span<float> values) {
  for (std::size_t i = 0; i < values.size(); ++i) {
    values[i] = Value(read_field(bytes, (first + i) * bits, bits), bits);
  }
}

template <int (*Code)(float value)>
void write_fields(std::span<const float> values, std::int64_t first, int bits,
                  std::span<std::byte> bytes) {
  const std::int64_t end_bit = (first + std::ssize(values)) * bits;
  if (end_bit % 8 != 0) bytes[end_bit / 8] = {};
  for (std::size_t i = 0; i < values.size(); ++i) {
    write_field(bytes, (first + i) * bits, bits, Code(values[i]));
  }
}

float unsigned_value(int code, int /*bits*/) { return code; }
float signed_value(int code, int bits) { return code - (code >> (bits - 1) << bits); }
float truth_value(int code, int /*bits*/) { return code != 0 ? 1 : 0; }
int integer_code(float value) { return static_cast<int>(std::rint(value)); }

template <class Number>
float float_value(int code, int /*bits*/) {
  return Number::from_bits(code);
}

template <class Number>
int float_code(float value) {
  return Number(value).bits();
}

// AMD's FP8 has a bias one higher, no infinity, and NaN in the place of −0.
template <int MantissaBits>
float fnuz_value(int code, int /*bits*/) {
  if (code == 0x80) return std::numeric_limits<float>::quiet_NaN();
  constexpr int kBias = 1 << (6 - MantissaBits);
  const int exponent = (code & 0x7F) >> MantissaBits;
  const int significand = code % (1 << MantissaBits) + (exponent > 0 ? 1 << MantissaBits : 0);
  return std::ldexp(static_cast<float>(code < 0x80 ? significand : -significand),
                    std::max(exponent, 1) - kBias - MantissaBits);
}

[[noreturn]] void read_complex(std::span<const std::byte> /*bytes*/, std::int64_t /*first*/,
                               int /*bits*/, std::span<float> /*values*/) {
  fail("c64 holds complex numbers, which have no real value");
}

void fill_normal(Random& random, std::span<float> values) {
  // Marsaglia's polar method: a point in the unit disc gives two.
  for (std::size_t i = 0; i < values.size();) {
    const float x = random.uniform(-1, 1);
    const float y = random.uniform(-1, 1);
    const float square = x * x + y * y;
    if (square >= 1 || square == 0) continue;
    const float stretch = std::sqrt(-2 * std::log(square) / square);
    values[i++] = x * stretch;
    if (i < values.size()) values[i++] = y * stretch;
  }
}

class ElementCodec final : public DescribedCodec {
 public:
  ElementCodec(const ElementType& type, std::optional<std::uint32_t> ggml_type,
               std::optional<Real> real)
      : DescribedCodec({.name = type.name,
                        .is_quantized = false,
                        .is_writable = type.write != nullptr,
                        .row_multiple = type.bits % 8 == 0 ? 1 : 8,
                        .real = real,
                        .element_bits = type.bits,
                        .ggml_type = ggml_type,
                        .range = type.range}),
        type_(type) {}

  std::vector<std::int64_t> part_bytes(std::int64_t rows, std::int64_t columns) const override {
    return {divide_up(rows * columns * type_.bits, 8)};
  }

  void decode_row(const PackedMatrix& matrix, std::int64_t row,
                  std::span<float> values) const override {
    type_.read(matrix.parts.front(), row * matrix.columns, type_.bits,
               values.first(matrix.columns));
  }

  std::optional<StoredForm> form(const PackedMatrix& matrix, Fetch /*fetch*/) const override {
    if (!type_.encoding) return std::nullopt;
    const Encoding& encoding = *type_.encoding;
    return StoredForm{lowered_in_order(encoding, matrix),
                      {.codes = {.bytes = matrix.parts.front(),
                                 .bits = std::min(encoding.bits, 8),
                                 .line_bits = matrix.columns * encoding.bits,
                                 .flip = static_cast<std::uint32_t>(encoding.zero)},
                       .factor = encoding.has_factors ? kE2m1Factor : 1}};
  }

  void randomize(const PackedMatrix& matrix, std::uint64_t seed) const override {
    Random random(seed);
    if (type_.write == nullptr) return draw_codes(random, matrix);
    constexpr std::int64_t kBatch = 1024;
    constexpr float kLargestInteger = 255;
    const float lowest = std::max(type_.range.lowest, -kLargestInteger);
    const float highest = std::min(type_.range.highest, kLargestInteger);
    std::array<float, kBatch> batch;
    const std::int64_t count = matrix.rows * matrix.columns;
    for (std::int64_t first = 0; first < count; first += kBatch) {
      const std::span values(batch.data(), std::min(kBatch, count - first));
      if (type_.is_integer) {
        for (float& value : values) value = random.uniform(lowest - 0.499F, highest + 0.499F);
      } else {
        fill_normal(random, values);
      }
      type_.write(values, first, type_.bits, matrix.parts.front());
    }
  }

  void encode(const RowBlock& block, const PackedMatrix& matrix) const override {
    type_.write(block.values, block.first_row * matrix.columns, type_.bits, matrix.parts.front());
  }

 private:
  // For types that are only read: draws each element until it is of ordinary size.
  void draw_codes(Random& random, const PackedMatrix& matrix) const {
    const int width = type_.bits / 8;
    for (std::int64_t index = 0; index < matrix.rows * matrix.columns; ++index) {
      float value = 0;
      while (!(std::abs(value) >= 0x1p-4F && std::abs(value) <= 4)) {
        random.fill(matrix.parts.front().subspan(index * width, width));
        type_.read(matrix.parts.front(), index, type_.bits, {&value, 1});
      }
    }
  }

  ElementType type_;
};

CodecPointer codec(const ElementType& type, std::optional<std::uint32_t> ggml_type = {},
                   std::optional<Real> real = {}) {
  return std::make_shared<ElementCodec>(type, ggml_type, real);
}

template <class Number>
ElementType float_type(const char* name, float largest, std::optional<Values> values) {
  constexpr int kBits = 8 * sizeof(Number);
  ElementType type{name, kBits, read_numbers<Number>, write_numbers<Number>};
  type.range = {.lowest = -largest,
                .highest = largest,
                .has_infinity = values != Values::kE4M3,
                .has_nan = true};
  if (values) type.encoding = {.values = *values, .bits = kBits};
  return type;
}

template <class Number>
ElementType subbyte_float_type(const char* name, std::optional<Encoding> encoding = {}) {
  return {.name = name,
          .bits = Number::kBits,
          .read = read_fields<float_value<Number>>,
          .write = write_fields<float_code<Number>>,
          .range = {Number::lowest(), Number::max()},
          .encoding = encoding};
}

ElementType narrow_integer_type(int bits, bool is_signed) {
  const int zero = is_signed ? 1 << (bits - 1) : 0;
  return {.name = fmt::format("{}{}", is_signed ? 'i' : 'u', bits),
          .bits = bits,
          .read = is_signed ? read_fields<signed_value> : read_fields<unsigned_value>,
          .write = write_fields<integer_code>,
          .range = {static_cast<float>(-zero), static_cast<float>((1 << bits) - 1 - zero)},
          .is_integer = true,
          .encoding = Encoding{.bits = bits, .zero = zero}};
}

template <class Integer>
ElementType wide_integer_type(const char* name) {
  // Values pass through f32, which may already have rounded an integer beyond this.
  constexpr float kLargestExact = 0x1p24F - 1;
  using Limits = std::numeric_limits<Integer>;
  return {.name = name,
          .bits = 8 * sizeof(Integer),
          .read = read_numbers<Integer>,
          .write = write_numbers<Integer>,
          .range = {std::max(static_cast<float>(Limits::lowest()), -kLargestExact),
                    std::min(static_cast<float>(Limits::max()), kLargestExact)},
          .is_integer = true};
}

}  // namespace

std::vector<CodecPointer> element_codecs() {
  constexpr float kLargestFloat = std::numeric_limits<float>::max();
  std::vector<CodecPointer> codecs{
      codec(float_type<float>("f32", kLargestFloat, Values::kF32), 0, Real::kF32),
      codec(float_type<half_t>("f16", half_t::max(), Values::kF16), 1, Real::kF16),
      codec(float_type<bfloat16_t>("bf16", bfloat16_t::max(), Values::kBF16), 30, Real::kBF16),
      codec(float_type<double>("f64", kLargestFloat, {}), 28),
      codec(float_type<float_e4m3_t>("f8_e4m3", float_e4m3_t::max(), Values::kE4M3)),
      codec(float_type<float_e5m2_t>("f8_e5m2", float_e5m2_t::max(), Values::kE5M2)),
      codec({"f8_e4m3fnuz", 8, read_fields<fnuz_value<3>>}),
      codec({"f8_e5m2fnuz", 8, read_fields<fnuz_value<2>>}),
      codec({"f8_e8m0", 8, read_numbers<float_ue8m0_t>}),
      codec(subbyte_float_type<float_e2m3_t>("f6_e2m3")),
      codec(subbyte_float_type<float_e3m2_t>("f6_e3m2")),
      codec(subbyte_float_type<float_e2m1_t>("f4", e2m1_encoding(kSmallestGroup, Scales::kNone))),
      codec({"c64", 64, read_complex}),
      codec({"bool", 8, read_fields<truth_value>, write_fields<integer_code>, {0, 1}, true}),
      codec(wide_integer_type<std::int64_t>("i64"), 27),
      codec(wide_integer_type<std::int32_t>("i32"), 26),
      codec(wide_integer_type<std::int16_t>("i16"), 25),
      codec(wide_integer_type<std::uint64_t>("u64")),
      codec(wide_integer_type<std::uint32_t>("u32")),
      codec(wide_integer_type<std::uint16_t>("u16")),
      codec(narrow_integer_type(8, true), 24)};
  for (int bits = 7; bits > 0; --bits) codecs.push_back(codec(narrow_integer_type(bits, true)));
  for (int bits = 8; bits > 0; --bits) codecs.push_back(codec(narrow_integer_type(bits, false)));
  return codecs;
}

}  // namespace subtile
