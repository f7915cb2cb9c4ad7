#include "cuda/prepared.hpp"

#include <algorithm>
#include <utility>

#include "base/fail.hpp"
#include "cuda/decoders.hpp"
#include "cuda/kernels/dequantize.hpp"
#include "cuda/kernels/staging.hpp"
#include "cuda/launch_product.hpp"
#include "cuda/narrow_decoder.hpp"
#include "cuda/narrow_layout.hpp"
#include "cuda/packing.hpp"
#include "cuda/planner.hpp"
#include "cuda/runtime.hpp"

namespace subtile::cuda {
namespace {

constexpr int kStagingAlignment = 256;

template <int... Decoders>
const ProductKernels& kernels_of(int decoder, std::integer_sequence<int, Decoders...>) {
  constexpr std::array kFinders = {&product_kernels<Decoders>...};
  return kFinders[decoder]();
}

const ProductKernels& kernels_of(int decoder) {
  return kernels_of(decoder, std::make_integer_sequence<int, kDecoders.size()>());
}

/// Lets a kernel use all of shared memory. This also loads it, which a product then need not do.
void load_kernel(const void* kernel, const Card& card) {
  if (kernel == nullptr) return;
  cudaFuncAttributes attributes;
  check(cudaFuncGetAttributes(&attributes, kernel), "load a kernel");
  const int room = card.block_shared_bytes - static_cast<int>(attributes.sharedSizeBytes);
  if (attributes.maxDynamicSharedSizeBytes == room) return;  // Done by an earlier `prepare`.
  check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, room),
        "reserve shared memory");
}

bool is_narrow(const Plan& plan) { return kConfigs[plan.config].mainloop == Mainloop::kNarrow; }

}  // namespace

CudaWeights::CudaWeights(Backend& backend, int index, const Card& card, const Lowering& lowering)
    : backend_(&backend),
      index_(index),
      card_(card),
      geometry_(geometry_of(lowering.matrix())),
      source_columns_(lowering.matrix().source_columns),
      table_(lowering.matrix().encoding.table),
      code_tables_{make_code_table<half_t>(lowering.matrix().encoding, 1),
                   make_code_table<bfloat16_t>(lowering.matrix().encoding, 1),
                   make_code_table<bfloat16_t>(lowering.matrix().encoding, kSplitParts)},
      storage_(backend.allocate(geometry_.bytes())) {
  const PackedWeights packed = pack(lowering);
  decoder_ = find_decoder(geometry_.layout, packed.fits_one_step);
  fits_f16_ = packed.fits_f16;
  backend.upload(storage_, packed.bytes.data(), {});
  if (const std::vector<std::int32_t>& sources = lowering.matrix().column_sources;
      !sources.empty()) {
    column_sources_ = backend.allocate(std::ssize(sources) * 4);
    backend.upload(column_sources_, sources.data(), {});
  }

  static std::mutex loading;
  const std::scoped_lock lock(loading);
  const DeviceScope scope(index_);
  for (const auto& config : kernels_of(decoder_)) {
    for (const void* kernel : config) load_kernel(kernel, card_);
  }
  for (const bool is_fp8 : {false, true}) {
    if (const auto kind = find_narrow_kind(geometry_.layout, is_fp8))
      load_kernel(narrow_kernel(*kind), card_);
  }
}

std::int64_t CudaWeights::bytes_for(const LoweredMatrix& matrix) {
  return geometry_of(matrix).bytes() + std::ssize(matrix.column_sources) * 4;
}

std::unique_ptr<Prepared> CudaWeights::clone() const {
  auto copy = std::make_unique<CudaWeights>(*this);
  copy->storage_ = backend_->allocate(storage_.bytes);
  backend_->copy(copy->storage_, storage_, {});
  backend_->synchronize({});
  return copy;
}

DeviceWeights CudaWeights::device_weights() const {
  const std::byte* const start = storage_.address();
  return {geometry_, start,
          geometry_.has_factors ? reinterpret_cast<const float*>(start + geometry_.factors_start())
                                : nullptr,
          reinterpret_cast<const std::int8_t*>(start + geometry_.exponents_start())};
}

Task CudaWeights::task_of(const Problem& problem) const {
  if (problem.m > kLargestExtent) {
    fail("x has {} rows, but the CUDA limit is {}", problem.m, kLargestExtent);
  }
  return {.geometry = geometry_,
          .tokens = static_cast<int>(problem.m),
          .needs_split = problem.input == Real::kF32 || (problem.input == Real::kF16 && !fits_f16_),
          .has_fixed_decoder = kDecoders[decoder_].is_fixed,
          .narrow_kind =
              problem.activations == Activations::kExact
                  ? std::nullopt
                  : find_narrow_kind(geometry_.layout, problem.activations == Activations::kFp8)};
}

