#include "cuda/launcher.hpp"

#include <algorithm>
#include <exception>
#include <utility>

#include <subtile/error.hpp>

#include "cuda/gemm/epilogue/dgrad_reduction.cuh"
#include "cuda/gemm/epilogue/finish.hpp"
#include "cuda/gemm/kernel_table.cuh"
#include "cuda/gemm/prologue/dense_transpose.cuh"
#include "cuda/gemm/prologue/quantized_x.hpp"
#include "cuda/gemm/prologue/run_sums.hpp"
#include "cuda/gemm/prologue/sort_tokens.cuh"
#include "cuda/gemm/prologue/stage_x.hpp"
#include "cuda/plan/launch_config.hpp"
#include "cuda/runtime.hpp"

namespace subtile::cuda {
namespace {

const KernelTable& kernel_table() {
  static const KernelTable kTable = []<int... Files>(std::integer_sequence<int, Files...>) {
    KernelTable table;
    (add_kernels<Files>(table), ...);
    return table;
  }(std::make_integer_sequence<int, SUBTILE_KERNEL_FILES>());
  return kTable;
}

/// For TMA to load swizzled panels of `tile_tokens` rows of x.
TensorMap<2> map_input(const DeviceInput& x, unsigned element_bytes, int tokens,
                       int tile_tokens) try {
  constexpr TileSwizzle kSwizzle = TileSwizzle::k128;
  const auto row_bytes = static_cast<std::uint64_t>(x.row_bytes);
  return make_tensor_map<2>(
      {.data = x.data,
       .element_bytes = element_bytes,
       .extents = {static_cast<std::uint64_t>(tokens), row_bytes / element_bytes},
       .stride_bytes = {row_bytes},
       .tile = {static_cast<std::uint32_t>(tile_tokens),
                static_cast<unsigned>(kSwizzle) / element_bytes},
       .swizzle = kSwizzle});
} catch (const std::exception& error) {
  throw Error(error.what());
}

/// The dimension of x that is summed over, as the mainloop needs it.
struct Depth {
  /// In x itself, in the weights' order, and padded to whole tiles.
  std::int64_t source_columns;
  std::int64_t columns;
  std::int64_t padded_columns;
  const std::int32_t* column_sources;
};

Depth depth_of(const PlannedGemm& planned) {
  const PreparedMatrix& matrix = *planned.matrices.front();
  const Geometry& geometry = matrix.geometry;
  if (planned.gemm.is_transposed())
    return {geometry.rows, geometry.rows, round_up(geometry.rows, +Tile::kC), nullptr};
  return {matrix.lowered.source_columns, geometry.columns, geometry.padded_columns(),
          matrix.column_sources()};
}

/// Whether x is copied into the order of its sorted tokens.
bool gathers_x(const PlannedGemm& planned) {
  return kSchedulers[planned.plan.scheduler].sorts_tokens &&
         planned.problem.sorting != Sorting::kReuses;
}

/// Where a product's scratch lies in its workspace. An array that it does not need has no bytes.
class Workspace {
 public:
  enum Array {
    kDenseTranspose,
    kTokenRanges,
    kTokenRows,
    kTokenScales,
    kStagedX,
    kRunSums,
    kPartialSums,
    kCount
  };

  explicit Workspace(const PlannedGemm& planned) {
    const auto& [problem, gemm, plan, matrices] = planned;
    const Config& config = kConfigs[plan.config];
    const Depth depth = depth_of(planned);
    const bool sorts = kSchedulers[plan.scheduler].sorts_tokens;
    const bool is_bf16x3 = config.is_bf16x3();
    const bool is_x_readable = !is_bf16x3 && !gathers_x(planned) &&
                               depth.column_sources == nullptr && problem.is_input_aligned &&
                               depth.source_columns * bytes_of(problem.input) % 16 == 0;

    if (plan.dequantizes) bytes_[kDenseTranspose] = with_dense_transpose(gemm).geometry.bytes();
    if (sorts) {  // There is at most one CTA tile for each row.
      bytes_[kTokenRanges] = problem.m * sizeof(TokenRange);
      if (!gemm.shares_sort) bytes_[kTokenRows] = problem.m * sizeof(int);
    }
    if (is_bf16x3 && problem.input == Real::kF32) bytes_[kTokenScales] = problem.m * sizeof(float);
    if (config.mainloop == Mainloop::kWgmmaA8) {
      bytes_[kStagedX] = divide_up(problem.m, QuantizedX::kTokens) * gemm.geometry.tile_columns *
                         QuantizedX::kBytes;
    } else if (config.mainloop == Mainloop::kWgmmaFp8) {
      bytes_[kTokenScales] = problem.m * sizeof(float);
      bytes_[kStagedX] = problem.m * depth.padded_columns;
    } else if (!is_x_readable) {
      bytes_[kStagedX] = config.x_parts() * problem.m * depth.padded_columns * 2;
    }
    if (config.mainloop == Mainloop::kWgmmaBf16x3 && !plan.dequantizes &&
        gemm.geometry.layout.offsets == Offsets::kMinimums)
      bytes_[kRunSums] =
          RunSums::start(round_up(problem.m, RunSums::kTokens), 0, gemm.geometry.tile_columns);
    bytes_[kPartialSums] = stream_k_bytes(plan);
    if (config.is_dgrad()) {
      bytes_[kPartialSums] = std::min<std::int64_t>(problem.m, kMostDgradTokens) * plan.split_k *
                             gemm.geometry.padded_columns() * sizeof(float);
    }
  }

