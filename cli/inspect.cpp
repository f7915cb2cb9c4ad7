// `subtile inspect`: what a model holds, from its headers alone.

#include <cstdint>
#include <optional>

#include <fmt/core.h>

#include <subtile/error.hpp>
#include <subtile/model.hpp>
#include <subtile/weights.hpp>

#include "commands.hpp"
#include "inputs.hpp"
#include "report.hpp"

namespace subtile::cli {
namespace {

const Cell kNothing = {"-", "null", true};

/// Empty for what cannot be multiplied by. A stack of experts counts each of its matrices.
std::optional<std::int64_t> prepared_size(Tensor tensor, Device device) {
  if (tensor.shape().size() < 2 || tensor.size() == 0) return {};
  try {
    std::int64_t matrices = 1;
    for (; tensor.shape().size() > 2; tensor = tensor[0]) matrices *= tensor.shape().front();
    return matrices * prepared_bytes(tensor, device);
  } catch (const Error&) {
    return {};
  }
}

void print_metadata(const Model& model, bool json) {
  constexpr std::size_t kMostShown = 72;
  for (const auto& [key, value] : model.metadata()) {
    if (json) {
      fmt::print("{{\"key\": {}, \"value\": {}}}\n", text_cell(key).json, value);
    } else {
      fmt::print("{} = {}{}\n", printable(key), value.substr(0, kMostShown),
                 value.size() > kMostShown ? "..." : "");
    }
  }
}

}  // namespace

void run_inspect(const CommonOptions& common, const InspectOptions& options) {
  const Model model = load_input(options.model, common.load);
  if (options.metadata) return print_metadata(model, common.json);

  const Device device = common.device();
  Report report(common.json);
  std::int64_t file_bytes = 0;
  std::int64_t prepared_total = 0;
  for (const TensorInfo& info : model.tensors()) {
    std::optional<std::int64_t> prepared;
    Cell bits = kNothing;
    if (info.problem.empty()) {
      const Tensor tensor = model[info.name];
      prepared = prepared_size(tensor, device);
      if (tensor.size() > 0) bits = real_cell(8.0 * info.bytes / tensor.size(), "{:.2f}");
    }
    file_bytes += info.bytes;
    prepared_total += prepared.value_or(0);
    const bool lacks_shape = !info.problem.empty() && info.shape.empty();
    report.add({{"name", "tensor", text_cell(info.name)},
                {"format", "format", text_cell(info.format)},
                {"shape", "shape", lacks_shape ? Cell{"?", "null"} : shape_cell(info.shape)},
                {"bits", "bits", bits},
                {"bytes", "in file", bytes_cell(info.bytes)},
                {"prepared_bytes", "prepared", prepared ? bytes_cell(*prepared) : kNothing},
                {"problem", "", info.problem.empty() ? kNothing : text_cell(info.problem)}});
  }
  for (const std::string& problem : model.problems()) report.note(problem);
  report.note(fmt::format("{} in {}, {}; its matrices take {} prepared for {}",
                          count_of(model.tensors().size(), "tensor"),
                          count_of(model.files().size(), model.container() + " file"),
                          bytes_cell(file_bytes).text, bytes_cell(prepared_total).text,
                          device.name()));
}

}  // namespace subtile::cli
