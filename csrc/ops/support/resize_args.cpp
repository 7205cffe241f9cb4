#include "ops/support/resize_args.h"

namespace indexops {
namespace {

using resize::AxisRule;
using resize::Filter;
using resize::Rounding;

constexpr std::pair<Variant, std::string_view> kSuffixes[] = {
    {Variant::kChannelsLast, ":channels-last"}, {Variant::kPlanar, ":planar"}, {Variant::kDecomposed, ":decomposed"}};

// PyTorch's channels-last CPU kernel takes pixels of this many channels, and images up to this height + width.
constexpr int64_t kMinChannelsLastChannels = 4, kMaxSmallImageSides = 128;

// Leaves room for tile arithmetic in 32 bits.
constexpr int64_t kMaxAxisSize = (int64_t{1} << 31) - (1 << 20);

std::string mode_names() {
  std::string names;
  for (const ResizeMode& mode : kResizeModes) names.append(names.empty() ? "" : ", ").append(mode.name);
  return names;
}

Filter filter_of(const char* op, std::string_view name, size_t rank) {
  const ResizeMode* mode = std::find_if(std::begin(kResizeModes), std::end(kResizeModes),
                                        [&](const ResizeMode& m) { return m.name == name; });
  INDEXOPS_CHECK_NOT_IMPLEMENTED(mode != std::end(kResizeModes), op, ": expected one of the modes ", mode_names(),
                                 ", got '", name, "'");
  INDEXOPS_CHECK_NOT_IMPLEMENTED(mode->rank == 0 || mode->rank == rank, op, ": mode '", name, "' needs a ",
                                 mode->rank + 2, "-D input, got ", rank + 2, "-D");
  return mode->filter;
}

bool at_least(const SymInt& size, int64_t minimum) { return size.sym_ge(minimum).expect_true(__FILE__, __LINE__); }

bool is_small_image(SymIntArrayRef size) { return size.size() == 2 && size[0] + size[1] <= kMaxSmallImageSides; }

bool is_dense_channels_last(const Tensor& tensor) {
  return tensor.dim() >= 4 &&
         tensor.is_contiguous(tensor.dim() == 4 ? at::MemoryFormat::ChannelsLast : at::MemoryFormat::ChannelsLast3d);
}

}  // namespace

std::string with_variant(std::string_view mode, Variant variant) {
  std::string name(mode);
  for (const auto& [known, suffix] : kSuffixes) {
    if (known == variant) name += suffix;
  }
  return name;
}

std::string mode_for_gradients(std::string_view mode, const Tensor& input) {
  if (!stands_for_cpu(input) || input.dim() < 4 || (mode != "nearest" && mode != "nearest-exact"))
    return std::string(mode);
  return with_variant(mode, is_dense_channels_last(input) ? Variant::kChannelsLast : Variant::kPlanar);
}

ResizeGeometry::ResizeGeometry(const char* op, const Tensor& tensor, SymIntArrayRef input_size,
                               SymIntArrayRef output_size, std::string_view mode, bool align_corners,
                               ScaleFactors scale_factors, bool antialias)
    : tensor_(tensor),
      input_size_(input_size),
      output_size_(output_size),
      align_corners_(align_corners),
      antialias_(antialias),
      scale_factors_(scale_factors) {
  INDEXOPS_CHECK_NOT_IMPLEMENTED(tensor.dim() >= 3 && tensor.dim() <= 5, op, ": expected a 3-D, 4-D or 5-D input, got ",
                                 tensor.dim(), "-D");
  const size_t rank = tensor.dim() - 2;
  INDEXOPS_CHECK_VALUE(input_size.size() == rank && output_size.size() == rank, op, ": expected ", rank,
                       " spatial sizes, got ", input_size.size() == rank ? output_size : input_size);
  const size_t suffix_start = std::min(mode.find(':'), mode.size());
  for (const auto& [variant, suffix] : kSuffixes) {
    if (mode.substr(suffix_start) == suffix) variant_ = variant;
  }
  filter_ = filter_of(op, variant_ == Variant::kDefault ? mode : mode.substr(0, suffix_start), rank);
  const bool has_kernel = resize::is_curve(filter_), is_area = filter_ == Filter::kArea;
  INDEXOPS_CHECK_VALUE(has_kernel || !(align_corners || antialias), op, ": ", antialias ? "antialias" : "align_corners",
                       " needs a linear, cubic or lanczos mode, got '", mode, "'");
  INDEXOPS_CHECK_VALUE(filter_ != Filter::kLanczos || (antialias && !align_corners), op,
                       ": mode 'lanczos' needs antialias=True and align_corners=False, got antialias=",
                       antialias ? "True" : "False", " and align_corners=", align_corners ? "True" : "False");
  INDEXOPS_CHECK_VALUE(!scale_factors || scale_factors->size() == rank, op, ": expected ", rank, " scale factors, got ",
                       *scale_factors);
  INDEXOPS_CHECK((is_area && rank < 3) || at_least(tensor.sym_size(1), 1), op,
                 ": expected at least one channel, got shape ", tensor.sym_sizes());
  for (size_t axis = 0; axis < rank; ++axis) {
    INDEXOPS_CHECK(at_least(input_size[axis], 1) && at_least(output_size[axis], is_area ? 0 : 1), op,
                   ": expected spatial sizes greater than 0, got input ", input_size, " and output ", output_size);
    const auto inputs = input_size[axis].maybe_as_int(), outputs = output_size[axis].maybe_as_int();
    INDEXOPS_CHECK(std::max(inputs.value_or(0), outputs.value_or(0)) <= kMaxAxisSize, op,
                   ": expected spatial sizes up to ", kMaxAxisSize, ", got input ", input_size, " and output ",
                   output_size);
    if (!scale_factors) continue;
    const double scale = (*scale_factors)[axis];
    INDEXOPS_CHECK(scale > 0 && std::isfinite(scale), op, ": expected positive, finite scale factors, got ",
                   *scale_factors);
    // The kernels size their tiles on this.
    INDEXOPS_CHECK(!inputs || !outputs || std::trunc(*inputs * scale) == *outputs, op, ": scale factors ",
                   *scale_factors, " do not turn size ", input_size, " into ", output_size);
  }
}

bool ResizeGeometry::takes_generic_nearest_kernel() const {
  if (!tensor_.is_cpu() || !is_nearest()) return false;
  if (input_size_.size() == 1) return true;
  if (is_small_image(output_size_)) return false;
  const bool is_channels_last =
      variant_ == Variant::kDefault ? is_dense_channels_last(tensor_) : variant_ == Variant::kChannelsLast;
  return !is_channels_last || tensor_.size(1) < kMinChannelsLastChannels;
}

// These matter when a scale such as 1.05 leaves an axis at its size; test_scale_jitter_follows_the_device pins them.
bool ResizeGeometry::copies_axis(size_t axis) const {
  if (input_size_[axis] != output_size_[axis]) return false;
  const bool unit_step = !scale_factors_ || (*scale_factors_)[axis] == 1 || filter_ == Filter::kArea;
  if (unit_step || align_corners_) return true;
  if (variant_ == Variant::kDecomposed) return false;
  if (filter_ == Filter::kOverlap) return input_size_ == output_size_;
  if (!tensor_.is_cpu()) return is_nearest() ? input_size_.size() == 2 : !antialias_ && input_size_ == output_size_;
  if (filter_ == Filter::kNearest) return !takes_generic_nearest_kernel();
  return antialias_ || filter_ == Filter::kLinear;
}

Rounding ResizeGeometry::rounding(size_t axis, bool is_double) const {
  if (input_size_[axis].max(output_size_[axis]) > kMaxFloatAxisSize || filter_ == Filter::kOverlap)
    return Rounding::kDouble;
  if (takes_generic_nearest_kernel()) return is_double ? Rounding::kGenericDouble : Rounding::kGenericFloat;
  if (is_double && !is_nearest()) return Rounding::kDouble;
  return variant_ == Variant::kDecomposed || (antialias_ && tensor_.is_cpu()) ? Rounding::kUnfused : Rounding::kFused;
}

Filter ResizeGeometry::filter_for_these_sizes() const {
  for (size_t axis = 0; filter_ == Filter::kOverlap && axis < input_size_.size(); ++axis) {
    if (scale_factors_ ? (*scale_factors_)[axis] > 1 : output_size_[axis] > input_size_[axis])
      return Filter::kOverlapGrowing;
  }
  return filter_;
}

AxisRules ResizeGeometry::rules(at::ScalarType dtype) const {
  AxisRules rules;
  rules.fill(AxisRule::identity(1));
  const bool has_doubling_shortcut = tensor_.is_cpu() && filter_ == Filter::kNearest && !takes_generic_nearest_kernel();
  for (size_t axis = 0; axis < input_size_.size(); ++axis) {
    const int inputs = input_size_[axis].expect_int(), outputs = output_size_[axis].expect_int();
    double scale = scale_factors_ && filter_ != Filter::kArea ? (*scale_factors_)[axis] : 0;
    if (has_doubling_shortcut && outputs == 2 * int64_t{inputs}) scale = 2;
    rules[resize::kAxes - input_size_.size() + axis] =
        copies_axis(axis) ? AxisRule::identity(inputs)
                          : AxisRule::make(filter_for_these_sizes(), antialias_, align_corners_,
                                           rounding(axis, dtype == at::kDouble), inputs, outputs, scale);
  }
  return rules;
}

bool nearest_depends_on_layout(const Tensor& input, SymIntArrayRef output_size, std::string_view mode,
                               ScaleFactors scale_factors) {
  if (is_small_image(output_size) || input.sym_size(1) < kMinChannelsLastChannels) return false;
  const auto rules = [&](std::string_view name) {
    return ResizeGeometry("interpolate", input, spatial_size_of(input), output_size, name, false, scale_factors, false)
        .rules(input.scalar_type());
  };
  const AxisRules own = rules(mode), other = rules(with_variant(mode, Variant::kChannelsLast));
  for (int axis = 0; axis < resize::kAxes; ++axis) {
    for (int output = 0; output < own[axis].output_size; ++output) {
      if (own[axis].nearest(output) != other[axis].nearest(output)) return true;
    }
  }
  return false;
}

bool looks_channels_last(const Tensor& tensor) {
  // PyTorch's test asks whether the batch is empty, which a size that depends on data cannot answer.
  const bool has_symbolic_batch = tensor.dim() > 3 && !tensor.sym_size(0).maybe_as_int();
  if (!has_symbolic_batch) return tensor.suggest_memory_format() != at::MemoryFormat::Contiguous;
  c10::SymDimVector sizes(tensor.sym_sizes());
  sizes[0] = 1;
  return c10::is_channels_last_strides_2d<SymInt>(sizes, tensor.sym_strides()) ||
         c10::is_channels_last_strides_3d<SymInt>(sizes, tensor.sym_strides());
}

resize::Operand resize_operand(const Tensor& tensor, void* data) {
  const auto sizes = tensor.sizes(), strides = tensor.strides();
  // The stride of an axis of size 1 is arbitrary, and must not cost the kernels their alignment.
  const auto stride = [&](size_t axis) { return sizes[axis] > 1 ? strides[axis] : 0; };
  resize::Operand operand{data, element_type_of(tensor.scalar_type()).value_or(ElementType::kUInt8),
                          static_cast<int>(tensor.element_size()), stride(0), stride(1)};
  for (size_t axis = 2; axis < sizes.size(); ++axis)
    operand.strides[resize::kAxes + axis - sizes.size()] = stride(axis);
  if (sizes.back() == 1) operand.strides[resize::kWidth] = operand.channel_stride == 1 ? sizes[1] : 1;
  return operand;
}

resize::Problem describe_resize(const Tensor& source, const Tensor& target, const AxisRules& rules, Direction direction,
                                bool copies_samples) {
  resize::Problem problem{resize_operand(source, const_cast<void*>(source.const_data_ptr())),
                          resize_operand(target, target.mutable_data_ptr()), source.size(0), source.size(1)};
  for (int axis = 0; axis < resize::kAxes; ++axis)
    problem.axes[axis] = {rules[axis], direction == Direction::kBackward};
  problem.copies_samples = copies_samples;
  return problem;
}

}  // namespace indexops