  /// The caller's memory may start anywhere.
  std::int64_t bytes() const { return start_of(kCount) == 0 ? 0 : start_of(kCount) + kAlignment; }

  /// Null if the array has no bytes.
  template <class T = std::byte>
  T* find(Array array, const Region& memory) const {
    if (bytes_[array] == 0) return nullptr;
    const std::uintptr_t skipped = -reinterpret_cast<std::uintptr_t>(memory.address()) % kAlignment;
    return reinterpret_cast<T*>(memory.address() + skipped + start_of(array));
  }

 private:
  static constexpr int kAlignment = 256;

  std::int64_t start_of(Array array) const {
    std::int64_t start = 0;
    for (int before = 0; before < array; ++before) start += round_up(bytes_[before], kAlignment);
    return start;
  }

  std::int64_t bytes_[kCount] = {};
};

/// What the epilogue's steps take their arguments from.
struct GemmCall {
  const Problem& problem;
  const Operands& operands;
  const GemmProblem& gemm;
  Routing routing;
  const int* token_rows;
  const float* token_scales;
  /// The rows of sums that share a row of x as the mainloop reads it.
  int x_repeats;
};

Routing routing_of(const GemmProblem& gemm, const Operands& operands) {
  if (gemm.experts == 0) return {.repeats = 1};
  const Region* const weights = operands.routing_weights;
  return {.indices = operands.experts->address(),
          .index_bytes = operands.expert_bytes,
          .experts = gemm.experts,
          .repeats = static_cast<int>(operands.repeats),
          .top_k = gemm.top_k,
          .weights = gemm.top_k > 0 ? reinterpret_cast<const float*>(weights->address()) : nullptr};
}

/// Queues one product's kernels in order.
class GemmLauncher {
 public:
  GemmLauncher(const PlannedGemm& planned, const Operands& operands, const DeviceProperties& device)
      : planned_(planned),
        operands_(operands),
        device_(device),
        matrix_(*planned.matrices.front()),
        gemm_(mainloop_problem(planned.plan, planned.gemm)),
        config_(kConfigs[planned.plan.config]),
        scheduler_(kSchedulers[planned.plan.scheduler]),
        workspace_(planned),
        launch_(launch_config(planned.plan, gemm_, device)),
        call_{planned.problem,
              operands,
              gemm_,
              routing_of(gemm_, operands),
              planned.problem.sorting == Sorting::kLeaves ? nullptr : token_rows(),
              scratch<float>(Workspace::kTokenScales),
              scheduler_.sorts_tokens ? 1 : static_cast<int>(operands.repeats)} {}

  void run() {
    GemmArguments arguments{.stream_k = {scratch(Workspace::kPartialSums)},
                            .epilogue = Epilogue::from(call_),
                            .table = is_fp8() ? matrix_.table(Real::kF16, false)
                                              : matrix_.table(gemm_.input, gemm_.needs_bf16x3),
                            .shared_exponent = matrix_.shared_exponent()};
    arguments.weights = planned_.plan.dequantizes ? write_dense_transpose() : gather_parts();
    if (scheduler_.sorts_tokens) sort_tokens(arguments.epilogue);
    arguments.x = stage_x();
    if (config_.is_dgrad()) return run_dgrad(arguments);

    // A sibling starts only once this kernel has waited, so all that it reads has been written.
    launch_.block.defers_wait = operands_.follows_sibling;
    if (operands_.precedes_sibling) launch_.block.pdl_lead = launch_.k_iterations;
    const AddResidual& residual = arguments.epilogue;
    launch_.block.stores_directly &=
        arguments.epilogue.is_paired && has_aligned_pairs(residual.values, residual.type, 0, 0);
    if (config_.is_warp_specialized() && !launch_.block.stores_directly) {
      // Its reduction takes over the stages, so such a block can have only one CTA tile.
      launch_.stream_k = launch_.grid.stream_tiles = 0;
    }
    run_mainloop(arguments, gemm_.tokens);
  }

