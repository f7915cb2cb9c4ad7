#include <algorithm>
#include <cstdio>

#include <fmt/core.h>

#include <subtile/subtile.hpp>

#include "commands.hpp"
#include "inputs.hpp"
#include "measure.hpp"

namespace subtile::cli {
namespace {

// Matrices of one format and shape are held on the device together. Past this size the others are
// only counted, so that a model larger than the device's memory can still be timed.
constexpr std::int64_t kMostBytesAlike = std::int64_t{4} << 30;

/// The tensors of a model whose matrices have one format and shape.
struct Group {
  std::string format;
  Extents shape;
  std::vector<std::string> names;
};

template <class Item>
bool selects(const std::vector<Item>& wanted, const Item& item) {
  return wanted.empty() || std::ranges::find(wanted, item) != wanted.end();
}

std::string step_of(std::size_t index, std::size_t count) {
  return fmt::format("{}/{}", index + 1, count);
}

std::vector<Group> find_groups(const Model& model, const BenchOptions& options) {
  std::vector<std::string> formats;
  formats.reserve(options.formats.size());
  for (const std::string& name : options.formats) formats.push_back(Format(name).name());

  std::vector<Group> groups;
  for (const TensorInfo& info : model.tensors()) {
    // Three dimensions are a stack of experts.
    if (info.shape.size() != 2 && info.shape.size() != 3) continue;
    const Extents shape(info.shape.end() - 2, info.shape.end());
    if (!selects(formats, info.format) || !selects(options.shapes, shape)) continue;
    if (std::ranges::count(info.shape, 0) > 0) continue;
    try {
      prepared_bytes(info.shape.size() == 2 ? model[info.name] : model[info.name][0], Device());
    } catch (const Error& error) {
      fmt::print(stderr, "subtile: leaving out {}: {}\n", printable(info.name),
                 printable(error.what()));
      continue;
    }
    auto group = std::ranges::find_if(groups, [&](const Group& other) {
      return other.format == info.format && other.shape == shape;
    });
    if (group == groups.end()) group = groups.insert(group, {info.format, shape});
    group->names.push_back(info.name);
  }
  if (groups.empty()) {
    const bool is_filtered = !options.formats.empty() || !options.shapes.empty();
    throw Error(fmt::format("{} has no weight matrix{}; `subtile inspect` lists its tensors",
                            options.model, is_filtered ? " of that format and shape" : ""));
  }
  return groups;
}

Layers gather(const Model& model, const Group& group) {
  Layers layers{.count = 0};
  const auto add = [&](const Tensor& matrix) {
    if (layers.count++ * matrix.bytes() < kMostBytesAlike) layers.matrices.push_back(matrix);
  };
  for (const std::string& name : group.names) {
    const Tensor tensor = model[name];
    if (tensor.shape().size() == 2) {
      add(tensor);
    } else {
      for (std::int64_t expert = 0; expert < tensor.shape()[0]; ++expert) add(tensor[expert]);
    }
  }
  return layers;
}

void bench_model(const CommonOptions& common, const BenchOptions& options) {
  const Model model = load_input(options.model, common.load);
  const std::vector<Group> groups = find_groups(model, options);
  Meter meter(common.device(), common, options);

  std::int64_t count = 0;
  std::vector<double> totals(options.rows.size());
  for (std::size_t index = 0; index < groups.size(); ++index) {
    const Layers layers = gather(model, groups[index]);
    const std::vector<double> seconds = meter.measure(layers, step_of(index, groups.size()));
    count += layers.count;
    for (std::size_t row = 0; row < totals.size(); ++row)
      totals[row] += layers.count * seconds[row];
  }
  std::string summary;
  for (std::size_t row = 0; row < totals.size(); ++row) {
    summary += fmt::format("{} {:.3f} ms at M={}", row == 0 ? "" : ",", totals[row] * 1e3,
                           options.rows[row]);
  }
  meter.note(fmt::format("Each of the {} matrices once:{}", count, summary));
  meter.finish();
}

void bench_random(const CommonOptions& common, BenchOptions options) {
  if (options.formats.empty()) options.formats = {"int4g128"};
  if (options.shapes.empty()) options.shapes = {{4096, 4096}};
  // A format that is unknown, or cannot hold a shape, is reported before any waiting.
  for (const std::string& format : options.formats) {
    for (const Extents& shape : options.shapes) empty(shape, format);
  }
  Meter meter(common.device(), common, options);

  const std::size_t steps = options.formats.size() * options.shapes.size();
  std::size_t index = 0;
  for (const std::string& format : options.formats) {
    for (const Extents& shape : options.shapes) {
      meter.measure({.matrices = {random(shape, format)}}, step_of(index++, steps));
    }
  }
  meter.finish();
}

}  // namespace

void run_bench(const CommonOptions& common, const BenchOptions& options) {
  if (options.copy) {
    run_copy_bench(common, options);
  } else if (options.model.empty()) {
    bench_random(common, options);
  } else {
    bench_model(common, options);
  }
}

}  // namespace subtile::cli
