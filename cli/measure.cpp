#include "measure.hpp"

#include <algorithm>
#include <cstring>

#include <fmt/core.h>

#include <subtile/subtile.hpp>

namespace subtile::cli {
namespace {

// Enough to know an error to a few percent, and quick beside the timing.
constexpr std::int64_t kCheckedOutputs = 2048;

const char* name_of(Activations activations) {
  if (activations == Activations::kInt8) return "int8";
  return activations == Activations::kFp8 ? "fp8" : "exact";
}

Format choose_input(Device device, const std::string& requested) {
  if (!requested.empty()) return requested;
  return device.kind() == DeviceKind::kCuda ? "f16" : "f32";
}

/// All ones is NaN in every type of result.
Tensor not_a_number(const Extents& shape, const Format& format, Device device) {
  const Tensor tensor = empty(shape, format);
  std::memset(tensor.data(), 0xff, tensor.bytes());
  return to(tensor, device);
}

}  // namespace

Meter::Meter(Device device, const CommonOptions& common, const BenchOptions& options)
    : device_(device),
      activations_(common.activations),
      options_(options),
      input_(choose_input(device, options.input_format)),
      limits_(measure_limits(device, input_, activations_)),
      report_(common.json) {
  report_.note(fmt::format("{}: {}", device.name(), device.description()));
  report_.note(fmt::format("{} x, {} activations; measured limits {:.1f} GB/s and {:.2f} TFLOP/s",
                           input_.name(), name_of(activations_),
                           limits_.read_bytes_per_second / 1e9,
                           limits_.operations_per_second / 1e12));
}

std::vector<double> Meter::measure(const Layers& layers, const std::string& step) {
  std::vector<Weights> prepared;
  prepared.reserve(layers.matrices.size());
  for (const Tensor& matrix : layers.matrices) prepared.push_back(prepare(matrix, device_));
  const Benchmark benchmark(prepared);

  std::vector<double> seconds;
  for (const std::int64_t m : options_.rows) {
    const std::vector<Result> results = run(layers, prepared, benchmark, m);
    for (const Result& result : results) {
      print(layers, prepared.front(), result, step);
      failures_ += result.accuracy.error > result.accuracy.bound;
    }
    seconds.push_back(results.front().seconds);
  }
  return seconds;
}

std::vector<Meter::Result> Meter::run(const Layers& layers, const std::vector<Weights>& prepared,
                                      const Benchmark& benchmark, std::int64_t m) const {
  const Extents& shape = prepared.front().shape();
  const Tensor x = to(random({m, shape[1]}, input_, /*seed=*/1), device_);
  const Tensor poison = not_a_number({m, shape[0]}, input_, device_);
  const Tensor y = empty(poison.shape(), input_, device_);
  std::vector<Reference> references;
  references.reserve(layers.matrices.size());
  for (const Tensor& matrix : layers.matrices) references.emplace_back(x, matrix, kCheckedOutputs);

  MatmulOptions settings{
      .activations = activations_, .overlap = options_.overlap, .plan = options_.plan};
  const Explanation explanation = explain(x, prepared.front(), settings);
  std::vector<Result> results;
  for (const std::string& kernel :
       options_.all_plans ? explanation.plans : std::vector{explanation.kernel}) {
    if (options_.all_plans) settings.plan = kernel;
    Result result{m, kernel, benchmark.seconds(x, y, settings), benchmark.is_cold()};
    for (std::size_t index = 0; index < prepared.size(); ++index) {
      copy(y, poison);  // Or a plan that writes nothing would pass on the last one's result.
      matmul(x, prepared[index], y, settings);
      const Accuracy accuracy = references[index].check(y, activations_);
      if (accuracy.error >= result.accuracy.error) result.accuracy = accuracy;
    }
    results.push_back(std::move(result));
  }
  return results;
}

void Meter::print(const Layers& layers, const Weights& weights, const Result& result,
                  const std::string& step) {
  const Tensor& stored = layers.matrices.front();
  const double bytes_per_second = stored.bytes() / result.seconds;
  const double operations_per_second = 2.0 * result.m * stored.size() / result.seconds;
  const double read_share = bytes_per_second / limits_.read_bytes_per_second;
  const double compute_share = operations_per_second / limits_.operations_per_second;
  // Weights that stay in the cache are not held to the speed of memory.
  const bool is_read_bound = result.is_cold && read_share > compute_share;
  const double share = is_read_bound ? read_share : compute_share;
  const char* limit = is_read_bound ? "memory" : "compute";
  const bool is_wrong = result.accuracy.error > result.accuracy.bound;

  report_.add({
      {"", "step", {.text = step, .is_number = true}, 5},
      {"format", "format", text_cell(stored.format().name()), 8},
      {"", "NxK", shape_cell(stored.shape()), 11},
      {"n", "", count_cell(stored.shape()[0])},
      {"k", "", count_cell(stored.shape()[1])},
      {"matrices", options_.model.empty() ? "" : "count", count_cell(layers.count)},
      {"matrices_timed", "", count_cell(std::ssize(layers.matrices))},
      {"bytes", "", bytes_cell(stored.bytes())},
      {"prepared_bytes", "prepared", bytes_cell(weights.bytes())},
      {"m", "M", count_cell(result.m), 4},
      {"device", "", text_cell(device_.name())},
      {"input_format", "", text_cell(input_.name())},
      {"activations", "", text_cell(name_of(activations_))},
      {"overlap", "", flag_cell(options_.overlap)},
      {"microseconds", "us", real_cell(result.seconds * 1e6, "{:.2f}"), 9},
      {"gb_per_second", "GB/s", real_cell(bytes_per_second / 1e9, "{:.1f}"), 6},
      {"tflop_per_second", "TFLOP/s", real_cell(operations_per_second / 1e12, "{:.3f}")},
      {"", "of the limit", {fmt::format("{:3.0f}% {}", 100 * share, limit)}},
      {"share_of_limit", "", real_cell(share, "{}")},
      {"limit", "", text_cell(limit)},
      {"", "cache", text_cell(result.is_cold ? "cold" : "warm")},
      {"cold", "", flag_cell(result.is_cold)},
      {"error", "error", real_cell(result.accuracy.error, is_wrong ? "{:.0e} !" : "{:.1e}"), 7},
      {"bound", "", real_cell(result.accuracy.bound, "{}")},
      {"kernel", "kernel", text_cell(result.kernel)},
  });
  report_.flush();
}

void Meter::finish() {
  report_.flush();
  if (failures_ > 0) {
    throw Error(fmt::format("{} of the products on {} had an error beyond the bound", failures_,
                            device_.name()));
  }
}

}  // namespace subtile::cli
