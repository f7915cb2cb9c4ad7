#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "base/arithmetic.hpp"
#include "base/fail.hpp"
#include "io/containers/gguf.hpp"
#include "io/input_file.hpp"
#include "io/json.hpp"
#include "io/limits.hpp"
#include "io/text.hpp"
#include "runtime/tensor.hpp"

namespace subtile::io {
namespace {

// The size of a value of each `GgufType`, and 0 where it varies.
constexpr std::array<std::uint64_t, 13> kValueBytes = {1, 1, 2, 2, 4, 4, 4, 1, 0, 0, 8, 8, 8};

// Reads a header from front to back, and never past the file or the limit.
class Cursor {
 public:
  explicit Cursor(std::string_view bytes) : bytes_(bytes) {}

  std::size_t position() const { return position_; }
  std::string_view since(std::size_t start) const {
    return bytes_.substr(start, position_ - start);
  }

  /// Throws unless `count` more items of `size` bytes each could follow.
  void expect(std::uint64_t count, std::uint64_t size) const {
    std::uint64_t total = 0;
    if (__builtin_mul_overflow(count, size, &total) || total > bytes_.size() - position_) {
      fail("the file is truncated or damaged: its header runs past its {} bytes, from byte {}",
           bytes_.size(), position_);
    }
    check_limit(position_ + total, kMostGgufHeaderBytes, "bytes or more of header");
  }

  std::string_view take(std::uint64_t count, std::uint64_t size = 1) {
    expect(count, size);
    const std::size_t start = std::exchange(position_, position_ + count * size);
    return since(start);
  }

  template <class Number>
  Number number() {
    return number_at<Number>(take(sizeof(Number)).data());
  }

  std::string_view string() { return take(number<std::uint64_t>()); }

  std::string_view name() {
    const std::string_view text = string();
    check_limit(text.size(), kMostNameBytes, "bytes in one name");
    return text;
  }

  GgufType type() {
    const auto type = number<std::uint32_t>();
    if (type >= kValueBytes.size()) fail("a metadata value has the unknown type {}", type);
    return static_cast<GgufType>(type);
  }

 private:
  std::string_view bytes_;
  std::size_t position_ = 0;
};

void skip_values(Cursor& cursor, GgufType type, std::uint64_t count, int depth) {
  if (const std::uint64_t size = kValueBytes[static_cast<int>(type)]) {
    cursor.take(count, size);
    return;
  }
  cursor.expect(count, sizeof(std::uint64_t));
  for (std::uint64_t index = 0; index < count; ++index) {
    if (type == GgufType::kString) {
      cursor.string();
    } else {
      check_limit(depth + 1, kMostNesting, "levels of nesting");
      const GgufType item_type = cursor.type();
      skip_values(cursor, item_type, cursor.number<std::uint64_t>(), depth + 1);
    }
  }
}

template <class Number>
std::string number_json(Cursor& cursor) {
  const auto value = cursor.number<Number>();
  return std::isfinite(value) ? fmt::format("{}", +value) : "null";
}

std::string value_json(Cursor& cursor, GgufType type) {
  switch (type) {
    case GgufType::kU8: return number_json<std::uint8_t>(cursor);
    case GgufType::kI8: return number_json<std::int8_t>(cursor);
    case GgufType::kU16: return number_json<std::uint16_t>(cursor);
    case GgufType::kI16: return number_json<std::int16_t>(cursor);
    case GgufType::kU32: return number_json<std::uint32_t>(cursor);
    case GgufType::kI32: return number_json<std::int32_t>(cursor);
    case GgufType::kU64: return number_json<std::uint64_t>(cursor);
    case GgufType::kI64: return number_json<std::int64_t>(cursor);
    case GgufType::kF32: return number_json<float>(cursor);
    case GgufType::kF64: return number_json<double>(cursor);
    case GgufType::kBool: return cursor.number<std::uint8_t>() != 0 ? "true" : "false";
    case GgufType::kString: return json_string(cursor.string());
    case GgufType::kArray: break;
  }
  const GgufType item_type = cursor.type();
  const auto count = cursor.number<std::uint64_t>();
  std::string json = "[";
  for (std::uint64_t index = 0; index < count; ++index) {
    json.append(index == 0 ? "" : ", ").append(value_json(cursor, item_type));
  }
  return json + "]";
}

void read_version(Cursor& cursor) {
  if (cursor.take(kGgufMagic.size()) != kGgufMagic) fail("it is not a GGUF file");
  const auto version = cursor.number<std::uint32_t>();
  if (version != 0 && (version & 0xFFFF) == 0) {
    fail("this GGUF file is big-endian; turn it with gguf-convert-endian");
  }
  if (version != 2 && version != 3)
    fail("it is GGUF version {}; only 2 and 3 can be read", version);
}

std::vector<GgufKey> read_keys(Cursor& cursor, std::uint64_t count) {
  std::vector<GgufKey> keys;
  std::vector<std::string_view> names;
  for (std::uint64_t index = 0; index < count; ++index) {
    const std::string_view name = cursor.name();
    const GgufType type = cursor.type();
    const std::size_t start = cursor.position();
    skip_values(cursor, type, 1, 0);
    keys.push_back({name, type, cursor.since(start)});
    names.push_back(name);
  }
  std::sort(names.begin(), names.end());
  const auto twice = std::adjacent_find(names.begin(), names.end());
  if (twice != names.end()) fail("it has two metadata keys named {}", quote(*twice));
  return keys;
}

// A tensor record, kept small until the whole header is known to be sound.
struct Record {
  std::string_view name;
  /// 64-bit extents, the fastest first.
  std::string_view extents;
  std::uint32_t type = 0;
  std::uint64_t offset = 0;
  /// Zero for an unknown type.
  std::uint64_t bytes = 0;

