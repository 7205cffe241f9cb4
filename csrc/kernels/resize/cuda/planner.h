// Chooses the CUDA kernels for a resize. It is plain C++, so that tests can check its plans without a GPU.
//
// A specialised kernel has a plan type with three static functions:
//   supports(problem)       whether it computes this problem correctly, given a source that it can read
//   is_preferred(problem)   whether it is then the quickest
//   make(problem, machine)  its plan, or nothing if it cannot read this source
// The general kernels take the rest: `nearest` copies any samples, and `tile` sums any, after a `long_axis` pass for
// each axis whose windows are too long for it.
#pragma once

#include <string>
#include <variant>
#include <vector>

#include "kernels/copy/copy.h"
#include "kernels/resize/cuda/long_axis/long_axis_plan.h"
#include "kernels/resize/cuda/nearest/nearest_plan.h"
#include "kernels/resize/cuda/short_window/short_window_plan.h"
#include "kernels/resize/cuda/signal/signal_plan.h"
#include "kernels/resize/cuda/tile/tile_plan.h"
#include "kernels/resize/cuda/wide_channels/wide_channels_plan.h"

namespace indexops::resize {

// Makes the source dense, in the target's layout.
struct CopyPlan {
  static constexpr const char* kName = "copy";
  bool channels_inside;
};

// Each step reads what the one before it wrote. All but the last write to scratch memory, whose address is null here.
struct Step {
  Problem problem;
  int64_t scratch_bytes;
  std::variant<CopyPlan, SignalPlan, ShortWindowPlan, WideChannelsPlan, NearestPlan, LongAxisPlan, TilePlan> plan;
};

// Only tests and benchmarks change these, while nothing runs. Kernels are named by their kName.
struct PlannerSettings {
  std::string forced;    // takes all that it supports
  std::string disabled;  // a specialised kernel that takes nothing
  Tuning tuning;
};
inline PlannerSettings planner_settings;

std::vector<Step> plan_resize(const Problem& problem, const DeviceInfo& device, const PlannerSettings& settings);

}  // namespace indexops::resize
