#include "ops/support/score_args.h"

namespace indexops {

// A label is saved as a float, and rows are counted in 32 bits.
constexpr int64_t kMaxClasses = 1 << 23;
constexpr int64_t kMaxRows = 1 << 30;

ResizeGeometry check_scores(const char* op, const Tensor& input, SymIntArrayRef size, std::string_view mode,
                            bool align_corners, ScaleFactors scale_factors) {
  const ResizeGeometry geometry(op, input, spatial_size_of(input), size, mode, align_corners, scale_factors, false);
  INDEXOPS_CHECK_NOT_IMPLEMENTED(geometry.filter() == resize::Filter::kLinear, op,
                                 ": expected mode linear, bilinear or trilinear, got '", mode, "'");
  INDEXOPS_CHECK_NOT_IMPLEMENTED(is_real_float(input.scalar_type()), op,
                                 ": expected a float16, bfloat16, float32 or float64 input, got ", input.scalar_type());
  INDEXOPS_CHECK(input.sym_size(1).maybe_as_int().value_or(0) <= kMaxClasses, op, ": expected at most ", kMaxClasses,
                 " classes, got ", input.sym_size(1));
  const auto known = [](const SymInt& extent) { return extent.maybe_as_int().value_or(0); };
  double rows = known(input.sym_size(0));  // an integer product could wrap around
  for (size_t axis = 0; axis + 1 < size.size(); ++axis)
    rows *= std::max(known(size[axis]), known(input.sym_size(axis + 2)));
  INDEXOPS_CHECK(rows <= kMaxRows, op, ": expected at most ", kMaxRows, " rows in the whole batch, got ", rows);
  return geometry;
}

resize_reduce::Scores describe_scores(const Tensor& input, const ResizeGeometry& geometry) {
  resize_reduce::Scores scores{resize_operand(input, const_cast<void*>(input.const_data_ptr())), input.size(0),
                               static_cast<int>(input.size(1))};
  const auto rules = geometry.rules(input.scalar_type());
  for (int axis = 0; axis < resize::kAxes; ++axis) scores.axes[axis] = {rules[axis], false};
  return scores;
}

}  // namespace indexops
