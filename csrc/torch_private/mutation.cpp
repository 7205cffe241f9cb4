#include "torch_private/mutation.h"

#include <ATen/FunctionalTensorWrapper.h>

#include "torch_private/node.h"

namespace indexops::autograd {
namespace {

using torch::jit::Stack;

bool is_written(const c10::Argument& argument) { return argument.alias_info() && argument.alias_info()->isWrite(); }

// The arguments are bumped rather than the results, which torch.func wraps anew. A view whose version stays the same
// keeps its old gradient function.
void bump_versions(const c10::OperatorHandle& op, c10::DispatchKeySet keys, Stack* stack) {
  const std::vector<c10::Argument>& parameters = op.schema().arguments();
  const auto arguments = torch::jit::last(*stack, parameters.size());
  c10::SmallVector<at::Tensor, 2> written;
  for (size_t i = 0; i < parameters.size(); ++i) {
    if (is_written(parameters[i])) written.push_back(arguments[i].toTensor());
  }
  {
    const at::AutoDispatchBelowADInplaceOrView guard;
    op.redispatchBoxed(keys & c10::after_ADInplaceOrView_keyset, stack);
  }
  for (const at::Tensor& tensor : written) tensor.unsafeGetTensorImpl()->bump_version();
}

// A copy keeps the target's strides, as the compiler needs. But under torch.func.functionalize, an outer transform
// could not differentiate it, so there the result takes the target's place, as for aten's ops.
void overwrite(const at::Tensor& target, const at::Tensor& result) {
  namespace wrapper = at::functionalization::impl;
  if (is_observed(target) || !wrapper::isFunctionalTensor(target)) return void(target.copy_(result));
  wrapper::replace_(target, wrapper::from_functional_tensor(result));
  wrapper::commit_update(target);
  wrapper::sync(target);
}

void functionalize(const c10::OperatorHandle& op, Stack* stack) {
  const c10::FunctionSchema& schema = op.schema();
  const bool is_out = schema.overload_name() == "out";
  const std::string name = is_out ? schema.name() : schema.name().substr(0, schema.name().size() - 1);
  const auto functional =
      c10::Dispatcher::singleton().findSchemaOrThrow(name.c_str(), is_out ? "" : schema.overload_name().c_str());
  Stack values;
  std::vector<at::Tensor> written;
  const Stack arguments = torch::jit::pop(*stack, schema.arguments().size());
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (is_written(schema.arguments()[i])) written.push_back(arguments[i].toTensor());
    if (!is_out || !is_written(schema.arguments()[i])) values.push_back(arguments[i]);
  }
  functional.callBoxed(values);
  for (size_t i = 0; i < written.size(); ++i) {
    const at::Tensor& result = values[i].toTensor();
    if (is_out && written[i].sym_sizes() != result.sym_sizes()) written[i].resize__symint(result.sym_sizes());
    TORCH_CHECK(written[i].sym_sizes() == result.sym_sizes(), schema.name(),
                ": expected a result of the input's shape ", written[i].sym_sizes(), ", got ", result.sym_sizes());
    overwrite(written[i], result);
    stack->emplace_back(written[i]);
  }
}

void refuse_gradients(const c10::OperatorHandle& op, c10::DispatchKeySet keys, Stack* stack) {
  for (const c10::IValue& argument : torch::jit::last(*stack, op.schema().arguments().size())) {
    if (!argument.isTensor() || !c10::isFloatingType(c10::toRealValueType(stack->back().toTensor().scalar_type())))
      continue;
    TORCH_CHECK(!needs_grad(argument.toTensor()) && !tangent_of(argument.toTensor()).defined(), op.schema().name(),
                ": out= does not support automatic differentiation, but an argument requires grad");
  }
  const at::AutoDispatchBelowAutograd guard;
  op.redispatchBoxed(keys & c10::after_autograd_keyset, stack);
}

}  // namespace

void register_in_place(torch::Library& library, const char* name) {
  library.impl(name, c10::DispatchKey::ADInplaceOrView, torch::CppFunction::makeFromBoxedFunction<bump_versions>());
  library.impl(name, c10::DispatchKey::Functionalize, torch::CppFunction::makeFromBoxedFunction<functionalize>());
}

void register_out(torch::Library& library, const char* name) {
  register_in_place(library, name);
  library.impl(name, c10::DispatchKey::Autograd, torch::CppFunction::makeFromBoxedFunction<refuse_gradients>());
}

}  // namespace indexops::autograd
