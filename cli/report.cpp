#include "report.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdio>

#include <fmt/core.h>

#include <subtile/error.hpp>
#include <subtile/model.hpp>

namespace subtile::cli {
namespace {

// JSON can spell every ASCII character. The runs between them are shown as a terminal shows them.
std::string quote(std::string_view text) {
  const auto is_ascii = [](char letter) { return static_cast<unsigned char>(letter) < 0x80; };
  std::string quoted = "\"";
  while (!text.empty()) {
    const std::size_t run = std::find_if(text.begin(), text.end(), is_ascii) - text.begin();
    for (const char letter : run > 0 ? printable(text.substr(0, run)) : std::string(1, text[0])) {
      if (static_cast<unsigned char>(letter) < ' ' || letter == '\x7F') {
        quoted += fmt::format("\\u{:04x}", static_cast<int>(letter));
      } else {
        if (letter == '"' || letter == '\\') quoted += '\\';
        quoted += letter;
      }
    }
    text.remove_prefix(std::max<std::size_t>(run, 1));
  }
  return quoted + '"';
}

std::string join(const Extents& shape, std::string_view separator) {
  std::string text;
  for (const std::int64_t extent : shape) {
    text += fmt::format("{}{}", text.empty() ? "" : separator, extent);
  }
  return text;
}

std::string json_object(const std::vector<Field>& record) {
  std::string members;
  for (const Field& field : record) {
    if (field.key.empty()) continue;
    members += fmt::format("{}\"{}\": {}", members.empty() ? "" : ", ", field.key, field.cell.json);
  }
  return "{" + members + "}";
}

}  // namespace

Cell text_cell(std::string_view text) { return {printable(text), quote(text)}; }

std::string count_of(std::size_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

Cell flag_cell(bool flag) { return {flag ? "yes" : "no", flag ? "true" : "false"}; }

Cell count_cell(std::int64_t count) { return {std::to_string(count), std::to_string(count), true}; }

Cell real_cell(double value, std::string_view style) {
  return {fmt::format(fmt::runtime(style), value),
          std::isfinite(value) ? fmt::format("{:.6g}", value) : "null", true};
}

Cell bytes_cell(std::int64_t bytes) {
  constexpr std::array kUnits = {"B", "kB", "MB", "GB", "TB"};
  auto size = static_cast<double>(bytes);
  std::size_t unit = 0;
  for (; size >= 1000 && unit + 1 < kUnits.size(); ++unit) size /= 1000;
  return {fmt::format("{:.{}f} {}", size, unit == 0 ? 0 : 1, kUnits[unit]), std::to_string(bytes),
          true};
}

Cell shape_cell(const Extents& shape) {
  return {shape.empty() ? "scalar" : join(shape, "x"), fmt::format("[{}]", join(shape, ", "))};
}

void Report::add(const std::vector<Field>& record) {
  if (json_) {
    fmt::print("{}\n", json_object(record));
    return;
  }
  std::vector<Cell> headings;
  std::vector<Cell> cells;
  const bool is_first = widths_.empty();
  for (const Field& field : record) {
    if (field.heading.empty()) continue;
    if (is_first) widths_.push_back(std::max(field.width, field.heading.size()));
    widths_.at(cells.size()) = std::max(widths_.at(cells.size()), field.cell.text.size());
    headings.push_back({.text = std::string(field.heading), .is_number = field.cell.is_number});
    cells.push_back(field.cell);
  }
  if (is_first) pending_.push_back(std::move(headings));
  pending_.push_back(std::move(cells));
}

void Report::flush() {
  for (const std::vector<Cell>& cells : pending_) {
    std::string line;
    for (std::size_t column = 0; column < cells.size(); ++column) {
      const Cell& cell = cells[column];
      const std::string padding(widths_[column] - cell.text.size(), ' ');
      line += (cell.is_number ? padding + cell.text : cell.text + padding) + "  ";
    }
    line.erase(line.find_last_not_of(' ') + 1);
    fmt::print("{}\n", line);
  }
  pending_.clear();
  if (std::fflush(stdout) != 0) throw Error("cannot write to standard output");
}

void Report::note(std::string_view line) {
  flush();
  if (!json_) fmt::print("{}\n", line);
}

}  // namespace subtile::cli
