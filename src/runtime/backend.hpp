#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <subtile/device.hpp>
#include <subtile/matmul.hpp>

#include "base/arithmetic.hpp"
#include "base/function_ref.hpp"
#include "formats/lowering.hpp"
#include "runtime/region.hpp"

namespace subtile {

/// A stack of experts is prepared as one matrix, each expert's rows padded to a multiple of this.
inline constexpr int kExpertRowMultiple = 32;

/// The most scratch that a back end keeps for a later call. A product that needs more takes so long
/// that allocating hardly counts.
inline constexpr std::int64_t kMostCachedScratchBytes = 32 << 20;

/// How a matrix divides into experts. Each row of y takes one of them.
struct Stack {
  /// Zero where the matrix is multiplied whole.
  std::int64_t experts = 0;
  /// Of one expert, without the padding.
  std::int64_t rows = 0;

  std::int64_t padded_rows() const { return round_up(rows, kExpertRowMultiple); }
};

/// Where a product with a stack finds its rows sorted by expert. The two products of an MoE layer
/// have the same indices, so one sort can serve both: see `Multiplicand::shared_sort_bytes`.
enum class Sorting {
  kOwn,     ///< It sorts in its own workspace, if at all.
  kLeaves,  ///< It sorts into `Operands::sort`, and may write the rows of y in the sorted order.
  kReuses,  ///< It reads that sort. Its x is that y, or `Backend::finish` of it row by row.
};

/// All that a planner may know of a product, beside the weights and the device.
struct Problem {
  /// Rows of sums, and without `top_k` of y. Like N and K, at least 1: empty products never reach a
  /// back end.
  std::int64_t m = 1;
  Real input = Real::kF32;
  /// Whether x starts on a multiple of 16 bytes. It always starts on a multiple of its element.
  bool is_input_aligned = true;
  Activations activations = Activations::kExact;
  /// A plan to force, or empty. One that `Prepared::plans` does not list is an error.
  std::string_view plan;
  /// Whether the bits of a row of y must be the same for any `m`, and any place among the rows.
  bool is_batch_invariant = false;
  /// As in `MatmulOptions`.
  bool overlap = true;
  /// `y[m, K] = x[m, N] · W`. Never with a stack.
  bool is_transposed = false;
  Stack stack;
  /// Only if `Multiplicand::can_gate`. The bias still has a value for each sum.
  Gate gate = Gate::kNone;
  /// Only with a stack, and if `Multiplicand::can_combine`. Unless it is zero, y has `m / top_k`
  /// rows: each is the sum, in a fixed order, of so many neighbouring results times their routing
  /// weights.
  std::int64_t top_k = 0;
  /// A hint to the planner: the call has a residual, a gate or a group, so it is a part of a
  /// model's layer, and runs between kernels that are unlike it.
  bool is_in_layer = false;
  Sorting sorting = Sorting::kOwn;
  /// Whether the plan must do without scratch that only buys speed, such as stream-K's partial
  /// sums. It is set when the caller gave too little workspace for the best plan, or none.
  bool spares_workspace = false;
};

/// What is added to a result just before its one rounding.
struct Residual {
  /// Null for none. Otherwise it has y's shape and stride, and is y itself or lies apart from y.
  const Region* values = nullptr;
  /// x's type or f32. It need not be y's.
  Real type = Real::kF32;

