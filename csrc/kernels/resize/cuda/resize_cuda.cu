// Runs the steps that the planner chooses.
#include "kernels/resize/cuda/planner.h"

namespace indexops::resize {

namespace {

void run(const Problem& problem, const CopyPlan& plan, CudaContext& context) {
  const Operand& source = problem.source;
  copy::Problem copy{source.data, problem.target.data, source.element_bytes};
  if (plan.channels_inside) copy.add_outer({problem.channels, source.channel_stride});
  for (const Axis axis : {kWidth, kHeight, kDepth})
    copy.add_outer({problem.axes[axis].source_size(), source.strides[axis]});
  if (!plan.channels_inside) copy.add_outer({problem.channels, source.channel_stride});
  copy.add_outer({problem.batch, source.batch_stride});
  copy::run_cuda(copy, context);
}

}  // namespace

void run_cuda(const Problem& problem, CudaContext& context) {
  void* source = problem.source.data;
  for (Step& step : plan_resize(problem, context.device_info, planner_settings)) {
    step.problem.source.data = source;
    if (step.scratch_bytes > 0) step.problem.target.data = context.scratch(step.scratch_bytes);
    std::visit([&](const auto& plan) { run(step.problem, plan, context); }, step.plan);
    source = step.problem.target.data;
  }
}

}  // namespace indexops::resize
