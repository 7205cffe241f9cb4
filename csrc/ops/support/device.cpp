#include "ops/support/device.h"

#include "torch_private/memory.h"

#ifdef INDEXOPS_WITH_CUDA
#include <ATen/ops/empty.h>
#include <c10/cuda/CUDAGraphsC10Utils.h>
#endif

namespace indexops {

#ifdef INDEXOPS_WITH_CUDA
CudaCall::CudaCall(at::Device on) : guard_(on) {
  device = on.index();
  device_info = describe_device(device);
  if (!device_info.has_kernels) refuse_device(on);
  stream = {c10::cuda::getCurrentCUDAStream(on.index()).stream(), device_info.launches_early};
}

// PyTorch keeps the pinned block until the copy has run, and for good if a graph captures it.
const void* CudaCall::upload(const void* data, size_t bytes) {
  KernelLog::record_workspace(bytes);
  const Tensor pinned = at::empty({static_cast<int64_t>(bytes)}, at::dtype(at::kByte).pinned_memory(true));
  std::memcpy(pinned.mutable_data_ptr(), data, bytes);
  return uploads_.emplace_back(pinned.to(guard_.current_device(), at::kByte, /*non_blocking=*/true)).const_data_ptr();
}

void* CudaCall::pinned_scratch(size_t bytes) { return scratch_.emplace_back(memory::pinned_for_waiting(bytes)).get(); }
#endif

bool is_capturing(at::Device device) {
#ifdef INDEXOPS_WITH_CUDA
  if (device.is_cuda()) {
    const c10::cuda::CUDAGuard guard(device);
    return c10::cuda::currentStreamCaptureStatusMayInitCtx() != c10::cuda::CaptureStatus::None;
  }
#endif
  return false;
}

bool has_kernels_for(at::Device device) {
#ifdef INDEXOPS_WITH_CUDA
  if (device.is_cuda()) {
    const c10::cuda::CUDAGuard guard(device);
    return describe_device(guard.current_device().index()).has_kernels;
  }
#endif
  return device.is_cpu();
}

void refuse_device(at::Device device) {
  refuse("torch_indexops was built without CUDA kernels for ", device,
         ". It needs an NVIDIA GPU of compute capability 7.0 or later. Name its architecture, as in "
         "TORCH_CUDA_ARCH_LIST=9.0, and import the package again.");
}

void reporting_out_of_memory(at::Device device, c10::function_ref<void()> kernel) {
  try {
    kernel();
  } catch (const std::bad_alloc&) {
    TORCH_CHECK_WITH(OutOfMemoryError, false, "torch_indexops: not enough ", device.is_cpu() ? "CPU" : "GPU",
                     " memory for a kernel or its workspace");
  }
}

}  // namespace indexops
