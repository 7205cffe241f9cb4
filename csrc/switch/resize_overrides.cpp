// aten has an op per mode and rank, each with its own backward, and area mode is its adaptive pooling.
#include <ATen/core/Tensor.h>
#include <ATen/ops/_adaptive_avg_pool2d_backward_ops.h>
#include <ATen/ops/_adaptive_avg_pool2d_ops.h>
#include <ATen/ops/_adaptive_avg_pool3d_backward_ops.h>
#include <ATen/ops/_adaptive_avg_pool3d_ops.h>
#include <ATen/ops/_upsample_bicubic2d_aa_backward_ops.h>
#include <ATen/ops/_upsample_bicubic2d_aa_ops.h>
#include <ATen/ops/_upsample_bilinear2d_aa_backward_ops.h>
#include <ATen/ops/_upsample_bilinear2d_aa_ops.h>
#include <ATen/ops/_upsample_nearest_exact1d_backward_ops.h>
#include <ATen/ops/_upsample_nearest_exact1d_ops.h>
#include <ATen/ops/_upsample_nearest_exact2d_backward_ops.h>
#include <ATen/ops/_upsample_nearest_exact2d_ops.h>
#include <ATen/ops/_upsample_nearest_exact3d_backward_ops.h>
#include <ATen/ops/_upsample_nearest_exact3d_ops.h>
#include <ATen/ops/upsample_bicubic2d_backward_ops.h>
#include <ATen/ops/upsample_bicubic2d_ops.h>
#include <ATen/ops/upsample_bilinear2d_backward_ops.h>
#include <ATen/ops/upsample_bilinear2d_ops.h>
#include <ATen/ops/upsample_linear1d_backward_ops.h>
#include <ATen/ops/upsample_linear1d_ops.h>
#include <ATen/ops/upsample_nearest1d_backward_ops.h>
#include <ATen/ops/upsample_nearest1d_ops.h>
#include <ATen/ops/upsample_nearest2d_backward_ops.h>
#include <ATen/ops/upsample_nearest2d_ops.h>
#include <ATen/ops/upsample_nearest3d_backward_ops.h>
#include <ATen/ops/upsample_nearest3d_ops.h>
#include <ATen/ops/upsample_trilinear3d_backward_ops.h>
#include <ATen/ops/upsample_trilinear3d_ops.h>

#include "ops/interpolate.h"
#include "torch_private/node.h"
#include "torch_private/overrides.h"

namespace indexops {
namespace {

// The arguments after the sizes: align_corners for the modes that have it, then one optional scale per axis.
struct Coordinates {
  bool align_corners = false;
  c10::SmallVector<double, 3> scales;
  size_t axes = 0;

  template <class... Arguments>
  explicit Coordinates(Arguments... arguments) {
    (take(arguments), ...);
  }

  ScaleFactors scale_factors() const { return scales.empty() ? ScaleFactors() : ScaleFactors(scales); }
  // aten also takes sizes of another rank, to refuse them, and scales for only some of the axes.
  bool covers(const Tensor& tensor) const {
    return static_cast<size_t>(tensor.dim()) == axes + 2 && (scales.empty() || scales.size() == axes);
  }

