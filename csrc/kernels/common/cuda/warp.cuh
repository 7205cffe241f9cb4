// Sums across the threads of a warp or a block.
#pragma once

#include <cuda_runtime.h>

#include "kernels/common/cuda/context.h"
#include "kernels/common/pack.h"

namespace indexops {

constexpr unsigned kWholeWarp = 0xffffffff;

template <class T>
__device__ __forceinline__ T warp_sum(T value) {
  for (int distance = kWarpSize / 2; distance > 0; distance /= 2) value += __shfl_xor_sync(kWholeWarp, value, distance);
  return value;
}

// The sum of the values of this lane and of those before it.
__device__ __forceinline__ int warp_running_sum(int value) {
  for (int distance = 1; distance < kWarpSize; distance *= 2) {
    const int lower = __shfl_up_sync(kWholeWarp, value, distance);
    if (threadIdx.x % kWarpSize >= distance) value += lower;
  }
  return value;
}

// Adds up the values of a block's threads in a fixed order. The result is in thread 0.
template <class T, int N>
__device__ __forceinline__ Pack<T, N> block_sum(Pack<T, N> sums) {
  __shared__ Pack<T, N> warp_sums[kWarpSize];
  for (T& value : sums.values) value = warp_sum(value);
  if (threadIdx.x % kWarpSize == 0) warp_sums[threadIdx.x / kWarpSize] = sums;
  __syncthreads();
  for (int warp = 1; threadIdx.x == 0 && warp < blockDim.x / kWarpSize; ++warp) {
    for (int i = 0; i < N; ++i) sums.values[i] += warp_sums[warp].values[i];
  }
  return sums;
}

}  // namespace indexops
