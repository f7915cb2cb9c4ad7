#include <algorithm>

#include <subtile/copy.hpp>
#include <subtile/weights.hpp>

#include "base/fail.hpp"
#include "ops/matmul/operand.hpp"
#include "ops/prepare/weights.hpp"
#include "runtime/mapped_file.hpp"
#include "runtime/out_of_memory.hpp"

namespace subtile {

void gather_rows(const Weights& weights, const Tensor& indices, const Tensor& rows,
                 Stream stream) try {
  const FileGuard guard(indices);
  const WeightsState& state = weights.state();
  if (state.is_stack()) {
    fail("rows are gathered from a matrix [N, K], but the weights are {}", describe(state.shape));
  }
  const int index_bytes = check_indices(indices, "the tensor of indices", state.device);
  const Real type = real_type(rows.format(), "the tensor of rows");
  check_array(rows, "the tensor of rows", state.device);
  if (rows.shape().empty() || rows.shape().back() != state.columns() ||
      !std::ranges::equal(all_but_last(rows.shape()), indices.shape())) {
    Extents expected = indices.shape();
    expected.push_back(state.columns());
    fail("the tensor of rows is {}, but indices {} into weights {} give {}", describe(rows.shape()),
         describe(indices.shape()), describe(state.shape), describe(expected));
  }
  check_writable(rows, "the tensor of rows");
  check_apart(rows, "the tensor of rows", indices, "the indices");
  if (rows.size() == 0) return;
  if (state.segments.empty()) return fill(rows, 0, stream);

  std::int64_t first_row = 0;
  for (const Segment& segment : state.segments) {
    segment.prepared->gather_rows({.indices = region_of(indices),
                                   .index_bytes = index_bytes,
                                   .count = indices.size(),
                                   .target = region_of(rows),
                                   .type = type,
                                   .first_row = first_row,
                                   .zeroes_others = first_row == 0,
                                   .stream = stream});
    first_row += segment.rows;
  }
} catch (...) {
  rethrow_as_error();
}

}  // namespace subtile
