#pragma once

#include <array>

#include "formats/quantize/fitting.hpp"

namespace subtile {

/// Quantiles of the normal distribution, as bitsandbytes stores them.
inline constexpr std::array<float, 16> kNf4Levels{
    -1.0F,         -0.69619280F, -0.52507305F, -0.39491749F, -0.28444138F, -0.18477343F,
    -0.091050036F, 0.0F,         0.079580300F, 0.16093020F,  0.24611230F,  0.33791524F,
    0.44070983F,   0.56261700F,  0.72295684F,  1.0F};

inline constexpr Search kNf4Search{4, 0.92F, 1.2F};

}  // namespace subtile
