// The node behind node.h.
#pragma once

#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/saved_variable.h>

#include "torch_private/node.h"

namespace indexops::autograd {

namespace engine = torch::autograd;

struct AdjointCall {
  c10::OperatorHandle op;
  std::vector<c10::IValue> constants;

  bool is_joint() const { return op.schema().returns().size() > 1; }

  torch::jit::Stack arguments(const at::Tensor& grad, at::ArrayRef<at::Tensor> tensors,
                              c10::SymIntArrayRef sizes) const {
    torch::jit::Stack stack;
    stack.reserve(2 + tensors.size() + constants.size());
    stack.emplace_back(grad);
    for (const at::Tensor& tensor : tensors) stack.push_back(tensor.defined() ? c10::IValue(tensor) : c10::IValue());
    if (stack.size() + constants.size() + is_joint() < op.schema().arguments().size()) {
      const bool is_list = op.schema().arguments()[stack.size()].type()->kind() == c10::ListType::Kind;
      stack.push_back(is_list ? c10::IValue(sizes) : c10::IValue(sizes[0]));
    }
    stack.insert(stack.end(), constants.begin(), constants.end());
    return stack;
  }
};

// One entry per input; empty for an input that needs no gradient.
using AdjointCalls = std::vector<std::optional<AdjointCall>>;

using Flags = c10::SmallVector<bool, 4>;

inline engine::variable_list gradients(const AdjointCalls& calls, const Flags& wanted, const at::Tensor& grad,
                                       at::ArrayRef<at::Tensor> tensors, c10::SymIntArrayRef sizes) {
  engine::variable_list results(calls.size());
  for (size_t i = 0; i < calls.size() && grad.defined(); ++i) {
    if (!wanted[i] || results[i].defined()) continue;
    torch::jit::Stack stack = calls[i]->arguments(grad, tensors, sizes);
    const bool is_joint = calls[i]->is_joint();
    if (is_joint) stack.emplace_back(at::ArrayRef<bool>(wanted));
    calls[i]->op.callBoxed(stack);
    for (size_t j = i; j < (is_joint ? calls.size() : i + 1); ++j) {
      if (wanted[j]) results[j] = std::move(stack[is_joint ? j : 0]).toTensor();
    }
  }
  return results;
}

struct AdjointNode : engine::Node {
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

  Flags wanted() const {
    Flags flags;
    for (size_t i = 0; i < calls.size(); ++i) flags.push_back(calls[i] && task_should_compute_output(i));
    return flags;
  }

  engine::variable_list apply(engine::variable_list&& grads) override {
    const std::lock_guard<std::mutex> lock(mutex_);
    return gradients(calls, wanted(), grads[0], unpack(), sizes);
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

using NodePointer = decltype(make_node<AdjointNode>());

// node.cpp defines this weakly, and compiled_autograd.cpp overrides it if it is part of the build.
NodePointer new_node();

}  // namespace indexops::autograd
