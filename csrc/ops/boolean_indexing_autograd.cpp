// The derivatives of boolean indexing. Each scans the mask again, and knows its sizes without waiting for the device.
#include <ATen/ops/zeros_like.h>

#include "ops/mask_ops.h"
#include "ops/ops.h"
#include "ops/support/mask_args.h"
#include "ops/support/register.h"
#include "torch_private/mutation.h"

namespace indexops {
namespace {

using autograd::needs_grad;
using autograd::prepare_history;
using autograd::run_linear;
using autograd::tangent_of;
using autograd::Writes;
using c10::DispatchKeySet;

const auto& expand_op() { return handle<masked_select_backward>("indexops::masked_select_backward"); }
const auto& gather_op() { return handle<masked_scatter_backward>("indexops::masked_scatter_backward"); }
const auto& clear_op() { return handle<masked_fill_backward>("indexops::masked_fill_backward"); }
const auto& scatter_op() { return handle<masked_scatter>("indexops::masked_scatter"); }

// A mask over the leading axes, as one that broadcasts.
Tensor over_rows(Tensor mask, int64_t rank) {
  while (mask.dim() < rank) mask = mask.unsqueeze(-1);
  return mask;
}

// These two are made of other ops. They exist so that a node saves the mask itself, as PyTorch's does: checkpoints and
// hooks would notice a view.
Tensor compress_backward(const Tensor& grad_output, const Tensor& mask, SymIntArrayRef sizes) {
  return expand_op().call(grad_output, over_rows(mask, sizes.size()), sizes);
}

// `sizes` are those of the selected rows, or empty if all of them got the same values. The engine then takes the sum.
Tensor index_put_backward(const Tensor& grad_output, const Tensor& mask, SymIntArrayRef sizes, bool for_values) {
  const Tensor row_mask = over_rows(mask, grad_output.dim());
  if (for_values && !sizes.empty()) return gather_op().call(grad_output, row_mask, sizes);
  const bool keeps_layout = !for_values && is_ordinary(grad_output) && grad_output.is_non_overlapping_and_dense() &&
                            !has_row_major_strides(grad_output);
  return keeps_layout ? grad_output.clone().masked_fill_(row_mask, 0)
                      : clear_op().call(grad_output, row_mask, for_values);
}

Tensor masked_select_autograd(DispatchKeySet keys, const Tensor& input, const Tensor& mask) {
  const auto gradient = [&] {
    return prepare_history("MaskedSelectBackward", {{input, expand_op()}}, mask,
                           broadcast_shape("masked_select", input, mask));
  };
  return run_linear(handle<masked_select>("indexops::masked_select"), keys, gradient, input, mask);
}

Tensor compress_autograd(DispatchKeySet keys, const Tensor& input, const Tensor& mask) {
  const auto gradient = [&] { return compress_history("CompressBackward", input, mask); };
  return run_linear(handle<compress>("indexops::compress"), keys, gradient, input, mask);
}

std::tuple<Tensor, Tensor> compress_bounded_autograd(DispatchKeySet keys, const Tensor& input, const Tensor& mask,
                                                     SymInt max_count) {
  const auto& op = handle<compress_bounded>("indexops::compress_bounded");
  const auto [rows, count] = autograd::below_autograd(op, keys, input, mask, max_count);
  if (needs_grad(input)) compress_history("CompressBackward", input, mask)(rows);
  if (const Tensor& tangent = tangent_of(input); tangent.defined())
    autograd::set_tangent(rows, std::get<0>(op.call(tangent, mask, max_count)));
  return {rows, count};
}

Tensor masked_select_backward_autograd(DispatchKeySet keys, const Tensor& grad_output, const Tensor& mask,
                                       SymIntArrayRef sizes) {
  const auto gradient = [&] {
    return prepare_history("MaskedSelectBackwardBackward", {{grad_output, gather_op()}}, mask, grad_output.sym_sizes());
  };
  return run_linear(expand_op(), keys, gradient, grad_output, mask, sizes);
}

Tensor masked_scatter_backward_autograd(DispatchKeySet keys, const Tensor& grad_output, const Tensor& mask,
                                        SymIntArrayRef sizes) {
  const auto gradient = [&] {
    return prepare_history("MaskedScatterBackwardBackward", {{grad_output, expand_op()}}, mask,
                           broadcast_shape("masked_scatter_backward", grad_output, mask));
  };
  return run_linear(gather_op(), keys, gradient, grad_output, mask, sizes);
}

autograd::AttachHistory scatter_history(const Tensor& input, const Tensor& mask, const Tensor& source, Writes writes) {
  if (!needs_grad(input) && !needs_grad(source)) return {};
  return prepare_history("MaskedScatterBackward", {{input, clear_op(), {false}}, {source, gather_op()}}, mask,
                         source.sym_sizes(), writes);
}

// Undefined if neither the input nor the source has a tangent.
Tensor scatter_tangent(const Tensor& input, const Tensor& mask, const Tensor& source) {
  const Tensor& tangent = tangent_of(input);
  if (!tangent_of(source).defined()) return tangent.defined() ? clear_op().call(tangent, mask, false) : Tensor();
  return scatter_op().call(tangent.defined() ? tangent : at::zeros_like(autograd::primal_of(input)), mask,
                           tangent_of(source));
}

Tensor masked_scatter_autograd(DispatchKeySet keys, const Tensor& input, const Tensor& mask, const Tensor& source) {
  Tensor output = autograd::below_autograd(scatter_op(), keys, input, mask, source);
  if (const auto attach = scatter_history(input, mask, source, Writes::kNewTensor)) attach(output);
  if (const Tensor tangent = scatter_tangent(input, mask, source); tangent.defined())
    autograd::set_tangent(output, tangent);
  return output;
}

Tensor& masked_scatter_in_place_autograd(DispatchKeySet keys, Tensor& input, const Tensor& mask, const Tensor& source) {
  const auto attach = scatter_history(input, mask, source, Writes::kFirstInput);
  const Tensor tangent = scatter_tangent(input, mask, source);
  autograd::below_autograd(handle<masked_scatter_>("indexops::masked_scatter_"), keys, input, mask, source);
  if (attach) attach(input);
  autograd::replace_tangent(input, tangent);
  return input;
}

}  // namespace

Tensor dispatch_masked_select_backward(const Tensor& grad_output, const Tensor& mask, SymIntArrayRef sizes) {
  return expand_op().call(grad_output, mask, sizes);
}

autograd::AttachHistory compress_history(const char* name, const Tensor& input, const Tensor& mask) {
  return prepare_history(name, {{input, handle<compress_backward>("indexops::compress_backward")}}, mask,
                         input.sym_sizes());
}

autograd::AttachHistory put_history(const char* name, const Tensor& input, const Tensor& mask, const Tensor& values) {
  const auto& op = handle<index_put_backward>("indexops::index_put_backward");
  const c10::SymDimVector sizes =
      repeats_values(input, mask, values) ? c10::SymDimVector() : shape_of_rows(values.size(0), input, mask);
  return prepare_history(name, {{input, op, {false}}, {values, op, {true}}}, mask, sizes, Writes::kFirstInput);
}

TORCH_LIBRARY_FRAGMENT(indexops, m) {
  define(m, "compress_backward(Tensor grad_output, Tensor mask, SymInt[] sizes) -> Tensor");
  define(m, "index_put_backward(Tensor grad_output, Tensor mask, SymInt[] sizes, bool for_values) -> Tensor");
  for (const auto key : {c10::DispatchKey::CompositeImplicitAutograd, kVmapDecompositionKey}) {
    m.impl("compress_backward", key, TORCH_FN(compress_backward));
    m.impl("index_put_backward", key, TORCH_FN(index_put_backward));
  }
  constexpr auto kKey = c10::DispatchKey::Autograd;
  m.impl("masked_select", kKey, TORCH_FN(masked_select_autograd));
  m.impl("compress", kKey, TORCH_FN(compress_autograd));
  m.impl("compress_bounded", kKey, TORCH_FN(compress_bounded_autograd));
  m.impl("masked_scatter", kKey, TORCH_FN(masked_scatter_autograd));
  m.impl("masked_scatter_", kKey, TORCH_FN(masked_scatter_in_place_autograd));
  m.impl("masked_select_backward", kKey, TORCH_FN(masked_select_backward_autograd));
  m.impl("masked_scatter_backward", kKey, TORCH_FN(masked_scatter_backward_autograd));
  autograd::register_in_place(m, "masked_scatter_");
  autograd::register_out(m, "masked_select.out");
}

}  // namespace indexops
