// aten has an op per mode and rank, each with its own backward and out= forms, and area mode is its adaptive pooling.
#include <c10/util/accumulate.h>

#include "ops/ops.h"
#include "ops/support/resize_args.h"
#include "switch/switch.h"
#include "torch_private/aten_ops.h"
#include "torch_private/node.h"
#include "torch_private/overrides.h"

namespace indexops {
namespace {

constexpr const char* kUnusualArguments = "the sizes or scales do not match the tensor, or some scales are missing";

struct Mode {
  std::string_view name;
  bool antialias = false;

  bool is_nearest() const { return name.substr(0, 7) == "nearest"; }
};

// The arguments after the sizes: align_corners for the modes that have it, one optional scale per axis, and `out` in
// those forms.
struct Options {
  bool align_corners = false;
  c10::SmallVector<double, 3> scales;
  size_t axes = 0;
  Tensor out;

  template <class... Arguments>
  explicit Options(const Arguments&... arguments) {
    (take(arguments), ...);
  }

  ScaleFactors scale_factors() const { return scales.empty() ? ScaleFactors() : ScaleFactors(scales); }
  // aten also takes sizes of another rank, to refuse them, and scales for only some of the axes.
  bool covers(const Tensor& tensor) const {
    return static_cast<size_t>(tensor.dim()) == axes + 2 && (scales.empty() || scales.size() == axes);
  }

