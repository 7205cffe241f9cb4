// PyTorch's own CPU kernels for uint8 images, called directly because the switch displaces them.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/native/UpSample.h>
#include <ATen/ops/_upsample_bicubic2d_aa_cpu_dispatch.h>
#include <ATen/ops/_upsample_bilinear2d_aa_cpu_dispatch.h>
#include <ATen/ops/upsample_bicubic2d_cpu_dispatch.h>
#include <ATen/ops/upsample_bilinear2d_cpu_dispatch.h>

namespace at::native::upsample {
void output_memory_format(...);  // loses to PyTorch's function of this name, in releases that have one
}

namespace indexops::aten_images {

inline auto kernel(bool is_cubic, bool antialias) {
  return is_cubic ? (antialias ? at::cpu::_upsample_bicubic2d_aa_symint : at::cpu::upsample_bicubic2d_symint)
                  : (antialias ? at::cpu::_upsample_bilinear2d_aa_symint : at::cpu::upsample_bilinear2d_symint);
}

// Whether they disregard the batch stride of a single image when they choose the result's layout.
constexpr bool kIgnoresSingleBatchStride =
    !std::is_void_v<decltype(at::native::upsample::output_memory_format(std::declval<const at::Tensor&>()))>;

}  // namespace indexops::aten_images
