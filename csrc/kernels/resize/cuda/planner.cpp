#include "kernels/resize/cuda/planner.h"

namespace indexops::resize {

namespace {

// A dense array of the source's shape, or of the target's.
struct DenseArray {
  Operand operand;
  int64_t bytes;

  DenseArray(const Problem& problem, int (AxisMap::*size)() const, ElementType type, int element_bytes,
             bool channels_inside)
      : operand{nullptr, type, element_bytes} {
    int64_t elements = channels_inside ? problem.channels : 1;
    for (const Axis axis : {kWidth, kHeight, kDepth}) {
      operand.strides[axis] = elements;
      elements *= (problem.axes[axis].*size)();
    }
    operand.channel_stride = channels_inside ? 1 : elements;
    operand.batch_stride = channels_inside ? elements : elements * problem.channels;
    bytes = problem.batch * operand.batch_stride * element_bytes;
  }
};

// Kernels sum in different orders. So that a view gives the bits of its clone, the source's strides do not choose
// between them: a source that the kernel cannot read is copied first.
template <class KernelPlan>
bool add_specialised(std::vector<Step>& steps, const Problem& problem, const Machine& machine,
                     const PlannerSettings& settings) {
  if (!KernelPlan::supports(problem)) return false;
  const bool is_wanted = settings.forced.empty()
                             ? settings.disabled != KernelPlan::kName && KernelPlan::is_preferred(problem)
                             : settings.forced == KernelPlan::kName;
  if (!is_wanted) return false;
  if (const auto plan = KernelPlan::make(problem, machine)) {
    steps.push_back({problem, 0, *plan});
    return true;
  }
  const bool channels_inside = problem.has_channels_inside(problem.target);
  const DenseArray dense(problem, &AxisMap::source_size, problem.source.type, problem.source.element_bytes,
                         channels_inside);
  Problem copy = problem, rest = problem;
  copy.target = rest.source = dense.operand;
  const auto plan = KernelPlan::make(rest, machine);
  if (!plan) return false;
  for (AxisMap& map : copy.axes) map = AxisMap::identity(map.source_size());
  steps.push_back({copy, dense.bytes, CopyPlan{channels_inside}});
  steps.push_back({rest, 0, *plan});
  return true;
}

// Resamples one axis, into unrounded sums unless it is the last. Returns what is left to do.
Problem add_long_axis_pass(std::vector<Step>& steps, const Problem& problem, Axis axis) {
  Problem pass = problem, rest = problem;
  for (const Axis other : {kDepth, kHeight, kWidth}) {
    if (other != axis) pass.axes[other] = AxisMap::identity(problem.axes[other].source_size());
  }
  rest.axes[axis] = AxisMap::identity(problem.axes[axis].target_size());
  int64_t scratch_bytes = 0;
  if (!rest.is_identity()) {
    const bool channels_inside = problem.has_channels_inside(problem.source) && problem.channels <= kMaxPixelStride;
    const DenseArray sums(pass, &AxisMap::target_size, problem.is_double() ? ElementType::kDouble : ElementType::kFloat,
                          problem.is_double() ? sizeof(double) : sizeof(float), channels_inside);
    pass.target = rest.source = sums.operand;
    scratch_bytes = sums.bytes;
  }
  steps.push_back({pass, scratch_bytes, LongAxisPlan(pass, axis)});
  return rest;
}

void add_general_sums(std::vector<Step>& steps, Problem problem, const Machine& machine,
                      const PlannerSettings& settings) {
  for (const Axis axis : {kDepth, kHeight, kWidth}) {
    const bool is_forced = settings.forced == LongAxisPlan::kName && !problem.axes[axis].is_identity();
    if (!is_forced && TilePlan::supports(problem, axis)) continue;
    problem = add_long_axis_pass(steps, problem, axis);
    if (problem.is_identity()) return;
  }
  steps.push_back({problem, 0, TilePlan::make(problem, machine)});
}

}  // namespace

std::vector<Step> plan_resize(const Problem& problem, const DeviceInfo& device, const PlannerSettings& settings) {
  const Machine machine{device, settings.tuning};
  std::vector<Step> steps;
  if (add_specialised<SignalPlan>(steps, problem, machine, settings) ||
      add_specialised<ShortWindowPlan>(steps, problem, machine, settings) ||
      add_specialised<WideChannelsPlan>(steps, problem, machine, settings)) {
    return steps;
  }
  if (problem.copies_samples) {
    steps.push_back({problem, 0, NearestPlan(problem, machine)});
  } else {
    add_general_sums(steps, problem, machine, settings);
  }
  return steps;
}

}  // namespace indexops::resize
