// interpolate's uint8 images, on the same passes with the weights of PyTorch's CPU kernels.
#include <cub/block/block_reduce.cuh>

#include "kernels/images/cuda/passes.cuh"
#include "kernels/images/cuda/tables.cuh"
#include "kernels/images/cuda/two_taps.cuh"
#include "kernels/resize/taps/device_cache.cuh"
#include "kernels/resize/taps/fixed_point.h"

namespace indexops::images {
namespace {

constexpr int kWeightBytes = 2;
constexpr int64_t kMaxPlanes = 1 << 29;  // of one launch, which counts them and their tiles in 32 bits
constexpr int kMaxTableBlocks = 128;     // each reads all the weights, to find the largest

struct TableParams {
  resize::TapTable<double> exact;
  resize::Filter filter;
  int source_size, size;
  Table table;

  __device__ double weight(int target, int tap) const {
    return resize::stored_weight(filter, exact.weight(target, tap));
  }
};

__device__ int fraction_bits_of(const TableParams& p) {
  using Reduce = cub::BlockReduce<int, kTableThreads>;
  __shared__ Reduce::TempStorage storage;
  __shared__ int fewest;
  double largest = 0;
  for (int target = threadIdx.x; target < p.size; target += kTableThreads) {
    for (int tap = 0; tap < p.exact.windows[target].count; ++tap) largest = max(largest, p.weight(target, tap));
  }
  const int bits = Reduce(storage).Reduce(resize::fraction_bits_for(largest), [](int a, int b) { return min(a, b); });
  if (threadIdx.x == 0) fewest = bits;
  __syncthreads();
  return fewest;
}

__global__ void __launch_bounds__(kTableThreads) fixed_point_table_kernel(const __grid_constant__ TableParams p) {
  wait_for_earlier_kernels();
  const int fraction_bits = fraction_bits_of(p);
  for (int target = blockIdx.x * kTableTargets + threadIdx.x / kTargetLanes; target < p.table.targets;
       target += gridDim.x * kTableTargets) {
    if (target == 0) *p.table.fraction_bits() = fraction_bits;
    const resize::Window window = p.exact.windows[min(target, p.size - 1)];
    // The targets that pad the last band must not turn back.
    write_target<kWeightBytes>(
        p.table, target, {target < p.size ? window.first : window.end() - 1, window.end()},
        [&](int tap) { return target < p.size ? resize::fixed_weight(p.weight(target, tap), fraction_bits) : 0; });
  }
}

__global__ void __launch_bounds__(kTableThreads) two_tap_table_kernel(const __grid_constant__ TableParams p) {
  wait_for_earlier_kernels();
  const int fraction_bits = fraction_bits_of(p);
  for (int target = blockIdx.x * kTableThreads + threadIdx.x; target < p.size; target += gridDim.x * kTableThreads) {
    const resize::Window window = p.exact.windows[target];
    TwoTaps taps{min(window.first, p.source_size - 2)};
    for (int tap = 0; tap < window.count; ++tap) {
      const int weight = resize::fixed_weight(p.weight(target, tap), fraction_bits)
                         << (TwoTaps::kFractionBits - fraction_bits);
      (window.first + tap == taps.first ? taps.weights[0] : taps.weights[1]) = weight;
    }
    reinterpret_cast<TwoTaps*>(p.table.memory)[target] = taps;
  }
}

// The tables of one call, each filled by a launch unless an earlier call has left it so.
class Tables {
 public:
  Tables(const resize::AxisMap* maps, CudaContext& context)
      : maps_(maps), exact_(resize::device_tables<double>(maps, context, 2)), context_(context) {}

  char* memory_for(int axis, const Table& table) const {
    return find(axis, {table.layout.pixel_bytes, table.layout.channels, table.alignment}, table.bytes(), table,
                fixed_point_table_kernel, kTableTargets);
  }

  const TwoTaps* two_taps(int axis) const {
    constexpr resize::TableForm kForm{0, 0, 1};  // that of no Table
    return reinterpret_cast<const TwoTaps*>(
        find(axis, kForm, maps_[axis].target_size() * sizeof(TwoTaps), {}, two_tap_table_kernel, kTableThreads));
  }

 private:
  char* find(int axis, resize::TableForm form, size_t bytes, Table table, void (*kernel)(TableParams),
             int block_targets) const {
    const resize::AxisMap& map = maps_[axis];
    return resize::derived_table(map, form, bytes, context_, [&](char* memory) {
      table.memory = memory;
      launch(kernel, {std::min(ceil_div(map.target_size(), block_targets), kMaxTableBlocks), kTableThreads},
             context_.stream, TableParams{exact_[axis], map.rule.filter, map.source_size(), map.target_size(), table});
    });
  }

  const resize::AxisMap* maps_;
  const std::array<resize::TapTable<double>, resize::kAxes> exact_;
  CudaContext& context_;
};

Reach reach_of(const resize::AxisMap& map) {
  return {map.source_size(), map.target_size(), map.rule.step, map.rule.support() + kReachSlack, map.max_taps()};
}

Strides strides_of(const resize::Operand& operand) {
  return {operand.channel_stride, operand.strides[resize::kHeight], operand.strides[resize::kWidth]};
}

}  // namespace
}  // namespace indexops::images

void indexops::resize::run_fixed_point_cuda(const Problem& problem, CudaContext& context) {
  using namespace images;
  if (problem.batch * problem.channels > kMaxPlanes) {
    const bool splits_batch = problem.batch > 1;
    Problem first = problem, second = problem;
    const int64_t kept = (splits_batch ? first.batch : first.channels) /= 2;
    (splits_batch ? second.batch : second.channels) -= kept;
    for (Operand* const operand : {&second.source, &second.target})
      operand->data =
          static_cast<char*>(operand->data) + kept * (splits_batch ? operand->batch_stride : operand->channel_stride);
    run_fixed_point_cuda(first, context);
    return run_fixed_point_cuda(second, context);
  }
  const AxisMap* const maps = &problem.axes[kHeight];
  const Pixels first{static_cast<const uint8_t*>(problem.source.data),
                     problem.target.data,
                     strides_of(problem.source),
                     strides_of(problem.target),
                     static_cast<int>(problem.channels),
                     /*is_height_first=*/false};
  const Run run{first, problem.batch, problem.source.batch_stride, problem.target.batch_stride};
  const Reach rows = reach_of(maps[kRows]), columns = reach_of(maps[kColumns]);
  const Tables tables(maps, context);
  const bool may_overshoot =
      has_negative_lobes(maps[kRows].rule.filter) || has_negative_lobes(maps[kColumns].rule.filter);
  if (auto direct = may_overshoot ? std::nullopt : plan_two_taps(run, rows, columns, context.device_info)) {
    for (const int axis : {kRows, kColumns}) direct->taps[axis] = tables.two_taps(axis);
    return launch_two_taps(*direct, context.stream);
  }
  Params p{plan_task(run, rows, columns, {context.device_info, kWeightBytes, 1, work_of(run, rows, columns)}),
           {nullptr, 1}};
  Task& task = p.only_task;
  if (!task.has_bands()) task.between = static_cast<uint8_t*>(context.scratch(task.plain_elements(false)));
  for (const int axis : {kRows, kColumns}) task.tables[axis].memory = tables.memory_for(axis, task.tables[axis]);
  launch_passes<kWeightBytes>(p, pass_blocks(task), task.tiles.shared_bytes, context);
}
