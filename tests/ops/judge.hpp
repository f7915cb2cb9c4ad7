#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include <subtile/matmul.hpp>

namespace subtile::testing {

enum class Demand {
  kBound,     ///< The bound for the activations, over the whole result and for each output.
  kF32Bound,  ///< That of f32 activations, for an x that quantising does not change.
  kExact,
  kEachOutput,  ///< The bound for each output alone, for an x under which the sums cancel.
};

/// One product to judge.
struct Trial {
  /// On the CPU.
  Tensor x;
  Activations activations = Activations::kExact;
  Demand demand = Demand::kBound;
  /// Whether y is f32. Otherwise it has x's format.
  bool is_output_wide = false;
  /// Whether x and y start one element past a multiple of 16 bytes, and the workspace one byte.
  bool is_misaligned = false;
};

/// Holds one device's results against the reference. A fault is printed as one line, so that a run
/// on a distant machine shows many; after the first few they are only counted.
class Judge {
 public:
  explicit Judge(Device device) : device_(device) {}

  /// Prepares the weights that the following calls use.
  void load(const Tensor& weights);

  /// Runs the product under every legal plan and then as a plain call would, with NaN in y and in
  /// the workspace, NaN around x, and guards around y and the workspace. Each must meet the demand,
  /// write nothing else, and give the same bits again. Returns the plain call's y.
  std::vector<float> multiply(const Trial& trial);

  /// Compares the prepared weights' values, as `format`, with the format's own decoder.
  void dequantize(const Format& format);

  int faults() const { return faults_; }

 private:
  void report(const std::string& context, const std::string& fault);

  Device device_;
  std::optional<Tensor> source_;
  std::optional<Weights> weights_;
  int faults_ = 0;
};

/// The devices to test: all, or the one that SUBTILE_TEST_DEVICE names.
std::vector<Device> devices_to_test();

/// Whether SUBTILE_TEST_ALL asks for the cases that are too slow to run by default.
bool wants_slow_cases();

/// The number in an environment variable, or `usual` if it is not set.
std::int64_t number_in(const char* variable, std::int64_t usual);

/// The seeds that SUBTILE_TEST_SEED and SUBTILE_TEST_CASES ask for. Without either, `count` of them
/// from each of `firsts`.
std::vector<std::int64_t> seeds_to_test(const std::vector<std::int64_t>& firsts,
                                        std::int64_t count);

}  // namespace subtile::testing
