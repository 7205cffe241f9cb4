// A few very long rows, as in audio. Their tap table would be larger than the data, so each thread works out
// the taps of one target column from the rule, and applies them to several rows.
#pragma once

#include "kernels/common/cuda/convert.cuh"
#include "kernels/common/cuda/launch.cuh"
#include "kernels/common/cuda/memory.cuh"
#include "kernels/resize/resize.h"

namespace indexops::resize {

constexpr int kSignalThreads = 256;
constexpr int kMaxSignalRows = 16;
constexpr int kMinSignalLength = (1 << 16) + 1;

inline bool suits_signal_kernel(const Problem& problem) {
  const AxisMap &depth = problem.axes[kDepth], &height = problem.axes[kHeight], &width = problem.axes[kWidth];
  return depth.is_identity() && height.is_identity() && depth.source_size() == 1 &&
         height.source_size() == 1 && problem.batch * problem.channels <= kMaxSignalRows &&
         width.target_size() >= kMinSignalLength && !width.rule.antialias && width.usual_taps() <= 16 &&
         width.rule.rounding == Rounding::kDouble && problem.source.type == problem.target.type;
}

struct SignalParams {
  Operand source, target;
  AxisMap map;
  Divisor<int> row_groups;
  int64_t source_rows[kMaxSignalRows], target_rows[kMaxSignalRows];  // offsets; spare entries repeat the last
};

// Calls visit(source, weight) for the taps of `target`, and returns what their sum is to be divided by.
template <class Visitor>
__device__ __forceinline__ int for_each_tap(const AxisMap& map, int target, Visitor visit) {
  const AxisRule& rule = map.rule;
  if (!map.transposed) {
    const Window taps = rule.window(target);
    const bool averages = rule.filter == Filter::kArea;
#pragma unroll 2
    for (int input = taps.first; input < taps.end(); ++input)
      visit(input, averages ? 1 : rule.weight(target, taps, input));
    return averages ? taps.count : 1;
  }
  for (int output = map.first_reader(target); output < rule.output_size; ++output) {
    const Window taps = rule.window(output);
    if (taps.first > target) break;
    visit(output, rule.weight(output, taps, target));
  }
  return 1;
}

template <class T, int Rows, bool IsLinear>
__global__ void resize_signal_kernel(const __grid_constant__ SignalParams p) {
  wait_for_earlier_kernels();
  int block = blockIdx.x;
  const int first_row = p.row_groups.peel(block) * Rows, column = block * kSignalThreads + threadIdx.x;
  if (column >= p.map.target_size()) return;
  AxisMap map = p.map;  // with what is known spelt out, so that the other modes' code drops out
  map.rule.antialias = false;
  map.rule.rounding = Rounding::kDouble;
  if (IsLinear) map.rule.filter = Filter::kLinear;
  float sums[Rows] = {};
  const int divisor = for_each_tap(map, column, [&](int tap, float weight) {
    const T* source = static_cast<const T*>(p.source.data) + tap * p.source.strides[kWidth];
#pragma unroll
    for (int row = 0; row < Rows; ++row)
      sums[row] += weight * static_cast<float>(load_readonly<T>(source + p.source_rows[first_row + row]));
  });
  T* target = static_cast<T*>(p.target.data) + column * p.target.strides[kWidth];
#pragma unroll
  for (int row = 0; row < Rows; ++row) {
    if (divisor > 1) sums[row] = mean(sums[row], divisor);
    store(target + p.target_rows[first_row + row], narrow<T, 1>(sums + row));
  }
}

inline void launch_signal(const Problem& problem, CudaStream stream) {
  const int rows = problem.batch * problem.channels, group_rows = rows <= 2 ? 2 : 4;
  SignalParams p{problem.source, problem.target, problem.axes[kWidth],
                 Divisor<int>(ceil_div(rows, group_rows))};
  for (int i = 0; i < kMaxSignalRows; ++i) {
    const int row = std::min(i, rows - 1), image = row / problem.channels, channel = row % problem.channels;
    p.source_rows[i] = image * p.source.batch_stride + channel * p.source.channel_stride;
    p.target_rows[i] = image * p.target.batch_stride + channel * p.target.channel_stride;
  }
  KernelLog::record("resize_signal_kernel", p.source.element_bytes, sizeof(float));
  with_storage<float>(p.source.type, [&](auto sample) {
    using T = decltype(sample);
    const bool is_linear = p.map.rule.filter == Filter::kLinear;
    const auto kernel =
        !is_linear ? (group_rows == 2 ? resize_signal_kernel<T, 2, false> : resize_signal_kernel<T, 4, false>)
        : group_rows == 2 ? resize_signal_kernel<T, 2, true>
                          : resize_signal_kernel<T, 4, true>;
    launch(kernel, ceil_div(p.map.target_size(), kSignalThreads) * int64_t{p.row_groups.value()},
           kSignalThreads, 0, stream, p);
  });
}

}  // namespace indexops::resize
