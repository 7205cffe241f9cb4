// A sum of floats in shared memory that does not depend on their order.
#pragma once

#include <cuda_runtime.h>

namespace indexops::sample {

// Every term is first announced and, after a barrier, added. It is added in fixed point, to 28 bits of the largest term
// of its own sum, so small sums stay accurate beside large ones. A sum takes up to 2^24 terms.
class ExactSum {
 public:
  ExactSum() = default;

  // `high` has the exponent of the largest term, as in a float, and below it the carries out of `low`. If a term is not
  // finite, `low` has the signs of all such terms, where a NaN has both.
  __device__ ExactSum(unsigned* high, int* low) : high_(high), low_(low) {}

  __device__ void clear() const { *high_ = kLeastExponent | kNoCarries, *low_ = 0; }

  // Both take a term for each of several sums, so that the accesses overlap.
  template <int N>
  __device__ static void announce(const ExactSum (&sums)[N], const float (&terms)[N]) {
#pragma unroll
    for (int i = 0; i < N; ++i) atomicMax(sums[i].high_, (__float_as_uint(terms[i]) & kExponent) | kNoCarries);
  }

  template <int N>
  __device__ static void add(const ExactSum (&sums)[N], const float (&terms)[N]) {
    float scaled[N], any_nan = 0;
    int overflows[N], any_overflow = 0;  // in their signs
    // The opposite exponent brings the largest term to between 2 and 4. That of an infinity makes a zero.
#pragma unroll
    for (int i = 0; i < N; ++i) any_nan += scaled[i] = terms[i] * __uint_as_float(~*sums[i].high_ & kExponent);
#pragma unroll
    for (int i = 0; i < N; ++i) {
      const int units = __float2int_rn(scaled[i] * kUnitsPerOne);  // zero for a NaN
      const unsigned before = atomicAdd(sums[i].low_, units), after = before + units;
      any_overflow |= overflows[i] = (before ^ after) & (units ^ after);
    }
    if (__builtin_expect(any_overflow >= 0 && !isnan(any_nan), true)) return;
#pragma unroll
    for (int i = 0; i < N; ++i) {
      if (overflows[i] < 0) atomicAdd(sums[i].high_, scaled[i] < 0 ? ~0u : 1u);
      if (isnan(scaled[i])) atomicOr(sums[i].low_, (terms[i] < 0 ? 0 : kUpward) | (terms[i] > 0 ? 0 : kDownward));
    }
  }

  __device__ float total() const {
    const unsigned exponent = *high_ & kExponent;
    if (exponent == kExponent) return *low_ == kUpward ? INFINITY : *low_ == kDownward ? -INFINITY : NAN;
    const int carries = *high_ - exponent - kNoCarries;
    return fmaf(carries, 0x1p32f, *low_) * (0.5f / kUnitsPerOne) * __uint_as_float(exponent);
  }

 private:
  static constexpr unsigned kExponent = 0x7f800000, kLeastExponent = 0x00800000, kNoCarries = 0x00400000;
  static constexpr int kUpward = 1, kDownward = 2;
  static constexpr float kUnitsPerOne = 0x1p26f;

  unsigned* high_;
  int* low_;
};

}  // namespace indexops::sample
