#pragma once

// `FormatKernels`, on the current device.

#include "copy/format_job.hpp"

namespace subtile::cuda {

void launch_dequantize(const FormatJob& job, Stream stream);
void launch_quantize(const FormatJob& job, std::uint32_t* largest, Stream stream);

}  // namespace subtile::cuda
