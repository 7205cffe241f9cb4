// Sums across the threads of a warp or a block.
#pragma once

#include <cuda_runtime.h>

namespace indexops {

constexpr int kWarpSize = 32;
constexpr unsigned kWholeWarp = 0xffffffff;

template <class T>
__device__ __forceinline__ T warp_sum(T value) {
  for (int distance = kWarpSize / 2; distance > 0; distance /= 2)
    value += __shfl_xor_sync(kWholeWarp, value, distance);
  return value;
}

}  // namespace indexops
