#include "ops/weights.hpp"

#include "base/fail.hpp"
#include "runtime/tensor.hpp"

namespace subtile {
namespace {

Weights make_weights(WeightsState state) {
  return Weights(std::make_shared<const WeightsState>(std::move(state)));
}

}  // namespace

void check_is_matrix(const Tensor& tensor) {
  if (tensor.shape().size() != 2) {
    fail("weights must be a matrix [N, K], but this tensor is {}", describe(tensor.shape()));
  }
}

Extents product_shape(const Extents& x, const Extents& weights) {
  check_depth(x, weights);
  Extents shape = x;
  shape.back() = weights[0];
  return shape;
}

void check_depth(const Extents& x, const Extents& weights) {
  if (x.empty() || x.back() != weights[1]) {
    fail("x is {} but the weights are {}: x's last extent must be {}", describe(x),
         describe(weights), weights[1]);
  }
}

Real real_type(const Format& format, std::string_view role) {
  const std::optional<Real> type = format.codec().traits().real;
  if (!type) fail("{} must be f16, bf16 or f32, not {}", role, format.name());
  return *type;
}

const Extents& Weights::shape() const { return state_->shape; }
const Format& Weights::format() const { return state_->format; }
Device Weights::device() const { return state_->device; }
std::int64_t Weights::bytes() const { return state_->prepared ? state_->prepared->bytes() : 0; }

Weights Weights::clone() const {
  if (!state_->prepared) return *this;
  return make_weights({shape(), format(), device(), state_->prepared->clone()});
}

Weights prepare(const Tensor& tensor, Device device) {
  check_is_matrix(tensor);
  WeightsState state{tensor.shape(), tensor.format(), device};
  if (tensor.size() > 0) {
    const Tensor on_host = dense(to(tensor, Device()));
    const PackedMatrix matrix = packed_matrix(on_host);
    state.prepared = backend_of(device).prepare(*tensor.format().codec().lower(matrix));
  }
  return make_weights(std::move(state));
}

Weights prepare(const Tensor& tensor) { return prepare(tensor, tensor.device()); }

std::int64_t prepared_bytes(const Tensor& tensor, Device device) {
  check_is_matrix(tensor);
  if (tensor.size() == 0) return 0;
  const Tensor on_host = dense(to(tensor, Device()));
  const PackedMatrix matrix = packed_matrix(on_host);
  return backend_of(device).prepared_bytes(tensor.format().codec().lower(matrix)->matrix());
}

Tensor dequantize(const Weights& weights, const Format& format, Stream stream) {
  const Real type = real_type(format, "the result of dequantize");
  Tensor result = empty(weights.shape(), format, weights.device());
  if (const auto& prepared = weights.state().prepared) {
    prepared->dequantize(result.state().parts.front(), type, stream);
  }
  return result;
}

}  // namespace subtile
