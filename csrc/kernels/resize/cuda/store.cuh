// The way from sums to the target, which every summing kernel takes.
#pragma once

#include "kernels/common/cuda/convert.cuh"
#include "kernels/common/cuda/memory.cuh"

namespace indexops::resize {

// For the maps that average: divides sums[i] by divisor_of(i), the product of its windows' divisors.
template <int N, class Real, class DivisorOf>
__device__ __forceinline__ void average(Real* sums, DivisorOf divisor_of) {
#pragma unroll
  for (int i = 0; i < N; ++i) sums[i] = mean(sums[i], divisor_of(i));
}

// N complete sums as elements of the target. They are rounded here and nowhere else.
template <class T, int N, class Real>
__device__ __forceinline__ Pack<T, N> finish_sums(const Real* sums) {
  return narrow<T, N>(sums);
}

// Writes them to adjacent elements, in one aligned access.
template <int N, class T, class Real>
__device__ __forceinline__ void store_sums(T* target, const Real* sums) {
  store(target, finish_sums<T, N>(sums));
}

}  // namespace indexops::resize
