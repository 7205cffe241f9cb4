// Chooses the CUDA kernel for a resize. The tile kernel blends anything, after a pass for each axis that is
// too long for it, and the pick kernel picks anything. The others take the shapes on which they are quicker.
//
// Kernels sum in different orders. So a view takes the kernel that its clone would, and is copied if that
// kernel cannot read it. Only strides too large for the tile kernel change the order, by adding a pass.
#include "kernels/copy/copy.h"
#include "kernels/resize/cuda/long_axis/long_axis.cuh"
#include "kernels/resize/cuda/short_window/short_window_plan.h"
#include "kernels/resize/cuda/signal/signal.cuh"
#include "kernels/resize/cuda/tile/tile.cuh"
#include "kernels/resize/cuda/wide_channels/wide_channels.cuh"
#include "kernels/resize/taps/device_cache.cuh"

namespace indexops::resize {
namespace {

constexpr int kMaxLineTaps = 320;  // depth taps times height taps

bool has_short_table(const AxisMap& map) {
  return !is_long(map) && int64_t{map.max_taps()} * map.target_size() <= INT32_MAX;
}

bool fits_tiles(const Problem& problem, int axis) {
  const AxisMap& map = problem.axes[axis];
  const int64_t taps = map.max_taps(), stride = problem.source.strides[axis];
  if (!has_short_table(map)) return false;
  if (axis == kWidth) return stride <= kMaxPixelStride;
  if (axis == kDepth && taps > 1 && taps * problem.axes[kHeight].max_taps() > kMaxLineTaps) return false;
  return (taps - 1) * stride <= kMaxRowOffset;
}

// Gives `array` the strides of a dense array of the source's shape, but with the target's size along
// `resampled_axis`. Returns its bytes.
int64_t lay_out_densely(Operand& array, const Problem& problem, bool channels_inside,
                        int resampled_axis = kAxes) {
  int64_t elements = channels_inside ? problem.channels : 1;
  for (int axis = kWidth; axis >= kDepth; --axis) {
    array.strides[axis] = elements;
    elements *= axis == resampled_axis ? problem.axes[axis].target_size() : problem.axes[axis].source_size();
  }
  array.channel_stride = channels_inside ? 1 : elements;
  array.batch_stride = channels_inside ? elements : elements * problem.channels;
  return problem.batch * array.batch_stride * array.element_bytes;
}

// The same problem on a dense copy of its source, in the target's layout.
Problem with_dense_source(const Problem& problem, CudaContext& context) {
  const bool channels_inside = problem.has_channels_inside(problem.target);
  const Operand& source = problem.source;
  Problem dense = problem;
  dense.source.data = context.scratch(lay_out_densely(dense.source, problem, channels_inside));
  copy::Problem copy{source.data, dense.source.data, source.element_bytes};
  if (channels_inside) copy.add_outer({problem.channels, source.channel_stride});
  for (int axis = kWidth; axis >= kDepth; --axis)
    copy.add_outer({problem.axes[axis].source_size(), source.strides[axis]});
  if (!channels_inside) copy.add_outer({problem.channels, source.channel_stride});
  copy.add_outer({problem.batch, source.batch_stride});
  copy::run_cuda(copy, context);
  return dense;
}

bool try_march(const Problem& problem, Samples samples, CudaContext& context) {
  if (!suits_march_kernel(problem, samples)) return false;
  if (const auto plan = plan_short_window(problem, samples)) {
    launch_short_window(problem, *plan, context);
    return true;
  }
  Problem dense = problem;
  lay_out_densely(dense.source, problem, problem.has_channels_inside(problem.target));
  const auto plan = plan_short_window(dense, samples);
  if (plan) launch_short_window(with_dense_source(problem, context), *plan, context);
  return plan.has_value();
}

template <class Real>
Operand allocate_sums(const Problem& problem, int axis, CudaContext& context) {
  Operand sums{nullptr, sizeof(Real) == 8 ? ElementType::kDouble : ElementType::kFloat, sizeof(Real)};
  const bool channels_inside =
      problem.has_channels_inside(problem.source) && problem.channels <= kMaxPixelStride;
  sums.data = context.scratch(lay_out_densely(sums, problem, channels_inside, axis));
  return sums;
}

template <class Real>
void blend_in_tiles(Problem problem, CudaContext& context) {
  for (int axis = kDepth; axis < kAxes; ++axis) {
    if (fits_tiles(problem, axis)) continue;
    const TapTable<Real> table = device_tables<Real>(problem.axes, context)[axis];
    Problem pass = problem;
    problem.axes[axis] = AxisMap::identity(problem.axes[axis].target_size());
    const bool last =
        std::all_of(problem.axes, problem.axes + kAxes, [](auto& map) { return map.is_identity(); });
    if (!last) problem.source = pass.target = allocate_sums<Real>(pass, axis, context);
    launch_long_axis(pass, axis, table, context.stream);
    if (last) return;
  }
  const auto tables = device_tables<Real>(problem.axes, context);
  launch_tiles(problem, tables.data(), plan_tiles(problem), context.stream);
}

}  // namespace

void resample_cuda(const Problem& problem, CudaContext& context) {
  if (problem.is_double()) return blend_in_tiles<double>(problem, context);
  if (suits_signal_kernel(problem)) return launch_signal(problem, context.stream);
  const bool is_short = std::all_of(problem.axes, problem.axes + kAxes, has_short_table);
  if (is_short && try_march(problem, Samples::kBlended, context)) return;
  if (!is_short || !suits_pixel_kernel(problem)) return blend_in_tiles<float>(problem, context);
  launch_pixels(has_packed_pixels(problem) ? problem : with_dense_source(problem, context), context);
}

void nearest_cuda(const Problem& problem, CudaContext& context) {
  if (!try_march(problem, Samples::kPicked, context)) launch_nearest(problem, context.stream);
}

}  // namespace indexops::resize
