#include "ops/ops.h"

#include <ATen/ops/view_as_real.h>

#include "ops/support/register.h"
#include "torch_private/aten_images.h"
#include "torch_private/node.h"

namespace indexops {
namespace {

using resize::Filter;

// PyTorch's area mode is adaptive pooling, which treats 1-D as 2-D and has no channels-last kernel for 3-D.
bool output_is_channels_last(const Tensor& input, bool is_area) {
  if (!is_area || input.dim() == 4) return looks_channels_last(input);
  if (input.dim() != 3) return false;
  const SymIntArrayRef sizes = input.sym_sizes(), strides = input.sym_strides();
  return c10::is_channels_last_strides_2d<SymInt>({sizes[0], sizes[1], 1, sizes[2]},
                                                  {strides[0], strides[1], sizes[2] * strides[2], strides[2]});
}

bool gradient_is_channels_last(const Tensor& grad_output, const ResizeGeometry& geometry) {
  const Filter filter = geometry.filter();
  if (geometry.variant() == Variant::kDecomposed) return false;
  if (filter == Filter::kArea) return output_is_channels_last(grad_output, true);
  const bool follows =
      filter == Filter::kLinear || filter == Filter::kOverlap || (geometry.is_nearest() && grad_output.dim() == 4);
  return follows && looks_channels_last(grad_output);
}

Tensor allocate_resized(const Tensor& source, SymIntArrayRef spatial_size, at::ScalarType dtype, bool channels_last,
                        const Tensor& out = {}) {
  c10::SymDimVector sizes{source.sym_size(0), source.sym_size(1)};
  sizes.append(spatial_size.begin(), spatial_size.end());
  const Layout layout = channels_last ? Layout::kChannelsLast : Layout::kRowMajor;
  const bool reuses = out.defined() && out.sym_sizes() == SymIntArrayRef(sizes) &&
                      out.sym_strides() == SymIntArrayRef(dense_strides(sizes, layout));
  return reuses ? out : allocate(sizes, dtype, source.device(), layout);
}

void run_kernel(const Tensor& source, const Tensor& target, const AxisRules& rules, Direction direction, bool picks) {
  const at::ScalarType from = source.scalar_type(), to = target.scalar_type();
  if (source.is_complex() && direction == Direction::kBackward) {
    for (const int part : {0, 1}) {
      const Tensor sums = allocate(target.sym_sizes(), c10::toRealValueType(to), target.device());
      run_kernel(at::view_as_real(source).select(-1, part), sums, rules, direction, picks);
      at::view_as_real(target).select(-1, part).copy_(sums);
    }
    return;
  }
  // The kernels convert between all the types that they sum in float32; other pairs take a separate cast.
  if (from != to && (from == at::kDouble || to == at::kDouble || !element_type_of(from))) {
    if (to == at::kDouble && !picks) return run_kernel(source.to(to), target, rules, direction, picks);
    const Tensor uncast = allocate(target.sym_sizes(), from, target.device());
    run_kernel(source, uncast, rules, direction, picks);
    target.copy_(uncast);
    return;
  }
  const resize::Problem problem = describe_resize(source, target, rules, direction, picks && from == to);
  if (problem.is_identity()) {
    KernelLog::record("aten::copy_", target.element_size());
    target.copy_(source);
    return;
  }
  run_on(source.device(), [&] { resize::run_cpu(problem); }, [&](auto& call) { resize::run_cuda(problem, call); });
}

void resize_into(const Tensor& target, const Tensor& source, const ResizeGeometry& geometry, Direction direction) {
  const bool is_forward = direction == Direction::kForward;
  const at::ScalarType input_dtype = (is_forward ? source : target).scalar_type();
  const at::ScalarType output_dtype = (is_forward ? target : source).scalar_type();
  // Which sample is nearest must not depend on out_dtype.
  const bool is_widened = output_dtype == at::kDouble && !geometry.is_nearest();
  run_kernel(source, target, geometry.rules(is_widened ? at::kDouble : input_dtype), direction,
             /*picks=*/is_forward && geometry.is_nearest());
}

// These are resized in fixed point.
bool is_image(const Tensor& input, at::ScalarType result_dtype, Filter filter) {
  return result_dtype == at::kByte && input.dim() == 4 && (resize::is_curve(filter) || filter == Filter::kOverlap);
}

// Later releases also recognise hwc.permute(2, 0, 1)[None], whose batch stride fits no layout.
bool image_is_channels_last(const Tensor& image) {
  if (looks_channels_last(image)) return true;
  if (!aten_images::kIgnoresSingleBatchStride || !TORCH_GUARD_OR_FALSE(image.sym_size(0).sym_eq(1))) return false;
  c10::SymDimVector strides(image.sym_strides());
  strides[0] = 1;
  for (const int axis : {1, 2, 3}) strides[0] = strides[0].max(strides[axis] * image.sym_size(axis));
  return c10::is_channels_last_strides_2d<SymInt>(image.sym_sizes(), strides);
}

// Only its later releases have lanczos. It misreads the rows of a result that is one pixel wide, and the stride of an
// input's side of one pixel.
bool aten_resizes_image(const Tensor& input, SymIntArrayRef output_size, Filter filter) {
  return (filter == Filter::kLinear || filter == Filter::kCubic) && output_size[1] != 1 && input.size(2) != 1 &&
         input.size(3) != 1;
}

// PyTorch's own kernel defines the bits.
Tensor resize_image_with_aten(const Tensor& input, SymIntArrayRef output_size, Filter filter, bool align_corners,
                              ScaleFactors scales, bool antialias) {
  const auto kernel = aten_images::kernel(filter == Filter::kCubic, antialias);
  const auto scale = [&](int axis) { return scales ? std::make_optional((*scales)[axis]) : std::nullopt; };
  KernelLog::record("aten uint8 resize", 1);
  return kernel(input, output_size, align_corners, scale(0), scale(1));
}

// The same arithmetic, width first, for CUDA and for what PyTorch's kernel cannot serve.
void resize_image_in_fixed_point(const Tensor& output, const Tensor& input, const ResizeGeometry& geometry) {
  AxisRules rules = geometry.rules(at::kDouble);
  for (resize::AxisRule& rule : rules) {  // whatever the scale factor, as in that kernel
    if (resize::is_curve(rule.filter) && rule.input_size == rule.output_size) rule = rule.identity(rule.input_size);
  }
  const auto layout = image_is_channels_last(input) ? at::MemoryFormat::ChannelsLast : at::MemoryFormat::Contiguous;
  const Tensor image = input.is_cpu() ? input.contiguous(layout) : input;
  const resize::Problem problem = describe_resize(image, output, rules, Direction::kForward, false);
  if (problem.is_identity()) return run_kernel(input, output, rules, Direction::kForward, false);
  run_on(
      input.device(), [&] { resize::run_fixed_point_cpu(problem); },
      [&](auto& call) { resize::run_fixed_point_cuda(problem, call); });
}

at::ScalarType result_dtype(const char* op, const Tensor& source, std::optional<at::ScalarType> out_dtype) {
  const at::ScalarType dtype = out_dtype.value_or(source.scalar_type());
  INDEXOPS_CHECK_NOT_IMPLEMENTED(
      dtype == source.scalar_type() || (is_real_float(dtype) && !source.is_complex()), op,
      ": expected out_dtype to be the input's dtype or, for a real input, float16, bfloat16, "
      "float32 or float64, got ",
      dtype, " for ", source.scalar_type());
  return dtype;
}

}  // namespace

Tensor interpolate_into(const Tensor& out, const Tensor& input, SymIntArrayRef output_size, std::string_view mode,
                        bool align_corners, ScaleFactors scale_factors, bool antialias,
                        std::optional<at::ScalarType> out_dtype) {
  const ReportedCall reported("interpolate", input, output_size);
  const ResizeGeometry geometry("interpolate", input, spatial_size_of(input), output_size, mode, align_corners,
                                scale_factors, antialias);
  const Filter filter = geometry.filter();
  INDEXOPS_CHECK_NOT_IMPLEMENTED(geometry.is_nearest() || element_type_of(input.scalar_type()), "interpolate: mode '",
                                 mode, "' expected a uint8, float16, bfloat16, float32 or float64 input, got ",
                                 input.scalar_type());
  const at::ScalarType dtype = result_dtype("interpolate", input, out_dtype);
  const bool is_fixed_point = is_image(input, dtype, filter), is_cpu_image = is_fixed_point && stands_for_cpu(input);
  if (is_cpu_image && needs_kernel(input) && aten_resizes_image(input, output_size, filter))
    return resize_image_with_aten(input, output_size, filter, align_corners, scale_factors, antialias);
  Tensor output = allocate_resized(
      input, output_size, dtype,
      is_cpu_image ? image_is_channels_last(input) : output_is_channels_last(input, filter == Filter::kArea), out);
  if (!needs_kernel(output)) return output;
  is_fixed_point ? resize_image_in_fixed_point(output, input, geometry)
                 : resize_into(output, input, geometry, Direction::kForward);
  return output;
}

Tensor interpolate_backward_into(const Tensor& out, const Tensor& grad_output, SymIntArrayRef input_size,
                                 std::string_view mode, bool align_corners, ScaleFactors scale_factors, bool antialias,
                                 std::optional<at::ScalarType> out_dtype, std::optional<bool> channels_last) {
  const ReportedCall reported("interpolate_backward", grad_output, input_size);
  const ResizeGeometry geometry("interpolate_backward", grad_output, input_size, spatial_size_of(grad_output), mode,
                                align_corners, scale_factors, antialias);
  INDEXOPS_CHECK_NOT_IMPLEMENTED(
      is_real_float(grad_output.scalar_type()) || (geometry.is_nearest() && grad_output.is_complex()),
      "interpolate_backward: expected a float16, bfloat16, float32 or float64 gradient, got ",
      grad_output.scalar_type());
  Tensor grad_input =
      allocate_resized(grad_output, input_size, result_dtype("interpolate_backward", grad_output, out_dtype),
                       channels_last ? *channels_last : gradient_is_channels_last(grad_output, geometry), out);
  if (!needs_kernel(grad_input)) return grad_input;
  if (grad_output.numel() == 0) return grad_input.zero_();
  resize_into(grad_input, grad_output, geometry, Direction::kBackward);
  return grad_input;
}

namespace {

Tensor interpolate(const Tensor& input, SymIntArrayRef output_size, std::string_view mode, bool align_corners,
                   ScaleFactors scale_factors, bool antialias, std::optional<at::ScalarType> out_dtype) {
  return interpolate_into({}, input, output_size, mode, align_corners, scale_factors, antialias, out_dtype);
}

Tensor interpolate_backward(const Tensor& grad_output, SymIntArrayRef input_size, std::string_view mode,
                            bool align_corners, ScaleFactors scale_factors, bool antialias,
                            std::optional<at::ScalarType> out_dtype, std::optional<bool> channels_last) {
  return interpolate_backward_into({}, grad_output, input_size, mode, align_corners, scale_factors, antialias,
                                   out_dtype, channels_last);
}

const auto& resize_op() { return handle<interpolate>("indexops::interpolate"); }
const auto& resize_backward_op() { return handle<interpolate_backward>("indexops::interpolate_backward"); }

Tensor interpolate_autograd(c10::DispatchKeySet keys, const Tensor& input, SymIntArrayRef output_size,
                            std::string_view mode, bool align_corners, ScaleFactors scale_factors, bool antialias,
                            std::optional<at::ScalarType> out_dtype) {
  const auto gradient = [&] {
    const auto channels_last = mode == "area" ? std::make_optional(output_is_channels_last(input, true)) : std::nullopt;
    const std::vector<c10::IValue> constants{
        mode_for_gradients(mode, input), align_corners, scale_factors, antialias, input.scalar_type(), channels_last};
    return autograd::prepare_history("InterpolateBackward", {{input, resize_backward_op(), constants}}, {},
                                     spatial_size_of(input));
  };
  // A tangent has to pick the input's samples, whatever its own layout.
  const std::string exact_mode =
      autograd::tangent_of(input).defined() ? mode_for_gradients(mode, input) : std::string(mode);
  return autograd::run_linear(resize_op(), keys, gradient, input, output_size, std::string_view(exact_mode),
                              align_corners, scale_factors, antialias, out_dtype);
}

Tensor interpolate_backward_autograd(c10::DispatchKeySet keys, const Tensor& grad_output, SymIntArrayRef input_size,
                                     std::string_view mode, bool align_corners, ScaleFactors scale_factors,
                                     bool antialias, std::optional<at::ScalarType> out_dtype,
                                     std::optional<bool> channels_last) {
  const auto gradient = [&] {
    const std::vector<c10::IValue> constants{mode_for_gradients(mode, grad_output), align_corners, scale_factors,
                                             antialias, grad_output.scalar_type()};
    return autograd::prepare_history("InterpolateBackwardBackward", {{grad_output, resize_op(), constants}}, {},
                                     spatial_size_of(grad_output));
  };
  return autograd::run_linear(resize_backward_op(), keys, gradient, grad_output, input_size, mode, align_corners,
                              scale_factors, antialias, out_dtype, channels_last);
}

// PyTorch casts half inputs to float32 first. Reading them directly gives the same result without the copy.
Tensor interpolate_autocast(const Tensor& input, SymIntArrayRef output_size, std::string_view mode, bool align_corners,
                            ScaleFactors scale_factors, bool antialias, std::optional<at::ScalarType> out_dtype) {
  const WithoutAutocast no_autocast;
  const bool is_half = input.scalar_type() == at::kHalf || input.scalar_type() == at::kBFloat16;
  const bool widens = input.is_cpu() ? mode == "area" && input.dim() == 5 : mode != "area" && mode != "inter-area";
  if (is_half && widens && !out_dtype && !resize_keeps_half) out_dtype = at::kFloat;
  return resize_op().call(input, output_size, mode, align_corners, scale_factors, antialias, out_dtype);
}

void register_resize_kernels(torch::Library& m) {
  m.impl("interpolate", TORCH_FN(interpolate));
  m.impl("interpolate_backward", TORCH_FN(interpolate_backward));
}

}  // namespace

Tensor dispatch_interpolate(const Tensor& input, SymIntArrayRef output_size, std::string_view mode, bool align_corners,
                            ScaleFactors scale_factors, bool antialias, std::optional<at::ScalarType> out_dtype) {
  return resize_op().call(input, output_size, mode, align_corners, scale_factors, antialias, out_dtype);
}

Tensor dispatch_interpolate_backward(const Tensor& grad_output, SymIntArrayRef input_size, std::string_view mode,
                                     bool align_corners, ScaleFactors scale_factors, at::ScalarType out_dtype) {
  return resize_backward_op().call(grad_output, input_size, mode, align_corners, scale_factors, false, out_dtype,
                                   std::nullopt);
}

TORCH_LIBRARY_FRAGMENT(indexops, m) {
  define(m,
         "interpolate(Tensor input, SymInt[] output_size, str mode='nearest', bool align_corners=False, "
         "float[]? scale_factors=None, bool antialias=False, ScalarType? out_dtype=None) -> Tensor");
  define(m,
         "interpolate_backward(Tensor grad_output, SymInt[] input_size, str mode='nearest', bool align_corners=False, "
         "float[]? scale_factors=None, bool antialias=False, ScalarType? out_dtype=None, bool? channels_last=None) "
         "-> Tensor");
  m.impl("interpolate", c10::DispatchKey::Autograd, TORCH_FN(interpolate_autograd));
  m.impl("interpolate_backward", c10::DispatchKey::Autograd, TORCH_FN(interpolate_backward_autograd));
  m.impl("interpolate", c10::DispatchKey::AutocastCUDA, TORCH_FN(interpolate_autocast));
  m.impl("interpolate", c10::DispatchKey::AutocastCPU, TORCH_FN(interpolate_autocast));
}

INDEXOPS_REGISTER_KERNELS(register_resize_kernels)

}  // namespace indexops
