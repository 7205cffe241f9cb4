// Resamples a single axis whose windows are too long for a tile. The threads of a block are split between
// neighbouring targets and the taps of each, and add their partial sums as a tree, which also keeps a sum
// over millions of taps accurate.
#pragma once

#include "kernels/common/cuda/convert.cuh"
#include "kernels/common/cuda/launch.cuh"
#include "kernels/common/cuda/memory.cuh"
#include "kernels/common/cuda/warp.cuh"
#include "kernels/resize/resize.h"

namespace indexops::resize {

constexpr int kLongAxisThreads = 256;
constexpr int kArrayRank = kAxes + 2;

template <class Real>
struct LongAxisParams {
  struct Dimension {
    Divisor<int64_t> size;
    int64_t source_stride, target_stride;
  };
  Operand source, target;
  TapTable<Real> table;
  Dimension dimensions[kArrayRank];  // of the target, fastest first
  int resampled;                     // which of them the table maps
  int lanes;                         // targets per block
  int64_t targets;
};

template <class T, class Real>
__device__ double sum_taps(const T* source, int64_t stride, const TapTable<Real>& table, int target,
                           int count, int first_tap, int tap_step) {
  constexpr int kBatch = 8;
  Real sum = 0, lost = 0;
  for (int64_t batch = first_tap; batch < count; batch += kBatch * tap_step) {
    Real part = 0;
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      const int64_t tap = batch + i * tap_step;
      if (tap < count) part += __ldg(&table.weight(target, tap)) * static_cast<Real>(source[tap * stride]);
    }
    const Real next = sum + part;
    if (isfinite(next)) lost += part - (next - sum);
    sum = next;
  }
  return double{sum} + lost;
}

template <class Real>
__global__ void resize_long_axis_kernel(const __grid_constant__ LongAxisParams<Real> p) {
  wait_for_earlier_kernels();
  __shared__ double partial_sums[kLongAxisThreads];
  const int lane = threadIdx.x % p.lanes, share = threadIdx.x / p.lanes;
  int64_t index = int64_t{blockIdx.x} * p.lanes + lane, source_offset = 0, target_offset = 0;
  const bool active = index < p.targets;
  int target = 0;
#pragma unroll
  for (int d = 0; d < kArrayRank; ++d) {
    const int64_t position = p.dimensions[d].size.peel(index);
    target_offset += position * p.dimensions[d].target_stride;
    if (d == p.resampled) {
      target = position;
    } else {
      source_offset += position * p.dimensions[d].source_stride;
    }
  }
  const Window taps = p.table.windows[target];
  const int64_t stride = p.dimensions[p.resampled].source_stride;
  with_storage<Real>(p.source.type, [&](auto sample) {
    const auto* source =
        static_cast<const decltype(sample)*>(p.source.data) + source_offset + taps.first * stride;
    partial_sums[threadIdx.x] =
        sum_taps(source, stride, p.table, target, active ? taps.count : 0, share, kLongAxisThreads / p.lanes);
  });
  for (int distance = kLongAxisThreads / 2; distance >= p.lanes; distance /= 2) {
    __syncthreads();
    if (threadIdx.x < distance) partial_sums[threadIdx.x] += partial_sums[threadIdx.x + distance];
  }
  if (share > 0 || !active) return;
  const Real sum = partial_sums[lane] / p.table.divisor(taps.count);
  with_storage<Real>(p.target.type, [&](auto sample) {
    using T = decltype(sample);
    store(static_cast<T*>(p.target.data) + target_offset, narrow<T, 1>(&sum));
  });
}

// Applies problem.axes[axis]; the other axes keep their source sizes.
template <class Real>
void launch_long_axis(const Problem& problem, int axis, const TapTable<Real>& table, CudaStream stream) {
  const Operand &source = problem.source, &target = problem.target;
  LongAxisParams<Real> p{source, target, table};
  p.targets = 1;
  int rank = 0;
  const auto add_dimension = [&](int64_t size, int64_t source_stride, int64_t target_stride) {
    p.dimensions[rank++] = {Divisor<int64_t>(size), source_stride, target_stride};
    p.targets *= size;
  };
  const bool channels_inside = problem.has_channels_inside(source);
  if (channels_inside) add_dimension(problem.channels, source.channel_stride, target.channel_stride);
  int64_t inner_targets = 1;
  for (int a = kWidth; a >= kDepth; --a) {
    if (a == axis) {
      p.resampled = rank;
      inner_targets = p.targets;
    }
    const AxisMap& map = problem.axes[a];
    add_dimension(a == axis ? map.target_size() : map.source_size(), source.strides[a], target.strides[a]);
  }
  if (!channels_inside) add_dimension(problem.channels, source.channel_stride, target.channel_stride);
  add_dimension(problem.batch, source.batch_stride, target.batch_stride);

  // Targets that are adjacent in memory go to adjacent threads; each thread still gets a few taps.
  p.lanes = 1;
  while (p.lanes < kLongAxisThreads && (p.lanes < std::min<int64_t>(inner_targets, kWarpSize) ||
                                        problem.axes[axis].max_taps() < 8 * kLongAxisThreads / p.lanes)) {
    p.lanes *= 2;
  }
  KernelLog::record("resize_long_axis_kernel", source.element_bytes, sizeof(Real));
  launch(resize_long_axis_kernel<Real>, ceil_div(p.targets, p.lanes), kLongAxisThreads, 0, stream, p);
}

}  // namespace indexops::resize
