#pragma once

#include <array>
#include <memory>
#include <span>
#include <vector>

#include "cuda/context.hpp"
#include "cuda/launcher.hpp"
#include "cuda/plan/describe_problem.hpp"

namespace subtile::cuda {

/// The products with one or more matrices side by side. `Interface` is `Prepared` or
/// `Multiplicand`.
template <class Interface>
class CudaMultiplicand : public Interface {
 public:
  bool can_gate(std::int64_t rows) const final { return rows % (2 * Tile::kH) == 0; }
  bool can_combine(const Problem& problem) const final;
  std::int64_t shared_sort_bytes(const Problem& problem, const Multiplicand& down,
                                 const Problem& down_problem) const final;
  std::vector<std::string> plans(const Problem& problem) const final;
  std::int64_t workspace_bytes(const Problem& problem) const final;
  void multiply(const Problem& problem, const Operands& operands) const final;

  Context& context() const { return context_; }
  GemmProblem describe(const Problem& problem) const;
  /// Whether the product, left to itself, would sort its tokens by expert.
  bool sorts_tokens(const Problem& problem) const;

 protected:
  explicit CudaMultiplicand(Context& context) : context_(context) {}

  /// The matrix must outlive this object.
  void add_part(const PreparedMatrix& matrix) { parts_.at(part_count_++) = &matrix; }

 private:
  std::span<const PreparedMatrix* const> parts() const { return {parts_.data(), part_count_}; }
  PlannedGemm plan(const Problem& problem) const;

  Context& context_;
  std::array<const PreparedMatrix*, DeviceWeights::kMostParts> parts_{};
  std::size_t part_count_ = 0;
};

/// Weights on a card.
class CudaWeights final : public CudaMultiplicand<Prepared> {
 public:
  /// `storage` starts with the packed bytes, which have these `ranges`.
  CudaWeights(Context& context, const LoweredMatrix& lowered, const MatrixRanges& ranges,
              Region storage);
  CudaWeights(const CudaWeights&) = delete;
  CudaWeights& operator=(const CudaWeights&) = delete;

  const PreparedMatrix& matrix() const { return matrix_; }
  /// Takes on the packed bytes that have just been written to its storage.
  void adopt(const LoweredMatrix& lowered, const MatrixRanges& ranges);

  std::int64_t bytes() const override { return matrix_.storage.bytes; }
  std::unique_ptr<Prepared> clone() const override;
  void check_overwrite(const Prepared& other) const override;
  void overwrite(const Prepared& other) override;
  std::unique_ptr<Lowering> read_back() const override;
  void dequantize(const Region& target, Real type, Stream stream) const override;
  void gather_rows(const Gathering& gathering) const override;

 private:
  PreparedMatrix matrix_;
};

inline const PreparedMatrix& matrix_of(const Prepared& weights) {
  return static_cast<const CudaWeights&>(weights).matrix();
}

/// Several matrices that one launch multiplies by, or null if they do not suit that.
std::unique_ptr<Multiplicand> make_group(Context& context, std::span<const GroupPart> parts);

}  // namespace subtile::cuda
