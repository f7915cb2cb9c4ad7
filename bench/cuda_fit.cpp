// Fits the CUDA planner's costs to what `bench_cuda_plans` measured. It needs no card.
//
//     bench_cuda_fit [ROUNDS] < times.csv > src/cuda/fitted_costs.cpp
//
// It says on stderr how much slower the planner's choices then are than the best plans. With 0
// rounds, that judges the costs as they stand. A product that is listed again counts again.

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstdio>
#include <functional>
#include <iostream>
#include <span>
#include <string>
#include <vector>

#include <subtile/subtile.hpp>

#include "cuda/multiplier.hpp"
#include "cuda/plan/cost_model.hpp"
#include "cuda/plan/planner.hpp"
#include "cuda_sweep.hpp"
#include "runtime/tensor.hpp"

namespace {

using namespace subtile;
using Numbers = std::array<double, sizeof(cuda::Costs) / sizeof(double)>;

struct Timing {
  cuda::Plan plan;
  double microseconds;
};

struct Sample {
  SweepCase sweep;
  cuda::Task task;
  std::vector<Timing> timings;

  double estimate(const Timing& timing, const Numbers& costs) const {
    return estimate_microseconds(timing.plan, task, sweep.posed({}),
                                 std::bit_cast<cuda::Costs>(costs));
  }
  const Timing& fastest() const {
    return *std::ranges::min_element(timings, {}, &Timing::microseconds);
  }
};

cuda::Task task_of(const SweepCase& sweep) {
  const Tensor row = random({1, sweep.k}, sweep.format);
  LoweredMatrix matrix = row.format().codec().lower(packed_matrix(row))->matrix();
  matrix.rows =
      std::max<std::int64_t>(sweep.problem().stack.experts, 1) * round_up(sweep.n, cuda::Tile::kH);
  return cuda::find_task(sweep.problem(), cuda::geometry_of(matrix), {});
}

std::vector<Sample> read_samples() {
  std::vector<Sample> samples;
  for (std::string line; std::getline(std::cin, line);) {
    const std::vector<std::string> fields = split_at_commas(line);
    if (fields.size() != 9) throw Error("this is no line of bench_cuda_plans: " + line);
    const SweepCase sweep{
        fields[0], fields[1], std::stoll(fields[2]), std::stoll(fields[3]), std::stoll(fields[4]),
        fields[5]};
    const std::optional<cuda::Plan> plan = cuda::parse_plan(fields[6]);
    if (!plan) continue;  // A transposed one, or of a tile shape that is gone.
    if (samples.empty() || samples.back().sweep != sweep)
      samples.push_back({sweep, task_of(sweep)});
    samples.back().timings.push_back({*plan, std::stod(fields[8])});
  }
  for (Sample& sample : samples) {
    std::vector<Timing> weighed;
    for_each_candidate(sample.task, sample.sweep.posed({}), cuda::Candidates::kLikely,
                       [&](const cuda::Plan& plan) {
                         const auto found = std::ranges::find(sample.timings, plan, &Timing::plan);
                         if (found != sample.timings.end()) weighed.push_back(*found);
                       });
    sample.timings = weighed;
  }
  std::erase_if(samples, [](const Sample& sample) { return sample.timings.empty(); });
  if (samples.empty()) throw Error("there are no timings on stdin");
  return samples;
}

/// What a planner would lose that chose at random among plans with nearly the best estimate, which
/// unlike the real one's loss is smooth. The estimates' own error keeps the costs meaningful.
double loss_of(const std::vector<Sample>& samples, const Numbers& costs) {
  constexpr double kNearly = 0.01;
  constexpr double kSlow = 0.35;
  constexpr double kErrorWeight = 0.5;
  double loss = 0;
  for (const Sample& sample : samples) {
    const double fastest = sample.fastest().microseconds;
    double chances = 1e-300;
    double lost = 0;
    double errors = 0;
    for (const Timing& timing : sample.timings) {
      const double estimated = std::log(sample.estimate(timing, costs) / fastest);
      const double measured = std::log(timing.microseconds / fastest);
      const double chance = std::exp(-estimated / kNearly);
      chances += chance;
      lost += chance * measured * (1 + 10 * measured);  // One cliff is worse than many small steps.
      // How slow a slow plan is does not matter.
      const double error = std::min(estimated, kSlow) - std::min(measured, kSlow);
      errors += error * error;
    }
    loss += lost / chances + kErrorWeight * errors / static_cast<double>(sample.timings.size());
  }
  loss /= static_cast<double>(samples.size());
  // Without this, a cost that few samples depend on drifts to a value that suits only those.
  constexpr double kInertia = 5e-4;
  const auto start = std::bit_cast<Numbers>(cuda::kH100Costs);
  for (std::size_t i = 0; i < costs.size(); ++i)
    loss += kInertia * std::pow(std::log(costs[i] / start[i]), 2);
  return loss;
}

/// Moves one cost at a time, by a factor that grows while it helps and shrinks while it does not.
Numbers fit(const std::vector<Sample>& samples, Numbers costs, int rounds) {
  Numbers steps;
  steps.fill(0.1);
  double least = loss_of(samples, costs);
  for (int round = 0; round < rounds; ++round) {
    for (std::size_t i = 0; i < costs.size(); ++i) {
      Numbers trial = costs;
      trial[i] *= std::exp(steps[i]);
      const double loss = loss_of(samples, trial);
      if (loss < least) {
        least = loss;
        costs = trial;
        steps[i] = std::clamp(steps[i] * 1.5, -0.5, 0.5);
      } else {
        steps[i] *= -0.7;
      }
    }
  }
  return costs;
}

void report(const std::vector<Sample>& samples, const Numbers& costs) {
  constexpr double kNotable = 1.05;
  double sum = 0;
  for (const Sample& sample : samples) {
    const Timing& fastest = sample.fastest();
    const Timing chosen = std::ranges::min(
        sample.timings, {}, [&](const Timing& timing) { return sample.estimate(timing, costs); });
    const double ratio = chosen.microseconds / fastest.microseconds;
    sum += ratio;
    if (ratio < kNotable) continue;
    const SweepCase& sweep = sample.sweep;
    fmt::print(stderr, "{:+.0f}% {} {} {}x{} M={} {}: {} {} us, not {} {} us\n", 100 * (ratio - 1),
               sweep.format, sweep.input, sweep.n, sweep.k, sweep.m, sweep.kind,
               name_of(chosen.plan), chosen.microseconds, name_of(fastest.plan),
               fastest.microseconds);
  }
  fmt::print(stderr, "{:+.1f}% on average over {} products\n",
             100 * (sum / static_cast<double>(samples.size()) - 1), samples.size());
}

void print_source(std::span<const double> costs) {
  constexpr std::size_t kInMainloop = sizeof(cuda::MainloopCosts) / sizeof(double);
  fmt::print(
      "// As `bench_cuda_fit` prints them.\n\n#include \"cuda/plan/cost_model.hpp\"\n\n"
      "namespace subtile::cuda {{\n\nconst Costs kH100Costs{{\n");
  for (; costs.size() >= kInMainloop; costs = costs.subspan(kInMainloop))
    fmt::print("    {{{:.4g}}},\n", fmt::join(costs.first(kInMainloop), ", "));
  fmt::print("    {:.4g}}};\n\n}}  // namespace subtile::cuda\n", fmt::join(costs, ", "));
}

}  // namespace

int main(int count, char** arguments) try {
  const std::vector<Sample> samples = read_samples();
  const Numbers costs = fit(samples, std::bit_cast<Numbers>(cuda::kH100Costs),
                            count > 1 ? std::stoi(arguments[1]) : 40);
  report(samples, costs);
  print_source(costs);
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
