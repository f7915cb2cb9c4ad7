#include <fmt/core.h>

#include <subtile/subtile.hpp>

#include "commands.hpp"
#include "inputs.hpp"
#include "report.hpp"

namespace subtile::cli {
namespace {

/// x as f16 if the file has that, and otherwise as f32: NumPy's default is f64.
Tensor as_activations(const Tensor& stored) {
  // This copies even an f16 or f32 tensor, whose bytes a file need not align.
  return dequantize(stored, stored.format() == Format("f16") ? "f16" : "f32");
}

}  // namespace

void run_matmul(const CommonOptions& common, const MatmulCommandOptions& options) {
  const Device device = common.device();
  const Model model = load_input(options.model, common.load);
  const Tensor stored = model[options.tensor];
  const Model input = load_input(options.input);
  refuse_replacing(model, options.output);
  refuse_replacing(input, options.output);
  const Tensor x = to(as_activations(input.only_tensor()), device);
  const Weights weights = prepare(stored, device);
  const MatmulOptions settings{.activations = common.activations};
  const Tensor y = matmul(x, weights, settings);

  std::vector<Field> record = {
      {"output", "output", text_cell(options.output)},
      {"shape", "shape", shape_cell(y.shape())},
      {"output_format", "type", text_cell(y.format().name())},
      {"format", "weights", text_cell(stored.format().name())},
      {"device", "device", text_cell(device.name())},
      {"kernel", "kernel", text_cell(explain(x, weights, settings).kernel)}};
  if (options.check) {
    const Accuracy accuracy = Reference(x, stored).check(y, common.activations);
    if (accuracy.error > accuracy.bound) {
      throw Error(fmt::format(
          "the check failed, so {} was not written: the error of the {} result is {:.1e}, and its "
          "bound is {:.0e}",
          options.output, y.format().name(), accuracy.error, accuracy.bound));
    }
    record.push_back({"error", "error", real_cell(accuracy.error, "{:.1e}")});
    record.push_back({"bound", "bound", real_cell(accuracy.bound, "{:.0e}")});
  }
  save(options.output, y);

  Report report(common.json);
  report.add(record);
  report.flush();
}

}  // namespace subtile::cli
