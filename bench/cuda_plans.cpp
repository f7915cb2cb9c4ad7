// Times the plans that the CUDA planner weighs, to check its choices and to fit its cost model.
//
//     bench_cuda_plans FORMAT,... INPUT_FORMAT NxK,... M,... [WINDOW [KIND,...]]
//
// Prints CSV. WINDOW leaves out the plans whose estimate is over that many times the best one. A
// KIND is `plain`, `no-overlap`, `sm80` (in a library that runs sm_80's code), `gate`, `experts`
// (128 of them, 8 for each token), `expert-sum` (the same with routing weights), `int8` or `fp8`
// (activations), or `transposed`.

#include <fmt/core.h>

#include <algorithm>
#include <cstdio>
#include <numeric>
#include <random>
#include <string>
#include <vector>

#include <subtile/subtile.hpp>

#include "cuda/plan/cost_model.hpp"
#include "cuda/plan/planner.hpp"
#include "cuda/prepared.hpp"
#include "cuda_sweep.hpp"
#include "ops/prepare/weights.hpp"

namespace {

using namespace subtile;

/// Four times an H100's L2, so that no copy is found there on its next turn.
constexpr std::int64_t kRotationBytes = 200'000'000;
constexpr int kMostCalls = 32;

struct Candidate {
  std::string name;
  double estimate;
};

std::vector<Candidate> find_candidates(const SweepCase& sweep, const Weights& weights) {
  const auto& stored =
      static_cast<const cuda::CudaWeights&>(*weights.state().segments.front().prepared);
  const cuda::DeviceProperties& device = stored.context().properties();
  if (sweep.kind == "sm80" && device.has_clusters)
    throw Error("the kind sm80 needs a library that has only sm_80's code");
  if (sweep.problem().top_k > 0 && !stored.can_combine(sweep.problem())) return {};
  const cuda::GemmProblem gemm = stored.describe(sweep.problem());
  std::vector<Candidate> candidates;
  cuda::for_each_candidate(gemm, device, cuda::Candidates::kLikely, [&](const cuda::Plan& plan) {
    candidates.push_back({name_of(plan), estimate_microseconds(plan, gemm, device)});
  });
  return candidates;
}

Tensor choose_experts(std::int64_t tokens, Device device) {
  std::mt19937 generator(tokens);
  std::vector<std::int32_t> all(SweepCase::kExperts);
  std::iota(all.begin(), all.end(), 0);
  std::vector<std::int32_t> chosen;
  for (std::int64_t token = 0; token < tokens; ++token)
    std::ranges::sample(all, std::back_inserter(chosen), SweepCase::kTop, generator);
  return to(view(chosen.data(), {tokens, SweepCase::kTop}, "i32"), device);
}

void time_case(const SweepCase& sweep, const std::vector<Weights>& copies, double window) {
  const Device device = copies.front().device();
  const Problem problem = sweep.problem();
  MatmulOptions options;
  options.activations = problem.activations;
  options.gate = problem.gate;
  options.transposed = problem.is_transposed;
  options.overlap = problem.overlap;
  if (problem.stack.experts > 0) options.experts = choose_experts(sweep.m, device);
  if (problem.top_k > 0)
    options.routing_weights = to(random({sweep.m, SweepCase::kTop}, "f32"), device);
  const Tensor x =
      to(random({sweep.m, options.transposed ? sweep.n : sweep.k}, sweep.input), device);
  const Tensor y = matmul(x, copies.front(), options);

  const std::vector<Candidate> candidates = find_candidates(sweep, copies.front());
  if (candidates.empty()) return;
  const double best = std::ranges::min(candidates, {}, &Candidate::estimate).estimate;
  // Enough calls that the first, which overlaps with nothing, counts for little.
  const int calls = std::clamp(static_cast<int>(400 / best), 3, kMostCalls);
  Tensor workspace = empty({1}, "u8", device);
  for (const auto& [name, estimate] : candidates) {
    if (estimate > window * best) continue;
    options.plan = name;
    const std::int64_t bytes = workspace_bytes(x, copies.front(), options);
    if (bytes > workspace.bytes()) workspace = empty({bytes}, "u8", device);
    options.workspace = workspace;
    std::vector<double> seconds = backend_of(device).time(
        [&](Stream stream) {
          options.stream = stream;
          for (int call = 0; call < calls; ++call)
            matmul(x, copies[call % copies.size()], y, options);
        },
        3);
    std::ranges::sort(seconds);
    fmt::print("{},{},{},{},{},{},{},{:.2f},{:.2f}\n", sweep.format, sweep.input, sweep.n, sweep.k,
               sweep.m, sweep.kind, name, estimate, seconds[1] / calls * 1e6);
  }
  std::fflush(stdout);
}

/// Enough copies of random weights that a call finds none of its own in L2.
std::vector<Weights> make_copies(const SweepCase& sweep) {
  const bool is_stack = sweep.problem().stack.experts > 0;
  const Extents extents =
      is_stack ? Extents{SweepCase::kExperts, sweep.n, sweep.k} : Extents{sweep.n, sweep.k};
  std::vector<Weights> copies = {prepare(random(extents, sweep.format), "cuda")};
  const std::int64_t least_read =
      copies.front().bytes() / (is_stack ? SweepCase::kExperts / SweepCase::kTop : 1);
  while (std::ssize(copies) * least_read < kRotationBytes && copies.size() < kMostCalls)
    copies.push_back(copies.front().clone());
  return copies;
}

}  // namespace

int main(int count, char** arguments) try {
  if (count < 5 || count > 7)
    throw Error("usage: FORMAT,... INPUT_FORMAT NxK,... M,... [WINDOW [KIND,...]]");
  const double window = count > 5 ? std::stod(arguments[5]) : 1e9;
  const std::vector<std::string> kinds = split_at_commas(count > 6 ? arguments[6] : "plain");
  for (const std::string& format : split_at_commas(arguments[1])) {
    for (const std::string& shape : split_at_commas(arguments[3])) {
      if (shape.find('x') == std::string::npos) throw Error("a shape is written NxK, not " + shape);
      SweepCase sweep{.format = format,
                      .input = arguments[2],
                      .n = std::stoll(shape),
                      .k = std::stoll(shape.substr(shape.find('x') + 1)),
                      .kind = kinds.at(0)};
      const std::vector<Weights> copies = make_copies(sweep);
      for (const std::string& m : split_at_commas(arguments[4])) {
        sweep.m = std::stoll(m);
        for (const std::string& kind : kinds) {
          sweep.kind = kind;
          time_case(sweep, copies, window);
        }
      }
    }
  }
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
