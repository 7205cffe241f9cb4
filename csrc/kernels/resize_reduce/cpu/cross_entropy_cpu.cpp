#include "kernels/resize_reduce/cpu/backward_walk.h"
#include "kernels/resize_reduce/cpu/forward_walk.h"
#include "kernels/resize_reduce/cross_entropy.h"

namespace indexops::resize_reduce {

int64_t loss_cpu(const Scores& scores, const Criterion& criterion, const LossOutputs& outputs) {
  for (int64_t pixel = 0, pixels = scores.pixels(); pixel < pixels; ++pixel) {
    if (!criterion.is_valid(criterion.labels[pixel])) return pixel;
  }
  with_sum_type("resize_loss_cpu", scores, [&](auto sum) {
    using Real = decltype(sum);
    with_reducer<Real>(criterion, outputs, [&](const auto& reducer) {
      outputs.write_totals<Real>(walk_forward<Real>(scores, reducer));
    });
  });
  return -1;
}

void gradient_cpu(const Scores& scores, const Criterion& criterion, const LossGradient& gradient) {
  with_sum_type("resize_loss_gradient_cpu", scores, [&](auto sum) {
    using Real = decltype(sum);
    with_slopes<Real>(criterion, gradient,
                      [&](const auto& slopes) { walk_backward<Real>(scores, slopes, gradient.result); });
  });
}

}  // namespace indexops::resize_reduce