 private:
  void take(bool flag) { align_corners = flag; }
  void take(std::optional<double> scale) {
    ++axes;
    if (scale) scales.push_back(*scale);
  }
};

template <class Forward, class Backward>
void override_mode(Overrides& overrides, const char* mode, bool antialias = false) {
  overrides.add<Forward>([=](const Tensor& input, SymIntArrayRef size, auto... rest) {
    const Coordinates coordinates(rest...);
    if (!coordinates.covers(input)) return Tensor();

    return interpolate(input, size, mode, coordinates.align_corners, coordinates.scale_factors(), antialias,
                       {});
  });

  overrides.add<Backward>([=](const Tensor& grad, SymIntArrayRef output_size, SymIntArrayRef input_shape,
                              auto... rest) {
    const Coordinates coordinates(rest...);
    if (!coordinates.covers(grad) || input_shape.size() != coordinates.axes + 2 ||
        grad.sym_sizes().slice(0, 2) != input_shape.slice(0, 2) || grad.sym_sizes().slice(2) != output_size) {
      return Tensor();
    }

    return interpolate_backward(grad, input_shape.slice(2), mode, coordinates.align_corners,
                                coordinates.scale_factors(), antialias, {}, {});
  });

#ifdef INDEXOPS_WITH_CUDA
  // Autocast would copy a half input to float32 first. Our op reads it directly, and brings its own autograd.
  overrides.add_for<Forward, c10::DispatchKey::AutocastCUDA>(
      [=](const Tensor& input, SymIntArrayRef size, auto... rest) {
        const Coordinates coordinates(rest...);
        const bool is_half = input.scalar_type() == at::kHalf || input.scalar_type() == at::kBFloat16;
        const c10::DispatchKeySet keys = input.key_set() | c10::impl::tls_local_dispatch_key_set().included_;
        const bool is_observed =
            keys.has_any(c10::DispatchKeySet({c10::DispatchKey::Python, c10::DispatchKey::Tracer}));
        if (!is_half || is_observed || !coordinates.covers(input)) return Tensor();

        return handle<interpolate>("indexops::interpolate")
            .call(input, size, mode, coordinates.align_corners, coordinates.scale_factors(), antialias,
                  at::kFloat);
      });
#endif
}

// Pooling also takes a single image, without a batch axis.
template <int Axes, class Call>
Tensor with_batch_axis(const Tensor& tensor, Call call) {
  if (!tensor.is_floating_point() || tensor.numel() == 0 ||
      (tensor.dim() != Axes + 1 && tensor.dim() != Axes + 2))
    return {};

  if (tensor.dim() == Axes + 2) return call(tensor);
  return call(tensor.unsqueeze(0)).contiguous().squeeze_(0);
}

template <int Axes, class Forward, class Backward>
void override_pooling(Overrides& overrides) {
  overrides.add<Forward>([](const Tensor& input, SymIntArrayRef size) {
    return with_batch_axis<Axes>(
        input, [&](const Tensor& images) { return interpolate(images, size, "area", false, {}, false, {}); });
  });
  overrides.add<Backward>([](const Tensor& grad, const Tensor& input) {
    const int64_t leading = input.dim() - Axes;
    if (leading < 1 || grad.dim() != input.dim() ||
        grad.sizes().slice(0, leading) != input.sizes().slice(0, leading) ||
        grad.scalar_type() != input.scalar_type() || grad.device() != input.device()) {
      return Tensor();
    }
    const bool channels_last = Axes == 2 && input.suggest_memory_format() == at::MemoryFormat::ChannelsLast;
    return with_batch_axis<Axes>(grad, [&](const Tensor& images) {
      return interpolate_backward(images, input.sym_sizes().slice(leading), "area", false, {}, false, {},
                                  channels_last);
    });
  });
}

}  // namespace

void override_resizing(Overrides& overrides) {
  using namespace at::_ops;
  override_mode<upsample_nearest1d, upsample_nearest1d_backward>(overrides, "nearest");
  override_mode<upsample_nearest2d, upsample_nearest2d_backward>(overrides, "nearest");
  override_mode<upsample_nearest3d, upsample_nearest3d_backward>(overrides, "nearest");
  override_mode<_upsample_nearest_exact1d, _upsample_nearest_exact1d_backward>(overrides, "nearest-exact");
  override_mode<_upsample_nearest_exact2d, _upsample_nearest_exact2d_backward>(overrides, "nearest-exact");
  override_mode<_upsample_nearest_exact3d, _upsample_nearest_exact3d_backward>(overrides, "nearest-exact");
  override_mode<upsample_linear1d, upsample_linear1d_backward>(overrides, "linear");
  override_mode<upsample_bilinear2d, upsample_bilinear2d_backward>(overrides, "bilinear");
  override_mode<upsample_trilinear3d, upsample_trilinear3d_backward>(overrides, "trilinear");
  override_mode<upsample_bicubic2d, upsample_bicubic2d_backward>(overrides, "bicubic");
  override_mode<_upsample_bilinear2d_aa, _upsample_bilinear2d_aa_backward>(overrides, "bilinear",
                                                                           /*antialias=*/true);
  override_mode<_upsample_bicubic2d_aa, _upsample_bicubic2d_aa_backward>(overrides, "bicubic",
                                                                         /*antialias=*/true);
  override_pooling<2, _adaptive_avg_pool2d, _adaptive_avg_pool2d_backward>(overrides);
  override_pooling<3, _adaptive_avg_pool3d, _adaptive_avg_pool3d_backward>(overrides);
}

}  // namespace indexops
