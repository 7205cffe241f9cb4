// From tensors to the kernel that masked_fill, the triangles and the pixel shuffles share.
#pragma once

#include "kernels/replace/replace.h"
#include "ops/device_call.h"

namespace indexops {

// Axes are still to be added.
replace::Problem copy_problem(const Tensor& source, const Tensor& target, const replace::Rule& rule = {});
void run(const replace::Problem& problem, at::Device device);

// Fills the contiguous `target` from `source`, which broadcasts to it. `rule_strides` has one entry per
// target axis.
void replace_into(const Tensor& target, const Tensor& source, const replace::Rule& rule,
                  at::IntArrayRef rule_strides);
void replace_in_place(const Tensor& tensor, const replace::Rule& rule, at::IntArrayRef rule_strides);

// The strides of `tensor` when it is broadcast to `rank` axes.
at::DimVector broadcast_strides(const Tensor& tensor, int64_t rank);

Tensor contiguous_copy(const Tensor& tensor);

}  // namespace indexops
