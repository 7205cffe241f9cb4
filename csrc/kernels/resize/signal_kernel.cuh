// A few very long rows, as in audio. Their tap table would be larger than the data, so each thread works out
// the taps of one target column from the rule, and applies them to every row.
#pragma once

#include "kernels/common/device.cuh"
#include "kernels/resize/resize.h"

namespace indexops::resize {

using namespace cuda;

constexpr int kSignalThreads = 256;
constexpr int kSignalRows = 4;  // that share one evaluation of the taps
constexpr int kMinSignalLength = 1 << 16;

inline bool suits_signal_kernel(const Problem& problem) {
  const AxisMap &depth = problem.axes[kDepth], &height = problem.axes[kHeight], &width = problem.axes[kWidth];
  return depth.is_identity() && height.is_identity() && depth.source_size() == 1 &&
         height.source_size() == 1 && problem.batch * problem.channels <= kSignalRows &&
         width.target_size() >= kMinSignalLength && !width.rule.antialias && width.usual_taps() <= 16;
}

struct SignalParams {
  Operand source, target;
  AxisMap map;
  int rows;
  int64_t source_rows[kSignalRows], target_rows[kSignalRows];  // offsets
};

template <class Real>
__global__ void resize_signal_kernel(const __grid_constant__ SignalParams p) {
  wait_for_earlier_kernels();
  const int column = blockIdx.x * kSignalThreads + threadIdx.x;
  if (column >= p.map.target_size()) return;
  const Window taps = p.map.window<Real>(column);
  Real sums[kSignalRows] = {};
  with_storage<Real>(p.source.type, [&](auto sample) {
    const auto* source =
        static_cast<const decltype(sample)*>(p.source.data) + taps.first * p.source.strides[kWidth];
#pragma unroll 2
    for (int tap = taps.first; tap < taps.end(); ++tap, source += p.source.strides[kWidth]) {
      const AxisRule& rule = p.map.rule;
      const Real weight = p.map.transposed ? rule.weight<Real>(tap, rule.window<Real>(tap), column)
                                           : rule.weight<Real>(column, taps, tap);
#pragma unroll
      for (int row = 0; row < kSignalRows; ++row) {
        if (row < p.rows) sums[row] += weight * static_cast<Real>(source[p.source_rows[row]]);
      }
    }
  });
  with_storage<Real>(p.target.type, [&](auto sample) {
    using T = decltype(sample);
    T* target = static_cast<T*>(p.target.data) + column * p.target.strides[kWidth];
#pragma unroll
    for (int row = 0; row < kSignalRows; ++row) {
      if (row < p.rows) store(target + p.target_rows[row], narrow<T, 1>(sums + row));
    }
  });
}

template <class Real>
void launch_signal(const Problem& problem, cudaStream_t stream) {
  SignalParams p{problem.source, problem.target, problem.axes[kWidth],
                 static_cast<int>(problem.batch * problem.channels)};
  for (int row = 0; row < p.rows; ++row) {
    const int64_t image = row / problem.channels, channel = row % problem.channels;
    p.source_rows[row] = image * p.source.batch_stride + channel * p.source.channel_stride;
    p.target_rows[row] = image * p.target.batch_stride + channel * p.target.channel_stride;
  }
  KernelLog::note("resize_signal_kernel", p.source.element_bytes, sizeof(Real));
  launch(resize_signal_kernel<Real>, ceil_div(p.map.target_size(), kSignalThreads), kSignalThreads, 0, stream,
         p);
}

}  // namespace indexops::resize
