// Resamples a single axis whose windows are too long for a tile. The threads of a block are split between neighbouring
// targets and the taps of each, and add their partial sums as a tree, which also keeps a sum over millions of taps
// accurate.
#include "kernels/common/cuda/convert.cuh"
#include "kernels/common/cuda/launch.cuh"
#include "kernels/resize/cuda/long_axis/long_axis_plan.h"
#include "kernels/resize/cuda/store.cuh"
#include "kernels/resize/taps/device_cache.cuh"

namespace indexops::resize {
namespace {

constexpr int kThreads = LongAxisPlan::kThreads, kBatch = LongAxisPlan::kBatchTaps;

template <class Real>
struct LongAxisParams {
  Operand source, target;
  TapTable<Real> table;
  LongAxisPlan plan;
};

// Every `tap_step`-th tap from `first_tap` on, as a compensated sum.
template <class T, class Real>
__device__ double sum_taps(const T* source, int64_t stride, const TapTable<Real>& table, int target, int count,
                           int first_tap, int tap_step) {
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
  __shared__ double partial_sums[kThreads];
  const LongAxisPlan& plan = p.plan;
  const int own_target = threadIdx.x % plan.block_targets, first_tap = threadIdx.x / plan.block_targets;
  int64_t index = int64_t{blockIdx.x} * plan.block_targets + own_target, source_offset = 0, target_offset = 0;
  const bool active = index < plan.targets;
  int target = 0;
#pragma unroll
  for (int d = 0; d < LongAxisPlan::kRank; ++d) {
    const auto [position, rest] = unravel(index, plan.dimensions[d].size);
    index = rest;
    target_offset += position * plan.dimensions[d].target_stride;
    if (d == plan.resampled) {
      target = position;
    } else {
      source_offset += position * plan.dimensions[d].source_stride;
    }
  }
  const Window taps = p.table.windows[target];
  const int64_t stride = plan.dimensions[plan.resampled].source_stride;
  with_storage<Real>(p.source.type, [&](auto sample) {
    const auto* source = static_cast<const decltype(sample)*>(p.source.data) + source_offset + taps.first * stride;
    partial_sums[threadIdx.x] =
        sum_taps(source, stride, p.table, target, active ? taps.count : 0, first_tap, kThreads / plan.block_targets);
  });
  for (int distance = kThreads / 2; distance >= plan.block_targets; distance /= 2) {
    __syncthreads();
    if (threadIdx.x < distance) partial_sums[threadIdx.x] += partial_sums[threadIdx.x + distance];
  }
  if (first_tap > 0 || !active) return;
  average<1>(partial_sums + own_target, [&](int) { return p.table.divisor(taps.count); });
  const Real sum = partial_sums[own_target];
  with_storage<Real>(p.target.type, [&](auto sample) {
    store_sums<1>(static_cast<decltype(sample)*>(p.target.data) + target_offset, &sum);
  });
}

template <class Real>
void run_as(const Problem& problem, const LongAxisPlan& plan, CudaContext& context) {
  const TapTable<Real> table = device_tables<Real>(&problem.axes[plan.axis], context, 1)[0];
  KernelLog::record("resize_long_axis_kernel", problem.source.element_bytes, sizeof(Real));
  launch(resize_long_axis_kernel<Real>, plan.grid, context.stream,
         LongAxisParams<Real>{problem.source, problem.target, table, plan});
}

}  // namespace

void run(const Problem& problem, const LongAxisPlan& plan, CudaContext& context) {
  problem.is_double() ? run_as<double>(problem, plan, context) : run_as<float>(problem, plan, context);
}

}  // namespace indexops::resize
