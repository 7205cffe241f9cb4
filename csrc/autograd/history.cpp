#include "autograd/history.h"

#include <torch/csrc/autograd/VariableTypeUtils.h>
#include <torch/csrc/dynamo/compiled_autograd.h>

namespace indexops::autograd {
namespace {

namespace engine = torch::autograd;
namespace compiled = torch::dynamo::autograd;

struct AdjointCall {
  c10::OperatorHandle op;
  std::vector<c10::IValue> constants;

  at::Tensor operator()(const at::Tensor& grad, at::ArrayRef<at::Tensor> tensors,
                        c10::SymIntArrayRef sizes) const {
    torch::jit::Stack stack;
    stack.reserve(2 + tensors.size() + constants.size());
    stack.emplace_back(grad);
    for (const at::Tensor& tensor : tensors)
      stack.push_back(tensor.defined() ? c10::IValue(tensor) : c10::IValue());
    if (!sizes.empty()) {
      const bool is_list = op.schema().arguments()[stack.size()].type()->kind() == c10::ListType::Kind;
      stack.push_back(is_list ? c10::IValue(sizes) : c10::IValue(sizes[0]));
    }
    stack.insert(stack.end(), constants.begin(), constants.end());
    op.callBoxed(stack);
    return std::move(stack[0]).toTensor();
  }
};

// One entry per input; empty for an input that needs no gradient.
using AdjointCalls = std::vector<std::optional<AdjointCall>>;

engine::variable_list gradients(const AdjointCalls& calls, const at::Tensor& grad,
                                at::ArrayRef<at::Tensor> tensors, c10::SymIntArrayRef sizes) {
  engine::variable_list results(calls.size());
  for (size_t i = 0; i < calls.size() && grad.defined(); ++i) {
    if (calls[i]) results[i] = (*calls[i])(grad, tensors, sizes);
  }
  return results;
}

struct AdjointNode final : engine::Node {
  const char* label;
  AdjointCalls calls;
  std::vector<engine::SavedVariable> saved;
  std::vector<c10::SymInt> sizes;

  std::string name() const override { return label; }

  void release_variables() override {
    const std::lock_guard<std::mutex> lock(mutex_);
    for (engine::SavedVariable& tensor : saved) tensor.reset_data();
  }

  engine::variable_list unpack() const {
    engine::variable_list tensors;
    for (const engine::SavedVariable& tensor : saved) tensors.push_back(tensor.unpack());
    return tensors;
  }

  engine::variable_list apply(engine::variable_list&& grads) override {
    const std::lock_guard<std::mutex> lock(mutex_);
    return gradients(calls, grads[0], unpack(), sizes);
  }

  void compiled_args(compiled::CompiledNodeArgs& args) const override {
    args.collect(saved, /*is_output=*/false);
    args.collect(sizes);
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
    const auto functional = [calls = calls, count = saved.size()](const engine::variable_list& incoming,
                                                                  const std::vector<c10::IValue>& values) {
      engine::variable_list tensors;
      std::vector<c10::SymInt> extents;
      for (const c10::IValue& value : values) {
        if (tensors.size() < count) {
          tensors.push_back(value.isNone() ? at::Tensor() : value.toTensor());
        } else {
          extents.push_back(value.toSymInt());
        }
      }
      return gradients(calls, incoming[0], tensors, extents);
    };
    const auto& compiler = compiled::getPyCompilerInterface();
    const std::string function = compiler->bind_function(swap.get_py_compiler(), label, functional, types,
                                                         /*is_custom_function=*/true, /*is_traceable=*/true);
    const c10::IValue metadata =
        compiled::IValuePacker<std::vector<std::optional<engine::InputMetadata>>>::pack(
            compiled::get_input_metadata(next_edges()));
    auto results = compiler->call_function(swap.get_py_compiler(), "apply_functional", function, grads,
                                           arguments, metadata);
    swap.after(saved);
    swap.after(sizes);
    return results;
  }
};

// PyTorch 2.11 holds nodes by shared_ptr and later releases by intrusive_ptr.
template <class Node, class Pointer = decltype(engine::Edge::function)>
auto make_node() {
  if constexpr (std::is_same_v<Pointer, std::shared_ptr<engine::Node>>) {
    // deleteNode frees a long chain without recursion.
    return std::shared_ptr<Node>(new Node, [](auto* node) { deleteNode(node); });
  } else {
    return c10::make_intrusive<Node>();
  }
}

}  // namespace

AttachHistory prepare_history(const char* node_name, std::initializer_list<Adjoint> adjoints,
                              at::ArrayRef<at::Tensor> tensors, c10::SymIntArrayRef sizes, Writes writes) {
  if (writes == Writes::kFirstInput) engine::check_inplace(adjoints.begin()->input, /*requires_grad=*/true);
  auto node = make_node<AdjointNode>();
  node->label = node_name;
  node->sizes = sizes.vec();
  for (const at::Tensor& tensor : tensors) node->saved.emplace_back(tensor, /*is_output=*/false);
  for (const Adjoint& adjoint : adjoints) {
    const bool wanted = adjoint.input.defined() && adjoint.input.requires_grad();
    node->add_next_edge(wanted ? engine::impl::gradient_edge(adjoint.input) : engine::Edge());
    node->calls.push_back(wanted ? std::make_optional(AdjointCall{adjoint.op, adjoint.constants})
                                 : std::nullopt);
  }
  return [node = std::move(node), writes](const at::Tensor& output) {
    if (!engine::isDifferentiableType(output.scalar_type())) return;
    if (writes == Writes::kNewTensor) {
      engine::set_history(output, node);
    } else {
      engine::rebase_history(output, node);
    }
  };
}

}  // namespace indexops::autograd
