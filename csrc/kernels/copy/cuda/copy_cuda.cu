#include "kernels/copy/cuda/stream.cuh"
#include "kernels/copy/cuda/transpose.cuh"

namespace indexops::copy {
namespace {

// The kernels count positions in 32 bits, so a larger problem is cut along its slowest axis.
constexpr int64_t kMaxLaunchWords = 1 << 30;

Problem part_of(const Problem& whole, int64_t first, int64_t size) {
  Problem part = whole;
  const Axis slowest = part.axes[--part.rank];
  const int64_t source_bytes = first * slowest.source_stride * whole.word_bytes;
  part.source = static_cast<const char*>(whole.source) + source_bytes;
  part.target =
      static_cast<char*>(whole.target) + (whole.in_place ? source_bytes : first * part.words() * whole.word_bytes);
  if (part.rule.mask) part.rule.mask += first * slowest.rule_stride;
  part.rule.threshold -= first * slowest.rule_stride;
  part.add_outer({size, slowest.source_stride, slowest.rule_stride});
  return part;
}

void launch_parts(const Problem& problem, CudaContext& context) {
  if (problem.words() > kMaxLaunchWords) {
    const int64_t size = problem.axes[problem.rank - 1].size;
    const int64_t half = size > 2 * kPackBytes ? round_up(size / 2, kPackBytes) : size / 2;  // keeps the alignment
    launch_parts(part_of(problem, 0, half), context);
    return launch_parts(part_of(problem, half, size - half), context);
  }
  const std::optional<TransposePlan> plan = plan_transpose(problem, context.device_info);
  if (!plan) return launch_stream(problem, context);
  if (plan->target_is_aligned || problem.rule.kind == FillRule::Kind::kNothing)
    return launch_transpose(problem, *plan, context);
  // A rule costs too much per word, as opposed to per pack. It is cheaper on the finished copy.
  Problem copy = problem, fill = problem;
  copy.rule = {};
  launch_transpose(copy, *plan, context);
  fill.source = fill.target;
  fill.in_place = true;
  for (int64_t i = 0, stride = 1; i < fill.rank; stride *= fill.axes[i++].size) fill.axes[i].source_stride = stride;
  launch_stream(fill, context);
}

}  // namespace

void run_cuda(const Problem& problem, CudaContext& context) { launch_parts(problem.with_widest_words(), context); }

}  // namespace indexops::copy
