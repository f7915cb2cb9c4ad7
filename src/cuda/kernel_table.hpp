#pragma once

#include "cuda/card.hpp"
#include "cuda/kernels/products.hpp"

namespace subtile::cuda {

const ProductKernels& kernels_of(int decoder);

/// Loads the products that such weights can take on the current device, so that a call need not,
/// and lets them use all of shared memory.
void load_kernels(int decoder, const Layout& layout, const Card& card);

}  // namespace subtile::cuda
