#include "ops/judge.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <memory>

#include <fmt/core.h>

#include <subtile/check.hpp>
#include <subtile/error.hpp>

#include "ops/inputs.hpp"
#include "ops/prepare/weights.hpp"
#include "runtime/backend.hpp"
#include "runtime/tensor.hpp"

namespace subtile::testing {
namespace {

using Bytes = std::vector<std::uint8_t>;

constexpr int kMostLines = 10;
constexpr std::int64_t kGuardBytes = 512;
constexpr std::uint8_t kGuard = 0xa5;
constexpr std::uint8_t kNan = 0xff;  // Repeated, in each of the three types.
// A norm over fewer outputs than this is at the mercy of one sum that cancels.
constexpr std::int64_t kFewestForNorm = 64;
// Products with more terms than this are compared on a sample of their outputs.
constexpr std::int64_t kMostTerms = std::int64_t{1} << 31;

/// Device memory with a margin on each side, which can be put back as it began.
class Arena {
 public:
  Arena(Device device, std::int64_t bytes, std::int64_t shift, std::uint8_t margin,
        const void* content = nullptr)
      : device_(device),
        backend_(backend_of(device)),
        start_(kGuardBytes + shift),
        margin_(margin) {
    Bytes initial(start_ + bytes + kGuardBytes, margin);
    std::fill_n(initial.begin() + start_, bytes, kNan);
    if (content != nullptr) std::memcpy(&initial[start_], content, bytes);
    initial_ = backend_.allocate(std::ssize(initial));
    memory_ = backend_.allocate(std::ssize(initial));
    backend_.upload(initial_, initial.data(), {});
    reset(bytes);
  }

  Tensor tensor(const Extents& shape, const Format& format) const {
    const std::int64_t bytes = part_bytes(shape, format).front();
    return make_tensor({shape, format, device_, {memory_.subregion(start_, bytes)}});
  }

  /// Restores the first `bytes` and the margins around them.
  void reset(std::int64_t bytes) {
    const std::int64_t count = start_ + bytes + kGuardBytes;
    backend_.copy(memory_.subregion(0, count), initial_.subregion(0, count), {});
  }

  /// The first `bytes`. Throws if a margin around them was written.
  Bytes read(std::int64_t bytes, std::string_view role) const {
    Bytes all(start_ + bytes + kGuardBytes);
    backend_.download(all.data(), memory_.subregion(0, std::ssize(all)), {});
    const auto is_margin = [&](std::uint8_t byte) { return byte == margin_; };
    if (!std::all_of(all.begin(), all.begin() + start_, is_margin)) {
      throw Error(fmt::format("wrote before {}", role));
    }
    if (!std::all_of(all.end() - kGuardBytes, all.end(), is_margin)) {
      throw Error(fmt::format("wrote past {}", role));
    }
    return {all.begin() + start_, all.end() - kGuardBytes};
  }

 private:
  Device device_;
  Backend& backend_;
  std::int64_t start_;
  std::uint8_t margin_;
  Region initial_;
  Region memory_;
};

/// The memory and reference of one trial, which all its plans share.
class Run {
 public:
  Run(const Trial& trial, const Tensor& source, const Weights& weights)
      : trial_(trial),
        weights_(weights),
        reference_(trial.x, source, kMostTerms / source.shape()[1]),
        output_(trial.is_output_wide ? Format("f32") : trial.x.format()),
        shape_{trial.x.shape()[0], source.shape()[0]},
        x_arena_(weights.device(), trial.x.bytes(), shift(trial.x.format()), kNan, trial.x.data()),
        y_arena_(weights.device(), part_bytes(shape_, output_).front(), shift(output_), kGuard),
        x_(x_arena_.tensor(trial.x.shape(), trial.x.format())),
        y_(y_arena_.tensor(shape_, output_)) {}

  std::vector<std::string> plans() const {
    return explain(x_, weights_, {.activations = trial_.activations}).plans;
  }

