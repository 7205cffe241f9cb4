#include "torch_private/overrides.h"

namespace indexops {
namespace {

// The dispatcher warns when a kernel is displaced, which here is the point.
class DropOverrideWarning final : public c10::WarningHandler {
  void process(const c10::Warning& warning) override {
    if (warning.msg().find("Overriding a previously registered kernel") == std::string::npos) next_->process(warning);
  }
  c10::WarningHandler* next_ = c10::WarningUtils::get_warning_handler();
};

// The dispatcher has no other way to tell. It raises this before it touches the arguments.
bool says_it_was_removed(const c10::Error& error, const c10::SafeKernelFunction& kernel) {
  return error.msg() == "SafeKernelFunction has been invalidated " + kernel.debug();
}

// The table has no entry for an alias key. A call without tensors reaches a composite kernel, and nothing else.
c10::DispatchKey runtime_key(c10::DispatchKey key) {
  return key == c10::DispatchKey::CompositeImplicitAutograd ? c10::DispatchKey::Undefined : key;
}

}  // namespace

void KernelSlot::hold_ours(bool on) {
  const std::lock_guard<std::mutex> lock(mutex_);
  registration_.reset();
  if (on) register_ours();
}

void KernelSlot::register_ours() {
  displaced_ = std::make_shared<const c10::SafeKernelFunction>(op_.getComputedKernelForDispatchKey(runtime_key(key_)));
  DropOverrideWarning handler;
  const c10::WarningUtils::WarningHandlerGuard quietly(&handler);
  registration_.emplace(torch::Library::IMPL, "aten", std::nullopt, __FILE__, __LINE__);
  registration_->impl(c10::toString(op_.operator_name()).c_str(), key_, make_ours_());
}

std::shared_ptr<const c10::SafeKernelFunction> KernelSlot::displaced() {
  const std::lock_guard<std::mutex> lock(mutex_);
  return displaced_;
}

torch::jit::Stack KernelSlot::call_displaced(c10::DispatchKeySet keys, torch::jit::Stack stack) {
  const auto kernel = displaced();
  try {
    kernel->callBoxed(op_, keys, &stack);
  } catch (const c10::Error& error) {
    if (!says_it_was_removed(error, *kernel)) throw;
    // Another library has taken its kernel back. The one beneath shows only while ours is out of the way.
    {
      const std::lock_guard<std::mutex> lock(mutex_);
      const bool was_on = registration_.has_value();
      registration_.reset();
      register_ours();
      if (!was_on) registration_.reset();
    }
    displaced()->callBoxed(op_, keys, &stack);
  }
  return stack;
}

KernelSlot* Overrides::add_slot(c10::OperatorHandle op, c10::DispatchKey key, torch::CppFunction (*make_ours)()) {
  return op.hasComputedKernelForDispatchKey(runtime_key(key)) ? &slots_.emplace_back(op, key, make_ours) : nullptr;
}

void Overrides::turn(bool on) {
  for (KernelSlot& slot : slots_) slot.hold_ours(on);
}

}  // namespace indexops
