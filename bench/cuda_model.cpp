// Times all the linear layers of a model shaped like Llama-3-8B, in llama-quantize's mixtures, as
// one CUDA graph. That is the least time that an engine on these kernels can take for a token.
//
//     bench_cuda_model [INPUT_FORMAT [M]]

#include <fmt/core.h>

#include <algorithm>
#include <cstdio>
#include <map>
#include <string>
#include <tuple>
#include <vector>

#include <subtile/subtile.hpp>

#include "runtime/backend.hpp"

namespace {

using namespace subtile;

constexpr int kBlocks = 32;
constexpr std::int64_t kHidden = 4096;
constexpr std::int64_t kKeys = 1024;
constexpr std::int64_t kIntermediate = 14336;
constexpr std::int64_t kVocabulary = 128256;

struct BlockFormats {
  std::string usual;
  std::string v = usual;
  std::string o = usual;
  std::string down = usual;
};

BlockFormats formats_of(const std::string& mixture, int block) {
  if (mixture == "q2_k") return {"q2_k", "q4_k", "q3_k", "q3_k"};
  if (mixture == "q4_0") return {"q4_0"};
  const int eighth = kBlocks / 8;
  const bool has_more_bits = block < eighth || block >= 7 * eighth || (block - eighth) % 3 == 2;
  return has_more_bits ? BlockFormats{"q4_k", "q6_k", "q4_k", "q6_k"} : BlockFormats{"q4_k"};
}

/// Random weights in memory of their own. Making the values takes long, so equal shapes share them.
Weights make_weights(std::int64_t n, std::int64_t k, const std::string& format) {
  static std::map<std::tuple<std::int64_t, std::int64_t, std::string>, Weights> made;
  const std::tuple key(n, k, format);
  if (!made.contains(key)) made.emplace(key, prepare(random({n, k}, format), "cuda"));
  return made.at(key).clone();
}

struct Layer {
  Weights weights;
  Gate gate = Gate::kNone;
  bool has_residual = false;
};

std::vector<Layer> make_layers(const std::string& mixture) {
  std::vector<Layer> layers;
  for (int block = 0; block < kBlocks; ++block) {
    const auto [usual, v, o, down] = formats_of(mixture, block);
    layers.push_back(
        {group({make_weights(kHidden, kHidden, usual), make_weights(kKeys, kHidden, usual),
                make_weights(kKeys, kHidden, v)})});
    layers.push_back({.weights = make_weights(kHidden, kHidden, o), .has_residual = true});
    layers.push_back({group({make_weights(kIntermediate, kHidden, usual),
                             make_weights(kIntermediate, kHidden, usual)}),
                      Gate::kSilu});
    layers.push_back({.weights = make_weights(kHidden, kIntermediate, down), .has_residual = true});
  }
  layers.push_back({make_weights(kVocabulary, kHidden, "q6_k")});
  return layers;
}

void time_mixture(const std::string& mixture, const Format& input, std::int64_t m) {
  const Device device("cuda");
  const std::vector<Layer> layers = make_layers(mixture);
  std::map<std::int64_t, Tensor> inputs;
  for (const std::int64_t k : {kHidden, kIntermediate})
    inputs.emplace(k, to(random({m, k}, input), device));
  const Tensor residual = to(random({m, kHidden}, input), device);

  std::vector<MatmulOptions> options;
  std::vector<Tensor> outputs;
  std::int64_t scratch = 1;
  std::int64_t bytes = 0;
  for (const Layer& layer : layers) {
    const Tensor& x = inputs.at(layer.weights.shape().back());
    options.push_back({.gate = layer.gate});
    if (layer.has_residual) options.back().residual = residual;
    outputs.push_back(matmul(x, layer.weights, options.back()));
    scratch = std::max(scratch, workspace_bytes(x, layer.weights, options.back()));
    bytes += layer.weights.bytes();
  }
  const Tensor workspace = empty({scratch}, "u8", device);
  std::vector<double> seconds = backend_of(device).time(
      [&](Stream stream) {
        for (std::size_t i = 0; i < layers.size(); ++i) {
          options[i].stream = stream;
          options[i].workspace = workspace;
          matmul(inputs.at(layers[i].weights.shape().back()), layers[i].weights, outputs[i],
                 options[i]);
        }
      },
      9);
  std::ranges::sort(seconds);
  const double median = seconds[seconds.size() / 2];
  fmt::print("{:7} {:.3f} ms, {:.2f} TB/s\n", mixture, median * 1e3,
             static_cast<double>(bytes) / median / 1e12);
}

}  // namespace

int main(int count, char** arguments) try {
  for (const char* mixture : {"q4_0", "q4_k_m", "q2_k"})
    time_mixture(mixture, count > 1 ? arguments[1] : "f16",
                 count > 2 ? std::stoll(arguments[2]) : 1);
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
