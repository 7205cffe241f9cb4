// From stored elements to sums and back.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "kernels/common/cuda/memory.cuh"
#include "kernels/common/cuda/small_divisor.cuh"
#include "kernels/common/dtype.h"

namespace indexops {

// Calls visit(T{}) with the storage type of `type`, among those that are summed in Real.
INDEXOPS_CALLS_EITHER_SIDE
template <class Real, class Visitor>
__host__ __device__ __forceinline__ void with_storage(ElementType type, Visitor&& visit) {
  if constexpr (std::is_same_v<Real, double>) {
    visit(double{});
  } else if (type == ElementType::kFloat) {
    visit(float{});
  } else if (type == ElementType::kBFloat16) {
    visit(__nv_bfloat16{});
  } else if (type == ElementType::kHalf) {
    visit(__half{});
  } else {
    visit(uint8_t{});
  }
}

// The same for any floating-point type, on the host.
template <class Visitor>
void with_float_storage(ElementType type, Visitor visit) {
  if (type == ElementType::kDouble) return visit(double{});
  if (type == ElementType::kFloat) return visit(float{});
  type == ElementType::kHalf ? visit(__half{}) : visit(__nv_bfloat16{});
}

// sum / count, exact wherever the quotient can be represented. It spares the division operator's slow path.
__device__ __forceinline__ float mean(float sum, int count) {
  const float divisor = count, reciprocal = approximate_reciprocal(divisor), estimate = sum * reciprocal;
  const float refined = fmaf(fmaf(-estimate, divisor, sum), reciprocal, estimate);
  return isnan(refined) ? estimate : refined;  // an infinite sum has no remainder
}
__device__ __forceinline__ double mean(double sum, int count) { return sum / count; }

// Adding 2^23 to a float moves its integer part into the low bits, which spares the slow conversion unit.
constexpr float kIntegerShift = 0x1p23f;

// Element `index` of a pack, as Real.
template <class Real, class T, int N>
__device__ __forceinline__ Real widen(const Pack<T, N>& pack, int index) {
  if constexpr (std::is_same_v<T, uint8_t> && N >= 4) {
    const unsigned word = bit_cast<Pack<unsigned, N / 4>>(pack).values[index / 4];
    return __uint_as_float(__byte_perm(word, __float_as_uint(kIntegerShift), 0x7440 + index % 4)) - kIntegerShift;
  } else if constexpr (std::is_same_v<T, __nv_bfloat16> && N >= 2) {
    const unsigned word = bit_cast<Pack<unsigned, N / 2>>(pack).values[index / 2];
    return __uint_as_float(index % 2 ? word & 0xffff0000 : word << 16);
  } else {
    return static_cast<Real>(pack.values[index]);
  }
}

// N sums rounded to nearest, ties to even; uint8 saturates.
template <class T, int N, class Real>
__device__ __forceinline__ Pack<T, N> narrow(const Real* sums) {
  if constexpr (sizeof(T) == 2 && N >= 2) {
    Pack<unsigned, N / 2> pairs;
#pragma unroll
    for (int i = 0; i < N; i += 2) {
      pairs.values[i / 2] = std::is_same_v<T, __half> ? bit_cast<unsigned>(__floats2half2_rn(sums[i], sums[i + 1]))
                                                      : bit_cast<unsigned>(__floats2bfloat162_rn(sums[i], sums[i + 1]));
    }
    return bit_cast<Pack<T, N>>(pairs);
  } else {
    Pack<T, N> pack;
#pragma unroll
    for (int i = 0; i < N; ++i) {
      if constexpr (std::is_same_v<T, uint8_t>) {
        pack.values[i] = __float_as_uint(fminf(fmaxf(sums[i], 0), 255) + kIntegerShift);
      } else {
        pack.values[i] = static_cast<T>(sums[i]);
      }
    }
    return pack;
  }
}

}  // namespace indexops
