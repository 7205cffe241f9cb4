// interpolate_cross_entropy and interpolate_argmax.
#include "kernels/resize_reduce/argmax.h"
#include "kernels/resize_reduce/cross_entropy.h"
#include "ops/support/register.h"
#include "ops/support/resize_args.h"
#include "torch_private/node.h"

namespace indexops {
namespace {

constexpr const char* kLossName = "interpolate_cross_entropy";
constexpr int64_t kMaxClasses = 1 << 23;
constexpr int64_t kMaxRows = 1 << 30;

using OptionalTensor = std::optional<Tensor>;

at::ScalarType sum_dtype(const Tensor& input) {
  return input.scalar_type() == at::kDouble ? at::kDouble : at::kFloat;
}

ResizeGeometry check_scores(const char* op, const Tensor& input, SymIntArrayRef size, std::string_view mode,
                            bool align_corners) {
  const ResizeGeometry geometry(op, input, spatial_size_of(input), size, mode, align_corners, std::nullopt,
                                false);
  INDEXOPS_CHECK_NOT_IMPLEMENTED(geometry.filter() == resize::Filter::kLinear, op,
                                 ": expected mode linear, bilinear or trilinear, got '", mode, "'");
  INDEXOPS_CHECK_NOT_IMPLEMENTED(is_real_float(input.scalar_type()), op,
                                 ": expected a float16, bfloat16, float32 or float64 input, got ",
                                 input.scalar_type());
  INDEXOPS_CHECK(input.sym_size(1).maybe_as_int().value_or(0) <= kMaxClasses, op, ": expected at most ",
                 kMaxClasses, " classes, got ", input.sym_size(1));
  const auto known = [](const SymInt& extent) { return extent.maybe_as_int().value_or(0); };
  double rows = known(input.sym_size(0));  // an integer product could wrap around
  for (size_t axis = 0; axis + 1 < size.size(); ++axis)
    rows *= std::max(known(size[axis]), known(input.sym_size(axis + 2)));
  INDEXOPS_CHECK(rows <= kMaxRows, op, ": expected at most ", kMaxRows, " rows in the whole batch, got ",
                 rows);
  return geometry;
}

resize_reduce::Scores describe_scores(const Tensor& input, const ResizeGeometry& geometry) {
  resize_reduce::Scores scores{resize_operand(input, const_cast<void*>(input.const_data_ptr())),
                               input.size(0), static_cast<int>(input.size(1))};
  const auto rules = geometry.rules(input.scalar_type());
  for (int axis = 0; axis < resize::kAxes; ++axis) scores.axes[axis] = {rules[axis], false};
  return scores;
}

Tensor interpolate_argmax(const Tensor& input, SymIntArrayRef size, std::string_view mode,
                          bool align_corners) {
  const ResizeGeometry geometry = check_scores("interpolate_argmax", input, size, mode, align_corners);
  c10::SymDimVector shape{input.sym_size(0)};
  shape.append(size.begin(), size.end());
  Tensor labels = allocate(shape, at::kLong, input.device());
  if (!needs_kernel(labels)) return labels;
  const resize_reduce::Scores scores = describe_scores(input, geometry);
  int64_t* data = labels.mutable_data_ptr<int64_t>();
  run_on(
      input.device(), [&] { resize_reduce::argmax_cpu(scores, data); },
      [&](auto& call) { resize_reduce::argmax_cuda(scores, data, call); });
  return labels;
}

ResizeGeometry check_loss(const Tensor& input, const Tensor& target, const OptionalTensor& weight,
                          std::string_view mode, bool align_corners, std::string_view reduction,
                          double label_smoothing) {
  INDEXOPS_CHECK(c10::isIntegralType(target.scalar_type(), /*includeBool=*/false), kLossName,
                 ": expected a target of integer class indices, got ", target.scalar_type());
  INDEXOPS_CHECK_VALUE(
      target.dim() > 0 && target.dim() == input.dim() - 1 && target.sym_size(0) == input.sym_size(0),
      kLossName, ": expected a target with the batch size and the spatial axes of the input ",
      input.sym_sizes(), ", got ", target.sym_sizes());
  INDEXOPS_CHECK_VALUE(reduction == "mean" || reduction == "sum" || reduction == "none", kLossName,
                       ": expected reduction 'mean', 'sum' or 'none', got '", reduction, "'");
  INDEXOPS_CHECK(label_smoothing >= 0 && label_smoothing <= 1, kLossName,
                 ": expected label_smoothing between 0 and 1, got ", label_smoothing);
  INDEXOPS_CHECK(!weight || (weight->dim() == 1 && weight->sym_size(0) == input.sym_size(1) &&
                             weight->is_floating_point()),
                 kLossName, ": expected one floating-point weight for each of ", input.sym_size(1),
                 " classes, got ", weight->scalar_type(), " of shape ", weight->sym_sizes());
  for (const Tensor& other : {target, weight.value_or(target)}) {
    INDEXOPS_CHECK(other.device() == input.device(), kLossName, ": expected all tensors on ", input.device(),
                   ", got one on ", other.device());
  }
  return check_scores(kLossName, input, target.sym_sizes().slice(1), mode, align_corners);
}

c10::SymDimVector stats_shape(const Tensor& target) {
  c10::SymDimVector shape(target.sym_sizes());
  shape.push_back(4);
  return shape;
}

// The criterion, with the tensors that it points into.
struct HeldCriterion : resize_reduce::Criterion {
  Tensor weights, weight_total;

