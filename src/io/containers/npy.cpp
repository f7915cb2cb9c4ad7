#include "io/containers/npy.hpp"

#include <algorithm>
#include <array>
#include <charconv>

#include "base/arithmetic.hpp"
#include "base/fail.hpp"
#include "io/input_file.hpp"
#include "io/limits.hpp"
#include "io/text.hpp"
#include "runtime/tensor.hpp"

namespace subtile::io {
namespace {

struct NpyType {
  std::string_view code;
  std::string_view format;
  int bytes;
};

constexpr std::array<NpyType, 13> kTypes = {{
    {"f2", "f16", 2},
    {"f4", "f32", 4},
    {"f8", "f64", 8},
    {"i1", "i8", 1},
    {"i2", "i16", 2},
    {"i4", "i32", 4},
    {"i8", "i64", 8},
    {"u1", "u8", 1},
    {"u2", "u16", 2},
    {"u4", "u32", 4},
    {"u8", "u64", 8},
    {"b1", "bool", 1},
    {"c8", "c64", 8},
}};

const NpyType* find_type(std::string_view NpyType::* field, std::string_view value) {
  const auto* type = std::find_if(kTypes.begin(), kTypes.end(),
                                  [&](const NpyType& known) { return known.*field == value; });
  return type == kTypes.end() ? nullptr : type;
}

struct Description {
  std::optional<std::string_view> type;
  std::optional<bool> is_fortran;
  std::optional<Extents> shape;
};

// Reads as much of Python's syntax as the dict of a plain array needs.
class DictReader {
 public:
  explicit DictReader(std::string_view text) : rest_(text) {}

  Description read() {
    Description result;
    expect("{");
    while (!take("}")) {
      const std::string_view key = string();
      expect(":");
      if (key == "descr") {
        if (take("[")) fail("it holds records with named fields, not an array of numbers");
        result.type = string();
      } else if (key == "fortran_order") {
        result.is_fortran = take("True");
        if (!*result.is_fortran) expect("False");
      } else if (key == "shape") {
        result.shape = tuple();
      } else {
        fail("its header has the unknown key {}", quote(key));
      }
      take(",");
    }
    return result;
  }

 private:
  bool take(std::string_view token) {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size()));
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  [[noreturn]] void refuse(std::string_view expected) const {
    fail("its header is damaged: expected {} at {}", expected, quote(rest_.substr(0, 24)));
  }

  void expect(std::string_view token) {
    if (!take(token)) refuse(token);
  }

  std::string_view string() {
    const bool is_double = take("\"");
    if (!is_double) expect("'");
    const std::size_t end = rest_.find(is_double ? '"' : '\'');
    if (end == std::string_view::npos) refuse("a closing quote");
    return std::exchange(rest_, rest_.substr(end + 1)).substr(0, end);
  }

  Extents tuple() {
    Extents shape;
    expect("(");
    while (!take(")")) {
      std::int64_t extent = -1;
      const char* end = std::from_chars(rest_.data(), rest_.data() + rest_.size(), extent).ptr;
      if (extent < 0) refuse("an extent below 2^63");
      rest_.remove_prefix(end - rest_.data());
      shape.push_back(extent);
      check_limit(shape.size(), kMostRank, "dimensions or more");
      take("L");  // Python 2 marks its long integers.
      take(",");
    }
    return shape;
  }

  std::string_view rest_;
};

// Removes all that comes before the array, and returns the dict.
std::string_view take_header(std::string_view& bytes) {
  const auto take = [&](std::size_t count) {
    if (count > bytes.size()) fail("the file is truncated inside its header");
    return std::exchange(bytes, bytes.substr(count)).substr(0, count);
  };
  if (take(kNpyMagic.size()) != kNpyMagic) fail("it is not an npy file");
  const int version = static_cast<unsigned char>(take(2).front());
  if (version < 1 || version > 3) fail("it is npy version {}; only 1 to 3 can be read", version);
  const std::uint32_t length = version == 1 ? number_at<std::uint16_t>(take(2).data())
                                            : number_at<std::uint32_t>(take(4).data());
  check_limit(length, kMostNpyHeaderBytes, "bytes of header");
  return take(length);
}

std::string to_row_major(std::string_view source, const Extents& shape,
                         std::int64_t element_bytes) {
  Extents strides;
  for (std::int64_t stride = element_bytes; const std::int64_t extent : shape) {
    strides.push_back(std::exchange(stride, stride * extent));
  }
  std::string target(source.size(), '\0');
  Extents index(shape.size());
  std::int64_t from = 0;
  for (std::size_t to = 0; to < target.size(); to += element_bytes) {
    std::memcpy(&target[to], &source[from], element_bytes);
    for (std::size_t axis = shape.size(); axis-- > 0;) {
      from += strides[axis];
      if (++index[axis] < shape[axis]) break;
      from -= strides[axis] * std::exchange(index[axis], 0);
    }
  }
  return target;
}

}  // namespace

Tensor read_npy(const Region& file) {
  std::string_view rest = text_of(file);
  const auto [descr, is_fortran, shape] = DictReader(take_header(rest)).read();
  if (!descr || !is_fortran || !shape) fail("its header lacks descr, fortran_order or shape");

  const bool has_order = descr->find_first_of("<>=|") == 0;
  const NpyType* type = find_type(&NpyType::code, descr->substr(has_order));
  if (type == nullptr) {
    fail("its elements are {}, not floats of 16 to 64 bits or integers; save it as float32",
         quote(*descr));
  }
  const Format format(type->format);
  const std::int64_t bytes = part_bytes(*shape, format).front();
  if (bytes > std::ssize(rest)) {
    fail("the file is truncated: {} {} needs {} bytes, but it has {}", format.name(),
         describe(*shape), bytes, rest.size());
  }

  Region data = file.subregion(file.bytes - std::ssize(rest), bytes);
  if (*is_fortran && shape->size() > 1)
    data = region_of(to_row_major(text_of(data), *shape, type->bytes));
  if (descr->starts_with('>')) {
    std::string swapped(text_of(data));
    const int number_bytes = type->code == "c8" ? 4 : type->bytes;
    for (auto number = swapped.begin(); number != swapped.end(); number += number_bytes) {
      std::reverse(number, number + number_bytes);
    }
    data = region_of(std::move(swapped));
  }
  return stored_tensor(*shape, format, {data});
}

std::string npy_objection(const Format& format) {
  return find_type(&NpyType::format, format.name()) ? "" : "npy has no " + format.name();
}

void write_npy(OutputFile& file, const Tensor& tensor) {
  constexpr std::size_t kAlignment = 64;
  constexpr std::size_t kPreambleBytes = kNpyMagic.size() + 4;
  const NpyType& type = *find_type(&NpyType::format, tensor.format().name());
  std::string extents;
  for (const std::int64_t extent : tensor.shape()) extents += fmt::format("{}, ", extent);
  std::string dict = fmt::format("{{'descr': '{}{}', 'fortran_order': False, 'shape': ({}), }}",
                                 type.bytes == 1 ? '|' : '<', type.code, extents);
  dict.resize(round_up(kPreambleBytes + dict.size() + 1, kAlignment) - kPreambleBytes, ' ');
  dict.back() = '\n';

  const std::string version_and_length = {1, 0, static_cast<char>(dict.size()),
                                          static_cast<char>(dict.size() >> 8)};
  file.write(0, std::string(kNpyMagic) + version_and_length + dict);
  file.write(kPreambleBytes + dict.size(), text_of(tensor.state().parts.front()));
}

}  // namespace subtile::io
