// Whole models on a card. The judge is ggml's CPU back end on the dequantised file, and the card
// must come as close to it as the CPU does from the same file as the card.
//
// If SUBTILE_TEST_PEER names llama.cpp's libggml-cuda.so, the card must come as close as that does.

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <vector>

#include "ggml/cuda/on_card.hpp"
#include "ggml/cuda/temporary_file.hpp"
#include "ggml/cuda/tiny_model.hpp"

namespace subtile::ggml::testing {
namespace {

struct Case {
  const char* name;
  ModelShape shape;
  Settings settings = {};
  bool has_lora = false;
};

/// A graph runs launch by launch the first time, is captured the second and replayed the third.
std::vector<Logits> converse(Session session) {
  session.decode(1, 40);
  for (int token = 0; token < 4; ++token) session.decode(1, 1);
  for (const int sequences : {3, 3, 3, 1, 4, 3, 1, 4, 4}) session.decode(sequences, 1);
  session.decode(2, 9);
  session.shift();
  for (int token = 0; token < 2; ++token) session.decode(1, 1);
  session.save_and_restore();
  for (int token = 0; token < 2; ++token) session.decode(1, 1);
  return session.logits();
}

/// Of the tokens' distances from the truth, relative to its length.
struct Errors {
  double mean = 0;
  double worst = 0;
};

Errors compare(const std::vector<Logits>& logits, const std::vector<Logits>& truth) {
  Errors errors;
  for (std::size_t token = 0; token < truth.size(); ++token) {
    double distance = 0, length = 0;
    for (std::size_t id = 0; id < truth[token].size(); ++id) {
      distance += std::pow(logits[token][id] - truth[token][id], 2);
      length += std::pow(truth[token][id], 2);
    }
    errors.mean += std::sqrt(distance / length) / double(truth.size());
    errors.worst = std::max(errors.worst, std::sqrt(distance / length));
  }
  return errors;
}

/// The first device of llama.cpp's own CUDA back end, or null if none was asked for.
ggml_backend_dev_t peer_device() {
  const char* const path = std::getenv("SUBTILE_TEST_PEER");
  if (path == nullptr) return nullptr;
  static ggml_backend_reg* const registry = ggml_backend_load(path);
  require(registry != nullptr, "load the peer");
  return ggml_backend_reg_dev_get(registry, 0);
}

void expect_as_close_as_cpu(const std::string& path, const Settings& settings,
                            ggml_backend_dev_t device) {
  const TemporaryFile dequantised;
  write_dequantised(path, dequantised.path);
  Settings exact = settings;
  exact.cache = GGML_TYPE_F32;
  const std::vector<Logits> truth = converse({dequantised.path, exact, nullptr});
  const Errors cpu = compare(converse({path, settings, nullptr}), truth);
  const Errors card = compare(converse({path, settings, device}), truth);
  std::printf("mean error: %.5f on the card, %.5f on the CPU\n", card.mean, cpu.mean);
  // The floor is for dense weights, which the CPU multiplies in f32 and the card in tf32 or f16.
  constexpr double kFloor = 2e-3;
  EXPECT_LT(card.mean, 1.2 * cpu.mean + kFloor);
  EXPECT_LT(card.worst, 2 * cpu.worst + 2 * kFloor);

  if (peer_device() == nullptr) return;
  const Errors peer = compare(converse({path, settings, peer_device()}), truth);
  std::printf("mean error: %.5f on the peer\n", peer.mean);
  EXPECT_LT(card.mean, 1.2 * peer.mean);
  EXPECT_LT(card.worst, 2 * peer.worst);
}

class TrainedModel : public OnCard, public ::testing::WithParamInterface<ggml_type> {};

TEST_P(TrainedModel, Stories) {
  const char* const folder = std::getenv("SUBTILE_TEST_DATA");
  if (folder == nullptr) GTEST_SKIP() << "SUBTILE_TEST_DATA is not set";
  if (ggml_is_quantized(GetParam())) GTEST_SKIP() << "its heads are smaller than a block";
  expect_as_close_as_cpu(std::string(folder) + "/public/stories260k-q4_0.gguf",
                         {.cache = GetParam()}, card_);
}

TEST_P(TrainedModel, OfTheCallersChoice) {
  const char* const path = std::getenv("SUBTILE_TEST_MODEL");
  if (path == nullptr) GTEST_SKIP() << "SUBTILE_TEST_MODEL names no GGUF file";
  expect_as_close_as_cpu(path, {.cache = GetParam()}, card_);
}

INSTANTIATE_TEST_SUITE_P(Cuda, TrainedModel,
                         ::testing::Values(GGML_TYPE_F16, GGML_TYPE_BF16, GGML_TYPE_Q8_0,
                                           GGML_TYPE_Q4_0),
                         [](const auto& cache) { return ggml_type_name(cache.param); });

class RandomModel : public OnCard, public ::testing::WithParamInterface<Case> {};

TEST_P(RandomModel, IsAsCloseToTheDequantisedFileAsOnTheCpu) {
  auto [name, shape, settings, has_lora] = GetParam();
  const TemporaryFile model, lora;
  write_model(shape, model.path);
  if (has_lora) write_lora(shape, settings.lora_path = lora.path);
  expect_as_close_as_cpu(model.path, settings, card_);
}

const ModelShape kLlama = {.head_size = 128};
const ModelShape kQwen3Moe = {.architecture = "qwen3moe", .experts = 8};
const ModelShape kGptOss = {.architecture = "gpt-oss", .experts = 8, .type = GGML_TYPE_Q8_0};

INSTANTIATE_TEST_SUITE_P(
    Cuda, RandomModel,
    ::testing::Values(
        Case{"Llama", kLlama}, Case{"Mixtral", {.experts = 8}},
        Case{"Mistral3", {.architecture = "mistral3", .head_size = 96}},
        Case{"Qwen2", {.architecture = "qwen2"}},
        Case{"Qwen2Moe", {.architecture = "qwen2moe", .experts = 8}},
        Case{"Qwen3", {.architecture = "qwen3", .head_size = 128}}, Case{"Qwen3Moe", kQwen3Moe},
        Case{"Gemma3", {.architecture = "gemma3", .head_size = 256}}, Case{"GptOss", kGptOss},
        Case{"Gpt2", {.architecture = "gpt2"}},
        Case{"MambaPartlyOnTheCpu", {.architecture = "mamba"}},
        Case{"Q4_K_M", {.type = GGML_TYPE_Q4_K, .finer_type = GGML_TYPE_Q6_K}},
        Case{"Q2_K", {.type = GGML_TYPE_Q2_K, .finer_type = GGML_TYPE_Q3_K}},
        Case{"IQ4_XS", {.type = GGML_TYPE_IQ4_XS, .finer_type = GGML_TYPE_Q5_K}},
        Case{"F16", {.head_size = 128, .type = GGML_TYPE_F16}},
        Case{"Bf16", {.head_size = 128, .type = GGML_TYPE_BF16}},
        Case{"F32", {.head_size = 128, .type = GGML_TYPE_F32}},
        Case{"ActivationsBeyondF16", {.type = GGML_TYPE_Q4_K, .ffn_gain = 1000}},
        Case{"ActivationsBeyondF16InF16", {.type = GGML_TYPE_F16, .ffn_gain = 1000}},
        Case{"ExpertsInF16", {.experts = 8, .type = GGML_TYPE_F16}},
        Case{"CacheInBf16", kLlama, {.cache = GGML_TYPE_BF16}},
        Case{"CacheInQ8_0", kLlama, {.cache = GGML_TYPE_Q8_0}},
        Case{"CacheInQ4_0", {.architecture = "qwen2"}, {.cache = GGML_TYPE_Q4_0}},
        Case{"CacheInQ5_1", {.architecture = "qwen3"}, {.cache = GGML_TYPE_Q5_1}},
        Case{"UnifiedCache", kLlama, {.has_unified_cache = true}},
        Case{"NoFlashAttention", kLlama, {.has_flash_attention = false}},
        Case{"NoFlashAttentionWithSinks", kGptOss, {.has_flash_attention = false}},
        Case{"NoFlashAttentionWithPackedKeys",
             kLlama,
             {.has_flash_attention = false, .cache = GGML_TYPE_Q8_0}},
        Case{"SomeLayersOnTheCpu", kLlama, {.gpu_layers = 2}},
        Case{"ExpertsOnTheCpu", kQwen3Moe, {.keeps_experts_on_cpu = true}},
        Case{"Lora", kLlama, {}, true}, Case{"LoraOnExperts", kQwen3Moe, {}, true},
        Case{"LoadedInPieces", {.experts = 16, .type = GGML_TYPE_Q8_0}, {.maps_file = false}}),
    [](const auto& named) { return named.param.name; });

}  // namespace
}  // namespace subtile::ggml::testing
