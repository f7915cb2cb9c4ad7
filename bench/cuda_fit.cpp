// Fits the CUDA planner's `Costs` to what `bench_cuda_plans` measured on an H100 or H200. It needs
// no card.
//
//     bench_cuda_fit [ROUNDS] < times.csv
//
// It prints the costs in the order of their declaration, and how much slower the planner's choices
// then are than the best plans. With 0 rounds, that judges the costs as they stand. A product that
// is listed again counts again.

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstdio>
#include <iostream>
#include <string>
#include <vector>

#include <subtile/subtile.hpp>

#include "cuda/pack/packer.hpp"
#include "cuda/plan/cost_model.hpp"
#include "cuda/plan/describe_problem.hpp"
#include "cuda/plan/planner.hpp"
#include "cuda_sweep.hpp"
#include "runtime/tensor.hpp"

namespace {

using namespace subtile;
using Numbers = std::array<double, sizeof(cuda::Costs) / sizeof(double)>;

/// An H100 or H200, which has no clusters or `wgmma` when it runs sm_80's code.
cuda::DeviceProperties device_of(const SweepCase& sweep, double gigabytes_per_second) {
  const bool is_sm90a = sweep.kind != "sm80";
  return {.bytes_per_microsecond = 1e3 * gigabytes_per_second,
          .has_clusters = is_sm90a,
          .has_wgmma = is_sm90a};
}

struct Timing {
  cuda::Plan plan;
  double microseconds;
};

struct Sample {
  SweepCase sweep;
  cuda::GemmProblem problem;
  cuda::DeviceProperties device;
  /// Of the plans that the planner weighs.
  std::vector<Timing> timings;
  /// Of all that were timed.
  Timing fastest{{}, INFINITY};

  double estimate(const Timing& timing, const Numbers& costs) const {
    return estimate_microseconds(timing.plan, problem, device, std::bit_cast<cuda::Costs>(costs));
  }
};

cuda::GemmProblem problem_of(const SweepCase& sweep) {
  const Tensor row = random({1, sweep.k}, sweep.format);
  LoweredMatrix matrix = row.format().codec().lower(packed_matrix(row))->matrix();
  matrix.rows = sweep.n;
  const Problem problem = sweep.problem();
  return cuda::describe_problem(problem, cuda::geometry_of(matrix), sweep.k, {}, problem.overlap);
}

std::vector<Sample> read_samples() {
  std::vector<Sample> samples;
  std::vector<cuda::Plan> weighed;
  for (std::string line; std::getline(std::cin, line);) {
    const std::vector<std::string> fields = split_at_commas(line);
    const auto plan = fields.size() == 10 ? cuda::parse_plan(fields[6]) : std::nullopt;
    if (!plan) throw Error("this is no line of bench_cuda_plans: " + line);
    const SweepCase sweep{
        fields[0], fields[1], std::stoll(fields[2]), std::stoll(fields[3]), std::stoll(fields[4]),
        fields[5]};
    if (samples.empty() || samples.back().sweep != sweep) {
      samples.push_back({sweep, problem_of(sweep), device_of(sweep, std::stod(fields[9]))});
      weighed.clear();
      for_each_candidate(samples.back().problem, samples.back().device, cuda::Candidates::kLikely,
                         [&](const cuda::Plan& each) { weighed.push_back(each); });
    }
    Sample& sample = samples.back();
    const Timing timing{*plan, std::stod(fields[8])};
    if (std::ranges::count(weighed, *plan) > 0) sample.timings.push_back(timing);
    if (timing.microseconds < sample.fastest.microseconds) sample.fastest = timing;
  }
  std::erase_if(samples, [](const Sample& sample) { return sample.timings.empty(); });
  if (samples.empty()) throw Error("there are no timings on stdin");
  return samples;
}

struct Mean {
  double sum = 0;
  double weights = 1e-300;

