// The card's memory and its captured graphs.

#include <ggml-cpp.h>
#include <gtest/gtest.h>

#include <cstdlib>
#include <numeric>
#include <stdexcept>
#include <string_view>
#include <utility>
#include <vector>

#include "ggml/cuda/on_card.hpp"
#include "ggml/cuda/temporary_file.hpp"
#include "ggml/cuda/tiny_model.hpp"

namespace subtile::ggml::testing {
namespace {

constexpr std::size_t kMebibyte = 1 << 20;

class Card : public OnCard {
 protected:
  void SetUp() override {
    OnCard::SetUp();
    if (card_ != nullptr) write_model({.architecture = "qwen3moe", .experts = 8}, model_.path);
  }

  std::size_t free_bytes() const {
    std::size_t free = 0, total = 0;
    ggml_backend_dev_memory(card_, &free, &total);
    return free;
  }

  ggml_backend_buffer_ptr allocate(std::size_t bytes) const {
    return ggml_backend_buffer_ptr(
        ggml_backend_buft_alloc_buffer(ggml_backend_dev_buffer_type(card_), bytes));
  }

  ggml_backend_buffer_ptr hold_as_weights(ggml_context* tensors) const {
    ggml_backend_buffer_ptr buffer(
        ggml_backend_alloc_ctx_tensors_from_buft(tensors, ggml_backend_dev_buffer_type(card_)));
    ggml_backend_buffer_set_usage(buffer.get(), GGML_BACKEND_BUFFER_USAGE_WEIGHTS);
    return buffer;
  }

  /// Batch sizes come and go, scratch memory grows between them, and sequences pass 256 cells.
  std::vector<Logits> serve() const {
    Session session(model_.path, {}, card_);
    for (int round = 0; round < 24; ++round) {
      for (int repeat = 0; repeat < 3; ++repeat) session.decode(1 + round * 7 % 4, 1);
      session.decode(1 + round % 2, 1 + round);
    }
    return session.logits();
  }

  TemporaryFile model_;
};

TEST_F(Card, ReplaysTheBitsOfPlainLaunches) {
  const std::vector<Logits> replayed = serve();
  setenv("SUBTILE_CUDA_DISABLE", "graphs", 1);
  const std::vector<Logits> launched = serve();
  unsetenv("SUBTILE_CUDA_DISABLE");
  EXPECT_TRUE(replayed == launched);
}

TEST_F(Card, ReadsPreparedWeightsBackAsTheyWereWritten) {
  const ggml_context_ptr context(ggml_init({.mem_size = kMebibyte, .no_alloc = true}));
  ggml_tensor* const matrix = ggml_new_tensor_2d(context.get(), GGML_TYPE_Q4_K, 512, 40);
  const ggml_backend_buffer_ptr buffer = hold_as_weights(context.get());
  std::vector<char> written(ggml_nbytes(matrix)), read(written.size());
  for (std::size_t i = 0; i < written.size(); ++i) written[i] = static_cast<char>(i * 37 % 61);
  ggml_backend_tensor_set(matrix, written.data(), 0, written.size());
  ASSERT_NE(matrix->extra, nullptr);
  ggml_backend_tensor_get(matrix, read.data(), 0, read.size());
  EXPECT_TRUE(read == written);

  written[1000] ^= 1;
  ggml_backend_tensor_set(matrix, &written[1000], 1000, 1);
  ggml_backend_tensor_get(matrix, read.data(), 0, read.size());
  EXPECT_TRUE(read == written);
}

TEST_F(Card, UploadsAWeightOfManyPieces) {
  const ggml_context_ptr context(ggml_init({.mem_size = kMebibyte, .no_alloc = true}));
  ggml_tensor* const vector = ggml_new_tensor_1d(context.get(), GGML_TYPE_I32, 5'000'001);
  const ggml_backend_buffer_ptr buffer = hold_as_weights(context.get());
  std::vector<int> written(vector->ne[0]), read(written.size());
  std::iota(written.begin(), written.end(), 0);
  ggml_backend_tensor_set(vector, written.data(), 0, ggml_nbytes(vector));
  ggml_backend_tensor_get(vector, read.data(), 0, ggml_nbytes(vector));
  EXPECT_TRUE(read == written);
}

/// These count on having the card to themselves.
class WholeCard : public Card {
 protected:
  void SetUp() override {
    const char* const all = std::getenv("SUBTILE_TEST_ALL");
    if (all == nullptr || std::string_view(all) != "1") GTEST_SKIP() << "SUBTILE_TEST_ALL is not 1";
    Card::SetUp();
  }
};

TEST_F(WholeCard, CountsItsFreeMemory) {
  const std::size_t before = free_bytes();
  const ggml_backend_buffer_ptr buffer = allocate(512 * kMebibyte);
  EXPECT_NEAR(before - free_bytes(), 512 * kMebibyte, 2 * kMebibyte);
}

TEST_F(WholeCard, GetsItsMemoryBackFromAModel) {
  serve();  // This loads the kernels, which stay.
  const std::size_t before = free_bytes();
  serve();
  EXPECT_EQ(free_bytes(), before);
}

TEST_F(WholeCard, FailsWhenFullAndWorksAgainAfterwards) {
  const std::vector<Logits> expected = serve();
  std::vector<ggml_backend_buffer_ptr> buffers;
  buffers.push_back(allocate(free_bytes() - 256 * kMebibyte));
  while (ggml_backend_buffer_ptr buffer = allocate(2 * kMebibyte)) {
    buffers.push_back(std::move(buffer));
  }
  // With a little more room each time, the failure moves on through loading, starting and running.
  int failures = 0;
  for (;; buffers.pop_back()) {
    ASSERT_FALSE(buffers.empty());
    try {
      EXPECT_TRUE(serve() == expected);
      break;
    } catch (const std::runtime_error&) {
      ++failures;
    }
  }
  EXPECT_GT(failures, 0);
}

}  // namespace
}  // namespace subtile::ggml::testing