  Extents shape() const {
    Extents shape;
    for (std::size_t end = extents.size(); end > 0; end -= sizeof(std::int64_t)) {
      shape.push_back(number_at<std::int64_t>(&extents[end - sizeof(std::int64_t)]));
      if (shape.back() < 0) fail("an extent is 2^63 or more");
    }
    return shape;
  }
};

Record read_record(Cursor& cursor) {
  Record record{.name = cursor.name()};
  in_tensor(record.name, [&] {
    const auto rank = cursor.number<std::uint32_t>();
    check_limit(rank, kMostRank, "dimensions");
    record.extents = cursor.take(rank, sizeof(std::int64_t));
    record.type = cursor.number<std::uint32_t>();
    record.offset = cursor.number<std::uint64_t>();
    const Extents shape = record.shape();
    if (const auto codec = find_ggml_codec(record.type)) {
      record.bytes = part_bytes(shape, Format(codec)).front();
    }
  });
  return record;
}

void check_ranges(const std::vector<Record>& records, std::uint64_t alignment,
                  std::uint64_t data_bytes) {
  std::vector<const Record*> by_offset;
  for (const Record& record : records) {
    if (record.offset % alignment != 0) {
      fail("tensor {} starts at {}, which is not a multiple of the alignment, {}",
           quote(record.name), record.offset, alignment);
    }
    if (record.offset > data_bytes || record.bytes > data_bytes - record.offset) {
      fail("the file is truncated: tensor {} needs {} bytes at {}, but the data ends at {}",
           quote(record.name), record.bytes, record.offset, data_bytes);
    }
    if (record.bytes > 0) by_offset.push_back(&record);
  }
  std::sort(by_offset.begin(), by_offset.end(),
            [](const Record* a, const Record* b) { return a->offset < b->offset; });
  for (std::size_t index = 1; index < by_offset.size(); ++index) {
    const Record& before = *by_offset[index - 1];
    if (before.offset + before.bytes > by_offset[index]->offset) {
      fail("tensors {} and {} overlap", quote(before.name), quote(by_offset[index]->name));
    }
  }
}

}  // namespace

std::string GgufKey::json() const {
  Cursor cursor(value);
  return value_json(cursor, type);
}

std::optional<std::int64_t> GgufFile::integer(std::string_view name) const {
  for (const GgufKey& key : keys) {
    if (key.name != name) continue;
    const bool is_scalar = kValueBytes[static_cast<int>(key.type)] != 0;
    const auto value = is_scalar ? Json::parse(key.json()).integer() : std::nullopt;
    if (!value) fail("its {} is not a whole number", name);
    return value;
  }
  return {};
}

GgufFile read_gguf(const Region& file) {
  Cursor cursor(text_of(file));
  read_version(cursor);
  const auto tensor_count = cursor.number<std::uint64_t>();
  const auto key_count = cursor.number<std::uint64_t>();
  check_limit(tensor_count, kMostTensorsInFile, "tensors");
  check_limit(key_count, kMostMetadataKeys, "metadata keys");

  GgufFile result{.keys = read_keys(cursor, key_count)};
  const std::int64_t alignment = result.integer("general.alignment").value_or(kGgufAlignment);
  if (alignment < 1 || alignment > std::numeric_limits<std::uint32_t>::max()) {
    fail("its general.alignment is {}, not a count of bytes below 2^32", alignment);
  }
  std::vector<Record> records;
  records.reserve(tensor_count);
  for (std::uint64_t index = 0; index < tensor_count; ++index) {
    records.push_back(read_record(cursor));
  }
  // A file with no data need not be padded.
  const auto header_bytes = static_cast<std::int64_t>(cursor.position());
  const std::int64_t start = std::min(round_up(header_bytes, alignment), file.bytes);
  check_ranges(records, alignment, file.bytes - start);

  result.arrays.reserve(records.size());
  for (const Record& record : records) {
    const auto codec = find_ggml_codec(record.type);
    result.arrays.push_back({std::string(record.name),
                             codec ? codec->traits().name : fmt::format("type {}", record.type),
                             record.shape(), file.subregion(start + record.offset, record.bytes),
                             codec != nullptr});
  }
  return result;
}

}  // namespace subtile::io
