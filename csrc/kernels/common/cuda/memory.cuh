// Wide accesses to global memory.
#pragma once

#include <cuda_runtime.h>

#include <cstring>

#include "kernels/common/pack.h"

namespace indexops {

template <int Bytes>
using Bits = std::conditional_t<
    Bytes == 1, unsigned char,
    std::conditional_t<Bytes == 2, unsigned short,
                       std::conditional_t<Bytes == 4, unsigned, std::conditional_t<Bytes == 8, uint2, uint4>>>>;

template <class To, class From>
__device__ __forceinline__ To bit_cast(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof(To));
  return to;
}

// One access of sizeof(T) bytes through the read-only cache.
template <class T>
__device__ __forceinline__ T load_readonly(const void* address) {
  return bit_cast<T>(__ldg(static_cast<const Bits<sizeof(T)>*>(address)));
}

// One access of sizeof(T) bytes; assigning a struct may be split into its members.
template <class T>
__device__ __forceinline__ void store(void* address, T value) {
  *static_cast<Bits<sizeof(T)>*>(address) = bit_cast<Bits<sizeof(T)>>(value);
}

__device__ __forceinline__ void prefetch(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

// A value that the optimiser has to keep, rather than derive afresh in a loop.
template <class Int>
__device__ __forceinline__ Int kept(Int value) {
  if constexpr (sizeof(Int) == 8) {
    asm volatile("" : "+l"(value));
  } else {
    asm volatile("" : "+r"(value));
  }
  return value;
}

// pointer + offset, hidden from the optimiser, which would otherwise keep a pointer per access alive across loops.
template <class T>
__device__ __forceinline__ T* advance(T* pointer, int offset, int step_bytes = sizeof(T)) {
  T* result;
  asm("mad.wide.s32 %0, %1, %2, %3;" : "=l"(result) : "r"(offset), "r"(step_bytes), "l"(pointer));
  return result;
}

}  // namespace indexops