  HeldCriterion(const Tensor& input, const OptionalTensor& weight, int64_t ignore_index, double smoothing)
      : Criterion{nullptr, nullptr, nullptr, static_cast<int>(input.size(1)), ignore_index, smoothing} {
    if (!weight) return;
    weights = weight->to(sum_dtype(input)).contiguous();
    class_weights = weights.const_data_ptr();
    if (smoothing == 0) return;
    weight_total = weights.sum();
    class_weight_total = weight_total.const_data_ptr();
  }
};

// The loss, then what its gradient needs: four softmax statistics per pixel, which the schema calls notes,
// and the divisor of the mean.
std::tuple<Tensor, Tensor, Tensor> loss_forward(const Tensor& input, const Tensor& target,
                                                const OptionalTensor& weight, std::string_view mode,
                                                bool align_corners, int64_t ignore_index,
                                                std::string_view reduction, double label_smoothing) {
  const ResizeGeometry geometry =
      check_loss(input, target, weight, mode, align_corners, reduction, label_smoothing);
  const auto reals = [&](SymIntArrayRef sizes) { return allocate(sizes, sum_dtype(input), input.device()); };
  const auto kind = reduction == "none"  ? resize_reduce::Reduction::kNone
                    : reduction == "sum" ? resize_reduce::Reduction::kSum
                                         : resize_reduce::Reduction::kMean;
  const Tensor loss = reals(reduction == "none" ? target.sym_sizes() : SymIntArrayRef()),
               notes = reals(stats_shape(target)), divisor = reals({});
  if (needs_kernel(notes)) {
    const resize_reduce::Scores scores = describe_scores(input, geometry);
    const Tensor labels = target.to(at::kLong).contiguous();
    HeldCriterion criterion(input, weight, ignore_index, label_smoothing);
    criterion.labels = labels.const_data_ptr<int64_t>();
    const resize_reduce::LossOutputs outputs{kind, loss.mutable_data_ptr(), notes.mutable_data_ptr(),
                                             divisor.mutable_data_ptr()};
    int64_t bad = -1;
    run_on(
        input.device(), [&] { bad = resize_reduce::loss_cpu(scores, criterion, outputs); },
        [&](auto& call) { bad = resize_reduce::loss_cuda(scores, criterion, outputs, call); });
    TORCH_CHECK_INDEX(bad < 0, kLossName, ": expected labels from 0 to ", input.size(1) - 1,
                      " or ignore_index ", ignore_index, ", got ", labels.flatten()[bad].item<int64_t>());
  } else if (!input.is_meta()) {
    loss.fill_(reduction == "mean" ? NAN : 0);
    divisor.fill_(1);
  }
  return {loss, notes, divisor};
}

Tensor loss_backward(const Tensor& grad_output, const Tensor& input, const Tensor& target,
                     const OptionalTensor& weight, const Tensor& notes, const Tensor& divisor,
                     std::string_view mode, bool align_corners, int64_t ignore_index,
                     std::string_view reduction, double label_smoothing) {
  const ResizeGeometry geometry =
      check_loss(input, target, weight, mode, align_corners, reduction, label_smoothing);
  const auto check_reals = [&](const char* name, const Tensor& tensor, SymIntArrayRef sizes) {
    INDEXOPS_CHECK(tensor.sym_sizes() == sizes && tensor.scalar_type() == sum_dtype(input) &&
                       tensor.device() == input.device(),
                   kLossName, "_backward: expected ", name, " to be ", sum_dtype(input), " of shape ", sizes,
                   " on ", input.device(), ", got ", tensor.scalar_type(), " of shape ", tensor.sym_sizes(),
                   " on ", tensor.device());
  };
  check_reals("grad_output", grad_output, reduction == "none" ? target.sym_sizes() : SymIntArrayRef());
  check_reals("notes", notes, stats_shape(target));
  check_reals("divisor", divisor, {});
  Tensor grad_input = allocate(input.sym_sizes(), input.scalar_type(), input.device(),
                               looks_channels_last(input) ? Layout::kChannelsLast : Layout::kRowMajor);
  if (!needs_kernel(grad_input)) return grad_input;
  const resize_reduce::Scores scores = describe_scores(input, geometry);
  const HeldCriterion criterion(input, weight, ignore_index, label_smoothing);
  const Tensor upstream = grad_output.contiguous(),
               dense_notes = notes.storage_offset() == 0 ? notes.contiguous()
                                                         : notes.clone(at::MemoryFormat::Contiguous);
  const resize_reduce::LossGradient gradient{dense_notes.const_data_ptr(), divisor.const_data_ptr(),
                                             upstream.const_data_ptr(), reduction == "none",
                                             resize_operand(grad_input, grad_input.mutable_data_ptr())};
  run_on(
      input.device(), [&] { resize_reduce::gradient_cpu(scores, criterion, gradient); },
      [&](auto& call) { resize_reduce::gradient_cuda(scores, criterion, gradient, call); });
  return grad_input;
}

const auto& forward_op() { return handle<loss_forward>("indexops::interpolate_cross_entropy_forward"); }

std::tuple<Tensor, Tensor, Tensor> loss_autograd(c10::DispatchKeySet keys, const Tensor& input,
                                                 const Tensor& target, const OptionalTensor& weight,
                                                 std::string_view mode, bool align_corners,
                                                 int64_t ignore_index, std::string_view reduction,
                                                 double label_smoothing) {
  const Tensor weights = weight.value_or(Tensor());
  INDEXOPS_CHECK(
      !weight || !(autograd::needs_grad(weights) || autograd::tangent_of(weights).defined()), kLossName,
      ": expected a weight that needs no gradient, as the loss is not differentiable with respect to it");
  auto results = autograd::below_autograd(forward_op(), keys, input, target, weight, mode, align_corners,
                                          ignore_index, reduction, label_smoothing);
  const auto& [loss, notes, divisor] = results;
  if (autograd::needs_grad(input)) {
    const auto& backward = handle<loss_backward>("indexops::interpolate_cross_entropy_backward");
    autograd::prepare_history(
        "InterpolateCrossEntropyBackward",
        {{input, backward, {mode, align_corners, ignore_index, reduction, label_smoothing}}},
        {input, target, weights, notes, divisor})(loss);
  }
  INDEXOPS_CHECK_NOT_IMPLEMENTED(
      !autograd::tangent_of(input).defined(), kLossName,
      ": forward-mode derivatives are not implemented; use interpolate and cross_entropy");
  return results;
}

// As in PyTorch, half logits give a half loss, except under autocast.
Tensor interpolate_cross_entropy(const Tensor& input, const Tensor& target, const OptionalTensor& weight,
                                 std::string_view mode, bool align_corners, int64_t ignore_index,
                                 std::string_view reduction, double label_smoothing) {
  const Tensor loss = std::get<0>(forward_op().call(input, target, weight, mode, align_corners, ignore_index,
                                                    reduction, label_smoothing));
  return is_under_autocast(input) ? loss : loss.to(input.scalar_type());
}

void register_kernels(torch::Library& m) {
  m.impl("interpolate_argmax", TORCH_FN(interpolate_argmax));
  m.impl("interpolate_cross_entropy_forward", TORCH_FN(loss_forward));
  m.impl("interpolate_cross_entropy_backward", TORCH_FN(loss_backward));
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(indexops, m) {
  const std::string options =
      "str mode='bilinear', bool align_corners=False, int ignore_index=-100, str reduction='mean', float "
      "label_smoothing=0.0";
  define(m,
         "interpolate_argmax(Tensor input, SymInt[] size, str mode='bilinear', bool align_corners=False) -> "
         "Tensor");
  define(m, "interpolate_cross_entropy(Tensor input, Tensor target, Tensor? weight=None, " + options +
                ") -> Tensor");
  define(m, "interpolate_cross_entropy_forward(Tensor input, Tensor target, Tensor? weight=None, " + options +
                ") -> (Tensor, Tensor, Tensor)");
  define(m,
         "interpolate_cross_entropy_backward(Tensor grad_output, Tensor input, Tensor target, Tensor? "
         "weight, Tensor notes, Tensor divisor, " +
             options + ") -> Tensor");
  m.impl("interpolate_argmax", c10::DispatchKey::Autograd, torch::CppFunction::makeFallthrough());
  m.impl("interpolate_cross_entropy", c10::DispatchKey::CompositeImplicitAutograd,
         TORCH_FN(interpolate_cross_entropy));
  m.impl("interpolate_cross_entropy", kVmapDecompositionKey, TORCH_FN(interpolate_cross_entropy));
  m.impl("interpolate_cross_entropy_forward", c10::DispatchKey::Autograd, TORCH_FN(loss_autograd));
  m.impl("interpolate_cross_entropy_backward", c10::DispatchKey::Autograd, autograd::not_differentiable());
}

INDEXOPS_REGISTER_KERNELS(register_kernels)

}  // namespace indexops
