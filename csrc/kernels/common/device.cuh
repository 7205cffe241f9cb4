// Error checks, wide accesses and conversions for the CUDA kernels.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <cstring>
#include <new>
#include <stdexcept>
#include <string>

#include "kernels/common/cuda_context.h"
#include "kernels/common/element_type.h"
#include "kernels/common/kernel_log.h"
#include "kernels/common/words.h"

namespace indexops::cuda {

constexpr int kWarpSize = 32;
constexpr unsigned kWholeWarp = 0xffffffff;

inline void check(cudaError_t status) {
  if (status != cudaSuccess) {
    cudaGetLastError();  // or PyTorch's next launch would report it again
    if (status == cudaErrorMemoryAllocation) throw std::bad_alloc();
    throw std::runtime_error(std::string("torch_indexops: CUDA error: ") + cudaGetErrorString(status));
  }
}

inline bool is_capturing(cudaStream_t stream) {
  cudaStreamCaptureStatus status;
  check(cudaStreamIsCapturing(stream, &status));
  return status != cudaStreamCaptureStatusNone;
}

// For __launch_bounds__, which the assembler ignores if it asks for more threads than a multiprocessor holds.
constexpr int resident_blocks(int wanted, int threads) {
#if __CUDA_ARCH__ == 750
  constexpr int kMaxThreads = 1024;
#elif __CUDA_ARCH__ <= 800 || __CUDA_ARCH__ == 900 || __CUDA_ARCH__ == 1000 || __CUDA_ARCH__ == 1030
  constexpr int kMaxThreads = 2048;
#else
  constexpr int kMaxThreads = 1536;
#endif
  return wanted * threads <= kMaxThreads ? wanted : kMaxThreads / threads;
}

// Every kernel must call this before it touches global memory.
__device__ __forceinline__ void wait_for_earlier_kernels() {
#if __CUDA_ARCH__ >= 900
  cudaGridDependencySynchronize();
  // The assembler may move a read-only load above the wait, though not above a possible exit. Grids have one
  // dimension, so this never exits. scripts/check_machine_code.py verifies the outcome.
  if (blockIdx.y != 0) asm volatile("exit;");
#endif
}

template <class Params>
void launch(void (*kernel)(Params), int64_t blocks, int threads, int shared_bytes, Stream stream,
            const Params& params) {
  if (blocks > INT32_MAX) check(cudaErrorInvalidConfiguration);
  cudaLaunchAttribute early{cudaLaunchAttributeProgrammaticStreamSerialization};
  early.val.programmaticStreamSerializationAllowed = 1;
  const cudaLaunchConfig_t config{dim3(blocks), dim3(threads), static_cast<size_t>(shared_bytes),
                                  stream,       &early,        stream.launches_early};
  void* arguments[] = {const_cast<Params*>(&params)};
  check(cudaLaunchKernelExC(&config, reinterpret_cast<const void*>(kernel), arguments));
}

template <int Bytes>
using Bits =
    std::conditional_t<Bytes == 1, unsigned char,
                       std::conditional_t<Bytes == 2, unsigned short,
                                          std::conditional_t<Bytes == 4, unsigned,
                                                             std::conditional_t<Bytes == 8, uint2, uint4>>>>;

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

// pointer + offset, hidden from the optimiser, which would otherwise keep a pointer per access alive across
// loops.
template <class T>
__device__ __forceinline__ T* advance(T* pointer, int offset) {
  T* result;
  asm("mad.wide.s32 %0, %1, %2, %3;" : "=l"(result) : "r"(offset), "n"(sizeof(T)), "l"(pointer));
  return result;
}

template <class T>
__device__ __forceinline__ T warp_sum(T value) {
  for (int distance = kWarpSize / 2; distance > 0; distance /= 2)
    value += __shfl_xor_sync(kWholeWarp, value, distance);
  return value;
}

// The block's dynamic shared memory. Construct it where the whole warp is active.
class SharedMemory {
 public:
  __device__ SharedMemory() {
    extern __shared__ __align__(16) char memory[];
    // The shuffle keeps the address in a register; the compiler would otherwise derive it afresh at every
    // use.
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

// Division by a value known only inside the block. Exact while both numbers are below 2^15.
class SmallDivisor {
 public:
  __device__ explicit SmallDivisor(int value) : value_(value) {
    float reciprocal;
    asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(reciprocal) : "f"(static_cast<float>(value)));
    magic_ = __float2uint_rz(0x1p31f * reciprocal);
  }
  __device__ int divide(int n) const { return __umulhi(2 * n + 1, magic_); }
  // Returns n % value and leaves n / value in n.
  __device__ int peel(int& n) const {
    const int quotient = divide(n), remainder = n - quotient * value_;
    n = quotient;
    return remainder;
  }

 private:
  int value_;
  unsigned magic_;
};

// Calls visit(T{}) with the storage type of `type`, among those that are summed in Real.
#pragma nv_exec_check_disable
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

// sum / count, exact wherever the quotient can be represented. It spares the division operator's slow path.
__device__ __forceinline__ float mean(float sum, int count) {
  const float divisor = count, reciprocal = __fdividef(1, divisor), estimate = sum * reciprocal;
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
    return __uint_as_float(__byte_perm(word, __float_as_uint(kIntegerShift), 0x7440 + index % 4)) -
           kIntegerShift;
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
      pairs.values[i / 2] = std::is_same_v<T, __half>
                                ? bit_cast<unsigned>(__floats2half2_rn(sums[i], sums[i + 1]))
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

}  // namespace indexops::cuda
