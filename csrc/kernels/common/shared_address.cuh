// Shared memory by 32-bit address. Through a pointer, the compiler derives the block's base afresh at every
// use; and nvcc 13.0 can loop for ever on pointers converted from such addresses.
#pragma once

#include "kernels/common/device.cuh"

namespace indexops::cuda {

template <class T>
__device__ __forceinline__ T load_shared(unsigned address) {
  Bits<sizeof(T)> bits;
  if constexpr (sizeof(T) == 2) {
    asm volatile("ld.shared.b16 %0, [%1];" : "=h"(bits) : "r"(address));
  } else if constexpr (sizeof(T) == 4) {
    asm volatile("ld.shared.b32 %0, [%1];" : "=r"(bits) : "r"(address));
  } else {
    static_assert(sizeof(T) == kPackBytes);
    asm volatile("ld.shared.v4.b32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(bits.x), "=r"(bits.y), "=r"(bits.z), "=r"(bits.w)
                 : "r"(address));
  }
  return bit_cast<T>(bits);
}

template <class T>
__device__ __forceinline__ void store_shared(unsigned address, T value) {
  const auto bits = bit_cast<Bits<sizeof(T)>>(value);
  if constexpr (sizeof(T) == 2) {
    asm volatile("st.shared.b16 [%0], %1;" ::"r"(address), "h"(bits));
  } else if constexpr (sizeof(T) == 4) {
    asm volatile("st.shared.b32 [%0], %1;" ::"r"(address), "r"(bits));
  } else {
    static_assert(sizeof(T) == kPackBytes);
    asm volatile("st.shared.v4.b32 [%0], {%1, %2, %3, %4};" ::"r"(address), "r"(bits.x), "r"(bits.y),
                 "r"(bits.z), "r"(bits.w));
  }
}

// The pack arrives by the end of finish_copies(), which the whole block calls.
__device__ __forceinline__ void start_copy(unsigned address, const void* pack) {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(address), "l"(pack));
#else
  store_shared(address, load_readonly<uint4>(pack));
#endif
}

__device__ __forceinline__ void finish_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_all;");
#endif
  __syncthreads();
}

}  // namespace indexops::cuda
