#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <cstdint>
#include <vector>

#include "ggml/cuda/pass/program.hpp"

namespace subtile::ggml::testing {

/// Follows a program's launches and notes whose bytes each one overwrites. Every read must then
/// find its value written and whole, and so must the caller, at the addresses that ggml gave them.
class MemoryCheck {
 public:
  explicit MemoryCheck(cuda::Program program)
      : program_(std::move(program)),
        arena_(program_.arena_bytes),
        is_whole_(program_.values.size()) {
    cuda::bind(program_, arena_.data());
    for (std::size_t value = 0; value < is_whole_.size(); ++value) {
      is_whole_[value] = !program_.values[value].is_computed;
    }
    std::vector<cuda::Step>& steps = program_.steps;
    for (auto first = steps.begin(); first != steps.end();) {
      const auto last = std::find_if_not(first + 1, steps.end(), cuda::joins_previous);
      run({first, last});
      first = last;
    }
  }

  /// Whether the tensor has its value, at its own address, when the program has run.
  bool holds(const ggml_tensor* tensor) const {
    const ggml_tensor* owner = tensor->view_src != nullptr ? tensor->view_src : tensor;
    for (std::size_t number = 0; number < is_whole_.size(); ++number) {
      const cuda::Value& value = program_.values[number];
      if (value.tensor == owner && value.arena_offset < 0 && is_whole_[number]) return true;
    }
    return false;
  }

 private:
  const std::byte* start_of(int number) const {
    const cuda::Value& value = program_.values[number];
    if (value.arena_offset >= 0) return arena_.data() + value.arena_offset;
    return static_cast<const std::byte*>(value.tensor->data);
  }

  bool share_memory(int a, int b) const {
    return start_of(a) < start_of(b) + program_.values[b].bytes &&
           start_of(b) < start_of(a) + program_.values[a].bytes;
  }

  static std::int64_t end_of(const cuda::Operand& operand) {
    std::int64_t end = operand.offset + ggml_type_size(operand.type);
    end += (operand.ne[0] / ggml_blck_size(operand.type) - 1) * operand.nb[0];
    for (int i = 1; i < 4; ++i) end += (operand.ne[i] - 1) * operand.nb[i];
    return end;
  }

  void run(std::vector<cuda::Step> launch) {
    std::vector<cuda::Operand> inputs, outputs;
    for (cuda::Step& step : launch) {
      cuda::for_each_input(step, [&](const cuda::Operand& input) { inputs.push_back(input); });
      cuda::for_each_output(step, [&](const cuda::Operand& output) { outputs.push_back(output); });
      cuda::for_each_operand(step, [&](const cuda::Operand& operand) {
        EXPECT_LE(end_of(operand), program_.values[operand.value].bytes);
      });
    }
    const bool is_product = std::holds_alternative<cuda::Product>(launch.front());
    for (const cuda::Operand& input : inputs) {
      EXPECT_TRUE(is_whole_[input.value]) << "a step reads a value that is not there";
      for (const cuda::Operand& output : outputs) {
        if (output.value == input.value || !share_memory(output.value, input.value)) continue;
        EXPECT_TRUE(!is_product && output.data == input.data && output.type == input.type &&
                    std::ranges::equal(output.nb, input.nb))
            << "a launch overwrites what it still reads";
      }
    }
    for (const cuda::Operand& output : outputs) {
      for (int other = 0; other < std::ssize(is_whole_); ++other) {
        if (is_whole_[other] && share_memory(other, output.value)) is_whole_[other] = false;
      }
      is_whole_[output.value] = true;
    }
  }

  cuda::Program program_;
  std::vector<std::byte> arena_;
  std::vector<bool> is_whole_;
};

/// A letter for each launch: Map, Norm, Heads, Softmax, sum (+), Route, Product, Lookup, strided
/// product (p), Attention and scaling (s).
inline std::string spell(const cuda::Program& program) {
  std::string letters;
  for (const cuda::Step& step : program.steps) {
    if (!cuda::joins_previous(step)) letters += "-MNHS+RPLpAs"[step.index()];
  }
  return letters;
}

}  // namespace subtile::ggml::testing
