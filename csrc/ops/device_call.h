// What every op does between checking its arguments and calling a kernel: allocate, and pick the device.
#pragma once

#include <ATen/core/Tensor.h>
#include <c10/util/FunctionRef.h>
#include <torch/library.h>

#include "kernels/common/cuda_context.h"
#include "kernels/common/element_type.h"
#include "kernels/common/kernel_log.h"
#include "ops/checks.h"
#include "torch_private/dispatch.h"

#ifdef INDEXOPS_WITH_CUDA
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAGuard.h>
#endif

namespace indexops {

using at::Tensor;
using c10::SymInt;
using c10::SymIntArrayRef;

enum class Layout {
  kRowMajor,
  kChannelsLast,  // axis 1 is the fastest, at any rank
  kColumnMajor,   // of a matrix
};

c10::SymDimVector dense_strides(SymIntArrayRef sizes, Layout layout);

// A result that a kernel fills completely, so deterministic mode has no need to fill it first. Sizes may be
// symbolic on the meta device, which lets each op serve as its own fake kernel.
Tensor allocate(SymIntArrayRef sizes, at::ScalarType dtype, at::Device device,
                Layout layout = Layout::kRowMajor);

// For out= arguments. resize_out says whether the shape changed.
void check_out(const char* op, const Tensor& out, at::ScalarType dtype, at::Device device);
bool resize_out(const Tensor& out, SymIntArrayRef sizes);

inline bool needs_kernel(const Tensor& result) { return !result.is_meta() && result.numel() > 0; }

std::optional<ElementType> element_type_of(at::ScalarType dtype);

#ifdef INDEXOPS_WITH_CUDA
class CudaCall final : public cuda::Context {
 public:
  explicit CudaCall(at::Device on);

  void* scratch(size_t bytes) override {
    KernelLog::note_workspace(bytes);
    return scratch_.emplace_back(c10::cuda::CUDACachingAllocator::get()->allocate(bytes)).get();
  }

  void* pinned_scratch(size_t bytes) override;

 private:
  c10::cuda::CUDAGuard guard_;
  c10::SmallVector<c10::DataPtr, 3> scratch_;
};
#endif

// Whether a CUDA graph is being captured on the current stream of this device.
bool is_capturing(at::Device device);

// False for a CPU-only binary, as on ROCm, and for a card that it was not compiled for.
bool has_kernels_for(at::Device device);
[[noreturn]] void refuse_device(at::Device device);

// Kernels report a lack of memory as std::bad_alloc, which Python would see as a MemoryError.
void reporting_out_of_memory(at::Device device, c10::function_ref<void()> kernel);

// `on_cuda` must be a generic lambda taking the context, so that a CPU-only build never refers to a CUDA
// kernel.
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

inline void define(torch::Library& library, const std::string& schema) {
  library.def(schema.c_str(), {at::Tag::pt2_compliant_tag});
}

}  // namespace indexops

// Registers the same kernels, given the library as `m`, for every device and for fake tensors.
#define INDEXOPS_REGISTER_KERNELS(register_kernels)              \
  TORCH_LIBRARY_IMPL(indexops, CPU, m) { register_kernels(m); }  \
  TORCH_LIBRARY_IMPL(indexops, CUDA, m) { register_kernels(m); } \
  TORCH_LIBRARY_IMPL(indexops, Meta, m) { register_kernels(m); }
