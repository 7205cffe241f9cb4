// The kernel for a few very long rows, as in audio. Their tap table would be larger than the data, so each thread works
// out the taps of one target column, and applies them to several rows.
#include "kernels/common/cuda/convert.cuh"
#include "kernels/common/cuda/launch.cuh"
#include "kernels/common/cuda/memory.cuh"
#include "kernels/resize/cuda/signal/signal_plan.h"
#include "kernels/resize/cuda/store.cuh"

namespace indexops::resize {

namespace {

struct SignalParams {
  Operand source, target;
  AxisMap map;
  bool averages;
  Divisor<int> row_groups;
  // Offsets. Spare entries repeat the last row.
  int64_t source_rows[SignalPlan::kMaxRows], target_rows[SignalPlan::kMaxRows];
};

// A thread has few loads in flight, so as many threads as the filter's registers allow.
template <bool IsLinear>
constexpr int kResidentBlocks = IsLinear ? 8 : 4;

template <class T, int Rows, bool IsLinear>
__global__ void __launch_bounds__(SignalPlan::kThreads,
                                  resident_blocks(kResidentBlocks<IsLinear>, SignalPlan::kThreads))
    resize_signal_kernel(const __grid_constant__ SignalParams p) {
  wait_for_earlier_kernels();
  const auto [row_group, column_tile] = unravel(blockIdx.x, p.row_groups);
  const int first_row = row_group * Rows, column = column_tile * SignalPlan::kThreads + threadIdx.x;
  if (column >= p.map.target_size()) return;
  AxisMap map = p.map;  // with what is known spelt out, so that the other modes' code drops out
  map.rule.antialias = false;
  map.rule.rounding = Rounding::kDouble;
  if (IsLinear) map.rule.filter = Filter::kLinear;
  const bool averages = !IsLinear && p.averages;
  float sums[Rows] = {};
  const int divisor = for_each_tap<float>(map, averages, column, [&](int tap, float weight) {
    const T* source = static_cast<const T*>(p.source.data) + tap * p.source.strides[kWidth];
#pragma unroll
    for (int row = 0; row < Rows; ++row)
      sums[row] += weight * static_cast<float>(load_readonly<T>(source + p.source_rows[first_row + row]));
  });
  if (averages) average<Rows>(sums, [&](int) { return divisor; });
  T* target = static_cast<T*>(p.target.data) + column * p.target.strides[kWidth];
#pragma unroll
  for (int row = 0; row < Rows; ++row) store_sums<1>(target + p.target_rows[first_row + row], sums + row);
}

template <class T, int Rows>
auto kernel_for(const SignalPlan& plan) {
  return plan.is_linear ? resize_signal_kernel<T, Rows, true> : resize_signal_kernel<T, Rows, false>;
}

}  // namespace

void run(const Problem& problem, const SignalPlan& plan, CudaContext& context) {
  const AxisMap& map = problem.axes[kWidth];
  SignalParams p{problem.source, problem.target, map, map.averages(), plan.row_groups};
  for (int i = 0; i < SignalPlan::kMaxRows; ++i) {
    const int row = std::min<int>(i, problem.batch * problem.channels - 1);
    const int image = row / problem.channels, channel = row % problem.channels;
    p.source_rows[i] = p.source.offset(image, channel, 0, 0, 0);
    p.target_rows[i] = p.target.offset(image, channel, 0, 0, 0);
  }
  KernelLog::record("resize_signal_kernel", p.source.element_bytes, sizeof(float));
  with_storage<float>(p.source.type, [&](auto sample) {
    using T = decltype(sample);
    launch(plan.thread_rows == 2 ? kernel_for<T, 2>(plan) : kernel_for<T, 4>(plan), plan.grid, context.stream, p);
  });
}

}  // namespace indexops::resize
