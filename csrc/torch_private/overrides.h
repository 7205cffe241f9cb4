// Puts our kernels in the place of aten's in the dispatcher, and back.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/library.h>

#include <deque>
#include <mutex>

#include "kernels/common/refusal.h"
#include "ops/support/call_report.h"
#include "ops/support/dtypes.h"
#include "torch_private/dispatch.h"

namespace indexops {

// What an override returns in order to hand a call to PyTorch. Only the report sees the reason, and it leaves out
// a call without one.
inline thread_local const char* reason_for_declining = "";
inline at::Tensor decline(const char* reason) {
  reason_for_declining = reason;
  return {};
}

// One entry of the dispatcher's table: an op under one key.
class KernelSlot {
 public:
  KernelSlot(c10::OperatorHandle op, c10::DispatchKey key, torch::CppFunction (*make_ours)())
      : op_(op), key_(key), make_ours_(make_ours) {}

  void hold_ours(bool on);

  // Calls the kernel that the slot would hold without ours.
  torch::jit::Stack call_displaced(c10::DispatchKeySet keys, torch::jit::Stack stack);

 private:
  std::shared_ptr<const c10::SafeKernelFunction> displaced();
  void register_ours();

  c10::OperatorHandle op_;
  c10::DispatchKey key_;
  torch::CppFunction (*make_ours_)();
  std::mutex mutex_;
  std::optional<torch::Library> registration_;
  std::shared_ptr<const c10::SafeKernelFunction> displaced_;
};

template <class AtenOp, class Ours, class Signature = typename AtenOp::schema>
struct Override;

// Ours declines a call, having changed nothing, by a Refusal or by decline(). The displaced kernel then takes it, so
// that calls we do not cover still work and bad ones fail in PyTorch's words.
//
// The dispatcher rewrites its table without a lock. All state is static, as it is in aten's own kernels, so that a call
// on another thread meanwhile reaches a working kernel whichever half of an entry it reads.
template <class AtenOp, class Ours, class Return, class... Arguments>
struct Override<AtenOp, Ours, Return(Arguments...)> {
  static inline std::optional<Ours> ours;
  static inline KernelSlot *cpu_slot, *cuda_slot;
  static inline bool is_last_chance = true;  // rather than above another override of the op

  static torch::CppFunction make_kernel() { return torch::CppFunction(TORCH_FN(call)); }

  static Return call(c10::DispatchKeySet keys, Arguments... arguments) {
    std::decay_t<Return> result;
    try {
      if ((is_plain(arguments) && ...)) {
        result = (*ours)(arguments...);
      } else {
        decline("a dtype that we do not know, or named axes");
      }
      if (!is_taken(result) && is_reporting()) report(reason_for_declining, arguments...);
    } catch (const Refusal& refusal) {
      if (is_reporting()) report(refusal.reason(), arguments...);
    }
    if (!is_taken(result)) {
      KernelSlot* const slot = keys.has_backend(c10::BackendComponent::CUDABit) ? cuda_slot : cpu_slot;
      torch::jit::Stack stack;
      stack.reserve(sizeof...(Arguments));
      (stack.emplace_back(arguments), ...);
      unpack(slot->call_displaced(keys, std::move(stack)), result);
    }
    if constexpr (std::is_reference_v<Return>) {
      return std::get<at::Tensor&>(std::tuple<Arguments&...>(arguments...));
    } else {
      return result;
    }
  }

 private:
  using Pair = std::tuple<at::Tensor, at::Tensor>;

  static bool is_taken(const at::Tensor& result) { return result.defined(); }
  static bool is_taken(const Pair& results) { return std::get<0>(results).defined() || std::get<1>(results).defined(); }

  static void unpack(torch::jit::Stack stack, at::Tensor& result) { result = std::move(stack[0]).toTensor(); }
  static void unpack(torch::jit::Stack stack, Pair& results) {
    results = {std::move(stack[0]).toTensor(), std::move(stack[1]).toTensor()};
  }

  template <class... Rest>
  static void report(const char* reason, const at::Tensor& input, const Rest&...) {
    if (is_last_chance && *reason && !is_placeholder(input))
      report_declined(AtenOp::name, describe_shape(input), reason);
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
    if constexpr (std::is_same_v<T, at::Tensor>) return !has_names(argument, 0) && is_known(argument.scalar_type());
    return true;
  }
};

// AtenOp is one of the structs in aten_ops.h.
class Overrides {
 public:
  // Below autograd, on each device for which PyTorch has the op.
  template <class AtenOp, class Ours>
  void add(Ours ours) {
    using Kernel = Override<AtenOp, Ours>;
    Kernel::ours.emplace(ours);
    Kernel::cpu_slot = add_slot(find<AtenOp>(), c10::DispatchKey::CPU, Kernel::make_kernel);
#ifdef INDEXOPS_WITH_CUDA
    Kernel::cuda_slot = add_slot(find<AtenOp>(), c10::DispatchKey::CUDA, Kernel::make_kernel);
#endif
  }

  // Instead of autocast's casts, if it makes any for this op.
  template <class AtenOp, class Ours>
  void add_at_cuda_autocast(Ours ours) {
    if (find<AtenOp>().hasKernelForDispatchKey(c10::DispatchKey::AutocastCUDA))
      add_at<AtenOp>(c10::DispatchKey::AutocastCUDA, ours);
  }

  // Instead of PyTorch's autograd node.
  template <class AtenOp, class Ours>
  void add_at_cpu_autograd(Ours ours) {
    add_at<AtenOp>(c10::DispatchKey::AutogradCPU, ours);
  }

  // The same on both devices.
  template <class AtenOp, class Ours>
  void add_at_autograd(Ours ours) {
    add_at_cpu_autograd<AtenOp>(ours);
#ifdef INDEXOPS_WITH_CUDA
    using Kernel = Override<AtenOp, Ours>;
    Kernel::cuda_slot = add_slot(find<AtenOp>(), c10::DispatchKey::AutogradCUDA, Kernel::make_kernel);
#endif
  }

  // Instead of the other ops that PyTorch makes this one of, on every device and above autograd.
  template <class AtenOp, class Ours>
  void add_for_composite(Ours ours) {
    add_at<AtenOp>(c10::DispatchKey::CompositeImplicitAutograd, ours);
  }

  void turn(bool on);

 private:
  template <class AtenOp>
  static c10::OperatorHandle find() {
    return c10::Dispatcher::singleton().findSchemaOrThrow(AtenOp::name, AtenOp::overload_name);
  }

  template <class AtenOp, class Ours>
  void add_at(c10::DispatchKey key, Ours ours) {
    using Kernel = Override<AtenOp, Ours>;
    Kernel::ours.emplace(ours);
    Kernel::is_last_chance = key == c10::DispatchKey::CompositeImplicitAutograd;
    Kernel::cpu_slot = Kernel::cuda_slot = add_slot(find<AtenOp>(), key, Kernel::make_kernel);
  }

  KernelSlot* add_slot(c10::OperatorHandle op, c10::DispatchKey key, torch::CppFunction (*make_ours)());

  std::deque<KernelSlot> slots_;
};

}  // namespace indexops
