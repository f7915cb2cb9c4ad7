#include "io/containers/imatrix.hpp"

#include <algorithm>
#include <cmath>
#include <string_view>

#include "base/fail.hpp"
#include "io/containers/gguf.hpp"
#include "io/input_file.hpp"
#include "io/json.hpp"
#include "io/limits.hpp"
#include "io/text.hpp"

namespace subtile::io {
namespace {

constexpr std::string_view kSums = ".in_sum2";
constexpr std::string_view kCounts = ".counts";

void add_entry(ImportanceMatrix& matrix, std::string_view name, std::string_view bytes) {
  std::vector<float> values(bytes.size() / sizeof(float));
  for (std::size_t index = 0; index < values.size(); ++index) {
    const auto value = values[index] = number_at<float>(&bytes[index * sizeof(float)]);
    if (!std::isfinite(value) || value < 0)
      fail("value {} for {} is {}, which is no mean square", index, quote(name), value);
  }
  if (!matrix.entries.emplace(name, std::move(values)).second)
    fail("it has two entries for {}", quote(name));
}

// Only the ratios within one expert's row of sums matter, so its count of tokens is not needed.
ImportanceMatrix read_gguf_form(const Region& bytes) {
  const GgufFile file = read_gguf(bytes);
  ImportanceMatrix matrix{.chunks = file.integer("imatrix.chunk_count").value_or(0)};
  for (const StoredArray& array : file.arrays) {
    if (!array.name.ends_with(kSums)) continue;
    if (array.type != "f32") fail("{} is {}, not f32", quote(array.name), array.type);
    const std::string_view name = array.name;
    add_entry(matrix, name.substr(0, name.size() - kSums.size()), text_of(array.data));
  }
  for (const StoredArray& array : file.arrays) {
    const std::string_view name = array.name;
    if (!name.ends_with(kCounts)) continue;
    if (!matrix.entries.contains(name.substr(0, name.size() - kCounts.size())))
      fail("it has {}, but not the sums that go with them", quote(name));
  }
  const auto datasets = std::ranges::find(file.keys, "imatrix.datasets", &GgufKey::name);
  if (datasets != file.keys.end()) {
    const std::string names = datasets->json();
    Json::parse(names).for_each_item([&](Json name) {
      if (matrix.dataset.empty()) matrix.dataset = name.string();
    });
  }
  return matrix;
}

class OldFormReader {
 public:
  explicit OldFormReader(std::string_view bytes) : rest_(bytes) {}

  ImportanceMatrix read() {
    ImportanceMatrix matrix;
    for (std::int64_t left = take_count(kMostTensorsInFile); left > 0; --left) {
      const std::string_view name = take(take_count(kMostNameBytes));
      take(sizeof(std::int32_t));
      add_entry(matrix, name, take(take_count() * sizeof(float)));
    }
    if (!rest_.empty()) matrix.chunks = take_count();
    if (!rest_.empty()) matrix.dataset = take(take_count());
    return matrix;
  }

 private:
  [[noreturn]] static void refuse() {
    fail("it is not an importance matrix of llama-imatrix, or it is truncated or damaged");
  }

  std::string_view take(std::size_t bytes) {
    if (bytes > rest_.size()) refuse();
    const std::string_view taken = rest_.substr(0, bytes);
    rest_.remove_prefix(bytes);
    return taken;
  }

  std::int64_t take_count(std::int64_t limit = INT32_MAX) {
    const auto count = number_at<std::int32_t>(take(sizeof(std::int32_t)).data());
    if (count < 0 || count > limit) refuse();
    return count;
  }

  std::string_view rest_;
};

}  // namespace

ImportanceMatrix read_imatrix(const Region& file) {
  const std::string_view bytes = text_of(file);
  ImportanceMatrix matrix =
      bytes.starts_with(kGgufMagic) ? read_gguf_form(file) : OldFormReader(bytes).read();
  if (matrix.entries.empty()) fail("it is not an importance matrix: it has no weight's sums");
  return matrix;
}

}  // namespace subtile::io
