// Chooses the CUDA kernel for a blend. The tile kernel takes any problem, after a pass for each axis that is
// too long for it; the pixel and signal kernels take the shapes on which it measures worst.
#include "kernels/resize/long_axis_kernel.cuh"
#include "kernels/resize/pixel_kernel.cuh"
#include "kernels/resize/signal_kernel.cuh"
#include "kernels/resize/table_cache.cuh"
#include "kernels/resize/tile_kernel.cuh"

namespace indexops::resize {
namespace {

constexpr int kMaxLineTaps = 320;  // depth taps times height taps

bool fits_tiles(const Problem& problem, int axis) {
  const AxisMap& map = problem.axes[axis];
  const int64_t taps = map.max_taps(), stride = problem.source.strides[axis];
  if (is_long(map) || taps * map.target_size() > INT32_MAX) return false;
  if (axis == kWidth) return stride <= kMaxPixelStride;
  if (axis == kDepth && taps > 1 && taps * problem.axes[kHeight].max_taps() > kMaxLineTaps) return false;
  return (taps - 1) * stride <= kMaxRowOffset;
}

// A dense array of sums for the source with `axis` resampled.
template <class Real>
Operand allocate_sums(const Problem& problem, int axis, Context& context) {
  Operand sums{nullptr, sizeof(Real) == 8 ? ElementType::kDouble : ElementType::kFloat, sizeof(Real)};
  const bool channels_inside =
      problem.has_channels_inside(problem.source) && problem.channels <= kMaxPixelStride;
  int64_t elements = channels_inside ? problem.channels : 1;
  for (int a = kWidth; a >= kDepth; --a) {
    sums.strides[a] = elements;
    elements *= a == axis ? problem.axes[a].target_size() : problem.axes[a].source_size();
  }
  sums.channel_stride = channels_inside ? 1 : elements;
  sums.batch_stride = channels_inside ? elements : elements * problem.channels;
  sums.data = context.scratch(problem.batch * sums.batch_stride * sizeof(Real));
  return sums;
}

template <class Real>
void blend(Problem problem, Context& context) {
  if (suits_signal_kernel(problem)) return launch_signal<Real>(problem, context.stream);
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
  if constexpr (std::is_same_v<Real, float>) {
    if (suits_pixel_kernel(problem)) return launch_pixels(problem, tables.data(), context.stream);
  }
  launch_tiles(problem, tables.data(), plan_tiles(problem), context.stream);
}

}  // namespace

void blend_cuda(const Problem& problem, Context& context) {
  problem.is_double() ? blend<double>(problem, context) : blend<float>(problem, context);
}

}  // namespace indexops::resize
