// Puts our kernels in the place of aten's in the dispatcher, for as long as an Overrides object lives.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/library.h>

#include <mutex>

#include "kernels/common/refusal.h"

namespace indexops {

template <class AtenOp, c10::DispatchKey Key, class Ours, class Signature = typename AtenOp::schema>
class Override;

// Ours declines a call, having changed nothing, by a Refusal or an undefined result. The displaced kernel
// then takes it, so that calls we do not cover still work and bad ones fail in PyTorch's words.
//
// The dispatcher rewrites its table without a lock. All state is static, as it is in aten's own kernels, so
// that a call on another thread meanwhile reaches a working kernel whichever half of an entry it reads.
template <class AtenOp, c10::DispatchKey Key, class Ours, class Return, class... Arguments>
class Override<AtenOp, Key, Ours, Return(Arguments...)> {
 public:
  static void install(torch::Library& library, Ours ours) {
    const auto op = c10::Dispatcher::singleton().findSchemaOrThrow(AtenOp::name, AtenOp::overload_name);
    if (!ours_) ours_.emplace(ours);
    auto displaced = std::make_shared<const c10::SafeKernelFunction>(op.getComputedKernelForDispatchKey(Key));
    {
      const std::lock_guard<std::mutex> lock(mutex_);
      displaced_ = std::move(displaced);
    }
    library.impl(c10::toString(op.operator_name()).c_str(), Key, TORCH_FN(call));
  }

 private:
  static Return call(c10::DispatchKeySet keys, Arguments... arguments) {
    at::Tensor result;
    try {
      if ((is_plain(arguments) && ...)) result = (*ours_)(arguments...);
    } catch (const Refusal&) {
      // PyTorch decides below.
    }
    if (!result.defined()) {
      const auto kernel = displaced();
      torch::jit::Stack stack{c10::IValue(arguments)...};
      kernel->callBoxed(kernel->opHandle(), keys, &stack);
      result = std::move(stack[0]).toTensor();
    }
    if constexpr (std::is_reference_v<Return>) {
      return std::get<at::Tensor&>(std::tuple<Arguments&...>(arguments...));
    } else {
      return result;
    }
  }

  static std::shared_ptr<const c10::SafeKernelFunction> displaced() {
    const std::lock_guard<std::mutex> lock(mutex_);
    return displaced_;
  }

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

  static inline std::optional<Ours> ours_;
  static inline std::mutex mutex_;
  static inline std::shared_ptr<const c10::SafeKernelFunction> displaced_;
};

class Overrides {
 public:
  // AtenOp is one of the structs in at::_ops, which carry an op's name and C++ signature.
  template <class AtenOp, c10::DispatchKey Key, class Ours>
  void add_for(Ours ours) {
    Override<AtenOp, Key, Ours>::install(library_, ours);
  }

  template <class AtenOp, class Ours>
  void add(Ours ours) {
    add_for<AtenOp, c10::DispatchKey::CPU>(ours);
#ifdef INDEXOPS_WITH_CUDA
    add_for<AtenOp, c10::DispatchKey::CUDA>(ours);
#endif
  }

 private:
  torch::Library library_{torch::Library::IMPL, "aten", std::nullopt, __FILE__, __LINE__};
};

void override_resizing(Overrides& overrides);

}  // namespace indexops
