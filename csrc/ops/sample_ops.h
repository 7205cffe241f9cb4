// grid_sample as C++ functions, for the switch.
#pragma once

#include "ops/support/resize_args.h"

namespace indexops {

// In the order of PyTorch's numbers for them.
constexpr std::array<std::string_view, 3> kSampleModes{"bilinear", "nearest", "bicubic"},
    kSamplePaddings{"zeros", "border", "reflection"};

using GradientPair = std::tuple<Tensor, Tensor>;

// Over PyTorch's kernels. `mode` is its number for it.
bool gains_on_cpu(const Tensor& input, const Tensor& grid, int64_t mode);

// The op itself, with autograd.
Tensor dispatch_grid_sample(const Tensor& input, const Tensor& grid, std::string_view mode,
                            std::string_view padding_mode, bool align_corners);

// The kernels.
Tensor grid_sample(const Tensor& input, const Tensor& grid, std::string_view mode, std::string_view padding_mode,
                   bool align_corners);
GradientPair grid_sample_backward(const Tensor& grad_output, const Tensor& input, const Tensor& grid,
                                  std::string_view mode, std::string_view padding_mode, bool align_corners,
                                  std::array<bool, 2> output_mask);

}  // namespace indexops
