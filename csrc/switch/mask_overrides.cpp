// masked_select, masked_scatter, and indexing with a single mask. PyTorch's nodes for indexing would sort or wait for
// the device, and could not be told from a program's own calls below autograd, so those two ops get our nodes.
#include <ATen/ExpandUtils.h>

#include "ops/mask_ops.h"
#include "ops/support/copy_args.h"
#include "switch/switch.h"
#include "torch_private/aten_ops.h"
#include "torch_private/overrides.h"

namespace indexops {
namespace {

using Indices = c10::List<std::optional<Tensor>>;
constexpr const char* kSharesMemory = "its tensors share memory";

// Undefined for any other kind of indexing.
Tensor only_mask(const Tensor& input, const Indices& indices) {
  if (indices.size() != 1) return {};
  const Tensor mask = indices.get(0).value_or(Tensor());
  return mask.defined() && mask.scalar_type() == at::kBool && mask.device() == input.device() && mask.dim() > 0
             ? mask
             : Tensor();
}

// PyTorch's result has the axes of a row in the order in which the input stores them, even those of size 1.
bool has_ordered_rows(const Tensor& input, const Tensor& mask) {
  for (int64_t axis = mask.dim() + 1; axis < input.dim(); ++axis) {
    const int64_t outer = input.stride(axis - 1), inner = input.stride(axis);
    if (inner == 0 || inner > outer || (inner == outer && input.size(axis) > 1)) return false;
  }
  return true;
}

Tensor take_index(const Tensor& input, const Indices& indices) {
  const Tensor mask = only_mask(input, indices);
  if (!mask.defined()) return decline("");
  if (!has_ordered_rows(input, mask)) return decline("the axes of its rows are permuted");
  return compress(input, mask);
}

bool shares_memory(const Tensor& input, const Tensor& mask, const Tensor& values) {
  return mask.is_alias_of(input) || values.is_alias_of(input) || may_overlap(input);
}

Tensor take_put(Tensor& input, const Indices& indices, const Tensor& values, bool accumulates, bool /*unsafe*/) {
  const Tensor mask = only_mask(input, indices);
  // For one value on the CPU, PyTorch calls masked_fill_.
  if (!mask.defined() || (values.numel() == 1 && values.is_cpu() && !accumulates)) return decline("");
  if (shares_memory(input, mask, values)) return decline(kSharesMemory);
  if (!accumulates) return put_rows(input, mask, values), input;
  // This is the gradient of indexing wherever PyTorch's node or a compiler took that. A mask selects no row twice.
  if (!element_type_of(input.scalar_type()) || values.dtype() != input.dtype() || values.device() != input.device())
    return decline("it accumulates in another dtype, or across devices");
  const Tensor sums = compress(input, mask);
  if (!at::is_expandable_to(values.sizes(), sums.sizes())) return decline("its values do not fit the mask");
  return put_rows(input, mask, sums.add_(values)), input;
}

// The mask, if our node can serve this call.
template <class... Others>
Tensor mask_for_node(const Tensor& input, const Indices& indices, const Others&... others) {
  if (!autograd::needs_grad(input) && !(autograd::needs_grad(others) || ...)) return {};
  const Tensor mask = only_mask(input, indices);
  const auto is_plain = [](const Tensor& tensor) {
    return is_ordinary(tensor) && !autograd::tangent_of(tensor).defined();
  };
  return mask.defined() && is_ordinary(mask) && is_plain(input) && (is_plain(others) && ...) &&
                 has_kernels_for(input.device())
             ? mask
             : Tensor();
}

Tensor index_with_node(const Tensor& input, const Indices& indices) {
  const Tensor mask = mask_for_node(input, indices);
  if (!mask.defined()) return decline("");
  const auto attach = compress_history("IndexBackward0", input, mask);
  const Tensor output = [&] {
    const at::AutoDispatchBelowADInplaceOrView guard;
    return aten::index_Tensor::call(input, indices);
  }();
  attach(output);
  return output;
}

Tensor index_put_with_node(Tensor& input, const Indices& indices, const Tensor& values, bool accumulates) {
  const Tensor mask = mask_for_node(input, indices, values);
  if (!mask.defined() || accumulates || values.dim() > 1 + input.dim() - mask.dim() ||
      (autograd::needs_grad(values) && (values.device() != input.device() || values.dtype() != input.dtype())))
    return decline("");
  const auto attach = put_history("IndexPutBackward0", input, mask, values);
  {
    const at::AutoDispatchBelowAutograd guard;
    aten::index_put_::call(input, indices, values, accumulates);
  }
  attach(input);
  return input;
}

// PyTorch's would first clear the result, which has the input's layout.
Tensor select_gradient(const Tensor& grad, const Tensor& input, const Tensor& mask) {
  if (!is_ordinary(grad) || !is_ordinary(input) || !is_ordinary(mask) || !has_kernels_for(grad.device()) ||
      !has_row_major_strides(input) || !at::is_expandable_to(mask.sizes(), input.sizes()) ||
      grad.dtype() != input.dtype())
    return decline("");
  return dispatch_masked_select_backward(grad, mask, input.sym_sizes());
}

}  // namespace

void override_boolean_indexing(Overrides& overrides) {
  overrides.add<aten::masked_select>(&masked_select);
  overrides.add<aten::masked_scatter>(&masked_scatter);
  overrides.add<aten::masked_scatter_>([](Tensor& input, const Tensor& mask, const Tensor& source) -> Tensor {
    return shares_memory(input, mask, source) ? decline(kSharesMemory) : masked_scatter_(input, mask, source);
  });
  overrides.add<aten::masked_scatter_backward>(&masked_scatter_backward);
  overrides.add_for_composite<aten::masked_select_backward>(&select_gradient);
  // Lambdas, because an override's state is found by its type.
  overrides.add<aten::index_Tensor>([](auto&... arguments) { return take_index(arguments...); });
  overrides.add<aten::_index_put_impl_>([](auto&... arguments) { return take_put(arguments...); });
  overrides.add_at_autograd<aten::index_Tensor>([](auto&... arguments) { return index_with_node(arguments...); });
  overrides.add_at_autograd<aten::index_put_>([](auto&... arguments) { return index_put_with_node(arguments...); });
}

}  // namespace indexops
