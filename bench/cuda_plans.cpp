// Times the plans that the CUDA planner weighs, to check its choices and to fit its cost model.
//
//     bench_cuda_plans FORMAT,... INPUT_FORMAT SHAPE,... M,... [WINDOW [KIND,...]]
//
// Prints CSV. WINDOW leaves out the plans whose estimate is over that many times the best one. A
// KIND is `plain`, `no-overlap`, `sm80` (in a library that runs sm_80's code), `gate`, `experts`
// (128 of them, 8 for each token), `expert-sum` (the same with routing weights), `int8` or `fp8`
// (activations), or `transposed`.
//
// A SHAPE is NxK for a product that follows itself, or HIDDENxQKVxINTERMEDIATE for the four
// products of a decoder block. There each is timed between the fastest plans for the others,
// because how well two kernels overlap depends on both.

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
  double microseconds = 0;
};

const cuda::CudaWeights& stored_of(const Weights& weights) {
  return static_cast<const cuda::CudaWeights&>(*weights.state().segments.front().prepared);
}

std::vector<Candidate> find_candidates(const SweepCase& sweep, const Weights& weights) {
  const cuda::CudaWeights& stored = stored_of(weights);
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

/// Enough copies of random weights that a call finds none of its own in L2, if they are this share
/// of all that is read.
std::vector<Weights> make_copies(const SweepCase& sweep, double share) {
  const bool is_stack = sweep.problem().stack.experts > 0;
  const Extents extents =
      is_stack ? Extents{SweepCase::kExperts, sweep.n, sweep.k} : Extents{sweep.n, sweep.k};
  std::vector<Weights> copies = {prepare(random(extents, sweep.format), "cuda")};
  const std::int64_t least_read =
      copies.front().bytes() / (is_stack ? SweepCase::kExperts / SweepCase::kTop : 1);
  while (std::ssize(copies) * least_read < share * kRotationBytes && copies.size() < kMostCalls)
    copies.push_back(copies.front().clone());
  return copies;
}

struct Layer {
  SweepCase sweep;
  std::vector<Weights> copies;
};

MatmulOptions options_of(const SweepCase& sweep) {
  const Problem problem = sweep.problem();
  MatmulOptions options;
  options.activations = problem.activations;
  options.gate = problem.gate;
  options.transposed = problem.is_transposed;
  options.overlap = problem.overlap;
  if (sweep.has_residual()) options.residual = to(random({sweep.m, sweep.n}, sweep.input), "cuda");
  if (problem.stack.experts > 0) options.experts = choose_experts(sweep.m, "cuda");
  if (problem.top_k > 0)
    options.routing_weights = to(random({sweep.m, SweepCase::kTop}, "f32"), "cuda");
  return options;
}

/// A layer with its operands, and the plans to time.
struct Product : Layer {
  Product(const Layer& layer, double window) : Layer(layer) {
    if (candidates.empty()) return;
    std::erase_if(candidates, [limit = window * chosen().estimate](const Candidate& candidate) {
      return candidate.estimate > limit;
    });
    force(chosen().name);
  }

  void force(const std::string& plan) {
    options.plan = plan;
    const std::int64_t bytes = workspace_bytes(x, copies.front(), options);
    if (!options.workspace || bytes > options.workspace->bytes())
      options.workspace = empty({bytes}, "u8", "cuda");
  }

  Candidate fastest() const { return std::ranges::min(candidates, {}, &Candidate::microseconds); }
  Candidate chosen() const { return std::ranges::min(candidates, {}, &Candidate::estimate); }

  MatmulOptions options = options_of(sweep);
  Tensor x = to(random({sweep.m, options.transposed ? sweep.n : sweep.k}, sweep.input), "cuda");
  Tensor y = matmul(x, copies.front(), options);
  std::vector<Candidate> candidates = find_candidates(sweep, copies.front());
};

std::vector<Layer> make_layers(const SweepCase& common, std::string shape) {
  std::ranges::replace(shape, 'x', ',');
  std::vector<std::int64_t> sizes;
  for (const std::string& size : split_at_commas(shape)) sizes.push_back(std::stoll(size));
  std::vector<Layer> layers;
  const auto add = [&](std::int64_t n, std::int64_t k, const std::string& kind, double share) {
    const SweepCase sweep{common.format, common.input, n, k, 1, kind};
    layers.push_back({sweep, make_copies(sweep, share)});
  };
  if (sizes.size() == 2) {
    add(sizes[0], sizes[1], common.kind, 1);
  } else if (sizes.size() == 3) {
    const std::int64_t hidden = sizes[0];
    const double row = 1.0 / static_cast<double>(sizes[1] + hidden + 3 * sizes[2]);
    add(sizes[1], hidden, "qkv", row * sizes[1]);
    add(hidden, hidden, "o", row * hidden);
    add(2 * sizes[2], hidden, "gate-up", row * 2 * sizes[2]);
    add(hidden, sizes[2], "down", row * sizes[2]);
  } else {
    throw Error("a shape is written NxK or HIDDENxQKVxINTERMEDIATE");
  }
  return layers;
}

/// The microseconds of one pass over the products.
double time_pass(std::vector<Product>& products, int passes) {
  const auto enqueue = [&](Stream stream) {
    for (int pass = 0; pass < passes; ++pass) {
      for (Product& each : products) {
        each.options.stream = stream;
        matmul(each.x, each.copies[pass % each.copies.size()], each.y, each.options);
      }
    }
  };
  std::vector<double> seconds = backend_of("cuda").time(enqueue, 3);
  std::ranges::sort(seconds);
  return seconds[1] / passes * 1e6;
}

/// Times one product's plans, and leaves it with the fastest.
void try_plans(Product& product, std::vector<Product>& products, int passes) {
  for (Candidate& candidate : product.candidates) {
    product.force(candidate.name);
    candidate.microseconds = time_pass(products, passes);
  }
  product.force(product.fastest().name);
}

void time_plans(const std::vector<Layer>& layers, double window) {
  std::vector<Product> products;
  double total = 0;
  for (const Layer& layer : layers) {
    const Product& each = products.emplace_back(layer, window);
    if (each.candidates.empty()) return;
    total += each.chosen().estimate;
  }
  // Enough passes that the first, which overlaps with nothing, counts for little.
  const int passes = std::clamp(static_cast<int>(400 / total), 3, kMostCalls);
  if (products.size() > 1) {
    const double chosen = time_pass(products, passes);
    for (Product& each : products) try_plans(each, products, passes);
    const SweepCase& down = products.back().sweep;
    fmt::print(stderr, "{} {}x{} M={}: the block takes {:.1f} us, and {:.1f} in its best plans\n",
               down.format, down.n, down.k, down.m, chosen, time_pass(products, passes));
  }
  for (Product& each : products) {
    try_plans(each, products, passes);
    // Overlapping products have no times of their own, so the whole is shared out by the estimates.
    const double others = each.fastest().microseconds * (1 - each.chosen().estimate / total);
    const SweepCase& sweep = each.sweep;
    for (const auto& [name, estimate, microseconds] : each.candidates) {
      fmt::print("{},{},{},{},{},{},{},{:.2f},{:.2f},{:.0f}\n", sweep.format, sweep.input, sweep.n,
                 sweep.k, sweep.m, sweep.kind, name, estimate, microseconds - others,
                 stored_of(each.copies.front()).context().properties().bytes_per_microsecond / 1e3);
    }
  }
  std::fflush(stdout);
}

}  // namespace

int main(int count, char** arguments) try {
  if (count < 5 || count > 7)
    throw Error("usage: FORMAT,... INPUT_FORMAT SHAPE,... M,... [WINDOW [KIND,...]]");
  const double window = count > 5 ? std::stod(arguments[5]) : 1e9;
  const std::vector<std::string> kinds = split_at_commas(count > 6 ? arguments[6] : "plain");
  for (const std::string& format : split_at_commas(arguments[1])) {
    for (const std::string& shape : split_at_commas(arguments[3])) {
      std::vector<Layer> layers =
          make_layers({.format = format, .input = arguments[2], .kind = kinds.at(0)}, shape);
      for (const std::string& m : split_at_commas(arguments[4])) {
        for (const std::string& kind : kinds) {
          for (Layer& each : layers) each.sweep.m = std::stoll(m);
          if (layers.size() == 1) layers.front().sweep.kind = kind;
          time_plans(layers, window);
        }
      }
    }
  }
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
