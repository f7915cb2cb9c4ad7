// MLX's affine layers: `weight`, `scales` and `biases`.

#include "formats/safetensors/mlx.hpp"
#include "base/fail.hpp"
#include "io/checkpoints/read/layer.hpp"

namespace subtile::io {

Tensor read_mlx(Layer& layer) {
  constexpr int kWordBits = 32;
  constexpr int kLargestGroup = 1024;
  const StoredArray& codes = layer.take(".weight");
  const StoredArray& scales = layer.take(".scales");
  const StoredArray& biases = layer.take(".biases");
  const QuantizationConfig& config = layer.config();
  expect_matrices(codes, "u32");
  expect_matrices(scales, scales.type);
  expect_array(scales, scales.type, with_columns(codes.shape, scales.shape.back()));
  expect_array(biases, scales.type, scales.shape);

  // The shapes give only the bits in a group, which 4 × 64 and 8 × 32 have alike.
  const auto own = config.mlx_layers.find(layer.prefix());
  const auto [bits, group] = own != config.mlx_layers.end() ? own->second : config.mlx_default;
  if (bits < 1 || bits > 8 || group < 1 || group > kLargestGroup)
    fail("it is MLX's layout, but no config.json beside it gives its bits and group_size");
  const std::int64_t columns = scales.shape.back() * group;
  if (columns * bits != codes.shape.back() * kWordBits) {
    fail("its rows have {} words and {} scales, which does not fit MLX's {} bits in groups of {}",
         codes.shape.back(), scales.shape.back(), bits, group);
  }
  const MlxLayout layout{.bits = static_cast<int>(bits),
                         .group = static_cast<int>(group),
                         .scales = float_scales(scales)};
  return stored_tensor(with_columns(codes.shape, columns), Format(make_codec(layout)),
                       {codes.data, scales.data, biases.data});
}

}  // namespace subtile::io
