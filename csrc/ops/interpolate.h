#pragma once

#include "ops/resize_geometry.h"

namespace indexops {

Tensor interpolate(const Tensor& input, SymIntArrayRef output_size, std::string_view mode, bool align_corners,
                   ScaleFactors scale_factors, bool antialias, std::optional<at::ScalarType> out_dtype);

// `channels_last` sets the result's layout; by default it is the one PyTorch gives this mode's gradient.
Tensor interpolate_backward(const Tensor& grad_output, SymIntArrayRef input_size, std::string_view mode,
                            bool align_corners, ScaleFactors scale_factors, bool antialias,
                            std::optional<at::ScalarType> out_dtype, std::optional<bool> channels_last);

}  // namespace indexops
