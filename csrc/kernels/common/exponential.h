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
  const float t = clamped - (shifted - kIntegerShift);
  // The minimax polynomial for 2^t from -1/2 to 1/2, with a relative error of 1e-7.
  const float series =
      1 + t * (0.693146978f + t * (0.240222421f + t * (0.0555073374f + t * (0.00967151281f + t * 0.00132647272f))));
  uint32_t bits;
  std::memcpy(&bits, &shifted, sizeof(bits));
  bits = (bits + 127) << 23;
  std::memcpy(&power, &bits, sizeof(bits));
  return series * power;
#endif
}

INDEXOPS_HOST_DEVICE double logarithm(double value) { return std::log2(value); }

// For a sum of exponentials: at least 1, or else 0 or NaN. The CPU's series is that of 2 atanh, on a mantissa within a
// factor sqrt(2) of 1.
INDEXOPS_HOST_DEVICE float logarithm(float value) {
#ifdef __CUDA_ARCH__
  return __log2f(value);
#else
  constexpr int32_t kHalfRootOfTwoBits = 0x3f3504f3;
  int32_t bits;
  std::memcpy(&bits, &value, sizeof(bits));
  const int32_t exponent = ((bits & INT32_MAX) - kHalfRootOfTwoBits) >> 23;
  bits -= exponent * (1 << 23);
  float mantissa;
  std::memcpy(&mantissa, &bits, sizeof(bits));
  const float s = (mantissa - 1) / (mantissa + 1), z = s * s;
  const float series = s * (1 + z * (1 / 3.f + z * (1 / 5.f + z * (1 / 7.f + z * (1 / 9.f)))));
  return value >= 1 ? exponent + static_cast<float>(2 * kLog2E) * series : value == 0 ? -INFINITY : NAN;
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
