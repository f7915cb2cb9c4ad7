#include <subtile/matmul.hpp>

#include "base/fail.hpp"
#include "ops/call.hpp"

namespace subtile {

void matmul(const Tensor& x, const Weights& weights, const Tensor& y,
            const MatmulOptions& options) {
  Call(x, weights, options).run(y);
}

Tensor matmul(const Tensor& x, const Weights& weights, const MatmulOptions& options) {
  if (options.accumulate) fail("`accumulate` needs a y to add to");
  const Call call(x, weights, options);
  Tensor y = empty(call.result_shape(), x.format(), x.device());
  call.run(y);
  return y;
}

std::int64_t workspace_bytes(const Tensor& x, const Weights& weights,
                             const MatmulOptions& options) {
  return Call(x, weights, options).workspace_bytes();
}

Explanation explain(const Tensor& x, const Weights& weights, const MatmulOptions& options) {
  return Call(x, weights, options).explain();
}

}  // namespace subtile
