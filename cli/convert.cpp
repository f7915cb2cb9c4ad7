// `subtile convert`: a row for each tensor as it is written, then what became of the values.

#include <algorithm>
#include <cctype>
#include <cstdint>
#include <cstdio>

#include <fmt/core.h>

#include <subtile/convert.hpp>
#include <subtile/error.hpp>

#include "commands.hpp"
#include "inputs.hpp"
#include "report.hpp"

namespace subtile::cli {
namespace {

std::string lower_case(std::string text) {
  for (char& letter : text) letter = std::tolower(static_cast<unsigned char>(letter));
  return text;
}

ConvertOptions settings_of(const ConvertCommandOptions& options) {
  ConvertOptions settings{.tensors = options.tensors,
                          .permute = options.permute,
                          .pure = options.pure,
                          .imatrix = options.imatrix,
                          .dry_run = options.dry_run};
  const std::vector<std::string> names = mixtures();
  if (std::ranges::count(names, lower_case(options.format)) > 0) {
    settings.mixture = options.format;
  } else if (!options.format.empty()) {
    try {
      settings.format = options.format;
    } catch (const Error& error) {
      std::string text = error.what() + std::string("; the mixtures are");
      for (const std::string& name : names) text += " " + name;
      throw Error(text);
    }
  }
  return settings;
}

void summarize(Report& report, const std::vector<ConvertedTensor>& tensors,
               const ConvertCommandOptions& options) {
  std::int64_t bytes = 0;
  std::size_t changed = 0;
  std::size_t noted = 0;
  double worst = 0;
  for (const ConvertedTensor& tensor : tensors) {
    bytes += tensor.bytes;
    changed += tensor.error != 0;
    noted += !tensor.note.empty();
    worst = std::max(worst, tensor.error);
  }
  report.note(fmt::format("{} {}: {}, {}{}", options.dry_run ? "would write" : "wrote",
                          printable(options.output), count_of(tensors.size(), "tensor"),
                          bytes_cell(bytes).text,
                          noted == 0 ? "" : fmt::format(", {} with a note", noted)));
  if (options.dry_run) return;
  report.note(changed == 0 ? "no value changed"
                           : fmt::format("values changed in {}; the largest error is {:.2e}",
                                         count_of(changed, "tensor"), worst));
}

}  // namespace

void run_convert(const CommonOptions& common, const ConvertCommandOptions& options) {
  refuse_printing_into({&options.imatrix, 1});  // `main` does not see it in --imatrix=FILE.
  ConvertOptions settings = settings_of(options);
  const Model model = load_input(options.model, common.load);

  // Rows are printed as they come, so the columns are sized beforehand.
  std::size_t name_width = 0;
  std::size_t format_width = options.format.size();
  std::size_t shape_width = 0;
  for (const TensorInfo& info : model.tensors()) {
    name_width = std::max(name_width, printable(info.name).size());
    format_width = std::max(format_width, info.format.size());
    shape_width = std::max(shape_width, shape_cell(info.shape).text.size());
  }
  Report report(common.json);
  settings.progress = [&](const ConvertedTensor& tensor, std::int64_t done, std::int64_t count) {
    const std::size_t digits = std::to_string(count).size();
    report.add({{"", "done", text_cell(fmt::format("{:>{}}/{}", done, digits, count))},
                {"name", "tensor", text_cell(tensor.name), name_width},
                {"shape", "shape", shape_cell(tensor.shape), shape_width},
                {"source_format", "from", text_cell(tensor.source_format), format_width},
                {"format", "to", text_cell(tensor.format), format_width},
                {"bytes", "size", bytes_cell(tensor.bytes), 8},
                {options.dry_run ? "" : "error", options.dry_run ? "" : "error",
                 real_cell(tensor.error, tensor.error == 0 ? "{:.0f}" : "{:.2e}"), 8},
                {"note", "note", text_cell(tensor.note)}});
    report.flush();
  };
  summarize(report, convert(model, options.output, settings), options);
  if (model.container() == "safetensors" && options.tensors.empty() &&
      lower_case(options.output).ends_with(".gguf")) {
    std::fflush(stdout);
    fmt::print(
        stderr,
        "subtile: llama.cpp cannot run this file, which has the source's tensor names and no "
        "architecture or tokenizer. For one that it runs, make a GGUF with llama.cpp's "
        "convert_hf_to_gguf.py, and convert that.\n");
  }
}

}  // namespace subtile::cli
