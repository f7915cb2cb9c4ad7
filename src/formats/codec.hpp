#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "formats/encoding.hpp"
#include "formats/lowering.hpp"

namespace subtile {

/// The host bytes of a tensor, seen as a matrix whose columns are its last dimension. Most formats
/// have one part; GPTQ, for one, has codes, zero points, scales and group indices. No part is
/// promised any alignment.
struct PackedMatrix {
  std::int64_t rows = 0;
  std::int64_t columns = 0;
  std::vector<std::span<std::byte>> parts;
};

/// What is known of a format before any data is seen.
struct CodecTraits {
  std::string name;
  /// The number that columns must be a multiple of.
  std::int64_t block_size = 1;
  bool is_quantized = true;
  bool is_writable = false;
  /// Whether every part holds whole rows in order, so that a range of rows is a range of bytes.
  bool has_separate_rows = true;
  /// Set for the three types that activations can have.
  std::optional<Real> real;
};

/// Everything that the library knows about one format.
class Codec {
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

 private:
  CodecTraits traits_;
};

/// The codec of that name, in any letter case. Throws, listing the known names, if there is none.
std::shared_ptr<const Codec> find_codec(std::string_view name);

}  // namespace subtile
