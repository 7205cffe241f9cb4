// Shared memory by 32-bit address. Through a pointer, the compiler derives the block's base afresh at every use; and
// nvcc 13.0 can loop for ever on pointers converted from such addresses.
#pragma once

#include "kernels/common/cuda/memory.cuh"
#include "kernels/common/cuda/warp.cuh"

namespace indexops {

template <class T>
__device__ __forceinline__ unsigned shared_address(T* pointer) {
  return kept(static_cast<unsigned>(__cvta_generic_to_shared(pointer)));
}

// The block's dynamic shared memory. Construct it where the whole warp is active.
class SharedMemory {
 public:
  __device__ SharedMemory() {
    extern __shared__ __align__(16) char memory[];
    // The shuffle keeps the address in a register; the compiler would otherwise derive it afresh at every use.
    address_ = __shfl_sync(kWholeWarp, static_cast<unsigned>(__cvta_generic_to_shared(memory)), 0);
  }

  __device__ unsigned address(unsigned byte_offset) const { return address_ + byte_offset; }

  template <class T>
  __device__ T* at(unsigned byte_offset) const {
    return static_cast<T*>(__cvta_shared_to_generic(address_ + byte_offset));
  }

 private:
  unsigned address_;
};

template <class T, std::enable_if_t<sizeof(T) <= kPackBytes, int> = 0>
__device__ __forceinline__ T load_shared(unsigned address) {
  Bits<sizeof(T)> bits;
  if constexpr (sizeof(T) == 1) {
    unsigned word;
    asm volatile("ld.shared.u8 %0, [%1];" : "=r"(word) : "r"(address));
    __builtin_assume(word < 256);
    bits = word;
  } else if constexpr (sizeof(T) == 2) {
    asm volatile("ld.shared.b16 %0, [%1];" : "=h"(bits) : "r"(address));
  } else if constexpr (sizeof(T) == 4) {
    asm volatile("ld.shared.b32 %0, [%1];" : "=r"(bits) : "r"(address));
  } else if constexpr (sizeof(T) == 8) {
    asm volatile("ld.shared.v2.b32 {%0, %1}, [%2];" : "=r"(bits.x), "=r"(bits.y) : "r"(address));
  } else {
    static_assert(sizeof(T) == kPackBytes);
    asm volatile("ld.shared.v4.b32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(bits.x), "=r"(bits.y), "=r"(bits.z), "=r"(bits.w)
                 : "r"(address));
  }
  return bit_cast<T>(bits);
}

template <class T, std::enable_if_t<sizeof(T) <= kPackBytes, int> = 0>
__device__ __forceinline__ void store_shared(unsigned address, T value) {
  const auto bits = bit_cast<Bits<sizeof(T)>>(value);
  if constexpr (sizeof(T) == 1) {
    asm volatile("st.shared.b8 [%0], %1;" ::"r"(address), "r"(unsigned{bits}));
  } else if constexpr (sizeof(T) == 2) {
    asm volatile("st.shared.b16 [%0], %1;" ::"r"(address), "h"(bits));
  } else if constexpr (sizeof(T) == 4) {
    asm volatile("st.shared.b32 [%0], %1;" ::"r"(address), "r"(bits));
  } else {
    static_assert(sizeof(T) == kPackBytes);
    asm volatile("st.shared.v4.b32 [%0], {%1, %2, %3, %4};" ::"r"(address), "r"(bits.x), "r"(bits.y), "r"(bits.z),
                 "r"(bits.w));
  }
}

// The same for a struct of several packs.
template <class T, std::enable_if_t<(sizeof(T) > kPackBytes), int> = 0>
__device__ __forceinline__ T load_shared(unsigned address) {
  Pack<uint4, sizeof(T) / kPackBytes> packs;
#pragma unroll
  for (int i = 0; i < sizeof(T) / kPackBytes; ++i) packs.values[i] = load_shared<uint4>(address + i * kPackBytes);
  return bit_cast<T>(packs);
}

template <class T, std::enable_if_t<(sizeof(T) > kPackBytes), int> = 0>
__device__ __forceinline__ void store_shared(unsigned address, const T& value) {
  const auto packs = bit_cast<Pack<uint4, sizeof(T) / kPackBytes>>(value);
#pragma unroll
  for (int i = 0; i < sizeof(T) / kPackBytes; ++i) store_shared(address + i * kPackBytes, packs.values[i]);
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

}  // namespace indexops
