// Boolean indexing as C++ functions, for the switch.
#pragma once

#include "ops/support/allocate.h"
#include "torch_private/node.h"

namespace indexops {

// For a mask over the leading axes: the shape of so many rows, and whether all rows would get the same values.
c10::SymDimVector shape_of_rows(const SymInt& rows, const Tensor& input, const Tensor& mask);
bool repeats_values(const Tensor& input, const Tensor& mask, const Tensor& values);

Tensor masked_select(const Tensor& input, const Tensor& mask);
Tensor compress(const Tensor& input, const Tensor& mask);
std::tuple<Tensor, Tensor> compress_bounded(const Tensor& input, const Tensor& mask, SymInt max_count);
Tensor masked_scatter(const Tensor& input, const Tensor& mask, const Tensor& source);
Tensor& masked_scatter_(Tensor& input, const Tensor& mask, const Tensor& source);

// input[mask] = values. It waits for the device only if the values differ from row to row.
void put_rows(const Tensor& input, const Tensor& mask, const Tensor& values);

// Unlike is_contiguous(), it minds the axes of size 1, whose strides can mark a tensor as channels-last.
inline bool has_row_major_strides(const Tensor& tensor) {
  return tensor.sym_strides() == SymIntArrayRef(dense_strides(tensor.sym_sizes(), Layout::kRowMajor));
}

// The two gradients, each of which is also the other's. The first has the elements of `grad_output` in the places of
// the mask and zeros elsewhere. The second has those that the mask selects, cut or padded with zeros to fill `sizes`.
Tensor masked_select_backward(const Tensor& grad_output, const Tensor& mask, SymIntArrayRef sizes);
Tensor masked_scatter_backward(const Tensor& grad_output, const Tensor& mask, SymIntArrayRef sizes);
Tensor dispatch_masked_select_backward(const Tensor& grad_output, const Tensor& mask, SymIntArrayRef sizes);

// The nodes of input[mask] and of put_rows(), neither of which waits for the device.
autograd::AttachHistory compress_history(const char* name, const Tensor& input, const Tensor& mask);
autograd::AttachHistory put_history(const char* name, const Tensor& input, const Tensor& mask, const Tensor& values);

}  // namespace indexops
