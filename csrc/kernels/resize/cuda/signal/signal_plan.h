// See signal.cu.
#pragma once

#include "kernels/resize/cuda/tuning.h"
#include "kernels/resize/resize.h"

namespace indexops::resize {

struct SignalPlan {
  static constexpr const char* kName = "signal";
  static constexpr int kThreads = 256;
  static constexpr int kMaxRows = 16;  // with more, a table pays for itself

  static bool supports(const Problem& problem) {
    const AxisRule& rule = problem.axes[kWidth].rule;
    return !problem.copies_samples && !problem.is_double() && problem.source.type == problem.target.type &&
           problem.lacks(kDepth) && problem.lacks(kHeight) && problem.batch * problem.channels <= kMaxRows &&
           !rule.antialias && rule.rounding == Rounding::kDouble && !is_long(problem.axes[kWidth]);
  }

  static bool is_preferred(const Problem& problem) {
    constexpr int kMaxCachedColumns = 1 << 16;  // about where tables outgrow their cache
    constexpr int kMaxTaps = 16;                // beyond this, neighbouring threads' loads are too far apart
    const AxisMap& width = problem.axes[kWidth];
    return width.target_size() > kMaxCachedColumns && width.usual_taps() <= kMaxTaps;
  }

  static std::optional<SignalPlan> make(const Problem& problem, const Machine&) {
    const int rows = problem.batch * problem.channels, thread_rows = rows <= 2 ? 2 : 4;
    const int row_groups = ceil_div(rows, thread_rows);
    const int64_t column_tiles = ceil_div(problem.axes[kWidth].target_size(), kThreads);
    return SignalPlan{{column_tiles * row_groups, kThreads},
                      thread_rows,
                      Divisor<int>(row_groups),
                      problem.axes[kWidth].rule.filter == Filter::kLinear};
  }

  Grid grid;
  int thread_rows;
  Divisor<int> row_groups;
  bool is_linear;  // the common filter has an instance of its own
};

void run(const Problem& problem, const SignalPlan& plan, CudaContext& context);

}  // namespace indexops::resize
