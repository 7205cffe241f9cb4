#pragma once

#include "ops/resize_geometry.h"

namespace indexops {

// The op itself, with autograd.
Tensor dispatch_interpolate(const Tensor& input, SymIntArrayRef output_size, std::string_view mode,
                            bool align_corners, ScaleFactors scale_factors, bool antialias,
                            std::optional<at::ScalarType> out_dtype);

// The kernels. They may return `out`, if that has the result's shape and strides, and otherwise a new tensor.
// `out` is undefined, or else of the result's dtype and device and apart from the input.
Tensor interpolate_into(const Tensor& out, const Tensor& input, SymIntArrayRef output_size,
                        std::string_view mode, bool align_corners, ScaleFactors scale_factors, bool antialias,
                        std::optional<at::ScalarType> out_dtype);

// `channels_last` sets the result's layout; by default it is the one PyTorch gives this mode's gradient.
Tensor interpolate_backward_into(const Tensor& out, const Tensor& grad_output, SymIntArrayRef input_size,
                                 std::string_view mode, bool align_corners, ScaleFactors scale_factors,
                                 bool antialias, std::optional<at::ScalarType> out_dtype,
                                 std::optional<bool> channels_last);

}  // namespace indexops
