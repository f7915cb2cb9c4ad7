#pragma once

// Each command is a plain function of its options. It reports a failure by throwing, and `main`
// turns that into one line on stderr and an exit status.

#include <cstdint>
#include <string>
#include <vector>

#include <subtile/device.hpp>
#include <subtile/matmul.hpp>
#include <subtile/model.hpp>

namespace subtile::cli {

struct CommonOptions {
  /// Empty for the fastest one found.
  std::string device_name;
  Activations activations = Activations::kExact;
  LoadOptions load;
  bool json = false;

  /// Starts the device's driver, so a command that needs none does not ask.
  Device device() const { return device_name.empty() ? devices().front() : Device(device_name); }
  /// For a command that runs on every device unless one is named.
  std::vector<Device> devices_to_visit() const {
    return device_name.empty() ? devices() : std::vector{device()};
  }
};

struct InspectOptions {
  std::string model;
  bool metadata = false;
};

struct MatmulCommandOptions {
  std::string model;
  std::string tensor;
  std::string input;
  std::string output;
  bool check = false;
};

struct ConvertCommandOptions {
  std::string model;
  std::string output;
  /// Empty to keep each tensor's own.
  std::string format;
  /// Empty for all.
  std::vector<std::string> tensors;
  /// Empty to keep the order of dimensions.
  std::vector<int> permute;
  /// Empty for none.
  std::string imatrix;
  bool pure = false;
  bool dry_run = false;
};

struct BenchOptions {
  /// Empty for random weights. With a model, `formats` and `shapes` select among its matrices.
  std::string model;
  std::vector<std::string> formats;
  std::vector<Extents> shapes;
  std::vector<std::int64_t> rows = {1, 16, 512};
  /// Empty for f16 on CUDA and f32 elsewhere.
  std::string input_format;
  std::string plan;
  bool all_plans = false;
  bool overlap = true;
  /// Times copies in place of products. Shapes then have any rank.
  bool copy = false;
  /// Empty to reverse the dimensions, or to keep them in a copy that converts.
  std::vector<int> permute;
  /// Empty for the source's, or for f16 if that is quantised.
  std::string target_format;
};

void run_devices(const CommonOptions& common);
void run_inspect(const CommonOptions& common, const InspectOptions& options);
void run_matmul(const CommonOptions& common, const MatmulCommandOptions& options);
void run_convert(const CommonOptions& common, const ConvertCommandOptions& options);
void run_bench(const CommonOptions& common, const BenchOptions& options);
void run_copy_bench(const CommonOptions& common, const BenchOptions& options);
void run_demo(const CommonOptions& common);

}  // namespace subtile::cli
