#pragma once

// Every gate in one form, so that a product's epilogue needs no branch and little code for them.

#include <cmath>

#include <subtile/core/host_device.hpp>

namespace subtile {
enum class Gate;
}

namespace subtile::cuda {

/// `a · logistic(a · P(a²))`, for a polynomial P that is constant beyond |a| = 5.
struct GateCurve {
  static constexpr int kCoefficients = 7;
  static constexpr float kLargestSquare = 25;

  float coefficients[kCoefficients];

  SUBTILE_HOST_DEVICE float operator()(float a) const {
    const float square = fminf(a * a, kLargestSquare);
    float slope = coefficients[kCoefficients - 1];
    SUBTILE_UNROLL
    for (int i = kCoefficients - 2; i >= 0; --i) slope = slope * square + coefficients[i];
#ifdef __CUDA_ARCH__
    return __fdividef(a, 1 + __expf(-a * slope));
#else
    return a / (1 + std::exp(-a * slope));
#endif
  }
};

inline constexpr GateCurve kSiluCurve{{1}};
/// (1 + tanh z) / 2 is the logistic function of 2z.
inline constexpr GateCurve kGeluTanhCurve{{1.5957691216F, 1.5957691216F * 0.044715F}};
/// A minimax fit, whose logistic function is within 6e-8 of the normal distribution's.
inline constexpr GateCurve kGeluCurve{{1.59576988F, 0.0726661692F, -6.5189962e-5F, -1.10612384e-4F,
                                       7.92948846e-6F, -2.64526657e-7F, 3.51234097e-9F}};

GateCurve curve_of(Gate gate);

}  // namespace subtile::cuda
