// From tensors to the kernel that masked_fill, the triangles and the pixel shuffles share.
#pragma once

#include "kernels/copy/copy.h"
#include "ops/support/device.h"

namespace indexops {

// Axes are still to be added.
copy::Problem copy_problem(const Tensor& source, const Tensor& target, const copy::FillRule& rule = {});
void run(const copy::Problem& problem, at::Device device);

// Fills the contiguous `target` from `source`, which broadcasts to it. `rule_strides` has one entry per target axis.
void copy_into(const Tensor& target, const Tensor& source, const copy::FillRule& rule, at::IntArrayRef rule_strides);
void fill_by_rule(const Tensor& tensor, const copy::FillRule& rule, at::IntArrayRef rule_strides);

// The strides of `tensor` when it is broadcast to `rank` axes.
at::DimVector broadcast_strides(const Tensor& tensor, int64_t rank);

// False only if no two of its elements share memory.
bool may_overlap(const Tensor& tensor);

Tensor contiguous_copy(const Tensor& tensor);

}  // namespace indexops
