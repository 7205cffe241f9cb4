// Checks the arguments that all resizing ops share, and turns them into one rule per axis.
#pragma once

#include "kernels/resize/resize.h"
#include "ops/support/device.h"

namespace indexops {

using ScaleFactors = std::optional<at::ArrayRef<double>>;

// On longer axes, PyTorch's float32 coordinates are off by a good part of a sample.
constexpr int64_t kMaxFloatAxisSize = 1 << 16;

struct ResizeMode {
  std::string_view name;
  resize::Filter filter;
  size_t rank;  // 0 for any
};

constexpr ResizeMode kResizeModes[] = {
    {"nearest", resize::Filter::kNearest, 0},  {"nearest-exact", resize::Filter::kNearestExact, 0},
    {"area", resize::Filter::kArea, 0},        {"inter-area", resize::Filter::kOverlap, 0},
    {"linear", resize::Filter::kLinear, 1},    {"bilinear", resize::Filter::kLinear, 2},
    {"trilinear", resize::Filter::kLinear, 3}, {"cubic", resize::Filter::kCubic, 1},
    {"bicubic", resize::Filter::kCubic, 2},    {"tricubic", resize::Filter::kCubic, 3},
    {"lanczos", resize::Filter::kLanczos, 0},
};

// Which of PyTorch's implementations a call follows, where they disagree. By default the device and the tensor decide.
// A gradient cannot see the forward call's tensor, so there a suffix of the mode's name does.
enum class Variant {
  kDefault,
  kChannelsLast,  // on the CPU, nearest chooses its kernel by the layout
  kPlanar,
  kDecomposed,  // the Python code that deterministic mode runs on CUDA
};

// Whether PyTorch's CPU kernels would pick other samples from this input if it were channels-last.
bool nearest_depends_on_layout(const Tensor& input, SymIntArrayRef output_size, std::string_view mode,
                               ScaleFactors scale_factors);

// `mode`, with the suffix that the gradients of a resize of `input` need, if any.
std::string mode_for_gradients(std::string_view mode, const Tensor& input);
std::string with_variant(std::string_view mode, Variant variant);

using AxisRules = std::array<resize::AxisRule, resize::kAxes>;

class ResizeGeometry {
 public:
  // Sizes are spatial and describe the forward map. `op` names the caller in errors.
  ResizeGeometry(const char* op, const Tensor& tensor, SymIntArrayRef input_size, SymIntArrayRef output_size,
                 std::string_view mode, bool align_corners, ScaleFactors scale_factors, bool antialias);

  resize::Filter filter() const { return filter_; }
  Variant variant() const { return variant_; }
  bool is_nearest() const { return filter_ == resize::Filter::kNearest || filter_ == resize::Filter::kNearestExact; }

  // The rules that eager PyTorch follows for inputs of this dtype, its shortcuts included.
  AxisRules rules(at::ScalarType dtype) const;

 private:
  bool takes_generic_nearest_kernel() const;
  resize::Filter filter_for_these_sizes() const;
  bool copies_axis(size_t axis) const;
  resize::Rounding rounding(size_t axis, bool is_double) const;

  const Tensor& tensor_;

  SymIntArrayRef input_size_, output_size_;
  resize::Filter filter_;
  Variant variant_ = Variant::kDefault;
  bool align_corners_, antialias_;
  ScaleFactors scale_factors_;
};

// As suggest_memory_format() sees it.
bool looks_channels_last(const Tensor& tensor);

inline bool is_real_float(at::ScalarType dtype) { return dtype != at::kByte && element_type_of(dtype); }

inline SymIntArrayRef spatial_size_of(const Tensor& tensor) {
  return tensor.sym_sizes().slice(std::min<int64_t>(2, tensor.dim()));
}

// A tensor of 3 to 5 axes as [batch, channels, depth, height, width].
resize::Operand resize_operand(const Tensor& tensor, void* data);

enum class Direction { kForward, kBackward };

resize::Problem describe_resize(const Tensor& source, const Tensor& target, const AxisRules& rules, Direction direction,
                                bool copies_samples);

}  // namespace indexops
