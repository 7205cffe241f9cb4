// Cross entropy of logits that are resized on the way, or that keep their size.
#include "kernels/resize_reduce/cross_entropy.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/where.h>
#include <c10/util/accumulate.h>

#include "ops/ops.h"
#include "ops/support/register.h"
#include "ops/support/score_args.h"
#include "torch_private/memory.h"
#include "torch_private/node.h"

namespace indexops {
namespace {

constexpr const char* kLossName = "interpolate_cross_entropy";

using OptionalTensor = std::optional<Tensor>;

ResizeGeometry check_loss(const Tensor& input, const Tensor& target, const OptionalTensor& weight,
                          std::string_view mode, bool align_corners, std::string_view reduction, double label_smoothing,
                          ScaleFactors scale_factors) {
  INDEXOPS_CHECK(c10::isIntegralType(target.scalar_type(), /*includeBool=*/false), kLossName,
                 ": expected a target of integer class indices, got ", target.scalar_type());
  INDEXOPS_CHECK_VALUE(target.dim() > 0 && target.dim() == input.dim() - 1 && target.sym_size(0) == input.sym_size(0),
                       kLossName, ": expected a target with the batch size and the spatial axes of the input ",
                       input.sym_sizes(), ", got ", target.sym_sizes());
  INDEXOPS_CHECK_VALUE(reduction == "mean" || reduction == "sum" || reduction == "none", kLossName,
                       ": expected reduction 'mean', 'sum' or 'none', got '", reduction, "'");
  INDEXOPS_CHECK(label_smoothing >= 0 && label_smoothing <= 1, kLossName,
                 ": expected label_smoothing between 0 and 1, got ", label_smoothing);
  INDEXOPS_CHECK(
      !weight || (weight->dim() == 1 && weight->sym_size(0) == input.sym_size(1) && weight->is_floating_point()),
      kLossName, ": expected one floating-point weight for each of ", input.sym_size(1), " classes, got ",
      weight->scalar_type(), " of shape ", weight->sym_sizes());
  for (const Tensor& other : {target, weight.value_or(target)}) {
    INDEXOPS_CHECK(other.device() == input.device(), kLossName, ": expected all tensors on ", input.device(),
                   ", got one on ", other.device());
  }
  return check_scores(kLossName, input, target.sym_sizes().slice(1), mode, align_corners, scale_factors);
}

c10::SymDimVector notes_shape(const Tensor& target) {
  c10::SymDimVector shape(target.sym_sizes());
  shape.push_back(4);
  return shape;
}

// An integer as wide as the sums.
at::ScalarType bits_dtype(const Tensor& input) { return sum_dtype(input) == at::kDouble ? at::kLong : at::kInt; }

ReportedCall report_loss(Direction direction, const Tensor& input, const Tensor& target) {
  const SymIntArrayRef size = target.sym_sizes().slice(1);
  const bool is_forward = direction == Direction::kForward;
  if (!input.is_meta() && size == spatial_size_of(input))
    return {is_forward ? "cross_entropy" : "cross_entropy_backward", input};
  return {is_forward ? kLossName : "interpolate_cross_entropy_backward", input, size};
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

// Contiguous, but for the padding between planes.
Tensor allocate_copy(const Tensor& input) {
  const int64_t pitch = resize_reduce::padded_plane(c10::multiply_integers(input.sizes().slice(2)));
  Tensor copy = allocate({input.size(0), input.size(1), pitch}, input.scalar_type(), input.device());
  at::DimVector strides{input.size(1) * pitch, pitch};
  for (int64_t axis = 2; axis < input.dim(); ++axis)
    strides.push_back(c10::multiply_integers(input.sizes().slice(axis + 1)));
  memory::reshape(copy, input.sizes(), strides);
  return copy;
}

// The loss, then what its gradient needs: the notes, which are four softmax statistics per pixel, and the
// divisor of the mean.
using LossResults = std::tuple<Tensor, Tensor, Tensor>;

// If the input keeps its size, `copy` may be one from allocate_copy(), and receives it.
LossResults loss_and_copy(const Tensor& copy, const Tensor& input, const Tensor& target, const OptionalTensor& weight,
                          std::string_view mode, bool align_corners, int64_t ignore_index, std::string_view reduction,
                          double label_smoothing, ScaleFactors scale_factors) {
  const ResizeGeometry geometry =
      check_loss(input, target, weight, mode, align_corners, reduction, label_smoothing, scale_factors);
  const ReportedCall reported = report_loss(Direction::kForward, input, target);
  const auto reals = [&](SymIntArrayRef sizes) { return allocate(sizes, sum_dtype(input), input.device()); };
  const auto kind = reduction == "none"  ? resize_reduce::Reduction::kNone
                    : reduction == "sum" ? resize_reduce::Reduction::kSum
                                         : resize_reduce::Reduction::kMean;
  const Tensor loss = reals(reduction == "none" ? target.sym_sizes() : SymIntArrayRef()),
               notes = reals(notes_shape(target)), divisor = reals({});
  if (needs_kernel(notes)) {
    resize_reduce::Scores scores = describe_scores(input, geometry);
    if (copy.defined()) scores.copy = resize_operand(copy, copy.mutable_data_ptr());
    const Tensor labels = target.to(at::kLong).contiguous();
    HeldCriterion criterion(input, weight, ignore_index, label_smoothing);
    criterion.labels = labels.const_data_ptr<int64_t>();
    const resize_reduce::LossOutputs outputs{kind, loss.mutable_data_ptr(), notes.mutable_data_ptr(),
                                             divisor.mutable_data_ptr()};
    int64_t bad = -1;
    run_on(
        input.device(), [&] { bad = resize_reduce::loss_cpu(scores, criterion, outputs); },
        [&](auto& call) { resize_reduce::loss_cuda(scores, criterion, outputs, call); });
    INDEXOPS_CHECK_WITH(IndexError, bad < 0, kLossName, ": expected labels from 0 to ", input.size(1) - 1,
                        " or ignore_index ", ignore_index, ", got ", labels.flatten()[bad].item<int64_t>());
  } else if (!input.is_meta()) {
    loss.fill_(reduction == "mean" ? NAN : 0);
    divisor.fill_(1);
  }
  return {loss, notes, divisor};
}

LossResults loss_forward(const Tensor& input, const Tensor& target, const OptionalTensor& weight, std::string_view mode,
                         bool align_corners, int64_t ignore_index, std::string_view reduction, double label_smoothing,
                         ScaleFactors scale_factors) {
  return loss_and_copy({}, input, target, weight, mode, align_corners, ignore_index, reduction, label_smoothing,
                       scale_factors);
}

Tensor loss_backward(const Tensor& grad_output, const Tensor& input, const Tensor& target, const OptionalTensor& weight,
                     const Tensor& notes, const Tensor& divisor, std::string_view mode, bool align_corners,
                     int64_t ignore_index, std::string_view reduction, double label_smoothing,
                     ScaleFactors scale_factors) {
  const ResizeGeometry geometry =
      check_loss(input, target, weight, mode, align_corners, reduction, label_smoothing, scale_factors);
  const ReportedCall reported = report_loss(Direction::kBackward, input, target);
  const auto check_reals = [&](const char* name, const Tensor& tensor, SymIntArrayRef sizes) {
    INDEXOPS_CHECK(
        tensor.sym_sizes() == sizes && tensor.scalar_type() == sum_dtype(input) && tensor.device() == input.device(),
        kLossName, "_backward: expected ", name, " to be ", sum_dtype(input), " of shape ", sizes, " on ",
        input.device(), ", got ", tensor.scalar_type(), " of shape ", tensor.sym_sizes(), " on ", tensor.device());
  };
  check_reals("grad_output", grad_output, reduction == "none" ? target.sym_sizes() : SymIntArrayRef());
  check_reals("notes", notes.scalar_type() == bits_dtype(input) ? notes.view(sum_dtype(input)) : notes,
              notes_shape(target));
  check_reals("divisor", divisor, {});
  Tensor grad_input = allocate(input.sym_sizes(), input.scalar_type(), input.device(),
                               looks_channels_last(input) ? Layout::kChannelsLast : Layout::kRowMajor);
  if (!needs_kernel(grad_input)) return grad_input;
  const resize_reduce::Scores scores = describe_scores(input, geometry);
  const HeldCriterion criterion(input, weight, ignore_index, label_smoothing);
  const Tensor upstream = grad_output.contiguous(), dense_notes = notes.storage_offset() == 0
                                                                      ? notes.contiguous()
                                                                      : notes.clone(at::MemoryFormat::Contiguous);
  const resize_reduce::LossGradient gradient{dense_notes.const_data_ptr(), divisor.const_data_ptr(),
                                             upstream.const_data_ptr(), reduction == "none",
                                             resize_operand(grad_input, grad_input.mutable_data_ptr())};
  run_on(
      input.device(), [&] { resize_reduce::gradient_cpu(scores, criterion, gradient); },
      [&](auto& call) { resize_reduce::gradient_cuda(scores, criterion, gradient, call); });
  return grad_input;
}

// The derivative of loss_backward() along `direction`, by its grad_output or by its input. It is rare, so it is made of
// other ops, which gives it derivatives of its own.
Tensor loss_double_backward(const Tensor& direction, const Tensor& grad_output, const Tensor& input,
                            const Tensor& target, const OptionalTensor& weight, const Tensor& divisor, bool by_input,
                            std::string_view mode, bool align_corners, int64_t ignore_index, std::string_view reduction,
                            double label_smoothing, ScaleFactors scale_factors) {
  const WithoutAutocast no_autocast;
  const SymIntArrayRef size = target.sym_sizes().slice(1);
  const auto resized = [&](const Tensor& tensor) {
    return dispatch_interpolate(tensor, size, mode, align_corners, scale_factors, false, sum_dtype(input));
  };
  c10::SymDimVector along_classes(input.dim() - 1, 1);
  along_classes[0] = input.sym_size(1);
  const Tensor classes = at::arange(input.sym_size(1), target.options().dtype(at::kLong)).view_symint(along_classes);
  const Tensor labels = target.to(at::kLong).unsqueeze(1), counts = labels != ignore_index;
  const Tensor probabilities = at::where(counts, resized(input), 0).softmax(1), moves = resized(direction);
  // The loss of a pixel is -sum(shares * log(probabilities)).
  Tensor shares = ((labels == classes).to(sum_dtype(input)) * (1 - label_smoothing))
                      .add(at::Scalar(c10::SymFloat(label_smoothing) / c10::SymFloat(input.sym_size(1))));
  if (weight) shares = shares * weight->to(sum_dtype(input)).reshape_symint(along_classes);
  const Tensor total = shares.sum(1, /*keepdim=*/true), mean_move = (probabilities * moves).sum(1, /*keepdim=*/true);
  if (!by_input) {
    const Tensor changes =
        at::where(counts, total * mean_move - (shares * moves).sum(1, /*keepdim=*/true), 0).squeeze(1);
    return reduction == "none" ? changes : changes.sum() / divisor;
  }
  const Tensor upstream = reduction == "none" ? grad_output.unsqueeze(1) : grad_output / divisor;
  return dispatch_interpolate_backward(at::where(counts, upstream, 0) * total * probabilities * (moves - mean_move),
                                       spatial_size_of(input), mode, align_corners, scale_factors, input.scalar_type());
}

const auto& loss_op() { return handle<loss_forward>("indexops::interpolate_cross_entropy_forward"); }
const auto& loss_backward_op() { return handle<loss_backward>("indexops::interpolate_cross_entropy_backward"); }

// `logits` has the values of `input`, and is what the gradient reads.
void attach_gradient(const LossResults& results, const Tensor& input, const Tensor& logits, const Tensor& target,
                     const OptionalTensor& weight, const std::vector<c10::IValue>& options) {
  const auto& [loss, notes, divisor] = results;
  // A hook may round the floats that it is given, and the notes hold the labels.
  const Tensor kept_notes = has_saved_tensor_hooks() ? notes.view(bits_dtype(input)) : notes;
  autograd::prepare_history("InterpolateCrossEntropyBackward", {{input, loss_backward_op(), options}},
                            {logits, target, weight.value_or(Tensor()), kept_notes, divisor})(loss);
}

void check_derivatives(const Tensor& input, const OptionalTensor& weight) {
  INDEXOPS_CHECK(!weight || !(autograd::needs_grad(*weight) || autograd::tangent_of(*weight).defined()), kLossName,
                 ": expected a weight that needs no gradient, as the loss is not differentiable with respect to it");
  INDEXOPS_CHECK_NOT_IMPLEMENTED(!autograd::tangent_of(input).defined(), kLossName,
                                 ": forward-mode derivatives are not implemented; use interpolate and cross_entropy");
}

LossResults loss_autograd(c10::DispatchKeySet keys, const Tensor& input, const Tensor& target,
                          const OptionalTensor& weight, std::string_view mode, bool align_corners, int64_t ignore_index,
                          std::string_view reduction, double label_smoothing, ScaleFactors scale_factors) {
  check_derivatives(input, weight);
  LossResults results = autograd::below_autograd(loss_op(), keys, input, target, weight, mode, align_corners,
                                                 ignore_index, reduction, label_smoothing, scale_factors);
  if (autograd::needs_grad(input))
    attach_gradient(results, input, input, target, weight,
                    {mode, align_corners, ignore_index, reduction, label_smoothing, scale_factors});
  return results;
}

Tensor loss_backward_autograd(c10::DispatchKeySet keys, const Tensor& grad_output, const Tensor& input,
                              const Tensor& target, const OptionalTensor& weight, const Tensor& notes,
                              const Tensor& divisor, std::string_view mode, bool align_corners, int64_t ignore_index,
                              std::string_view reduction, double label_smoothing, ScaleFactors scale_factors) {
  check_derivatives(input, weight);
  const auto gradient = [&] {
    const auto& op = handle<loss_double_backward>("indexops::interpolate_cross_entropy_double_backward");
    const auto options = [&](bool by_input) {
      return std::vector<c10::IValue>{by_input,        mode,         align_corners, ignore_index, reduction,
                                      label_smoothing, scale_factors};
    };
    return autograd::prepare_history("InterpolateCrossEntropyBackwardBackward",
                                     {{grad_output, op, options(false)}, {input, op, options(true)}},
                                     {grad_output, input, target, weight.value_or(Tensor()), divisor});
  };
  // It is linear in grad_output, and run_linear() attaches the node if that one needs a gradient.
  Tensor result =
      autograd::run_linear(loss_backward_op(), keys, gradient, grad_output, input, target, weight, notes, divisor, mode,
                           align_corners, ignore_index, reduction, label_smoothing, scale_factors);
  if (autograd::needs_grad(input) && !autograd::needs_grad(grad_output)) gradient()(result);
  return result;
}

// As in PyTorch, half logits give a half loss, except under autocast.
Tensor in_result_dtype(const Tensor& loss, const Tensor& input) {
  return is_under_autocast(input) ? loss : loss.to(input.scalar_type());
}

Tensor interpolate_cross_entropy(const Tensor& input, const Tensor& target, const OptionalTensor& weight,
                                 std::string_view mode, bool align_corners, int64_t ignore_index,
                                 std::string_view reduction, double label_smoothing, ScaleFactors scale_factors) {
  return in_result_dtype(std::get<0>(loss_op().call(input, target, weight, mode, align_corners, ignore_index, reduction,
                                                    label_smoothing, scale_factors)),
                         input);
}

void register_loss_kernels(torch::Library& m) {
  m.impl("interpolate_cross_entropy_forward", TORCH_FN(loss_forward));
  m.impl("interpolate_cross_entropy_backward", TORCH_FN(loss_backward));
}

}  // namespace

Tensor dense_cross_entropy(const Tensor& input, const Tensor& target, const OptionalTensor& weight,
                           int64_t ignore_index, std::string_view reduction, double label_smoothing) {
  constexpr std::string_view kModesByRank[] = {"linear", "bilinear", "trilinear"};
  const std::string_view mode = kModesByRank[input.dim() - 3];
  check_derivatives(input, weight);
  // PyTorch does not keep the logits, so a program may change them. The gradient therefore reads a copy, which also
  // gives it PyTorch's contiguous layout.
  const Tensor copy = autograd::needs_grad(input) ? allocate_copy(input) : Tensor();
  const Tensor labels = target.contiguous();  // and what it keeps of a strided target is a copy
  const LossResults results = [&] {
    const c10::AutoGradMode no_grad(false);
    return loss_and_copy(copy, input, labels, weight, mode, false, ignore_index, reduction, label_smoothing,
                         std::nullopt);
  }();
  if (copy.defined()) {
    static const c10::OperatorHandle identity = c10::Dispatcher::singleton().findSchemaOrThrow("aten::clone", "");
    autograd::prepare_history("CloneBackward", {{input, identity, {c10::IValue()}}})(copy);  // for second derivatives
    attach_gradient(results, input, copy, labels, weight,
                    {mode, false, ignore_index, reduction, label_smoothing, c10::IValue()});
  }
  return in_result_dtype(std::get<0>(results), input);
}

TORCH_LIBRARY_FRAGMENT(indexops, m) {
  const std::string options =
      "str mode='bilinear', bool align_corners=False, int ignore_index=-100, str reduction='mean', "
      "float label_smoothing=0.0, float[]? scale_factors=None";
  define(m, "interpolate_cross_entropy(Tensor input, Tensor target, Tensor? weight=None, " + options + ") -> Tensor");
  define(m, "interpolate_cross_entropy_forward(Tensor input, Tensor target, Tensor? weight=None, " + options +
                ") -> (Tensor, Tensor, Tensor)");
  define(m,
         "interpolate_cross_entropy_backward(Tensor grad_output, Tensor input, Tensor target, Tensor? weight, "
         "Tensor notes, Tensor divisor, " +
             options + ") -> Tensor");
  define(m,
         "interpolate_cross_entropy_double_backward(Tensor direction, Tensor grad_output, Tensor input, "
         "Tensor target, Tensor? weight, Tensor divisor, bool by_input, " +
             options + ") -> Tensor");
  for (const auto key : {c10::DispatchKey::CompositeImplicitAutograd, kVmapDecompositionKey}) {
    m.impl("interpolate_cross_entropy", key, TORCH_FN(interpolate_cross_entropy));
    m.impl("interpolate_cross_entropy_double_backward", key, TORCH_FN(loss_double_backward));
  }
  m.impl("interpolate_cross_entropy_forward", c10::DispatchKey::Autograd, TORCH_FN(loss_autograd));
  m.impl("interpolate_cross_entropy_backward", c10::DispatchKey::Autograd, TORCH_FN(loss_backward_autograd));
}

INDEXOPS_REGISTER_KERNELS(register_loss_kernels)

}  // namespace indexops
