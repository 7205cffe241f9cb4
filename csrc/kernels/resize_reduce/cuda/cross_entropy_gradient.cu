#include "kernels/resize_reduce/cross_entropy.h"
#include "kernels/resize_reduce/cuda/backward_walk.cuh"

namespace indexops::resize_reduce {

void gradient_cuda(const Scores& scores, const Criterion& criterion, const LossGradient& gradient,
                   CudaContext& context) {
  with_score_type("resize_loss_gradient_kernel", scores, [&](auto sample, auto has_depth) {
    using T = decltype(sample);
    with_slopes<RealFor<T>>(criterion, gradient, [&](const auto& slopes) {
      walk_backward<T, decltype(has_depth)::value>(scores, slopes, gradient.result, context);
    });
  });
}

}  // namespace indexops::resize_reduce