  /// y's bytes under a plan. Throws if they are wrong.
  Bytes force(const std::string& plan) {
    MatmulOptions options{.activations = trial_.activations, .plan = plan};
    const std::int64_t bytes = workspace_bytes(x_, weights_, options);
    if (!workspace_ || bytes > workspace_room_) {
      workspace_room_ = 2 * bytes;
      workspace_ = std::make_unique<Arena>(weights_.device(), workspace_room_, shift("u8"), kNan);
    }
    options.workspace = workspace_->tensor({bytes}, "u8");
    if (bytes > 0) workspace_->reset(bytes);
    Bytes result = multiply(options);
    if (bytes > 0) workspace_->read(bytes, "the workspace");
    if (result != last_right_) compare(result);
    last_right_ = result;
    // An exact sum is the same in any order. This second run meets the first one's workspace.
    options.overlap = false;
    if (trial_.demand != Demand::kExact && multiply(options) != result) {
      throw Error("a second run, without overlap, gave other bits");
    }
    return result;
  }

  /// Throws unless a call that names no plan gives the bytes of the `chosen` one. Stream-K needs a
  /// workspace, so without one the call takes another plan, which must be right by itself.
  void call_plainly(const std::string& chosen, const Bytes& expected) {
    MatmulOptions options{.activations = trial_.activations};
    if (chosen.find("/streamk") != std::string::npos) {
      Bytes without_workspace = multiply(options);
      compare(without_workspace);
      options.workspace = workspace_->tensor({workspace_bytes(x_, weights_, options)}, "u8");
    }
    if (multiply(options) != expected) throw Error("a plain call differs from " + chosen);
  }

  Tensor on_host(Bytes& bytes) const { return view(bytes.data(), shape_, output_); }

 private:
  std::int64_t shift(const Format& format) const {
    return trial_.is_misaligned ? part_bytes({1}, format).front() : 0;
  }

  Bytes multiply(const MatmulOptions& options) {
    y_arena_.reset(y_.bytes());
    matmul(x_, weights_, y_, options);
    return y_arena_.read(y_.bytes(), "y");
  }

  void compare(Bytes& bytes) const {
    const Tensor y = on_host(bytes);
    const Accuracy accuracy = reference_.check(y, trial_.activations);
    double bound = accuracy.bound;
    if (trial_.demand == Demand::kF32Bound) bound = 2e-5;
    if (trial_.demand == Demand::kExact) bound = 0;
    const bool has_norm =
        accuracy.outputs >= kFewestForNorm && trial_.demand != Demand::kEachOutput;
    if (accuracy.worst > bound || (has_norm && accuracy.error > bound)) {
      throw Error(fmt::format("y[{}, {}] = {} is off by {:.1e} of its terms; norm {:.1e}, bound {}",
                              accuracy.worst_index / shape_[1], accuracy.worst_index % shape_[1],
                              values_of(y)[accuracy.worst_index], accuracy.worst, accuracy.error,
                              bound));
    }
  }

