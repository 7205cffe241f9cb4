// Allocating and reshaping tensors below the dispatcher, which would cost more than a small kernel.
#pragma once

#include <ATen/EmptyTensor.h>
#include <ATen/native/Resize.h>

#ifdef INDEXOPS_WITH_CUDA
#include <ATen/core/CachingHostAllocator.h>
#include <ATen/cuda/EmptyTensor.h>
#include <c10/cuda/CUDAFunctions.h>
#endif

namespace indexops::memory {

inline at::Tensor empty_on_cpu(at::IntArrayRef sizes, at::IntArrayRef strides, at::ScalarType dtype) {
  return at::detail::empty_strided_cpu(sizes, strides, dtype);
}

#ifdef INDEXOPS_WITH_CUDA
inline at::Tensor empty_on_cuda(at::IntArrayRef sizes, at::IntArrayRef strides, at::ScalarType dtype,
                                at::Device device) {
  return at::detail::empty_strided_cuda(sizes, strides, dtype, device);
}

// For a caller that is about to wait for the GPU, which torch.cuda.set_sync_debug_mode wants to know.
inline c10::DataPtr pinned_for_waiting(size_t bytes) {
  c10::cuda::warn_or_error_on_sync();
  return at::getHostAllocator(at::kCUDA)->allocate(bytes);
}
#endif

// As aten treats an out= argument. Says whether the shape changed.
inline bool resize_out(const at::Tensor& out, c10::SymIntArrayRef sizes) {
  return at::native::resize_output_symint(out, sizes);
}

// Within the tensor's storage.
inline void reshape(const at::Tensor& tensor, at::IntArrayRef sizes, at::IntArrayRef strides) {
  tensor.unsafeGetTensorImpl()->set_sizes_and_strides(sizes, strides);
}

// So that saving a dense tensor does not save the unused room behind it.
inline void trim_storage(const at::Tensor& tensor) { tensor.storage().set_nbytes(tensor.nbytes()); }

}  // namespace indexops::memory