  explicit operator bool() const { return values != nullptr; }
};

/// The memory of one product, all of it checked for device and size.
struct Operands {
  const Region& x;
  const Region& y;
  /// x's type or f32.
  Real output;
  /// Of any alignment and content.
  const Region& workspace;
  Stream stream;
  /// The elements from one row of y to the next. What lies between them is left alone.
  std::int64_t y_stride = 0;
  Residual residual;
  /// Null, or a value to add for each column of y. Each expert has its own, `bias_stride` apart.
  const Region* bias = nullptr;
  Real bias_type = Real::kF32;
  std::int64_t bias_stride = 0;
  /// With a stack: the expert of each row of sums, as integers of 4 or 8 bytes. One that is out of
  /// range makes the row's result zero, bias included. The residual is still added.
  const Region* experts = nullptr;
  int expert_bytes = 4;
  /// With a stack: row i of the sums takes row `i / repeats` of x.
  std::int64_t repeats = 1;
  /// With `Problem::top_k`: an f32 for each row of sums.
  const Region* routing_weights = nullptr;
  /// Whether the product queued just before, or just after, is a sibling: one with the same x,
  /// other columns of y, and like this one no workspace. Siblings may run at the same time.
  bool follows_sibling = false;
  bool precedes_sibling = false;
  /// Unless the product has `Sorting::kOwn`: `shared_sort_bytes`, on a multiple of 256 bytes.
  const Region* sort = nullptr;
};

/// The steps that a product could not take itself, on the dense f32 sums that it left:
///
///     result[i] = gate(sums[i, :width]) · sums[i, width:], or without a gate sums[i, :width]
///     y[r]      = Σ routing_weights[i] · result[i] + residual[r], for i from r · top_k, in order
struct Finishing {
  const Region& sums;
  /// Dense, `[rows, width]`.
  const Region& y;
  Real output;
  std::int64_t rows;
  std::int64_t width;
  Gate gate = Gate::kNone;
  /// f32. Where it is null, `top_k` is 1 and so is every weight.
  const Region* routing_weights = nullptr;
  std::int64_t top_k = 1;
  Residual residual;
  Stream stream;
  bool overlap = true;
};

/// `target[i] = W[indices[i] − first_row]`, in the source's order of columns.
struct Gathering {
  /// `count` integers of `index_bytes`, which is 4 or 8. There is at least one.
  const Region& indices;
  int index_bytes;
  std::int64_t count;
  /// Dense, `[count, K]`, and aligned only to its elements.
  const Region& target;
  Real type;
  /// The index of this matrix's first row, among joined or grouped weights.
  std::int64_t first_row = 0;
  /// Whether an index that names no row of this matrix gives zeros, or leaves its row alone.
  bool zeroes_others = true;
  Stream stream;
};

/// What x can be multiplied by: one prepared matrix, or several side by side.
class Multiplicand {
 public:
  virtual ~Multiplicand() = default;

  /// Whether a product applies the gate itself, when each expert has so many rows. Otherwise
  /// `Backend::finish` follows it.
  virtual bool can_gate(std::int64_t /*rows*/) const { return false; }
  /// Whether it takes a problem that has a `top_k`. Otherwise it is given the same problem without
  /// one, and `Backend::finish` follows.
  virtual bool can_combine(const Problem& /*problem*/) const { return false; }

  /// For the gate and up product of an MoE layer, which `down` of the same device follows: the
  /// size of a sort for both to use, or zero for two plain products. Unless it is zero, the
  /// problems come back with their `sorting` set, and `can_combine` is asked again.
  virtual std::int64_t shared_sort_bytes(const Problem& /*problem*/, const Multiplicand& /*down*/,
                                         const Problem& /*down_problem*/) const {
    return 0;
  }

  /// The names of all legal plans, the planner's choice first. Ignores `Problem::plan`.
  virtual std::vector<std::string> plans(const Problem& problem) const = 0;
  /// Like `multiply`, this runs in every call: it neither allocates, waits nor compiles.
  virtual std::int64_t workspace_bytes(const Problem& problem) const = 0;
  virtual void multiply(const Problem& problem, const Operands& operands) const = 0;
};

/// Weights in one back end's layout, with the kernels that read it.
class Prepared : public Multiplicand {
 public:
  /// Follows `Backend::prepare` at once if the matrix is a stack, to build what only stacks need.
  virtual void expect_stack() {}