  const Trial& trial_;
  const Weights& weights_;
  Reference reference_;
  Format output_;
  Extents shape_;
  Arena x_arena_;
  Arena y_arena_;
  Tensor x_;
  Tensor y_;
  std::unique_ptr<Arena> workspace_;
  std::int64_t workspace_room_ = 0;
  Bytes last_right_;
};

std::string describe(const Trial& trial) {
  constexpr std::array kActivations = {"", " as int8", " as fp8"};
  return fmt::format("m={} x={}{} y={}{}", trial.x.shape()[0], trial.x.format().name(),
                     kActivations[static_cast<int>(trial.activations)],
                     trial.is_output_wide ? "f32" : trial.x.format().name(),
                     trial.is_misaligned ? " misaligned" : "");
}

/// Whether `value` is `expected` after some roundings to f32 and one to `type`. Under minimums
/// those to f32 are relative to the two terms, for which the row's `largest` weight stands in.
bool is_rounding_of(float value, float expected, Real type, float largest) {
  if (std::isnan(expected)) return std::isnan(value);
  if (std::isinf(expected) || (type == Real::kF16 && std::abs(expected) >= 65520)) {
    return value == std::copysign(INFINITY, expected);
  }
  double tolerance = 0x1p-22 * std::max(std::abs(expected), largest);
  if (type == Real::kF16) tolerance += std::max(0x1p-11 * std::abs(expected), 0x1p-25);
  if (type == Real::kBF16) tolerance += 0x1p-8 * std::abs(expected);
  return std::abs(double{value} - expected) <= tolerance;
}

void compare_values(const Tensor& source, const Tensor& result) {
  const std::vector<float> expected = values_of(source);
  const std::vector<float> values = values_of(result);
  const Real type = real_type(result.format(), "the result");
  const std::int64_t k = source.shape()[1];
  const Encoding encoding = source.format().codec().lower(packed_matrix(source))->matrix().encoding;
  for (std::int64_t start = 0; start < source.size(); start += k) {
    float largest = 0;
    for (std::int64_t at = start; at < start + k && encoding.offsets == Offsets::kMinimums; ++at) {
      largest = std::max(largest, std::abs(expected[at]));
    }
    for (std::int64_t at = start; at < start + k; ++at) {
      if (is_rounding_of(values[at], expected[at], type, largest)) continue;
      throw Error(fmt::format("w[{}, {}] = {}, not {}", at / k, at % k, values[at], expected[at]));
    }
  }
}

}  // namespace

void Judge::load(const Tensor& weights) {
  source_ = weights;
  weights_.reset();
  try {
    weights_ = prepare(weights, device_);
    if (weights_->bytes() != prepared_bytes(weights, device_)) {
      report("prepare", "prepared_bytes foretold another size");
    }
  } catch (const Error& error) {
    report("prepare", error.what());
  }
}

std::vector<float> Judge::multiply(const Trial& trial) {
  if (!source_ || !weights_) return {};
  try {
    Run run(trial, *source_, *weights_);
    const std::vector<std::string> plans = run.plans();
    Bytes chosen;
    std::vector<std::string> wrong;
    for (const std::string& plan : plans) {
      try {
        Bytes result = run.force(plan);
        if (plan == plans.front()) chosen = std::move(result);
      } catch (const Error& error) {
        wrong.push_back(fmt::format("{}: {}", plan, error.what()));
      }
    }
    if (!wrong.empty()) {
      throw Error(
          fmt::format("{} ({} of {} plans fail)", wrong.front(), wrong.size(), plans.size()));
    }
    run.call_plainly(plans.front(), chosen);
    return values_of(run.on_host(chosen));
  } catch (const Error& error) {
    report(describe(trial), error.what());
    return {};
  }
}

void Judge::dequantize(const Format& format) {
  if (!source_ || !weights_) return;
  try {
    compare_values(*source_, subtile::dequantize(*weights_, format));
  } catch (const Error& error) {
    report("dequantize to " + format.name(), error.what());
  }
}

void Judge::report(const std::string& context, const std::string& fault) {
  if (++faults_ > kMostLines || !source_) return;
  fmt::print(stderr, "{} {} n={} k={} {}: {}\n", device_.name(), source_->format().name(),
             source_->shape()[0], source_->shape()[1], context, fault);
}

std::vector<Device> devices_to_test() {
  const char* name = std::getenv("SUBTILE_TEST_DEVICE");
  return name != nullptr && *name != '\0' ? std::vector{Device(name)} : devices();
}

bool wants_slow_cases() {
  const char* value = std::getenv("SUBTILE_TEST_ALL");
  return value != nullptr && std::string_view(value) == "1";
}

std::int64_t number_in(const char* variable, std::int64_t usual) {
  const char* value = std::getenv(variable);
  return value != nullptr && *value != '\0' ? std::stoll(value) : usual;
}

std::vector<std::int64_t> seeds_to_test(const std::vector<std::int64_t>& firsts,
                                        std::int64_t count) {
  std::vector<std::int64_t> seeds;
  const auto add = [&](std::int64_t first, std::int64_t length) {
    for (std::int64_t seed = first; seed < first + length; ++seed) seeds.push_back(seed);
  };
  if (number_in("SUBTILE_TEST_SEED", -1) >= 0 || number_in("SUBTILE_TEST_CASES", 0) > 0) {
    add(number_in("SUBTILE_TEST_SEED", 0), number_in("SUBTILE_TEST_CASES", 1));
  } else {
    for (const std::int64_t first : firsts) add(first, count);
  }
  return seeds;
}

}  // namespace subtile::testing
