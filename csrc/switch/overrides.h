// Puts our kernels in the place of aten's in the dispatcher, for as long as an Overrides object lives.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/library.h>

namespace indexops {

template <class Signature, class Ours>
class Override;

// Ours returns an undefined tensor to decline a call, having changed nothing. The displaced kernel then takes
// it, so that calls we do not cover still work and bad ones fail in PyTorch's words.
template <class Return, class... Arguments, class Ours>
class Override<Return(Arguments...), Ours> {
 public:
  Override(c10::OperatorHandle op, c10::DispatchKey key, Ours ours)
      : op_(op), original_(op.getComputedKernelForDispatchKey(key)), ours_(ours) {}

  Return operator()(c10::DispatchKeySet keys, Arguments... arguments) {
    at::Tensor result = (is_plain(arguments) && ...) ? ours_(arguments...) : at::Tensor();
    if (!result.defined()) {
      torch::jit::Stack stack{c10::IValue(arguments)...};
      original_.callBoxed(op_, keys, &stack);
      result = std::move(stack[0]).toTensor();
    }
    if constexpr (std::is_reference_v<Return>) {
      return std::get<at::Tensor&>(std::tuple<Arguments&...>(arguments...));
    } else {
      return result;
    }
  }

 private:
  // Named tensors, which only some releases have, need PyTorch's kernel to carry the names over.
  template <class T>
  static auto has_names(const T& tensor, int) -> decltype(tensor.has_names()) {
    return tensor.has_names();
  }
  template <class T>
  static bool has_names(const T&, long) {
    return false;
  }
  template <class T>
  static bool is_plain(const T& argument) {
    return !has_names(argument, 0);
  }

  c10::OperatorHandle op_;
  c10::SafeKernelFunction original_;
  Ours ours_;
};

// Declines a call that our checks refuse. Failures of the device are not a matter of coverage.
template <class Call>
at::Tensor unless_refused(Call call) {
  try {
    return call();
  } catch (const c10::OutOfMemoryError&) {
    throw;
  } catch (const c10::AcceleratorError&) {
    throw;
  } catch (const c10::Error&) {
    return {};
  }
}

class Overrides {
 public:
  // AtenOp is one of the structs in at::_ops, which carry an op's name and C++ signature.
  template <class AtenOp, class Ours>
  void add(c10::DispatchKey key, Ours ours) {
    const auto op = c10::Dispatcher::singleton().findSchemaOrThrow(AtenOp::name, AtenOp::overload_name);
    library_.impl(c10::toString(op.operator_name()).c_str(), key,
                  Override<typename AtenOp::schema, Ours>(op, key, ours));
  }

  template <class AtenOp, class Ours>
  void add(Ours ours) {
    add<AtenOp>(c10::DispatchKey::CPU, ours);
#ifdef INDEXOPS_WITH_CUDA
    add<AtenOp>(c10::DispatchKey::CUDA, ours);
#endif
  }

 private:
  torch::Library library_{torch::Library::IMPL, "aten", std::nullopt, __FILE__, __LINE__};
};

void override_resizing(Overrides& overrides);

}  // namespace indexops
