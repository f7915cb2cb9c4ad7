#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include <subtile/benchmark.hpp>
#include <subtile/check.hpp>

#include "commands.hpp"
#include "report.hpp"

namespace subtile::cli {

/// Matrices of one format and shape, which share their rows of a report.
struct Layers {
  /// Those that are timed and checked. Never empty.
  std::vector<Tensor> matrices;
  /// How many there are in the model.
  std::int64_t count = 1;
};

/// Times and checks products on one device, and reports each beside the device's limits.
class Meter {
 public:
  /// Measures the limits. Of `options` it reads all but the model, formats and shapes.
  Meter(Device device, const CommonOptions& common, const BenchOptions& options);

  /// Reports a row for each count of rows and each plan, as soon as it is measured. `step` tells
  /// the reader how far the whole run has come. Returns the seconds of one product for each count
  /// of rows, under the first plan.
  std::vector<double> measure(const Layers& layers, const std::string& step);

  /// Prints a line under the table.
  void note(std::string_view line) { report_.note(line); }

  /// Ends the table, and throws if a product in it was beyond its bound.
  void finish();

 private:
  struct Result {
    std::int64_t m = 0;
    std::string kernel;
    double seconds = 0;
    bool is_cold = false;
    Accuracy accuracy;
  };

  std::vector<Result> run(const Layers& layers, const std::vector<Weights>& prepared,
                          const Benchmark& benchmark, std::int64_t m) const;
  void print(const Layers& layers, const Weights& weights, const Result& result,
             const std::string& step);

  Device device_;
  Activations activations_;
  BenchOptions options_;
  Format input_;
  Limits limits_;
  Report report_;
  int failures_ = 0;
};

}  // namespace subtile::cli
