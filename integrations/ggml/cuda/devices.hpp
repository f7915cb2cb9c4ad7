#pragma once

#include <ggml-backend.h>

#include <vector>

namespace subtile::ggml {

/// A device for each card that the library can use, and none without a driver. Call it once.
std::vector<ggml_backend_dev_t> cuda_devices(ggml_backend_reg_t registry) noexcept;

}  // namespace subtile::ggml
