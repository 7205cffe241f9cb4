#include "ops/support/allocate.h"

#include <ATen/MemoryOverlap.h>
#include <ATen/ops/empty_strided.h>
#include <sys/mman.h>

#include "ops/support/device.h"
#include "torch_private/memory.h"

namespace indexops {
namespace {

// Faulting a fresh result in, 4 KiB at a time, takes several times as long as computing it. But malloc recycles smaller
// ones, and on a virtual machine a huge page that the host has taken back is slow to fault.
Tensor with_huge_pages(Tensor tensor) {
  constexpr uintptr_t kHugePageBytes = 2 << 20, kMinFreshBytes = 32 << 20;
  if (tensor.nbytes() < kMinFreshBytes) return tensor;
  const uintptr_t start = address_of(tensor.const_data_ptr()), first = round_up(start, kHugePageBytes);
  const uintptr_t bytes = (start + tensor.nbytes() - first) / kHugePageBytes * kHugePageBytes;
  madvise(reinterpret_cast<void*>(first), bytes, MADV_HUGEPAGE);  // only a hint, so failure does not matter
  return tensor;
}

}  // namespace

c10::SymDimVector dense_strides(SymIntArrayRef sizes, Layout layout) {
  const int64_t rank = sizes.size();
  c10::SymDimVector strides(rank);
  SymInt stride = 1;
  const auto place = [&](int64_t axis) {
    strides[axis] = stride;
    stride *= sizes[axis].max(1);
  };
  const int64_t fastest = layout == Layout::kChannelsLast ? 1 : layout == Layout::kColumnMajor ? 0 : -1;
  if (fastest >= 0) place(fastest);
  for (int64_t axis = rank - 1; axis >= 0; --axis) {
    if (axis != fastest) place(axis);
  }
  return strides;
}

Tensor allocate(SymIntArrayRef sizes, at::ScalarType dtype, at::Device device, Layout layout) {
  const c10::SymDimVector strides = dense_strides(sizes, layout);
  if (device.is_meta()) return at::empty_strided_symint(sizes, strides, at::device(device).dtype(dtype));
  const auto plain_sizes = c10::asIntArrayRefUnchecked(sizes), plain_strides = c10::asIntArrayRefUnchecked(strides);
  if (device.is_cpu()) return with_huge_pages(memory::empty_on_cpu(plain_sizes, plain_strides, dtype));
#ifdef INDEXOPS_WITH_CUDA
  return memory::empty_on_cuda(plain_sizes, plain_strides, dtype, device);
#else
  refuse_device(device);
#endif
}

void check_out(const char* op, const Tensor& out, at::ScalarType dtype, at::Device device) {
  INDEXOPS_CHECK(out.scalar_type() == dtype && out.device() == device, op, ": expected an output of dtype ", dtype,
                 " on ", device, ", got ", out.scalar_type(), " on ", out.device());
  INDEXOPS_CHECK(at::has_internal_overlap(out) != at::MemOverlap::Yes, op,
                 ": expected an output whose elements do not share memory, got strides ", out.sym_strides());
}

bool resize_out(const Tensor& out, SymIntArrayRef sizes) { return memory::resize_out(out, sizes); }

}  // namespace indexops
