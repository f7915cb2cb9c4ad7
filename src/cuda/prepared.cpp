#include "cuda/prepared.hpp"

#include <algorithm>
#include <utility>

#include "base/fail.hpp"
#include "cuda/dequant/dequantize.hpp"
#include "cuda/gemm/scheduler/schedulers.hpp"
#include "cuda/pack/packer.hpp"
#include "cuda/pack/read_back.hpp"
#include "cuda/runtime.hpp"

namespace subtile::cuda {
namespace {

Dequantization dequantization_of(const PreparedMatrix& matrix, const Region& target, Real type) {
  return {.geometry = matrix.geometry,
          .weights = matrix.arrays(),
          .table = {matrix.lowered.encoding.table, matrix.points.bf16},
          .column_sources = matrix.column_sources(),
          .source_columns = matrix.lowered.source_columns,
          .target = target.address(),
          .type = type,
          .rows = matrix.geometry.rows};
}

class CudaGroup final : public CudaMultiplicand<Multiplicand> {
 public:
  CudaGroup(Context& context, std::span<const GroupPart> parts)
      : CudaMultiplicand(context), owners_(parts.begin(), parts.end()) {
    for (const GroupPart& part : parts) add_part(matrix_of(*part.prepared));
  }

 private:
  std::vector<GroupPart> owners_;
};

}  // namespace

template <class Interface>
GemmProblem CudaMultiplicand<Interface>::describe(const Problem& problem) const {
  std::int64_t rows = 0;
  F16Fit fit;
  for (const PreparedMatrix* part : parts()) {
    rows += part->geometry.rows;
    fit = fit & F16Fit::of(part->ranges, problem.is_transposed);
  }
  const PreparedMatrix& first = *parts().front();
  Geometry geometry = first.geometry;
  geometry.rows = static_cast<int>(problem.stack.experts > 0 ? problem.stack.rows : rows);
  geometry.tile_rows = divide_up(geometry.rows, Tile::kH);
  const GemmProblem gemm = describe_problem(problem, geometry, first.lowered.source_columns, fit,
                                            problem.overlap && context_.properties().has_clusters);
  if (gemm.is_transposed()) {
    context_.load_kernels(gemm.decoder, true);
    context_.load_kernels(find_bf16x3_decoder(geometry.layout), true);
    context_.load_kernels(with_dense_transpose(gemm).decoder, false);
  }
  return gemm;
}

template <class Interface>
PlannedGemm CudaMultiplicand<Interface>::plan(const Problem& problem) const {
  const GemmProblem gemm = describe(problem);
  if (!problem.plan.empty()) {
    const std::optional<Plan> forced = parse_plan(problem.plan);
    if (!forced || !can_force(*forced, gemm, context_.properties()))
      fail_unknown_plan(*this, problem);
    return {problem, gemm, *forced, parts()};
  }
  const std::optional<Plan> chosen = context_.find_plan(gemm);
  if (!chosen) {
    fail("a product of {} rows by [{}, {}] weights is too large for one CUDA launch", gemm.tokens,
         gemm.geometry.rows * gemm.glu_halves, gemm.geometry.columns);
  }
  return {problem, gemm, *chosen, parts()};
}

// Summing over experts inside the product suits the few tokens that are not worth sorting.
template <class Interface>
bool CudaMultiplicand<Interface>::can_combine(const Problem& problem) const {
  if (problem.gate != Gate::kNone || problem.is_batch_invariant) return false;
  GemmProblem gemm = describe(problem);
  if (gemm.tokens > 2 * gemm.experts || !context_.find_plan(gemm)) return false;
  gemm.top_k = 0;
  const std::optional<Plan> apart = context_.find_plan(gemm);
  if (!apart || kSchedulers[apart->scheduler].sorts_tokens) return false;
  // Otherwise an expert that several tokens take is read only once, which may save more.
  return !kSchedulers[apart->scheduler].has_passes || gemm.tokens <= gemm.experts / 2;
}

template <class Interface>
std::int64_t CudaMultiplicand<Interface>::shared_sort_bytes(const Problem& problem,
                                                            const Multiplicand& down,
                                                            const Problem& down_problem) const {
  if (!sorts_tokens(problem)) return 0;
  const auto* const group = dynamic_cast<const CudaGroup*>(&down);
  const bool down_sorts = group != nullptr
                              ? group->sorts_tokens(down_problem)
                              : static_cast<const CudaWeights&>(down).sorts_tokens(down_problem);
  return down_sorts ? cuda::shared_sort_bytes(describe(problem)) : 0;
}

template <class Interface>
bool CudaMultiplicand<Interface>::sorts_tokens(const Problem& problem) const {
  const std::optional<Plan> plan =
      problem.plan.empty() ? context_.find_plan(describe(problem)) : parse_plan(problem.plan);
  return plan && kSchedulers[plan->scheduler].sorts_tokens;
}

template <class Interface>
std::vector<std::string> CudaMultiplicand<Interface>::plans(const Problem& problem) const {
  std::vector<std::string> names;
  for (const Plan& each : list_plans(describe(problem), context_.properties()))
    names.push_back(name_of(each));
  return names;
}

template <class Interface>
std::int64_t CudaMultiplicand<Interface>::workspace_bytes(const Problem& problem) const {
  return cuda::workspace_bytes(plan(problem));
}

template <class Interface>
void CudaMultiplicand<Interface>::multiply(const Problem& problem, const Operands& operands) const {
  const DeviceScope scope(context_.index());
  const PlannedGemm planned = plan(problem);
  const bool is_fp8 = kConfigs[planned.plan.config].mainloop == Mainloop::kWgmmaFp8;
  const bool is_f16 = problem.input == Real::kF16 && !planned.gemm.needs_bf16x3;
  if ((is_f16 || is_fp8) && is_capturing(operands.stream)) {
    const bool is_one_step =
        is_fp8 || (!planned.plan.dequantizes && kDecoders[planned.gemm.decoder].is_one_step());
    for (const PreparedMatrix* part : parts())
      part->captured.note(problem.is_transposed, is_one_step);
  }
  launch_gemm(planned, operands, context_.properties());
}

template class CudaMultiplicand<Prepared>;
template class CudaMultiplicand<Multiplicand>;

CudaWeights::CudaWeights(Context& context, const LoweredMatrix& lowered, const MatrixRanges& ranges,
                         Region storage)
    : CudaMultiplicand(context),
      matrix_{lowered, geometry_of(lowered), ranges, std::move(storage),
              context.find_points(lowered.encoding.codebook)} {
  add_part(matrix_);
  adopt(lowered, ranges);
  const Layout& layout = matrix_.geometry.layout;
  context.load_kernels(find_decoder(layout), false);
  context.load_kernels(find_gemv_decoder(layout, find_decoder(layout)), false);
  context.load_kernels(find_bf16x3_decoder(layout), false);
}

void CudaWeights::adopt(const LoweredMatrix& lowered, const MatrixRanges& ranges) {
  matrix_.lowered.column_sources = lowered.column_sources;
  matrix_.ranges = ranges;
  Backend& backend = context().backend();
  if (!lowered.column_sources.empty()) {
    backend.upload(
        matrix_.storage.subregion(matrix_.geometry.bytes(), std::ssize(lowered.column_sources) * 4),
        lowered.column_sources.data(), {});
  }
  backend.upload(matrix_.storage.subregion(bytes() - 1, 1), &ranges.whole_range.exponent, {});
  if (!ranges.worst_row.fits_one_step || matrix_.geometry.has_factors)
    context().load_kernels(find_decoder(matrix_.geometry.layout, false), false);
}

std::unique_ptr<Prepared> CudaWeights::clone() const {
  Region storage = context().backend().allocate(bytes());
  context().backend().copy(storage, matrix_.storage, {});
  return std::make_unique<CudaWeights>(context(), matrix_.lowered, matrix_.ranges,
                                       std::move(storage));
}

void CudaWeights::check_overwrite(const Prepared& other) const {
  if (matrix_.captured.allow(matrix_of(other).ranges)) return;
  fail(
      "these weights cannot be reloaded with such values: a CUDA graph has captured a product of "
      "theirs in f16 or fp8, and its kernel cannot hold scales that lie so far apart. Prepare new "
      "weights and capture the graph again, or use bf16");
}

void CudaWeights::overwrite(const Prepared& other) {
  const PreparedMatrix& source = matrix_of(other);
  context().backend().copy(matrix_.storage, source.storage, {});
  adopt(source.lowered, source.ranges);
}

std::unique_ptr<Lowering> CudaWeights::read_back() const {
  return cuda::read_back(matrix_.lowered,
                         [&backend = context().backend(),
                          packed = matrix_.storage.subregion(0, matrix_.geometry.bytes())] {
                           std::vector<std::byte> bytes(packed.bytes);
                           backend.download(bytes.data(), packed, {});
                           return bytes;
                         });
}

void CudaWeights::dequantize(const Region& target, Real type, Stream stream) const {
  const DeviceScope scope(context().index());
  launch_dequantization(dequantization_of(matrix_, target, type), stream);
}

void CudaWeights::gather_rows(const Gathering& gathering) const {
  const DeviceScope scope(context().index());
  Dequantization work = dequantization_of(matrix_, gathering.target, gathering.type);
  work.rows = gathering.count;
  work.gather = {gathering.indices.address(), gathering.index_bytes, gathering.first_row,
                 gathering.zeroes_others};
  launch_dequantization(work, gathering.stream);
}

std::unique_ptr<Multiplicand> make_group(Context& context, std::span<const GroupPart> parts) {
  if (parts.size() > DeviceWeights::kMostParts) return nullptr;
  const LoweredMatrix& first = matrix_of(*parts.front().prepared).lowered;
  std::int64_t rows = 0;
  for (const GroupPart& part : parts) {
    const LoweredMatrix& lowered = matrix_of(*part.prepared).lowered;
    // A part's rows follow the last one's in y, so they must start a row of tiles.
    if (lowered.encoding != first.encoding || !lowered.column_sources.empty() ||
        rows % Tile::kH != 0)
      return nullptr;
    rows += part.rows;
  }
  return rows <= kLargestExtent ? std::make_unique<CudaGroup>(context, parts) : nullptr;
}

}  // namespace subtile::cuda
