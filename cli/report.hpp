#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include <subtile/tensor.hpp>

namespace subtile::cli {

/// One value, as a person reads it and as a program does.
struct Cell {
  std::string text;
  std::string json;
  bool is_number = false;
};

/// Takes any bytes: none reach a terminal as control codes, or break the JSON.
Cell text_cell(std::string_view text);
Cell flag_cell(bool flag);
Cell count_cell(std::int64_t count);
/// `style` is a format string such as `{:.1f}`. JSON keeps six digits, and has null for NaN.
Cell real_cell(double value, std::string_view style);
/// `1.5 MB` in a table, and the exact count in JSON.
Cell bytes_cell(std::int64_t bytes);
/// `4096x576` in a table, and an array in JSON.
Cell shape_cell(const Extents& shape);

/// `1 tensor`, `2 tensors`.
std::string count_of(std::size_t count, std::string_view noun);

struct Field {
  /// The name in JSON, or empty to show the field in tables only.
  std::string_view key;
  /// The column's heading, or empty to show the field in JSON only.
  std::string_view heading;
  Cell cell;
  /// The least width of the column, which keeps a table straight that is flushed row by row.
  std::size_t width = 0;
};

/// Prints records to stdout, as the rows of a table or as one JSON object a line.
class Report {
 public:
  explicit Report(bool json) : json_(json) {}

  /// Every record of a table has the same headings.
  void add(const std::vector<Field>& record);
  /// Prints the records added so far, in columns wide enough for them.
  void flush();
  /// Flushes, and prints a line that only people need: JSON leaves it out.
  void note(std::string_view line);

 private:
  bool json_;
  std::vector<std::size_t> widths_;
  std::vector<std::vector<Cell>> pending_;
};

}  // namespace subtile::cli
