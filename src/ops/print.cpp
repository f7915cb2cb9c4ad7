#include <subtile/print.hpp>

#include <algorithm>
#include <array>
#include <cstring>
#include <ostream>

#include <fmt/core.h>

#include <subtile/quantize.hpp>

#include "copy/element.hpp"
#include "runtime/out_of_memory.hpp"
#include "runtime/tensor.hpp"

namespace subtile {
namespace {

constexpr std::int64_t kMostShownInFull = 1000;
constexpr std::int64_t kShownAtEachEnd = 3;
/// Stands for a value until the widest is known.
constexpr char kValueMark = '#';

class Printer {
 public:
  explicit Printer(const Tensor& tensor) : abridges_(tensor.size() > kMostShownInFull) {
    add(tensor.format().is_quantized() ? dequantize(tensor) : tensor, 0);
  }

  std::string text() const {
    std::size_t width = 0;
    for (const std::string& value : values_) width = std::max(width, value.size());
    std::string text;
    auto value = values_.begin();
    for (const char letter : layout_) {
      text +=
          letter == kValueMark ? fmt::format("{:>{}}", *value++, width) : std::string(1, letter);
    }
    return text;
  }

 private:
  template <class Value, class Show>
  void add_as(const Tensor& row, const Format& format, Show show) {
    std::vector<Value> values(row.size());
    copy(view(values.data(), row.shape(), format), row);
    for (const Value& value : values) {
      layout_ += &value == values.data() ? "" : ", ";
      layout_ += kValueMark;
      values_.push_back(show(value));
    }
  }

  void add_values(const Tensor& row) {
    const auto exactly = [](auto value) { return fmt::format("{}", value); };
    const portable::Element type = element_of(row.format());
    if (type.kind == portable::kSigned) return add_as<std::int64_t>(row, "i64", exactly);
    if (type.kind == portable::kUnsigned) return add_as<std::uint64_t>(row, "u64", exactly);
    if (type.kind == portable::kBool) {
      return add_as<char>(row, "bool", [](char value) { return value != 0 ? "true" : "false"; });
    }
    if (type.kind == portable::kComplex) {
      return add_as<std::array<float, 2>>(
          row, "c64", [](auto parts) { return fmt::format("{:g}{:+g}i", parts[0], parts[1]); });
    }
    add_as<double>(row, "f64", [](double value) { return fmt::format("{:g}", value); });
  }

  void add(const Tensor& tensor, int depth) {
    const std::size_t rank = tensor.shape().size();
    if (rank == 0) return add_values(tensor);
    const std::string separator =
        rank == 1 ? ", " : fmt::format(",{}{:{}}", std::string(rank - 1, '\n'), "", depth + 1);
    const auto add_range = [&](std::int64_t first, std::int64_t end) {
      if (rank == 1) return add_values(tensor.slice(0, first, end));
      for (std::int64_t index = first; index < end; ++index) {
        if (index > first) layout_ += separator;
        add(tensor[index], depth + 1);
      }
    };
    const std::int64_t extent = tensor.size() == 0 ? 0 : tensor.shape().front();
    layout_ += '[';
    if (abridges_ && extent > 2 * kShownAtEachEnd) {
      add_range(0, kShownAtEachEnd);
      layout_ += separator + "..." + separator;
      add_range(extent - kShownAtEachEnd, extent);
    } else {
      add_range(0, extent);
    }
    layout_ += ']';
  }

  bool abridges_;
  std::string layout_;
  std::vector<std::string> values_;
};

}  // namespace

std::string to_string(const Tensor& tensor) try {
  return fmt::format("{} {} on {}\n{}", tensor.format().name(), describe(tensor.shape()),
                     tensor.device().name(), Printer(tensor).text());
} catch (...) {
  rethrow_as_error();
}

std::ostream& operator<<(std::ostream& stream, const Tensor& tensor) {
  return stream << to_string(tensor);
}

}  // namespace subtile
