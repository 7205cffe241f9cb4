// Lets compiled autograd trace our node. The build leaves this file out if a new PyTorch no longer compiles it.
#include <torch/csrc/dynamo/compiled_autograd.h>

#include "torch_private/adjoint_node.h"

namespace indexops::autograd {
namespace {

namespace compiled = torch::dynamo::autograd;

struct TraceableNode final : AdjointNode {
  void compiled_args(compiled::CompiledNodeArgs& args) const override {
    args.collect(saved, /*is_output=*/false);
    args.collect(sizes);
    for (const bool flag : wanted()) args.collect(flag);
    for (const auto& call : calls) {
      args.collect(call ? call->op.operator_name().name : std::string());
      if (!call) continue;
      for (const c10::IValue& constant : call->constants) args.collect(constant, /*nested=*/true);
    }
  }

  engine::variable_list apply_with_saved(const engine::variable_list& grads,
                                         compiled::SwapSavedVariables& swap) override {
    swap.before(saved);
    swap.before(sizes);
    std::vector<c10::IValue> arguments;
    std::vector<at::TypePtr> types;
    for (const at::Tensor& tensor : unpack()) {
      arguments.push_back(tensor.defined() ? c10::IValue(tensor) : c10::IValue());
      types.push_back(at::OptionalType::ofTensor());
    }
    for (const c10::SymInt& size : sizes) {
      arguments.emplace_back(size);
      types.push_back(at::SymIntType::get());
    }
    const auto functional = [calls = calls, flags = wanted(), count = saved.size()](
                                const engine::variable_list& incoming, const std::vector<c10::IValue>& values) {
      engine::variable_list tensors;
      std::vector<c10::SymInt> extents;
      for (const c10::IValue& value : values) {
        if (tensors.size() < count) {
          tensors.push_back(value.isNone() ? at::Tensor() : value.toTensor());
        } else {
          extents.push_back(value.toSymInt());
        }
      }
      return gradients(calls, flags, incoming[0], tensors, extents);
    };
    const auto& compiler = compiled::getPyCompilerInterface();
    const std::string function = compiler->bind_function(swap.get_py_compiler(), label, functional, types,
                                                         /*is_custom_function=*/true, /*is_traceable=*/true);
    const c10::IValue metadata = compiled::IValuePacker<std::vector<std::optional<engine::InputMetadata>>>::pack(
        compiled::get_input_metadata(next_edges()));
    auto results =
        compiler->call_function(swap.get_py_compiler(), "apply_functional", function, grads, arguments, metadata);
    swap.after(saved);
    swap.after(sizes);
    return results;
  }
};

}  // namespace

NodePointer new_node() { return make_node<TraceableNode>(); }
bool supports_compiled_autograd() { return true; }

}  // namespace indexops::autograd
