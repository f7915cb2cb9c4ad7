#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "formats/encoding.hpp"
#include "formats/lowering.hpp"
#include "formats/quantize/quantizer.hpp"

namespace subtile {

/// The host bytes of a tensor, seen as a matrix whose columns are its last dimension. Most formats
/// have one part; GPTQ, for one, has codes, zero points, scales and group indices. No part is
/// promised any alignment.
struct PackedMatrix {
  std::int64_t rows = 0;
  std::int64_t columns = 0;
  std::vector<std::span<std::byte>> parts;
};

/// Consecutive rows of values to encode.
struct RowBlock {
  std::int64_t first_row = 0;
  std::int64_t rows = 0;
  std::span<const float> values;
  /// The largest magnitude in the whole tensor, for a codec with `has_tensor_scale`.
  float largest = 0;
  /// Empty, or how much each value's squared error counts. All are above zero.
  std::span<const float> weights;

  std::span<const float> weights_of(std::size_t first, std::size_t count) const {
    return weights.empty() ? weights : weights.subspan(first, count);
  }
};

/// The values that a format can be asked to encode.
struct ValueRange {
  float lowest = std::numeric_limits<float>::lowest();
  float highest = std::numeric_limits<float>::max();
  bool has_infinity = false;
  bool has_nan = false;
};

/// What is known of a format before any data is seen.
struct CodecTraits {
  std::string name;
  /// The number that columns must be a multiple of.
  std::int64_t block_size = 1;
  bool is_quantized = true;
  bool is_writable = false;
  /// Whether every part holds the rows in order, apart from tables and the like that all rows
  /// share.
  bool is_row_major = true;
  /// Row blocks start on multiples of this many rows, so that no two share a scale or a byte.
  std::int64_t row_multiple = 1;
  /// Set for the three types that activations can have.
  std::optional<Real> real;
  /// The width of a plain element, and 0 in a quantised format.
  int element_bits = 0;
  /// The type's number in a GGUF file.
  std::optional<std::uint32_t> ggml_type;

  // The rest matters only where the format is writable.
  ValueRange range;
  bool has_tensor_scale = false;
};

namespace detail {
class Codec;
}
using detail::Codec;

/// Everything that the library knows about one format.
class detail::Codec {
 public:
  explicit Codec(CodecTraits traits) : traits_(std::move(traits)) {}
  virtual ~Codec() = default;

  const CodecTraits& traits() const { return traits_; }

  /// The size of each part. The caller has checked the block size and that the shape is sane.
  virtual std::vector<std::int64_t> part_bytes(std::int64_t rows, std::int64_t columns) const = 0;

  /// The reference decoder: plain code, written from the format's definition, that shares nothing
  /// with `lower`.
  virtual void decode_row(const PackedMatrix& matrix, std::int64_t row,
                          std::span<float> values) const = 0;

  /// Reads no codes or scales by itself, so it is cheap on a file that is not in memory.
  virtual std::unique_ptr<Lowering> lower(const PackedMatrix& matrix) const = 0;

  /// Fills the matrix with random codes under scales of ordinary size.
  virtual void randomize(const PackedMatrix& matrix, std::uint64_t seed) const = 0;

  /// The small parts that a lowering does not hold as they are, such as group indices, a table or a
  /// tensor's scale. Prepared weights keep a copy of them for `store`.
  virtual std::vector<int> side_parts(std::int64_t /*columns*/) const { return {}; }

  /// The inverse of `lower`, for some rows of a matrix that starts as zeros but for its side parts.
  /// Several calls may run at once if they start on multiples of 32 rows. If the format cannot hold
  /// `source`, this throws or writes other values.
  virtual void store(const Lowering& source, std::int64_t first_row, std::int64_t rows,
                     const PackedMatrix& matrix) const;

  /// How `encode` chooses scales and codes in rows of that length. Plain elements have none.
  virtual std::optional<Quantizer> quantizer(std::int64_t /*columns*/) const { return {}; }

  /// Quantises into a writable format. The caller has checked the values against `range`, and may
  /// encode several row blocks at once. The first also writes what all rows share.
  virtual void encode(const RowBlock& block, const PackedMatrix& matrix) const = 0;

 private:
  CodecTraits traits_;
};

/// The error for lowered weights that are no matrix of that format.
[[noreturn]] void fail_to_store(const Codec& codec);

/// The codec of that name, in any letter case. Throws, listing the known names, if there is none.
std::shared_ptr<const Codec> find_codec(std::string_view name);

/// The codec whose `ggml_type` is `type`, or null.
std::shared_ptr<const Codec> find_ggml_codec(std::uint32_t type);

/// Every codec with a fixed name, and one member of each family.
std::vector<std::shared_ptr<const Codec>> list_codecs();

}  // namespace subtile
