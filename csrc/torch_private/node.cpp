#include <torch/csrc/autograd/VariableTypeUtils.h>
#include <torch/csrc/autograd/autograd_not_implemented_fallback.h>

#include "torch_private/adjoint_node.h"

namespace indexops::autograd {

[[gnu::weak]] NodePointer new_node() { return make_node<AdjointNode>(); }
[[gnu::weak]] bool supports_compiled_autograd() { return false; }

torch::CppFunction without_derivatives() { return engine::autogradNotImplementedFallback(); }

AttachHistory prepare_history(const char* node_name, std::initializer_list<Adjoint> adjoints,
                              at::ArrayRef<at::Tensor> tensors, c10::SymIntArrayRef sizes, Writes writes) {
  if (writes == Writes::kFirstInput) engine::check_inplace(adjoints.begin()->input, /*requires_grad=*/true);
  NodePointer node = new_node();
  node->label = node_name;
  node->sizes = sizes.vec();
  for (const at::Tensor& tensor : tensors) node->saved.emplace_back(tensor, /*is_output=*/false);
  for (const Adjoint& adjoint : adjoints) {
    const bool wanted = adjoint.input.defined() && adjoint.input.requires_grad();
    node->add_next_edge(wanted ? engine::impl::gradient_edge(adjoint.input) : engine::Edge());
    node->calls.push_back(wanted ? std::make_optional(AdjointCall{adjoint.op, adjoint.constants}) : std::nullopt);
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
