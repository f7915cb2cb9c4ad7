#pragma once

#include <gtest/gtest.h>

#include "ggml/cuda/session.hpp"

namespace subtile::ggml::testing {

/// A test with the plug-in loaded, which is skipped without a card.
class OnCard : public ::testing::Test {
 protected:
  void SetUp() override {
    start_llama();
    static ggml_backend_reg* const registry = ggml_backend_load(SUBTILE_PLUG_IN);
    ASSERT_NE(registry, nullptr);
    card_ = ggml_backend_dev_by_name("subtile-cuda0");
    if (card_ == nullptr) GTEST_SKIP() << "no CUDA device";
  }

  ggml_backend_dev_t card_ = nullptr;
};

}  // namespace subtile::ggml::testing
