// See wide_channels.cu.
#pragma once

#include "kernels/common/pack.h"
#include "kernels/resize/cuda/offset_limits.h"
#include "kernels/resize/cuda/tuning.h"
#include "kernels/resize/resize.h"

namespace indexops::resize {

struct WideChannelsPlan {
  static constexpr const char* kName = "wide_channels";
  static constexpr int kMaxThreads = 256;
  static constexpr int kPackChannels = kPackBytes / 2, kThreadPacks = 2;

  static bool supports(const Problem& problem) {
    const AxisMap &height = problem.axes[kHeight], &width = problem.axes[kWidth];
    const bool is_half = problem.source.element_bytes == 2 && problem.target.type == problem.source.type;
    const bool has_packs =
        problem.pixel_channels() % kPackChannels == 0 && address_of(problem.target.data) % kPackBytes == 0;
    return !problem.copies_samples && is_half && has_packs && problem.lacks(kDepth) && has_short_table(height) &&
           has_short_table(width) && problem.channels <= kMaxPixelStride &&
           problem.channels * width.source_size() * height.max_taps() <= kMaxRowOffset;
  }

  // The tile kernel wins where its separate passes over rows and columns save many products.
  static bool is_preferred(const Problem& problem) {
    constexpr double kMinSourcesPerTarget = 0.1;  // further growth repeats the same loads too often
    constexpr double kTapsPerSource = 4.5;        // more overlap than this, and separate passes are cheaper
    constexpr double kAlwaysFewTaps = 4;          // bilinear, which the passes would not shorten
    constexpr double kMaxTaps = 16;               // longer windows outgrow the L1 cache
    const AxisMap &height = problem.axes[kHeight], &width = problem.axes[kWidth];
    const double sources = height.sources_per_target() * width.sources_per_target();
    return problem.channels >= kThreadPacks * kPackChannels && sources >= kMinSourcesPerTarget &&
           height.usual_taps() * width.usual_taps() <= std::clamp(kTapsPerSource * sources, kAlwaysFewTaps, kMaxTaps);
  }

  static std::optional<WideChannelsPlan> make(const Problem& problem, const Machine&) {
    constexpr int kMaxPixelThreads = 8;  // which cover a cache line with each load
    constexpr int kPatchColumns = 8;     // about square, for the most overlap between windows
    if (!can_read(problem)) return std::nullopt;
    const int rows = problem.axes[kHeight].target_size(), columns = problem.axes[kWidth].target_size();
    WideChannelsPlan plan{};
    plan.packs = problem.channels / kPackChannels;
    const int pixel_threads = even_part(ceil_div(plan.packs, kThreadPacks), kMaxPixelThreads);
    const int pixels = kMaxThreads / pixel_threads;
    const int patch_columns = even_part(columns, std::max(kPatchColumns, pixels / rows));
    plan.pixel_threads = Divisor<int>(pixel_threads);
    plan.patch_columns = Divisor<int>(patch_columns);
    plan.patch_rows = even_part(rows, pixels / patch_columns);
    plan.channel_patches = Divisor<int>(ceil_div(plan.packs, kThreadPacks * pixel_threads));
    plan.column_patches = Divisor<int>(ceil_div(columns, patch_columns));
    plan.row_patches = Divisor<int>(ceil_div(rows, plan.patch_rows));
    plan.grid = {problem.batch * plan.row_patches.value() * plan.column_patches.value() * plan.channel_patches.value(),
                 pixel_threads * patch_columns * plan.patch_rows};
    return plan;
  }

  Grid grid;
  int packs, patch_rows;
  Divisor<int> pixel_threads, patch_columns, channel_patches, column_patches, row_patches;

 private:
  static bool can_read(const Problem& problem) {
    const Operand& source = problem.source;
    const int64_t row_stride = source.strides[kHeight], pixel_stride = source.strides[kWidth];
    return source.channel_stride == 1 && pixel_stride <= kMaxPixelStride &&
           row_stride * problem.axes[kHeight].max_taps() <= kMaxRowOffset &&
           common_alignment(kPackChannels, address_of(source.data) / 2, source.batch_stride, row_stride,
                            pixel_stride) == kPackChannels;
  }
};

void run(const Problem& problem, const WideChannelsPlan& plan, CudaContext& context);

}  // namespace indexops::resize