 private:
  template <class T = std::byte>
  T* scratch(Workspace::Array array) const {
    return workspace_.find<T>(array, operands_.workspace);
  }

  bool is_fp8() const { return config_.mainloop == Mainloop::kWgmmaFp8; }

  /// Null unless the tokens are sorted. A shared sort has each expert's count after them.
  int* token_rows() const {
    if (!gemm_.shares_sort) return scratch<int>(Workspace::kTokenRows);
    return reinterpret_cast<int*>(operands_.sort->address());
  }

  DeviceWeights gather_parts() const {
    DeviceWeights weights{gemm_.geometry};
    DeviceWeights::Part* part = weights.parts;
    int first_tile_row = 0;
    for (const PreparedMatrix* matrix : planned_.matrices) {
      const int tile_rows = matrix->geometry.tile_rows / std::max(gemm_.experts, 1);
      *part++ = {matrix->arrays(), first_tile_row, tile_rows};
      first_tile_row += tile_rows;
    }
    return weights;
  }

  DeviceWeights write_dense_transpose() const {
    const Geometry& packed = matrix_.geometry;
    const Geometry& dense = gemm_.geometry;
    std::byte* const target = scratch(Workspace::kDenseTranspose);
    launch(kernel_table().of_decoder[find_bf16x3_decoder(packed.layout)].dense_transpose,
           {.grid = dim3(round_up(packed.tile_rows, kDgradTiles) * packed.tile_columns),
            .block = kSlicesInTile * kWarpSize,
            .shared_bytes = packed.layout.load_bytes()},
           operands_.stream,
           {.geometry = packed,
            .weights = matrix_.arrays(),
            .table = matrix_.table(gemm_.input, true),
            .column_sources = matrix_.column_sources(),
            .exponent = matrix_.shared_exponent(),
            .type = dense_type(planned_.gemm),
            .target = target,
            .target_row_bytes = dense.tile_row_bytes,
            .target_rows = dense.padded_rows(),
            .target_exponents = reinterpret_cast<std::int8_t*>(target + dense.exponents_start())});
    return {dense, {{arrays_at(dense, target), 0, 0}}};
  }

  void sort_tokens(const Epilogue& epilogue) const {
    launch_sort_tokens({.routing = call_.routing,
                        .rows = gemm_.tokens,
                        .tile_tokens = config_.tokens,
                        .tiles = launch_.grid.token_tiles,
                        .ranges = scratch<TokenRange>(Workspace::kTokenRanges),
                        .counts = gemm_.shares_sort ? token_rows() + gemm_.tokens : nullptr,
                        .is_sorted = planned_.problem.sorting == Sorting::kReuses,
                        .token_rows = token_rows(),
                        .columns = call_.token_rows != nullptr ? gemm_.geometry.rows : 0,
                        .residual = epilogue,
                        .store = epilogue},
                       gemm_.uses_pdl, operands_.stream);
  }

  DeviceInput stage_x() const {
    const Depth depth = depth_of(planned_);
    std::byte* const target = scratch(Workspace::kStagedX);
    if (target == nullptr) return {operands_.x.address(), depth.source_columns * 2, 0};
    const StageX staging{.source = operands_.x.address(),
                         .type = gemm_.input,
                         .source_columns = depth.source_columns,
                         .column_sources = depth.column_sources,
                         .token_rows = gathers_x(planned_) ? token_rows() : nullptr,
                         .repeats = call_.routing.repeats,
                         .target = target,
                         .tokens = gemm_.tokens / call_.x_repeats,
                         .columns = depth.columns,
                         .padded_columns = depth.padded_columns,
                         .is_bf16x3 = config_.is_bf16x3(),
                         .token_scales = scratch<float>(Workspace::kTokenScales),
                         .run_sums = scratch(Workspace::kRunSums),
                         .run_columns = run_steps(kDecoders[gemm_.decoder]) * Step::kC};
    if (config_.mainloop == Mainloop::kWgmmaA8) {
      launch_quantize_int8(staging, gemm_.uses_pdl, operands_.stream);
    } else if (is_fp8()) {
      launch_quantize_fp8(staging, gemm_.uses_pdl, operands_.stream);
    } else {
      launch_stage_x(staging, gemm_.uses_pdl, operands_.stream);
    }
    const std::int64_t row_bytes = staging.padded_columns * (is_fp8() ? 1 : 2);
    return {target, row_bytes, staging.tokens * row_bytes, static_cast<int>(staging.tokens),
            staging.run_sums};
  }