  void add(double value, double weight) {
    sum += value * weight;
    weights += weight;
  }
  double value() const { return sum / weights; }
};

/// What a planner would lose that chose at random among plans whose estimates are within about
/// `nearly` of the best, which unlike the real one's loss is smooth. The estimates' own error keeps
/// the costs meaningful, and counts most where it differs between one product's fast plans.
double loss_of(const std::vector<Sample>& samples, const Numbers& costs, double nearly) {
  constexpr double kSlow = 0.3;
  constexpr double kSpreadWeight = 4;
  constexpr double kOffsetWeight = 0.3;
  double loss = 0;
  for (const Sample& sample : samples) {
    const double fastest = sample.fastest.microseconds;
    Mean lost;
    Mean error;
    Mean square;
    for (const Timing& timing : sample.timings) {
      const double estimated = std::log(sample.estimate(timing, costs) / fastest);
      const double measured = std::log(timing.microseconds / fastest);
      // One cliff is worse than many small steps.
      lost.add(measured * (1 + 3 * measured), std::exp(-estimated / nearly));
      error.add(estimated - measured, std::exp(-measured / kSlow));
      square.add(std::pow(estimated - measured, 2), std::exp(-measured / kSlow));
    }
    const double offset = std::pow(error.value(), 2);
    loss += lost.value() + kSpreadWeight * (square.value() - offset) + kOffsetWeight * offset;
  }
  loss /= static_cast<double>(samples.size());
  // Without this, a cost that few samples depend on drifts to a value that suits only those.
  constexpr double kInertia = 5e-4;
  const auto start = std::bit_cast<Numbers>(cuda::Costs());
  for (std::size_t i = 0; i < costs.size(); ++i)
    loss += kInertia * std::pow(std::log(costs[i] / start[i]), 2);
  return loss;
}

/// Moves one cost at a time, by a factor that grows while it helps and shrinks while it does not.
Numbers fit(const std::vector<Sample>& samples, Numbers costs, int rounds) {
  Numbers steps;
  steps.fill(0.1);
  for (int round = 0; round < rounds; ++round) {
    // A vaguer planner's loss has fewer local minima to be caught in.
    const double nearly = std::lerp(0.05, 0.015, 1.0 * round / rounds);
    double least = loss_of(samples, costs, nearly);
    for (std::size_t i = 0; i < costs.size(); ++i) {
      Numbers trial = costs;
      trial[i] *= std::exp(steps[i]);
      const double loss = loss_of(samples, trial, nearly);
      if (loss < least) {
        least = loss;
        costs = trial;
        steps[i] = std::clamp(steps[i] * 1.5, -0.5, 0.5);
      } else {
        steps[i] *= std::abs(steps[i]) > 0.01 ? -0.7 : -1;
      }
    }
  }
  return costs;
}

void report(const std::vector<Sample>& samples, const Numbers& costs) {
  constexpr double kNotable = 1.05;
  double sum = 0;
  for (const Sample& sample : samples) {
    const Timing& fastest = sample.fastest;
    const Timing chosen = std::ranges::min(
        sample.timings, {}, [&](const Timing& timing) { return sample.estimate(timing, costs); });
    const double ratio = chosen.microseconds / fastest.microseconds;
    sum += ratio;
    if (ratio < kNotable) continue;
    const SweepCase& sweep = sample.sweep;
    fmt::print("{:+.0f}% {} {} {}x{} M={} {}: {} {} us, not {} {} us\n", 100 * (ratio - 1),
               sweep.format, sweep.input, sweep.n, sweep.k, sweep.m, sweep.kind,
               name_of(chosen.plan), chosen.microseconds, name_of(fastest.plan),
               fastest.microseconds);
  }
  fmt::print("{:+.1f}% on average over {} products\n",
             100 * (sum / static_cast<double>(samples.size()) - 1), samples.size());
}

}  // namespace

int main(int count, char** arguments) try {
  const std::vector<Sample> samples = read_samples();
  const Numbers costs =
      fit(samples, std::bit_cast<Numbers>(cuda::Costs()), count > 1 ? std::stoi(arguments[1]) : 40);
  fmt::print("{:.3g}\n", fmt::join(costs, ", "));
  report(samples, costs);
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