std::vector<std::string> CudaWeights::plans(const Problem& problem) const {
  std::vector<std::string> names;
  for (const Plan& plan : list_plans(task_of(problem), card_)) names.push_back(name_of(plan));
  return names;
}

Plan CudaWeights::find_plan(const Problem& problem, const Task& task) const {
  if (!problem.plan.empty()) {
    const std::optional<Plan> plan = parse_plan(problem.plan);
    if (!plan || !is_legal(*plan, task, card_)) fail_unknown_plan(*this, problem);
    return *plan;
  }
  const std::scoped_lock lock(recent_->mutex);
  RecentPlans::Entry& entry = recent_->entries[task.tokens % recent_->entries.size()];
  if (entry.tokens != task.tokens || entry.needs_split != task.needs_split ||
      entry.narrow_kind != task.narrow_kind) {
    entry = {task.tokens, task.needs_split, task.narrow_kind, choose_plan(task, card_)};
  }
  return entry.plan;
}

std::int64_t CudaWeights::staged_bytes(const Problem& problem, const Task& task,
                                       const Plan& plan) const {
  if (is_narrow(plan)) {
    return divide_up(problem.m, NarrowBlock::kTokens) * geometry_.tile_columns *
           NarrowBlock::kBytes;
  }
  const bool is_readable = !task.needs_split && column_sources_.bytes == 0 &&
                           problem.is_input_aligned &&
                           source_columns_ * bytes_of(problem.input) % 16 == 0;
  if (is_readable) return 0;
  return kConfigs[plan.config].x_parts() * problem.m * geometry_.padded_columns() * 2;
}

std::int64_t CudaWeights::workspace_bytes(const Problem& problem) const {
  const Task task = task_of(problem);
  const std::int64_t bytes = staged_bytes(problem, task, find_plan(problem, task));
  return bytes == 0 ? 0 : bytes + kStagingAlignment;
}

DeviceInput CudaWeights::stage_input(const Problem& problem, const Task& task, const Plan& plan,
                                     const Operands& operands, bool is_overlapped) const {
  if (staged_bytes(problem, task, plan) == 0) return {operands.x.address(), source_columns_ * 2, 0};
  const auto address = reinterpret_cast<std::uintptr_t>(operands.workspace.address());
  const Staging staging{
      .source = operands.x.address(),
      .type = problem.input,
      .source_columns = source_columns_,
      .column_sources = reinterpret_cast<const std::int32_t*>(column_sources_.address()),
      .target = operands.workspace.address() + -address % kStagingAlignment,
      .tokens = problem.m,
      .columns = geometry_.columns,
      .padded_columns = geometry_.padded_columns(),
      .splits = task.needs_split};
  if (is_narrow(plan)) {
    launch_narrowing(staging, problem.activations == Activations::kFp8, is_overlapped,
                     operands.stream);
  } else {
    launch_staging(staging, is_overlapped, operands.stream);
  }
  const std::int64_t row_bytes = staging.padded_columns * 2;
  return {staging.target, row_bytes, problem.m * row_bytes};
}

void CudaWeights::multiply(const Problem& problem, const Operands& operands) const {
  const Task task = task_of(problem);
  const Plan plan = find_plan(problem, task);
  const bool is_overlapped = operands.overlap && card_.has_clusters;
  const bool is_paired =
      geometry_.rows % 2 == 0 &&
      reinterpret_cast<std::uintptr_t>(operands.y.address()) % (2 * bytes_of(operands.output)) == 0;
  const Footprint footprint =
      footprint_of(plan, task, card_, is_paired && operands.output != Real::kF32);
  const int type = problem.input == Real::kF16 ? 0 : 1;

  const DeviceScope scope(index_);
  const Arguments arguments{.weights = device_weights(),
                            .table = code_tables_[task.needs_split ? 2 : type],
                            .x = stage_input(problem, task, plan, operands, is_overlapped),
                            .y = {operands.y.address(), operands.output, is_paired},
                            .tokens = task.tokens,
                            .schedule = footprint.schedule,
                            .is_overlapped = is_overlapped};
  const void* const kernel = is_narrow(plan) && task.narrow_kind
                                 ? narrow_kernel(*task.narrow_kind)
                                 : kernels_of(decoder_)[plan.config][type];
  launch_product(kernel, kConfigs[plan.config], footprint, card_, arguments, operands.stream);
}

void CudaWeights::dequantize(const Region& target, Real type, Stream stream) const {
  Dequantization work{
      .weights = device_weights(),
      .table = table_,
      .column_sources = reinterpret_cast<const std::int32_t*>(column_sources_.address()),
      .source_columns = source_columns_,
      .target = target.address(),
      .type = type};
  const DeviceScope scope(index_);
  launch_dequantization(work, stream);
}

}  // namespace subtile::cuda
