#include "io/containers/safetensors.hpp"

#include <algorithm>
#include <array>
#include <unordered_set>

#include "base/arithmetic.hpp"
#include "base/fail.hpp"
#include "io/input_file.hpp"
#include "io/json.hpp"
#include "io/limits.hpp"
#include "io/text.hpp"
#include "runtime/tensor.hpp"

namespace subtile::io {
namespace {

constexpr std::int64_t kLengthBytes = sizeof(std::uint64_t);
constexpr std::string_view kMetadataKey = "__metadata__";

constexpr std::array<std::string_view, 22> kTypes = {
    "f16",         "bf16",        "f32",     "f64",     "i8",      "i16", "i32",     "i64",
    "u8",          "u16",         "u32",     "u64",     "bool",    "c64", "f8_e4m3", "f8_e5m2",
    "f8_e4m3fnuz", "f8_e5m2fnuz", "f8_e8m0", "f6_e2m3", "f6_e3m2", "f4"};

Json read_header(const Region& file) {
  if (file.bytes < kLengthBytes) fail("the file is truncated: it has only {} bytes", file.bytes);
  const auto length = number_at<std::uint64_t>(file.address());
  check_limit(length, kMostSafetensorsHeaderBytes, "bytes of header");
  if (static_cast<std::int64_t>(length) > file.bytes - kLengthBytes) {
    fail("the file is truncated: its header needs {} bytes, but it has {}", length, file.bytes);
  }
  const Json header = Json::parse(text_of(file).substr(kLengthBytes, length));
  if (!header.is_object()) fail("its header is not a JSON object");
  return header;
}

StoredArray read_array(std::string_view name, Json record, const Region& data) {
  Json type;
  Json shape;
  Json offsets;
  record.for_each_member([&](std::string_view key, Json value) {
    if (equal_ignoring_case(key, "dtype")) type = value;
    if (equal_ignoring_case(key, "shape")) shape = value;
    if (equal_ignoring_case(key, "data_offsets")) offsets = value;
  });
  if (!type.is_string()) fail("it has no dtype");
  check_limit(type.text().size(), kMostNameBytes, "bytes in its dtype");
  const Extents range = offsets.counts("its data_offsets");
  if (range.size() != 2 || range[0] > range[1]) {
    fail("its data_offsets, {}, are not a beginning and an end", describe(range));
  }
  if (range[1] > data.bytes) {
    fail("the file is truncated: the tensor ends at {}, but the data ends at {}", range[1],
         data.bytes);
  }

  StoredArray array{std::string(name), lower_case(type.string()), shape.counts("its shape"),
                    data.subregion(range[0], range[1] - range[0])};
  array.is_known = is_safetensors_type(array.type);
  if (!array.is_known) {
    array.type = "type " + type.string();
  } else if (const auto bytes = part_bytes(array.shape, array.type).front();
             bytes != array.data.bytes) {
    fail("{} {} takes {} bytes, but its data_offsets span {}", array.type, describe(array.shape),
         bytes, array.data.bytes);
  }
  return array;
}

// Sorts the arrays by their place, and checks that they cover the data exactly.
void check_tiling(std::vector<StoredArray>& arrays, const Region& data) {
  std::sort(arrays.begin(), arrays.end(), [](const StoredArray& a, const StoredArray& b) {
    return std::pair(a.data.offset, a.data.bytes) < std::pair(b.data.offset, b.data.bytes);
  });
  std::int64_t end = data.offset;
  std::string_view before;
  for (const StoredArray& array : arrays) {
    if (array.data.offset < end)
      fail("tensors {} and {} overlap", quote(before), quote(array.name));
    if (array.data.offset > end) {
      fail("{} bytes before tensor {} belong to no tensor", array.data.offset - end,
           quote(array.name));
    }
    end += array.data.bytes;
    before = array.name;
  }
  if (const std::int64_t left = data.offset + data.bytes - end) {
    fail("its last {} bytes belong to no tensor", left);
  }
}

}  // namespace

bool is_safetensors_type(std::string_view format) {
  return std::find(kTypes.begin(), kTypes.end(), format) != kTypes.end();
}

SafetensorsFile read_safetensors(const Region& file) {
  const Json header = read_header(file);
  const std::int64_t start = kLengthBytes + number_at<std::int64_t>(file.address());
  const Region data = file.subregion(start, file.bytes - start);

  SafetensorsFile result;
  // Room that is never touched costs nothing, while growing would hold two copies at once.
  constexpr std::int64_t kShortestRecord = 48;
  result.arrays.reserve(std::min(kMostTensorsInFile, start / kShortestRecord));
  header.for_each_member([&](std::string_view name, Json record) {
    check_limit(name.size(), kMostNameBytes, "bytes in one name");
    if (name == kMetadataKey) {
      record.for_each_member([&](std::string_view key, Json value) {
        check_limit(result.metadata.size() + 1, kMostMetadataKeys, "metadata keys or more");
        result.metadata.emplace_back(key, value.string());
      });
      return;
    }
    check_limit(result.arrays.size() + 1, kMostTensorsInFile, "tensors or more");
    in_tensor(name, [&] { result.arrays.push_back(read_array(name, record, data)); });
  });
  check_tiling(result.arrays, data);
  return result;
}

void write_safetensors(OutputFile& file, const std::vector<std::vector<PlannedArray>>& tensors,
                       FunctionRef<std::vector<Region>(std::size_t)> source,
                       const TextMetadata& metadata) {
  JsonObject header;
  JsonObject settings;
  for (const auto& [key, value] : metadata) settings.add_string(key, value);
  if (!metadata.empty()) header.add(kMetadataKey, settings.text());

  // Wide types go first, which aligns every array without the gaps that the format forbids.
  std::vector<std::vector<std::int64_t>> offsets(tensors.size());
  std::unordered_set<std::string_view> names = {kMetadataKey};
  std::int64_t end = 0;
  for (const int width : {64, 32, 16, 8}) {
    for (std::size_t tensor = 0; tensor < tensors.size(); ++tensor) {
      offsets[tensor].resize(tensors[tensor].size());
      for (std::size_t part = 0; part < tensors[tensor].size(); ++part) {
        const auto& [name, type, shape] = tensors[tensor][part];
        const Format format(type);
        if (std::max(format.codec().traits().element_bits, 8) != width) continue;
        if (!is_utf8(name)) fail("tensor {} has a name that is not UTF-8", quote(name));
        if (!names.insert(name).second) fail("the name {} would be used twice", quote(name));
        check_limit(name.size(), kMostNameBytes, "bytes in one name");
        const std::int64_t start = std::exchange(end, end + part_bytes(shape, format).front());
        offsets[tensor][part] = start;
        header.add(name, JsonObject()
                             .add_string("dtype", upper_case(type))
                             .add("shape", describe(shape))
                             .add("data_offsets", describe({start, end}))
                             .text());
      }
    }
  }
  std::string text = header.text();
  text.resize(round_up(text.size(), sizeof(std::uint64_t)), ' ');
  check_limit(names.size() - 1, kMostTensorsInFile, "tensors");
  check_limit(metadata.size(), kMostMetadataKeys, "metadata keys");
  check_limit(text.size(), kMostSafetensorsHeaderBytes, "bytes of header");

  const std::int64_t length = std::ssize(text);
  file.write(0, bytes_of_number(length));
  file.write(kLengthBytes, text);
  for (std::size_t tensor = 0; tensor < tensors.size(); ++tensor) {
    const std::vector<Region> parts = source(tensor);
    for (std::size_t part = 0; part < parts.size(); ++part) {
      file.write(kLengthBytes + length + offsets[tensor][part], text_of(parts[part]));
    }
  }
}

}  // namespace subtile::io
