#pragma once

#include <memory>
#include <string>

#include "formats/codec.hpp"

namespace subtile {

/// MLX's affine format, `w = scale · code + bias`. Parts: codes [N, K·b/32] as one stream from the
/// lowest bit, scales [N, groups], biases [N, groups].
struct MlxLayout {
  int bits = 4;
  int group = 64;
  /// Of the biases too: f16, bf16 or f32.
  Scales scales = Scales::kF16;
};

/// Throws for a layout that does not exist.
std::shared_ptr<const Codec> make_codec(const MlxLayout& layout);

std::string name_of(const MlxLayout& layout);

}  // namespace subtile
