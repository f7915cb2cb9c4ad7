#include <subtile/matmul.hpp>

#include "base/fail.hpp"
#include "ops/matmul/call.hpp"
#include "runtime/out_of_memory.hpp"

namespace subtile {

void matmul(const Tensor& x, const Weights& weights, const Tensor& y,
            const MatmulOptions& options) try {
  Call(x, weights, options).run(y);
} catch (...) {
  rethrow_as_error();
}

Tensor matmul(const Tensor& x, const Weights& weights, const MatmulOptions& options) try {
  if (options.accumulate) fail("`accumulate` needs a y to add to");
  const Call call(x, weights, options);
  Tensor y = empty(call.result_shape(), x.format(), x.device());
  call.run(y);
  return y;
} catch (...) {
  rethrow_as_error();
}

std::int64_t workspace_bytes(const Tensor& x, const Weights& weights,
                             const MatmulOptions& options) try {
  return Call(x, weights, options).workspace_bytes();
} catch (...) {
  rethrow_as_error();
}

Explanation explain(const Tensor& x, const Weights& weights, const MatmulOptions& options) try {
  return Call(x, weights, options).explain();
} catch (...) {
  rethrow_as_error();
}

}  // namespace subtile
