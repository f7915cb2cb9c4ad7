#pragma once

#include "ggml/cuda/card.hpp"

namespace subtile::ggml::cuda {

/// A new stream on the card, which is what ggml calls a back end.
ggml_backend_t make_backend(Card& card);

}  // namespace subtile::ggml::cuda
