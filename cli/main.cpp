// The command line's grammar, and what becomes of a failure.

#include <algorithm>
#include <charconv>
#include <cstdio>
#include <limits>
#include <new>

#include <CLI/CLI.hpp>

#include <subtile/model.hpp>
#include <subtile/threads.hpp>
#include <subtile/version.hpp>

#include "commands.hpp"
#include "inputs.hpp"

namespace subtile::cli {
namespace {

constexpr int kFailure = 1;
constexpr int kBadUsage = 2;
constexpr const char* kModelHelp = "A GGUF, safetensors or npy file, or a model folder";

/// Zero unless the text is a whole number above zero.
std::int64_t parse_positive(std::string_view text) {
  std::int64_t number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  return error == std::errc() && end == text.end() && number > 0 ? number : 0;
}

Extents parse_shape(const std::string& text, bool takes_any_rank) {
  Extents shape;
  for (std::size_t start = 0; start <= text.size();) {
    const std::size_t cross = std::min(text.find_first_of("xX", start), text.size());
    shape.push_back(parse_positive(text.substr(start, cross - start)));
    start = cross + 1;
  }
  if (std::ranges::count(shape, 0) > 0 || (!takes_any_rank && shape.size() != 2)) {
    const char* wanted = takes_any_rank ? "a shape, such as 32x4096x64" : "NxK, such as 14336x4096";
    throw CLI::ValidationError("--shape", "'" + text + "' is not " + wanted);
  }
  return shape;
}

CLI::Validator count_up_to(std::int64_t most) {
  return {[most](const std::string& text) -> std::string {
            const std::int64_t count = parse_positive(text);
            if (count > 0 && count <= most) return "";
            return "'" + text + "' is not a count from 1 to " + std::to_string(most);
          },
          ""};
}

/// An option that may be repeated, each time with one word: a list with commas between its items.
/// Without that limit it would swallow a MODEL that follows it.
CLI::Option* as_list(CLI::Option* option) {
  return option->delimiter(',')->allow_extra_args(false);
}

void add_common_options(CLI::App& app, CommonOptions& common) {
  const auto set_activations = [&common](const std::string& name) {
    if (name == "int8") common.activations = Activations::kInt8;
    if (name == "fp8") common.activations = Activations::kFp8;
  };
  app.add_option("--device", common.device_name, "The default is the fastest one found")
      ->type_name("cpu|cuda|opencl[:i]");
  app.add_option_function<int>("--threads", set_threads, "Host threads; the default is every core")
      ->type_name("T")
      ->check(count_up_to(4096));
  app.add_option_function<std::string>("--activations", set_activations,
                                       "The type that x may be quantised to; the default is exact")
      ->type_name("exact|int8|fp8")
      ->check(CLI::IsMember({"exact", "int8", "fp8"}).description(""));
  app.add_option("--gptq-version", common.load.gptq_version,
                 "Overrides a GPTQ model's configuration")
      ->type_name("1|2")
      ->check(count_up_to(2));
  app.add_flag("--json", common.json, "Print one JSON object a line");
}

void add_inspect_options(CLI::App& command, InspectOptions& options) {
  command.add_option("MODEL", options.model, kModelHelp)->type_name("")->required();
  command.add_flag("--metadata", options.metadata, "List its settings instead");
}

void add_matmul_options(CLI::App& command, MatmulCommandOptions& options) {
  command.add_option("MODEL", options.model, kModelHelp)->type_name("")->required();
  command.add_option("--tensor", options.tensor, "The weights W[N, K], as inspect names them")
      ->type_name("NAME")
      ->required();
  command.add_option("--input", options.input, "x[..., K]")->type_name("x.npy")->required();
  command.add_option("--output", options.output, "y[..., N]: f16 for an f16 x, and otherwise f32")
      ->type_name("y.npy")
      ->required();
  command.add_flag("--check", options.check, "Compare y with a slow reference in double");
}

void add_convert_options(CLI::App& command, ConvertCommandOptions& options) {
  command.add_option("MODEL", options.model, kModelHelp)->type_name("")->required();
  command
      .add_option("OUT", options.output, "A .gguf, .safetensors or .npy file, or a model folder")
      ->type_name("")
      ->required();
  command
      .add_option(
          "--format", options.format,
          "A format such as int4g128, or a mixture such as q4_k_m; the default changes none")
      ->type_name("F");
  command.add_option("--imatrix", options.imatrix, "An importance matrix from llama-imatrix")
      ->type_name("FILE");
  command.add_flag("--pure", options.pure, "Give every matrix the mixture's main format");
  command.add_flag("--dry-run", options.dry_run, "Show the formats and sizes, and write nothing");
  command.add_option("--tensor", options.tensors, "Only this tensor; may be repeated")
      ->type_name("NAME")
      ->allow_extra_args(false);
  as_list(command.add_option("--permute", options.permute, "The new order of dimensions"))
      ->type_name("1,0");
}

void add_bench_options(CLI::App& command, BenchOptions& options) {
  CLI::Option* copy = command.add_flag("--copy", options.copy, "Time copies instead of products");
  const auto set_shapes = [&options, copy](const std::vector<std::string>& texts) {
    for (const std::string& text : texts) {
      options.shapes.push_back(parse_shape(text, copy->count() > 0));
    }
  };
  command.add_option("MODEL", options.model, "Time its matrices instead of random ones")
      ->type_name("");
  as_list(
      command.add_option("--format", options.formats, "The default is int4g128, or all of MODEL's"))
      ->type_name("F,");
  as_list(command.add_option_function<std::vector<std::string>>(
              "--shape", set_shapes, "The default is 4096x4096, or all of MODEL's"))
      ->type_name("NxK,");
  as_list(command.add_option("--rows", options.rows, "Rows of x; the default is 1,16,512"))
      ->type_name("M,")
      ->check(count_up_to(std::numeric_limits<std::int32_t>::max()));
  command
      .add_option("--input-format", options.input_format,
                  "x's format; the default is f16 on CUDA and f32 elsewhere")
      ->type_name("f16|bf16|f32")
      ->check(CLI::IsMember({"f16", "bf16", "f32"}, CLI::ignore_case).description(""));
  CLI::Option* plan =
      command.add_option("--plan", options.plan, "Force one of the plans that --all-plans lists")
          ->type_name("NAME");
  command
      .add_flag("--all-plans", options.all_plans, "A row for each legal plan, the chosen one first")
      ->excludes(plan);
  command.add_flag_callback(
      "--no-overlap", [&options] { options.overlap = false; },
      "On CUDA, start each product only when the last has ended");
  as_list(
      command.add_option("--permute", options.permute, "A copy's order; the default reverses it"))
      ->type_name("1,0")
      ->needs(copy);
  command
      .add_option("--target-format", options.target_format, "The format that a copy converts to")
      ->type_name("F")
      ->needs(copy);
  for (const char* name :
       {"MODEL", "--rows", "--input-format", "--plan", "--all-plans", "--no-overlap"}) {
    copy->excludes(name);
  }
}

/// Parses the arguments and runs the command that they name.
int run(int argc, char** argv) {
  CommonOptions common;
  InspectOptions inspect;
  MatmulCommandOptions matmul;
  ConvertCommandOptions convert;
  BenchOptions bench;

  CLI::App app("Multiplies by packed low-bit weights on CUDA, OpenCL and the CPU.", "subtile");
  app.get_formatter()->column_width(34);
  app.set_version_flag("--version", "subtile " + std::string(version()));
  app.require_subcommand(0, 1);
  add_common_options(app, common);
  const auto add = [&](const char* name, const char* help, std::function<void()> action) -> auto& {
    CLI::App& command = *app.add_subcommand(name, help)->callback(std::move(action));
    add_common_options(command, common);
    return command;
  };
  add("devices", "List the devices, the fastest first", [&] { run_devices(common); });
  add_inspect_options(
      add("inspect", "List a model's tensors", [&] { run_inspect(common, inspect); }), inspect);
  add_matmul_options(
      add("matmul", "Multiply x by one of a model's matrices", [&] { run_matmul(common, matmul); }),
      matmul);
  add_convert_options(add("convert", "Write a model in another container or format",
                          [&] { run_convert(common, convert); }),
                      convert);
  add_bench_options(
      add("bench", "Time products or copies, and check them", [&] { run_bench(common, bench); }),
      bench);
  add("demo", "Quantise a built-in layer and multiply on every device", [&] { run_demo(common); });

  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& request) {  // For help or the version.
    return app.exit(request);
  }
  if (app.get_subcommands().empty()) {
    throw CLI::RequiredError("a command (devices, inspect, matmul, convert, bench or demo)");
  }
  return 0;
}

int report_failure(const std::string& message, int status) {
  std::fflush(stdout);
  std::fprintf(stderr, "subtile: %s\n", printable(message).c_str());
  return status;
}

}  // namespace
}  // namespace subtile::cli

int main(int argc, char** argv) {
  using namespace subtile::cli;
  occupy_closed_streams();
  try {
    refuse_printing_into(std::vector<std::string>(argv + 1, argv + argc));
    return run(argc, argv);
  } catch (const CLI::ParseError& error) {
    return report_failure(std::string(error.what()) + "; see --help", kBadUsage);
  } catch (const std::bad_alloc&) {
    return report_failure("out of memory", kFailure);
  } catch (const std::exception& error) {
    return report_failure(error.what(), kFailure);
  }
}