  void run_mainloop(GemmArguments& arguments, int tokens) const {
    arguments.block = launch_.block;
    arguments.grid = launch_.grid;
    arguments.scheduler = scheduler_.from(
        {tokens, call_.routing, scratch<TokenRange>(Workspace::kTokenRanges), gathers_x(planned_)});
    const bool is_a8 = config_.mainloop == Mainloop::kWgmmaA8;
    TensorMap<2> x{};
    if (config_.uses_wgmma() && !is_a8)
      x = map_input(arguments.x, is_fp8() ? 1 : 2, config_.x_parts() * tokens,
                    launch_.grid.tile_tokens);

    int clusters = launch_.grid.tiles();
    if (config_.is_warp_specialized() && launch_.block.stores_directly)
      clusters = std::min(clusters, device_.multiprocessors * launch_.resident_blocks);
    if (launch_.stream_k != 0) clusters = launch_.stream_k;
    const Plan& plan = planned_.plan;
    launch(is_a8 ? kernel_table().a8[gemm_.a8_kind.value_or(0)]
                 : kernel_table().of_decoder[gemm_.decoder].gemm[plan.config]
                                                                [gemm_.input == Real::kF16 ? 0 : 1],
           {.grid = dim3(clusters, plan.split_k),
            .block = config_.has_warp_grid() ? dim3(kWarpSize, plan.row_warps, plan.k_warps)
                                             : dim3(launch_.threads),
            .shared_bytes = launch_.shared_bytes,
            .cluster = config_.is_dgrad() ? 1 : plan.split_k,
            .uses_pdl = gemm_.uses_pdl},
           operands_.stream, arguments, x);
  }

  void run_dgrad(GemmArguments& arguments) {
    for (int first = 0; first < gemm_.tokens; first += kMostDgradTokens) {
      const int tokens = std::min(gemm_.tokens - first, kMostDgradTokens);
      launch_.grid.token_tiles = divide_up(tokens, config_.tokens);
      arguments.partial_sums = {
          .data = scratch<float>(Workspace::kPartialSums),
          .split_k = planned_.plan.split_k,
          .tokens = tokens,
          .padded_columns = static_cast<int>(gemm_.geometry.padded_columns())};
      run_mainloop(arguments, tokens);
      launch_dgrad_reduction({.sums = arguments.partial_sums,
                              .first_token = first,
                              .columns = gemm_.geometry.columns,
                              .column_sources = matrix_.column_sources(),
                              .bias = arguments.epilogue,
                              .residual = arguments.epilogue,
                              .store = arguments.epilogue},
                             gemm_.uses_pdl, operands_.stream);
      arguments.x.data += tokens * arguments.x.row_bytes;
    }
  }

  const PlannedGemm& planned_;
  const Operands& operands_;
  const DeviceProperties& device_;
  const PreparedMatrix& matrix_;
  /// What the mainloop sees.
  const GemmProblem gemm_;
  const Config& config_;
  const SchedulerInfo& scheduler_;
  const Workspace workspace_;
  LaunchConfig launch_;
  const GemmCall call_;
};

}  // namespace

std::int64_t workspace_bytes(const PlannedGemm& planned) { return Workspace(planned).bytes(); }

std::int64_t shared_sort_bytes(const GemmProblem& gemm) {
  return (std::int64_t{gemm.tokens} + gemm.experts) * static_cast<int>(sizeof(int));
}

void launch_gemm(const PlannedGemm& planned, const Operands& operands,
                 const DeviceProperties& device) {
  GemmLauncher(planned, operands, device).run();
}

void load_shared_kernels(const DeviceProperties& device) {
  load_dgrad_reduction();
  load_finish();
  load_quantize_fp8();
  load_quantize_int8();
  load_sort_tokens();
  load_stage_x();
  for (const GemmKernel kernel : kernel_table().a8) load_kernel(kernel, device.block_shared_bytes);
}

void load_decoder_kernels(int decoder, bool is_transposed, const DeviceProperties& device) {
  const DecoderKernels& kernels = kernel_table().of_decoder[decoder];
  for (std::size_t config = 0; config < kConfigs.size(); ++config) {
    // The GEMV that loads into registers keeps x in L1.
    const Carveout carveout = kConfigs[config].mainloop == Mainloop::kLdg ? Carveout::kDriversChoice
                                                                          : Carveout::kMostShared;
    for (const GemmKernel kernel : kernels.gemm[config]) {
      if (kernel != nullptr && kConfigs[config].is_dgrad() == is_transposed)
        load_kernel(kernel, device.block_shared_bytes, carveout);
    }
  }
  if (is_transposed && kernels.dense_transpose != nullptr)
    load_kernel(kernels.dense_transpose, device.block_shared_bytes);
}

}  // namespace subtile::cuda
