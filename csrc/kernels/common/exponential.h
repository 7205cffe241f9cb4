// Exponentials and logarithms in base 2, where a GPU has single instructions for them.
#pragma once

#include <cmath>
#include <cstring>

#include "kernels/common/int_math.h"

namespace indexops {

constexpr double kLog2E = 1.4426950408889634;

INDEXOPS_HOST_DEVICE double power_of_two(double exponent) { return std::exp2(exponent); }

// For exponents up to about 0. Unlike std::exp2, the CPU's series vectorises.
INDEXOPS_HOST_DEVICE float power_of_two(float exponent) {
  float power;
#ifdef __CUDA_ARCH__
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(exponent));
  return power;
#else
  constexpr float kIntegerShift = 0x1.8p23f;
  const float clamped = exponent < -127 ? -127 : exponent, shifted = clamped + kIntegerShift;
  const float t = (clamped - (shifted - kIntegerShift)) * static_cast<float>(1 / kLog2E);
  const float series =
      1 +
      t * (1 + t * (1 / 2.f +
                    t * (1 / 6.f + t * (1 / 24.f + t * (1 / 120.f + t * (1 / 720.f + t * (1 / 5040.f)))))));
  uint32_t bits;
  std::memcpy(&bits, &shifted, sizeof(bits));
  bits = (bits + 127) << 23;
  std::memcpy(&power, &bits, sizeof(bits));
  return series * power;
#endif
}

INDEXOPS_HOST_DEVICE double logarithm(double value) { return std::log2(value); }

INDEXOPS_HOST_DEVICE float logarithm(float value) {
#ifdef __CUDA_ARCH__
  return __log2f(value);
#else
  return std::log2(value);
#endif
}

// Passes over a NaN in `second`. The CPU's fmax does not vectorise.
template <class Real>
INDEXOPS_HOST_DEVICE Real larger(Real first, Real second) {
#ifdef __CUDA_ARCH__
  return fmax(first, second);
#else
  return second > first ? second : first;
#endif
}

}  // namespace indexops
