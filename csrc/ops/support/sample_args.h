// What grid_sample and deformable_attention share: from tensors to the sampling kernels.
#pragma once

#include "kernels/sample/sample.h"
#include "ops/support/allocate.h"

namespace indexops {

// Views with the axes (batch, head, row, column). The grid and its gradient have the coordinates after those. Those
// that are absent or not wanted are undefined.
struct SampleTensors {
  Tensor source, grid, weights, result;
  Tensor source_gradient, grid_gradient, weight_gradient;
};

// `sides` are those of all the levels, each from the outermost axis in. `samples` are those of one batch entry.
void add_levels(const char* op, sample::Geometry& geometry, at::IntArrayRef sides, int64_t heads, int64_t samples,
                int64_t channels);

// The tensors must not be empty.
void run_sampling(const sample::Geometry& geometry, SampleTensors tensors);
void run_sampling_backward(const sample::Geometry& geometry, SampleTensors tensors);

void check_sampled(const char* op, const char* name, const Tensor& tensor, const Tensor& source);
void check_upstream(const char* op, const Tensor& grad_output, SymIntArrayRef sizes, at::ScalarType dtype,
                    at::Device device);

// Contiguous. One that is not wanted has the shape (N, 0), so that it can be batched and sharded like the others.
Tensor allocate_gradient(const Tensor& tensor, bool is_wanted);

}  // namespace indexops
