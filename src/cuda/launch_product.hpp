#pragma once

#include <subtile/device.hpp>

#include "cuda/plan.hpp"

namespace subtile::cuda {

/// Queues a product kernel of that config on the current device.
void launch_product(const void* kernel, const Config& config, const Footprint& footprint,
                    const Card& card, Arguments arguments, bool is_overlapped, Stream stream);

}  // namespace subtile::cuda