  virtual std::int64_t bytes() const = 0;
  /// In memory of its own, also where this object's is a caller's.
  virtual std::unique_ptr<Prepared> clone() const = 0;
  /// Throws if `overwrite` must not take the values of `other`. It changes nothing.
  virtual void check_overwrite(const Prepared& /*other*/) const {}
  /// Takes the values of `other`, of this back end and device, without moving its own memory, and
  /// is complete on return. Both have equal `LoweredMatrix` sizes and encodings.
  virtual void overwrite(const Prepared& other) = 0;
  /// The weights as the lowering that they were prepared from gave them, in the same
  /// `LoweredMatrix`. It holds its own copy on the host, or borrows from this object.
  virtual std::unique_ptr<Lowering> read_back() const = 0;

  /// Writes the dense `[N, K]` values, in the source's order of columns.
  virtual void dequantize(const Region& target, Real type, Stream stream) const = 0;
  /// Gives the bits that `dequantize` gives. It neither allocates nor waits.
  virtual void gather_rows(const Gathering& gathering) const = 0;
};

/// One of the matrices of a group.
struct GroupPart {
  std::shared_ptr<const Prepared> prepared;
  /// The matrix's rows. In a stack, those of one expert without their padding.
  std::int64_t rows;
};

/// The most that a device was seen to do.
struct Peak {
  double read_bytes_per_second = 0;
  /// Counting a multiply-add as two, on the unit that products of this kind use.
  double operations_per_second = 0;
};

/// One device. It lives as long as the process, and any thread may call it.
class Backend {
 public:
  virtual ~Backend() = default;

  virtual std::string description() const = 0;
  /// False for the CPU, also where a driver presents it as a device of its own.
  virtual bool is_accelerator() const = 0;
  /// The size of the last cache before memory.
  virtual std::int64_t cache_bytes() const = 0;

  /// Aligned for any kernel. Zero bytes are allowed.
  virtual Region allocate(std::int64_t bytes) = 0;
  /// Memory for work queued on `stream`, which may be dropped as soon as that work is queued.
  virtual Region scratch(std::int64_t bytes, Stream stream) = 0;

  /// These two follow the stream's earlier work, and are complete on return.
  virtual void upload(const Region& target, const void* source, Stream stream) = 0;
  virtual void download(void* target, const Region& source, Stream stream) = 0;
  virtual void copy(const Region& target, const Region& source, Stream stream) = 0;
  virtual void synchronize(Stream stream) = 0;

  /// Like `Prepared::multiply`, it neither allocates, waits nor compiles once weights are prepared.
  virtual void finish(const Finishing& finishing) = 0;

  /// Exactly what `Prepared::bytes` will be.
  virtual std::int64_t prepared_bytes(const LoweredMatrix& matrix) const = 0;
  /// `storage` has `prepared_bytes`, of any content. It is from `allocate`, or a caller's that
  /// starts on a multiple of 256 bytes. The result keeps it, and is complete on return.
  virtual std::unique_ptr<Prepared> prepare(const Lowering& lowering, Region storage) = 0;
  std::unique_ptr<Prepared> prepare(const Lowering& lowering) {
    return prepare(lowering, allocate(prepared_bytes(lowering.matrix())));
  }

  /// Multiplies by two or more matrices of one K, side by side in y, in as few launches as it can.
  /// Null leaves the caller to run a product for each. `experts` is as in `Stack`, whose `rows`
  /// will be the sum of the parts'. No problem is transposed. The result keeps the parts, and reads
  /// them anew in each call, since they may be overwritten.
  virtual std::unique_ptr<Multiplicand> group(std::span<const GroupPart> /*parts*/,
                                              std::int64_t /*experts*/) {
    return nullptr;
  }

  /// The seconds of each of `repeats` runs of the work that `enqueue` puts on the given stream,
  /// after a run to warm up. `enqueue` may be called just once, to record that work.
  virtual std::vector<double> time(FunctionRef<void(Stream)> enqueue, int repeats) = 0;
  virtual Peak measure_peak(Real input, Activations activations) = 0;
};

/// Defined with the table of back ends, in `ops/devices.cpp`.
Backend& backend_of(Device device);

/// The error for a forced plan that is not legal.
[[noreturn]] void fail_unknown_plan(const Multiplicand& weights, const Problem& problem);

}  // namespace subtile
