#include <ATen/Context.h>
#include <ATen/core/Reduction.h>

#include "ops/ops.h"
#include "switch/switch.h"
#include "torch_private/aten_ops.h"
#include "torch_private/overrides.h"

namespace indexops {
namespace {

// A GPU thread takes a pixel through all its classes, so many classes need many pixels to fill the card.
constexpr int64_t kMaxClassesOfFewPixels = 256, kMinPixelsOfManyClasses = 1 << 16;

// Images with fewer pixels fill neither a vector nor a warp.
constexpr int64_t kMinImagePixels = 32;

// Null if we take the call. That includes only what PyTorch accepts, so that its errors stay.
const char* reason_to_decline(const Tensor& input, const Tensor& target, const Tensor& weight) {
  if (!is_ordinary(input) || !is_ordinary(target) || (weight.defined() && !is_ordinary(weight)))
    return "it is under torch.func, a dispatch mode or a tracer, or has a tensor subclass";
  if (input.dim() < 3) return "the logits have no spatial axes";
  if (target.scalar_type() != at::kLong) return "the target is not int64 class indices";
  if (!has_kernels_for(input.device())) return "this binary has no kernels for the device";
  if (target.dim() != input.dim() - 1 || target.sizes().slice(1) != input.sizes().slice(2) || input.numel() == 0)
    return "the logits are empty, or the target does not have their size";
  const auto fits_autocast = [](const Tensor& tensor) {
    return is_under_autocast(tensor) && tensor.scalar_type() != at::kDouble;
  };
  if (weight.defined() && weight.dtype() != input.dtype() && !(fits_autocast(input) && fits_autocast(weight)))
    return "the weight has another dtype than the logits";
  // A checkpoint has to save the same tensors when it recomputes, and we may decline only one of its two passes.
  if (has_saved_tensor_hooks()) return "it is inside a checkpoint or under other saved-tensor hooks";
  if (at::globalContext().deterministicAlgorithms()) return nullptr;
  if (target.numel() < kMinImagePixels * input.size(0)) return "PyTorch is quicker on such small images";
  if (input.is_cuda() && input.size(1) > kMaxClassesOfFewPixels && target.numel() < kMinPixelsOfManyClasses)
    return "PyTorch is quicker on so many classes with so few pixels";
  return nullptr;
}

Tensor cross_entropy(const Tensor& input, const Tensor& target, const std::optional<Tensor>& optional_weight,
                     int64_t reduction, const SymInt& ignore_index, double smoothing) {
  const Tensor weight = optional_weight.value_or(Tensor());
  if (const char* reason = reason_to_decline(input, target, weight)) return decline(reason);
  const std::string_view name = reduction == at::Reduction::None   ? "none"
                                : reduction == at::Reduction::Mean ? "mean"
                                : reduction == at::Reduction::Sum  ? "sum"
                                                                   : "unknown";
  const auto loss_of = [&](const Tensor& logits, const Tensor& labels) {
    return dense_cross_entropy(logits, labels, weight.defined() ? optional_weight : std::nullopt,
                               ignore_index.expect_int(), name, smoothing);
  };
  if (input.dim() <= 5) return loss_of(input, target);
  const Tensor loss = loss_of(input.flatten(2), target.flatten(1));
  return reduction == at::Reduction::None ? loss.view(target.sizes()) : loss;
}

}  // namespace

void override_cross_entropy(Overrides& overrides) {
  overrides.add_for_composite<aten::cross_entropy_loss>(&cross_entropy);
}

}  // namespace indexops
