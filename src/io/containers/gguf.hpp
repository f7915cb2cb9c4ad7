#pragma once

// A GGUF file is `GGUF`, a version, two counts, the keys, a record for each tensor, padding, and
// the tensors' bytes. All is little-endian, and only the tensors are aligned.

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "base/function_ref.hpp"
#include "io/containers/stored_array.hpp"
#include "io/output_file.hpp"

namespace subtile::io {

inline constexpr std::string_view kGgufMagic = "GGUF";
inline constexpr std::int64_t kGgufAlignment = 32;

enum class GgufType : std::uint32_t {
  kU8,
  kI8,
  kU16,
  kI16,
  kU32,
  kI32,
  kF32,
  kBool,
  kString,
  kArray,
  kU64,
  kI64,
  kF64,
};

/// One metadata entry, as a view of bytes that have been checked.
struct GgufKey {
  std::string_view name;
  GgufType type;
  std::string_view value;

  std::string json() const;
};

/// A metadata entry to write.
struct GgufSetting {
  std::string name;
  std::variant<std::uint32_t, std::string> value;
};

struct GgufFile {
  std::vector<GgufKey> keys;
  std::vector<StoredArray> arrays;

  /// The value of that key, if the file has it. Throws if it is not a whole number.
  std::optional<std::int64_t> integer(std::string_view name) const;
};

/// Reads and checks the header. The keys borrow from `file`.
GgufFile read_gguf(const Region& file);

/// Why GGUF cannot hold such a tensor. Empty if it can.
std::string gguf_objection(const Extents& shape, const Format& format);

/// Writes version 3, asking `source` for each tensor in turn. Of `keys`, those about the old file's
/// own layout are left out, and `general.file_type` follows `main_format` where that is given.
/// `settings` take the place of any keys of their names.
void write_gguf(OutputFile& file, const std::vector<PlannedTensor>& tensors,
                FunctionRef<Tensor(std::size_t)> source, const std::vector<GgufKey>& keys,
                const std::optional<Format>& main_format, const std::vector<GgufSetting>& settings);

}  // namespace subtile::io
