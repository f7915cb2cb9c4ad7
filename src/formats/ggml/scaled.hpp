#pragma once

// A GGUF type with a further scale, as a layer has it that comes with a `.scale` tensor. Parts: the
// type's own bytes, and an f32 for each row. A file has one scale for a whole matrix, but a copy in
// each row lets rows be sliced, reordered and joined to another matrix's.

#include <memory>
#include <string_view>

#include "formats/codec.hpp"

namespace subtile {

/// Follows the name of the type, as in `nvfp4-scaled`.
inline constexpr std::string_view kScaledSuffix = "-scaled";

/// Throws unless `base` is a type of GGUF.
std::shared_ptr<const Codec> make_scaled_codec(std::shared_ptr<const Codec> base);

/// The type that a codec scales, or null if it is of another kind.
std::shared_ptr<const Codec> scaled_base(const Codec& codec);

}  // namespace subtile
