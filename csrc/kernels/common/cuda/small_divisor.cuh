// Quick division inside a kernel.
#pragma once

#include <cuda_runtime.h>

#include "kernels/common/int_math.h"

namespace indexops {

// One instruction, good to a unit in the last place.
__device__ __forceinline__ float approximate_reciprocal(float value) {
  float reciprocal;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(reciprocal) : "f"(value));
  return reciprocal;
}

// Division by a value known only inside the block. Exact while both numbers are below 2^15.
class SmallDivisor {
 public:
  using Value = int;

  __device__ explicit SmallDivisor(int value) : value_(value) {
    magic_ = __float2uint_rz(0x1p31f * approximate_reciprocal(value));
  }
  __device__ int value() const { return value_; }
  __device__ int divide(int n) const { return __umulhi(2 * n + 1, magic_); }
  __device__ int remainder(int n) const { return n - divide(n) * value_; }

 private:
  int value_;
  unsigned magic_;
};

}  // namespace indexops
