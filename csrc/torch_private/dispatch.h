// Questions to the dispatcher.
#pragma once

#include <ATen/SavedTensorHooks.h>
#include <ATen/TensorSubclassLikeUtils.h>
#include <ATen/core/Tensor.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/core/impl/TorchDispatchModeTLS.h>

namespace indexops {

// The registered op that Kernel implements, for typed calls through the dispatcher.
template <auto Kernel>
const auto& handle(const char* name, const char* overload = "") {
  static const auto op =
      c10::Dispatcher::singleton().findSchemaOrThrow(name, overload).typed<std::remove_pointer_t<decltype(Kernel)>>();
  return op;
}

// Also true inside the fake kernel of a CPU tensor, where is_cpu() is false.
inline bool stands_for_cpu(const at::Tensor& tensor) {
  return tensor.key_set().has_backend(c10::BackendComponent::CPUBit);
}

// Whether a tracer, a dispatch mode or a subclass sees the ops on this tensor, and would notice ours.
inline bool is_observed(const at::Tensor& tensor) {
  const c10::DispatchKeySet keys = tensor.key_set() | c10::impl::tls_local_dispatch_key_set().included_;
  return keys.has_any(c10::DispatchKeySet({c10::DispatchKey::Python, c10::DispatchKey::Tracer}));
}

// Whether this is an ordinary dense tensor, outside any torch.func transform, mode or tracer.
inline bool is_ordinary(const at::Tensor& tensor) {
  return !at::isTensorSubclassLike(tensor) && !is_observed(tensor) && tensor.layout() == at::kStrided &&
         !tensor.is_nested() && !tensor.is_neg() && !tensor._is_zerotensor() &&
         !tensor.key_set().has(c10::DispatchKey::Functionalize);
}

// Whether it holds no data, as in a compiler's trace.
inline bool is_placeholder(const at::Tensor& tensor) {
  return (tensor.has_storage() && tensor.storage().device_type() == at::kMeta) ||
         c10::impl::TorchDispatchModeTLS::get_mode(c10::impl::TorchDispatchModeKey::FAKE);
}

// Whether the program sees what a node saves for backward, as checkpointing and offloading do.
inline bool has_saved_tensor_hooks() { return at::SavedTensorDefaultHooks::get_hooks().has_value(); }

inline bool is_under_autocast(const at::Tensor& tensor) {
  return !c10::impl::tls_is_dispatch_key_excluded(tensor.is_cpu() ? c10::DispatchKey::AutocastCPU
                                                                  : c10::DispatchKey::AutocastCUDA);
}

struct WithoutAutocast {
  c10::impl::ExcludeDispatchKeyGuard guard{c10::autocast_dispatch_keyset};
};

// vmap runs the kernel under this key as it is, for an op that is made of others.
constexpr auto kVmapDecompositionKey = c10::DispatchKey::FuncTorchBatchedDecomposition;

}  // namespace indexops
