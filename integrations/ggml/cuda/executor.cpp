#include "ggml/cuda/executor.hpp"

#include <ggml-impl.h>

#include <fmt/core.h>

#include <algorithm>
#include <exception>
#include <stdexcept>

namespace subtile::ggml::cuda {
namespace {

/// About 25 graphs of an 8B model. Each step holds a few KiB, on the host and on the card.
constexpr std::size_t kMostKeptSteps = 8192;

/// A prompt's kernels take longer than their launches, and its graph seldom comes back.
bool is_bound_by_launches(const std::vector<Step>& steps) {
  constexpr int kMostTokens = 128;
  constexpr std::size_t kLeastSteps = 3;
  return steps.size() >= kLeastSteps && std::ranges::none_of(steps, [](const Step& step) {
           const auto* product = std::get_if<Product>(&step);
           if (product == nullptr) return false;
           return (product->experts ? product->experts.ne[1] : product->x.rows()) > kMostTokens;
         });
}

std::vector<Buffer*> buffers_of(Program& program) {
  std::vector<Buffer*> buffers;
  for (Step& step : program.steps) {
    for_each_operand(step, [&](const Operand& operand) {
      const ggml_tensor* tensor = program.values[operand.value].tensor;
      if (tensor == nullptr) return;
      Buffer* const buffer = Buffer::of(*tensor);
      if (buffer == nullptr) {
        throw std::invalid_argument(fmt::format("{} is not on the card", tensor->name));
      }
      if (std::ranges::find(buffers, buffer) == buffers.end()) buffers.push_back(buffer);
    });
  }
  return buffers;
}

}  // namespace

Executor::Executor(Card& card, cudaStream_t stream, Features features)
    : stream_(stream), features_(features), launcher_(card, stream, features.overlap) {}

void Executor::run(const ggml_cgraph& graph) {
  Entry& entry = find(graph);
  for (Buffer* buffer : entry.buffers) buffer->make_ready(stream_);
  // The first run sizes the scratch memory, and shows nothing of whether the graph will come back.
  if (!entry.is_worth_capturing || entry.generation != launcher_.generation()) {
    entry.captured.reset();
    launcher_.run(entry.steps);
    entry.generation = launcher_.generation();
    return;
  }
  if (!entry.captured) capture(entry);
  check(cudaGraphLaunch(entry.captured.get(), stream_), "launch a graph");
}

Executor::Entry& Executor::find(const ggml_cgraph& graph) {
  forget_if_stale();
  auto entry =
      graph.uid == 0 ? entries_.end() : std::ranges::find(entries_, graph.uid, &Entry::uid);
  if (entry == entries_.end()) {
    Program program = compile(graph);
    entry = std::ranges::find(entries_, program.steps, &Entry::steps);
    if (entry == entries_.end()) {
      Entry made{.buffers = buffers_of(program),
                 .is_worth_capturing = features_.graphs && Launcher::can_capture(program.steps) &&
                                       is_bound_by_launches(program.steps)};
      made.steps = std::move(program.steps);
      std::size_t kept = 0;
      std::erase_if(entries_, [&](const Entry& old) {
        return (kept += old.steps.size() + 1) > kMostKeptSteps;
      });
      entry = entries_.insert(entries_.begin(), std::move(made));
    }
    entry->uid = graph.uid;
  }
  entries_.splice(entries_.begin(), entries_, entry);
  return *entry;
}

Program Executor::compile(const ggml_cgraph& graph) {
  Program program = make_program(graph, features_.fusion);
  if (!program.to_restore.empty()) {
    for (const ggml_tensor* tensor : program.to_restore) {
      Buffer* const buffer = Buffer::of(*tensor);
      if (buffer != nullptr) buffer->restore(*tensor, stream_);
    }
    forget_if_stale();
    program = make_program(graph, features_.fusion);
  }
  if (program.arena_bytes > arena_.bytes()) entries_.clear();
  arena_.reserve(program.arena_bytes, stream_);
  bind(program, arena_.data());
  return program;
}

void Executor::forget_if_stale() {
  const std::uint64_t epoch = Buffer::epoch();
  if (epoch == epoch_) return;
  epoch_ = epoch;
  entries_.clear();
  launcher_.forget_weights();
}

void Executor::capture(Entry& entry) {
  // Other contexts go on allocating and waiting meanwhile, on their own threads and streams.
  check(cudaStreamBeginCapture(stream_, cudaStreamCaptureModeRelaxed), "capture a graph");
  std::exception_ptr failure;
  try {
    launcher_.run(entry.steps);
  } catch (...) {
    failure = std::current_exception();
  }
  cudaGraph_t handle = nullptr;
  const cudaError_t status = cudaStreamEndCapture(stream_, &handle);
  const Owned<cudaGraph_t, cudaGraphDestroy> graph(handle);
  if (failure) std::rethrow_exception(failure);
  check(status, "capture a graph");
  cudaGraphExec_t runnable = nullptr;
  check(cudaGraphInstantiate(&runnable, graph.get(), 0), "instantiate a graph");
  entry.captured.reset(runnable);
}

}  // namespace subtile::ggml::cuda
