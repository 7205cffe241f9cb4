// Results, new or given as out=.
#pragma once

#include <ATen/core/Tensor.h>

namespace indexops {

using at::Tensor;
using c10::SymInt;
using c10::SymIntArrayRef;

enum class Layout {
  kRowMajor,
  kChannelsLast,                // axis 1 is the fastest, at any rank
  kColumnMajor,                 // of a matrix
  kInterleaved = kColumnMajor,  // of a (C, H, W) image: axis 0 is the fastest
};

c10::SymDimVector dense_strides(SymIntArrayRef sizes, Layout layout);

// A result that a kernel fills completely, so deterministic mode has no need to fill it first. Sizes may be symbolic on
// the meta device, which lets each op serve as its own fake kernel.
Tensor allocate(SymIntArrayRef sizes, at::ScalarType dtype, at::Device device, Layout layout = Layout::kRowMajor);

// For out= arguments. resize_out says whether the shape changed.
void check_out(const char* op, const Tensor& out, at::ScalarType dtype, at::Device device);
bool resize_out(const Tensor& out, SymIntArrayRef sizes);

inline bool needs_kernel(const Tensor& result) { return !result.is_meta() && result.numel() > 0; }

}  // namespace indexops
