// Reverse-mode autograd for every op, through one node type. See docs/architecture.md for why it is not an
// autograd::Function. This header stays clear of PyTorch's autograd headers, which are slow to compile.
#pragma once

#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/core/Tensor.h>
#include <torch/library.h>

#include <functional>
#include <vector>

#include "torch_private/dispatch.h"

namespace indexops::autograd {

// The gradient of `input` is op(grad_output, *tensors, sizes, *constants). The engine sums it over broadcast axes and
// casts it to the input's dtype. An op with several results has one for each input. It is called once, with a last
// argument that says which are wanted.
struct Adjoint {
  const at::Tensor& input;
  c10::OperatorHandle op;
  std::vector<c10::IValue> constants;
};

// To be called with the output once the op has run.
using AttachHistory = std::function<void(const at::Tensor&)>;

enum class Writes { kNewTensor, kFirstInput };

// `sizes` is one list or one scalar in the schema of each adjoint that has room for it. Under compiled autograd,
// tensors and sizes become inputs of the graph and constants are part of its cache key. An undefined tensor is passed
// as None.
AttachHistory prepare_history(const char* node_name, std::initializer_list<Adjoint> adjoints,
                              at::ArrayRef<at::Tensor> tensors = {}, c10::SymIntArrayRef sizes = {},
                              Writes writes = Writes::kNewTensor);

bool supports_compiled_autograd();

// The Autograd kernel of an op that raises if a derivative of it is asked for.
torch::CppFunction without_derivatives();

inline bool needs_grad(const at::Tensor& input) { return input.requires_grad() && c10::GradMode::is_enabled(); }

// The forward-mode tangent, or an undefined tensor.
inline const at::Tensor& tangent_of(const at::Tensor& input) { return input._fw_grad(/*level=*/0); }

inline at::Tensor primal_of(const at::Tensor& input) { return input._fw_primal(/*level=*/0); }

inline void set_tangent(const at::Tensor& output, const at::Tensor& tangent, Writes writes = Writes::kNewTensor) {
  output._set_fw_grad(tangent, /*level=*/0, /*is_inplace_op=*/writes == Writes::kFirstInput);
}

// Of a tensor that was changed in place. An undefined one changes nothing.
inline void replace_tangent(const at::Tensor& input, const at::Tensor& tangent) {
  if (!tangent.defined()) return;
  tangent_of(input).defined() ? void(tangent_of(input).copy_(tangent))
                              : set_tangent(input, tangent, Writes::kFirstInput);
}

template <class Op, class... Arguments>
decltype(auto) below_autograd(const Op& op, c10::DispatchKeySet keys, Arguments&&... arguments) {
  const at::AutoDispatchBelowAutograd guard;
  return op.redispatch(keys & c10::after_autograd_keyset, std::forward<Arguments>(arguments)...);
}

// The Autograd kernel of an op that is linear in its first argument, so that forward mode is the op itself.
// describe_gradient() returns what prepare_history() does, and is called only if the input needs a gradient.
template <class Op, class DescribeGradient, class... Arguments>
at::Tensor run_linear(const Op& op, c10::DispatchKeySet keys, DescribeGradient describe_gradient,
                      const at::Tensor& input, const Arguments&... arguments) {
  at::Tensor output = below_autograd(op, keys, input, arguments...);
  if (needs_grad(input)) describe_gradient()(output);
  if (const at::Tensor& tangent = tangent_of(input); tangent.defined())
    set_tangent(output, op.call(tangent, arguments...));
  return output;
}

}  // namespace indexops::autograd
