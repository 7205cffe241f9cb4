// Running a kernel on the device of its tensors.
#pragma once

#include <ATen/core/Tensor.h>
#include <c10/util/FunctionRef.h>

#include "kernels/common/cuda/context.h"
#include "kernels/common/kernel_log.h"
#include "ops/support/allocate.h"
#include "ops/support/call_report.h"
#include "ops/support/checks.h"
#include "ops/support/dtypes.h"
#include "torch_private/dispatch.h"

#ifdef INDEXOPS_WITH_CUDA
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAGuard.h>
#endif

namespace indexops {

#ifdef INDEXOPS_WITH_CUDA
class CudaCall final : public CudaContext {
 public:
  explicit CudaCall(at::Device on);

  void* scratch(size_t bytes) override {
    KernelLog::record_workspace(bytes);
    return scratch_.emplace_back(c10::cuda::CUDACachingAllocator::get()->allocate(bytes)).get();
  }

  const void* upload(const void* data, size_t bytes) override;
  void* pinned_scratch(size_t bytes) override;

 private:
  c10::cuda::CUDAGuard guard_;
  c10::SmallVector<c10::DataPtr, 3> scratch_;
  c10::SmallVector<Tensor, 1> uploads_;
};
#endif

// Whether a CUDA graph is being captured on the current stream of this device.
bool is_capturing(at::Device device);

// False for a CPU-only binary, as on ROCm, and for a card that it was not compiled for.
bool has_kernels_for(at::Device device);
[[noreturn]] void refuse_device(at::Device device);

// Kernels report a lack of memory as std::bad_alloc, which Python would see as a MemoryError.
void reporting_out_of_memory(at::Device device, c10::function_ref<void()> kernel);

// `on_cuda` must be a generic lambda taking the context, so that a CPU-only build never refers to a CUDA kernel.
template <class OnCpu, class OnCuda>
void run_on(at::Device device, OnCpu&& on_cpu, OnCuda&& on_cuda) {
  if (device.is_cpu()) return reporting_out_of_memory(device, on_cpu);
#ifdef INDEXOPS_WITH_CUDA
  reporting_out_of_memory(device, [&] {
    CudaCall call(device);
    on_cuda(call);
  });
#else
  refuse_device(device);
#endif
}

}  // namespace indexops
