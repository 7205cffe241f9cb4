#include "kernels/replace/stream_kernel.cuh"
#include "kernels/replace/transpose_kernel.cuh"

namespace indexops::replace {

void run_cuda(const Problem& narrow, Context& context) {
  const Problem problem = narrow.with_widest_words();
  if (const std::optional<TransposePlan> plan = plan_transpose(problem)) {
    launch_transpose(problem, *plan, context.stream);
  } else {
    launch_stream(problem, context.stream);
  }
}

}  // namespace indexops::replace
