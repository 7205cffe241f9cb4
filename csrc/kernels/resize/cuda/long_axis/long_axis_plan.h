// See long_axis.cu.
#pragma once

#include "kernels/resize/resize.h"

namespace indexops::resize {

// For a problem in which every axis but one is the identity.
struct LongAxisPlan {
  static constexpr const char* kName = "long_axis";
  static constexpr int kThreads = 256;
  static constexpr int kRank = kAxes + 2;
  static constexpr int kBatchTaps = 8;  // that a thread loads at once

  LongAxisPlan(const Problem& problem, Axis axis) : axis(axis) {
    const Operand &source = problem.source, &target = problem.target;
    int rank = 0;
    int64_t adjacent_targets = 1;
    const auto add_dimension = [&](int64_t size, int64_t source_stride, int64_t target_stride) {
      dimensions[rank++] = {Divisor<int64_t>(size), source_stride, target_stride};
      targets *= size;
    };
    const bool channels_inside = problem.has_channels_inside(source);
    if (channels_inside) add_dimension(problem.channels, source.channel_stride, target.channel_stride);
    for (const Axis spatial : {kWidth, kHeight, kDepth}) {
      if (spatial == axis) {
        resampled = rank;
        adjacent_targets = targets;
      }
      add_dimension(problem.axes[spatial].target_size(), source.strides[spatial], target.strides[spatial]);
    }
    if (!channels_inside) add_dimension(problem.channels, source.channel_stride, target.channel_stride);
    add_dimension(problem.batch, source.batch_stride, target.batch_stride);

    // Targets whose sources are adjacent go to adjacent threads, so that loads coalesce. Each thread gets a whole batch
    // of taps.
    const int64_t coalesced = std::min<int64_t>(adjacent_targets, kWarpSize);
    const int taps = problem.axes[axis].max_taps();
    while (block_targets < kThreads && (block_targets < coalesced || taps < kBatchTaps * kThreads / block_targets))
      block_targets *= 2;
    grid = {ceil_div(targets, block_targets), kThreads};
  }

  struct Dimension {
    Divisor<int64_t> size;
    int64_t source_stride, target_stride;
  };

  Grid grid;
  Axis axis;
  Dimension dimensions[kRank];  // of the target, fastest first
  int resampled;                // which of them `axis` is
  int block_targets = 1;
  int64_t targets = 1;
};

void run(const Problem& problem, const LongAxisPlan& plan, CudaContext& context);

}  // namespace indexops::resize
