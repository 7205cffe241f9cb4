// Launching a kernel, and what each kernel must do first.
#pragma once

#include <cuda_runtime.h>

#include <cstdint>
#include <new>
#include <stdexcept>
#include <string>

#include "kernels/common/cuda/context.h"
#include "kernels/common/kernel_log.h"

namespace indexops {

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
  // The assembler may move a read-only load above the wait, though not above a possible exit. Grids have one dimension,
  // so this never exits. scripts/check_machine_code.py verifies the outcome.
  if (blockIdx.y != 0) asm volatile("exit;");
#endif
}

template <class Params>
void launch(void (*kernel)(Params), Grid grid, CudaStream stream, const Params& params) {
  if (grid.blocks > INT32_MAX) check(cudaErrorInvalidConfiguration);
  cudaLaunchAttribute early{cudaLaunchAttributeProgrammaticStreamSerialization};
  early.val.programmaticStreamSerializationAllowed = 1;
  const cudaLaunchConfig_t config{
      dim3(grid.blocks),    dim3(grid.threads), static_cast<size_t>(grid.shared_bytes), stream, &early,
      stream.launches_early};
  void* arguments[] = {const_cast<Params*>(&params)};
  check(cudaLaunchKernelExC(&config, reinterpret_cast<const void*>(kernel), arguments));
}

}  // namespace indexops
