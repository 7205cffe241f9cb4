// The forward walk on CUDA. A thread's lanes are a few rows of one cell at one target column, so that four loads per
// class serve them all.
#pragma once

#include "kernels/common/cuda/launch.cuh"
#include "kernels/common/cuda/memory.cuh"
#include "kernels/common/cuda/warp.cuh"
#include "kernels/resize_reduce/cuda/block_totals.cuh"
#include "kernels/resize_reduce/cuda/sampler.cuh"

namespace indexops::resize_reduce {

constexpr int kWalkThreads = 128;
constexpr int kStripRows = 4;
constexpr int kClassesAtOnce = 4;
constexpr int kPrefetchClasses = 8;  // ahead of the loads

template <class Real, class Reducer>
struct ForwardParams {
  DeviceScores<Real> scores;
  Reducer reducer;
  BlockTotals<typename Reducer::Totals> totals;
  Divisor<int64_t> columns;
  Divisor<int> cell_threads;  // per cell and column
  Divisor<int> cells, slices;
  int64_t threads;
};

// Up to kStripRows target pixels, one below the other, between the same two source rows.
template <class T, bool HasDepth>
struct Strip {
  using Real = RealFor<T>;
  const ColumnSampler<T, HasDepth>& sample;
  const T *upper, *lower;
  int64_t class_stride;
  Pack<Real, 2> weights[kStripRows];

  __device__ Real score(int row, int label) const {
    return mix_rows<true>(weights[row], sample(upper + label * class_stride), sample(lower + label * class_stride));
  }

  template <bool MayLieOnUpper, class Reducer, class State>
  __device__ __forceinline__ void add_classes(const Reducer& reducer, State& state, int classes) const {
    const T *above = upper, *below = lower;
    for_each_class_group<kClassesAtOnce>(classes, [&](int first, auto count) {
      constexpr int kCount = decltype(count)::value;
      // With the classes in separate planes, every group would otherwise wait for memory.
      const int ahead = kPrefetchClasses + threadIdx.x % kClassesAtOnce;
      if (kCount == kClassesAtOnce && first + ahead < classes) {
        prefetch(below + ahead * class_stride);
        prefetch(above + ahead * class_stride);
      }
      Real uppers[kCount], lowers[kCount];
#pragma unroll
      for (int i = 0; i < kCount; ++i) {
        uppers[i] = sample(above);
        lowers[i] = sample(below);
        above += class_stride;
        below += class_stride;
      }
      reducer.template add<kCount>(state, kStripRows, first, [&](int row, int i) {
        return mix_rows<MayLieOnUpper>(weights[row], uppers[i], lowers[i]);
      });
    });
  }
};

template <class T, bool HasDepth, class Reducer>
__device__ __forceinline__ auto walk_strips(const ForwardParams<RealFor<T>, Reducer>& p, int64_t thread) {
  const auto& scores = p.scores;
  const auto [x, in_cell, k, z, image] = unravel(thread, p.columns, p.cell_threads, p.cells, p.slices);
  const Cell<RealFor<T>> cell(scores.axes[kHeight], scores.readers[kHeight], k);
  const ColumnSampler<T, HasDepth> sample(scores, image, z, x);
  typename Reducer::Totals totals{};
#pragma unroll 1
  for (int top = cell.first_row + in_cell * kStripRows; top < cell.end_row;
       top += p.cell_threads.value() * kStripRows) {
    // A row past the cell's end repeats the last.
    const int rows = min(kStripRows, cell.end_row - top);
    Strip<T, HasDepth> strip{sample, sample.row(scores, k), sample.row(scores, cell.lower), scores.data.channel_stride};
#pragma unroll
    for (int row = 0; row < kStripRows; ++row)
      strip.weights[row] = row_weights(scores.taps[kHeight], top + min(row, rows - 1));
    typename Reducer::template State<kStripRows> state;
    if (lies_on_upper_row(strip.weights[0])) {  // such rows come first
      strip.template add_classes<true>(p.reducer, state, scores.classes);
    } else {
      strip.template add_classes<false>(p.reducer, state, scores.classes);
    }
    p.reducer.close(state, kStripRows);
    const int64_t first_pixel = scores.pixel_at(image, z, top, x), width = p.columns.value();
    const auto look_up = [&](int row) {
      return p.reducer.look_up(first_pixel + min(row, rows - 1) * width,
                               [&](int label) { return strip.score(row, label); });
    };
    decltype(look_up(0)) looked_up[kStripRows];
#pragma unroll
    for (int row = 0; row < kStripRows; ++row) looked_up[row] = look_up(row);
#pragma unroll
    for (int row = 0; row < kStripRows; ++row) {
      if (row < rows) totals += p.reducer.finish(state, row, looked_up[row], first_pixel + row * width);
    }
  }
  return totals;
}

// Eight blocks leave each thread 64 registers, which is too few for double or for a second slice.
template <class T, bool HasDepth>
constexpr int kResidentWalkBlocks = sizeof(T) == 8 || HasDepth ? 4 : 8;

template <class T, bool HasDepth, class Reducer>
__global__ void __launch_bounds__(kWalkThreads, kResidentWalkBlocks<T, HasDepth>)
    forward_walk_kernel(const __grid_constant__ ForwardParams<RealFor<T>, Reducer> p) {
  wait_for_earlier_kernels();
  const int64_t thread = int64_t{blockIdx.x} * kWalkThreads + threadIdx.x;
  p.totals.write(thread < p.threads ? walk_strips<T, HasDepth>(p, thread) : typename Reducer::Totals{});
}

template <class T, bool HasDepth, class Reducer>
auto walk_forward(const Scores& scores, const Reducer& reducer, CudaContext& context) {
  const AxisMap& height = scores.axes[kHeight];
  const int columns = scores.axes[kWidth].target_size(), cells = height.source_size(),
            slices = scores.axes[kDepth].target_size();
  const int cell_threads = ceil_div(ceil_div(height.target_size(), cells), kStripRows);
  const int64_t threads = scores.batch * slices * cells * cell_threads * columns,
                blocks = ceil_div(threads, kWalkThreads);
  const ForwardParams<RealFor<T>, Reducer> p{{scores, context},          reducer,
                                             {blocks, context},          Divisor<int64_t>(columns),
                                             Divisor<int>(cell_threads), Divisor<int>(cells),
                                             Divisor<int>(slices),       threads};
  launch(forward_walk_kernel<T, HasDepth, Reducer>, {blocks, kWalkThreads}, context.stream, p);
  return p.totals;
}

}  // namespace indexops::resize_reduce