 private:
  void take(bool flag) { align_corners = flag; }
  void take(const Tensor& tensor) { out = tensor; }
  void take(std::optional<double> scale) {
    ++axes;
    if (scale) scales.push_back(*scale);
  }
};

// The result of compute(), in `out` if the call has one.
Tensor deliver(const Tensor& out, const Tensor& source, c10::function_ref<Tensor()> compute) {
  if (!out.defined()) return compute();
  check_out("interpolate", out, source.scalar_type(), source.device());
  if (out.is_alias_of(source)) return decline("out= shares memory with the input");
  const Tensor result = compute();
  if (!result.defined() || result.is_same(out)) return result;
  if (resize_out(out, result.sym_sizes())) out.as_strided_(result.sizes(), result.strides());
  return out.copy_(result);
}

// Of a forward pass whose result would be the same. On longer axes our coordinates are the more exact ones.
bool is_quicker_in_pytorch(Mode mode, const Tensor& input, SymIntArrayRef symbolic_size) {
  constexpr int64_t kMinElements = 1 << 14, kLongSignal = 1 << 11, kFewRows = 16, kTinyPlane = 16, kManyChannels = 8;
  const at::IntArrayRef size = c10::asIntArrayRefUnchecked(symbolic_size);
  if (!input.is_cpu() || !input.is_floating_point() || mode.antialias ||
      (input.numel() < kMinElements && size.back() < kLongSignal) ||
      *std::max_element(size.begin(), size.end()) > kMaxFloatAxisSize ||
      *std::max_element(input.sizes().begin() + 2, input.sizes().end()) > kMaxFloatAxisSize)
    return false;
  const bool is_signal = input.dim() == 3, has_wide_pixels = input.stride(1) == 1 && input.size(1) >= kManyChannels;
  if (mode.is_nearest())
    return is_signal ? input.size(0) * input.size(1) <= kFewRows
                     : has_wide_pixels && c10::multiply_integers(size) <= kTinyPlane;
  // We load whole rows, of which a strong shrink uses little. In other dtypes and ranks, PyTorch rounds otherwise.
  return mode.name == "linear" && input.scalar_type() == at::kFloat && input.size(-1) > 2 * size.back();
}

Tensor forward(Mode mode, const Tensor& input, SymIntArrayRef size, const Options& options) {
  if (!options.covers(input) || size.size() != options.axes) return decline(kUnusualArguments);
  // PyTorch's kernel has the same bits and is quicker, but misreads a lanczos result that is one pixel wide.
  const bool is_cpu_image = input.is_cpu() && input.scalar_type() == at::kByte;
  if (is_cpu_image && (mode.name == "inter-area" || (mode.name == "lanczos" && size[1] != 1)))
    return decline("PyTorch's kernel for this mode of uint8 is quicker");
  if (is_quicker_in_pytorch(mode, input, size)) return decline("PyTorch is quicker on this shape");
  return deliver(options.out, input, [&] {
    return interpolate_into(options.out, input, size, mode.name, options.align_corners, options.scale_factors(),
                            mode.antialias, {});
  });
}

Tensor backward(Mode mode, const Tensor& grad, SymIntArrayRef output_size, SymIntArrayRef input_shape,
                const Options& options) {
  if (!options.covers(grad) || input_shape.size() != options.axes + 2 ||
      grad.sym_sizes().slice(0, 2) != input_shape.slice(0, 2) || grad.sym_sizes().slice(2) != output_size) {
    return decline(kUnusualArguments);
  }
  // Like PyTorch, assume a channels-last input. forward_with_own_node() takes the calls where that is wrong.
  const std::string name = with_variant(mode.name, mode.is_nearest() ? Variant::kChannelsLast : Variant::kDefault);
  return deliver(options.out, grad, [&] {
    return interpolate_backward_into(options.out, grad, input_shape.slice(2), name, options.align_corners,
                                     options.scale_factors(), mode.antialias, {}, {});
  });
}

// On the CPU the samples of nearest can depend on the input's layout, which PyTorch's node does not record.
Tensor forward_with_own_node(Mode mode, const Tensor& input, SymIntArrayRef size, const Options& options) {
  if (!autograd::needs_grad(input) || is_observed(input) || !options.covers(input) ||
      !nearest_depends_on_layout(input, size, mode.name, options.scale_factors())) {
    return {};
  }
  return dispatch_interpolate(input, size, mode.name, false, options.scale_factors(), false, {});
}

// Autocast would copy a half input to float32 first. Our op reads it directly, and brings its own autograd.
[[maybe_unused]] Tensor forward_under_autocast(Mode mode, const Tensor& input, SymIntArrayRef size,
                                               const Options& options) {
  const bool is_half = input.scalar_type() == at::kHalf || input.scalar_type() == at::kBFloat16;
  if (!is_half || is_observed(input) || !options.covers(input)) return {};
  return dispatch_interpolate(input, size, mode.name, options.align_corners, options.scale_factors(), mode.antialias,
                              at::kFloat);
}

// Gives one of the functions above the signature of an aten op.
template <auto Function>
auto as_forward(Mode mode) {
  return [mode](const Tensor& input, SymIntArrayRef size, const auto&... rest) {
    return Function(mode, input, size, Options(rest...));
  };
}

template <class Forward, class ForwardOut, class Backward, class BackwardOut>
void override_mode(Overrides& overrides, Mode mode) {
  const auto as_backward = [mode](const Tensor& grad, SymIntArrayRef output_size, SymIntArrayRef input_shape,
                                  const auto&... rest) {
    return backward(mode, grad, output_size, input_shape, Options(rest...));
  };
  overrides.add<Forward>(as_forward<forward>(mode));
  overrides.add<ForwardOut>(as_forward<forward>(mode));
  overrides.add<Backward>(as_backward);
  overrides.add<BackwardOut>(as_backward);
#ifdef INDEXOPS_WITH_CUDA
  overrides.add_at_cuda_autocast<Forward>([mode](const Tensor& input, SymIntArrayRef size, const auto&... rest) {
    if (!resize_keeps_half) return forward_under_autocast(mode, input, size, Options(rest...));
    const WithoutAutocast no_autocast;
    return Forward::call(input, size, rest...);
  });
#endif
}

// Pooling also takes a single image, without a batch axis. Its out= forms restride whatever they are given, so we take
// only an `out` that is empty or needs no change.
Tensor pool_images(int axes, const Tensor& source, const Tensor& out, bool channels_last,
                   c10::function_ref<Tensor(const Tensor& images, const Tensor& out)> compute) {
  if (!source.is_floating_point() || source.numel() == 0 || (source.dim() != axes + 1 && source.dim() != axes + 2))
    return decline("the input is empty, or not floating-point images");
  const auto format = channels_last ? at::MemoryFormat::ChannelsLast : at::MemoryFormat::Contiguous;
  if (out.defined() && out.numel() > 0 && !out.is_contiguous(format))
    return decline("out= has another layout than the result");
  return deliver(out, source, [&] {
    if (source.dim() == axes + 2) return compute(source, out);
    return compute(source.unsqueeze(0), {}).contiguous().squeeze_(0);
  });
}

bool pools_channels_last(int axes, const Tensor& input) {
  return axes == 2 && input.suggest_memory_format() == at::MemoryFormat::ChannelsLast;
}

template <int Axes>
constexpr auto kPool = [](const Tensor& input, SymIntArrayRef size, const auto&... out) {
  return pool_images(Axes, input, Options(out...).out, pools_channels_last(Axes, input),
                     [&](const Tensor& images, const Tensor& result) {
                       return interpolate_into(result, images, size, "area", false, {}, false, {});
                     });
};

template <int Axes>
constexpr auto kPoolBackward = [](const Tensor& grad, const Tensor& input, const auto&... out) {
  const int64_t leading = input.dim() - Axes;
  if (leading < 1 || grad.dim() != input.dim() || grad.sizes().slice(0, leading) != input.sizes().slice(0, leading) ||
      grad.scalar_type() != input.scalar_type() || grad.device() != input.device()) {
    return decline(kUnusualArguments);
  }
  const bool channels_last = pools_channels_last(Axes, input);
  return pool_images(Axes, grad, Options(out...).out, channels_last, [&](const Tensor& images, const Tensor& result) {
    return interpolate_backward_into(result, images, input.sym_sizes().slice(leading), "area", false, {}, false, {},
                                     channels_last);
  });
};

}  // namespace

#define ALL_FORMS(op) aten::op, aten::op##_out, aten::op##_backward, aten::op##_backward_grad_input

void override_resizing(Overrides& overrides) {
  const Mode nearest{"nearest"}, nearest_exact{"nearest-exact"};
  override_mode<ALL_FORMS(upsample_nearest1d)>(overrides, nearest);
  override_mode<ALL_FORMS(upsample_nearest2d)>(overrides, nearest);
  override_mode<ALL_FORMS(upsample_nearest3d)>(overrides, nearest);
  override_mode<ALL_FORMS(_upsample_nearest_exact1d)>(overrides, nearest_exact);
  override_mode<ALL_FORMS(_upsample_nearest_exact2d)>(overrides, nearest_exact);
  override_mode<ALL_FORMS(_upsample_nearest_exact3d)>(overrides, nearest_exact);
  override_mode<ALL_FORMS(upsample_linear1d)>(overrides, {"linear"});
  override_mode<ALL_FORMS(upsample_bilinear2d)>(overrides, {"bilinear"});
  override_mode<ALL_FORMS(upsample_trilinear3d)>(overrides, {"trilinear"});
  override_mode<ALL_FORMS(upsample_bicubic2d)>(overrides, {"bicubic"});
  override_mode<ALL_FORMS(_upsample_bilinear2d_aa)>(overrides, {"bilinear", /*antialias=*/true});
  override_mode<ALL_FORMS(_upsample_bicubic2d_aa)>(overrides, {"bicubic", /*antialias=*/true});
#ifdef INDEXOPS_ATEN_HAS_LANCZOS
  override_mode<ALL_FORMS(_upsample_lanczos2d_aa)>(overrides, {"lanczos", /*antialias=*/true});
#endif
#ifdef INDEXOPS_ATEN_HAS_INTER_AREA  // which has no backward
  overrides.add<aten::_upsample_inter_area2d>(as_forward<forward>({"inter-area"}));
  overrides.add<aten::_upsample_inter_area2d_out>(as_forward<forward>({"inter-area"}));
#endif

  overrides.add_at_cpu_autograd<aten::upsample_nearest2d>(as_forward<forward_with_own_node>(nearest));
  overrides.add_at_cpu_autograd<aten::upsample_nearest3d>(as_forward<forward_with_own_node>(nearest));
  overrides.add_at_cpu_autograd<aten::_upsample_nearest_exact2d>(as_forward<forward_with_own_node>(nearest_exact));
  overrides.add_at_cpu_autograd<aten::_upsample_nearest_exact3d>(as_forward<forward_with_own_node>(nearest_exact));

  overrides.add<aten::_adaptive_avg_pool2d>(kPool<2>);
  overrides.add<aten::_adaptive_avg_pool3d>(kPool<3>);
  overrides.add<aten::adaptive_avg_pool2d_out>(kPool<2>);
  overrides.add<aten::adaptive_avg_pool3d_out>(kPool<3>);
  overrides.add<aten::_adaptive_avg_pool2d_backward>(kPoolBackward<2>);
  overrides.add<aten::_adaptive_avg_pool3d_backward>(kPoolBackward<3>);
  overrides.add<aten::adaptive_avg_pool3d_backward_grad_input>(kPoolBackward<3>);
}

}  // namespace indexops
