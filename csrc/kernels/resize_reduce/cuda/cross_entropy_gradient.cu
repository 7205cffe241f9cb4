#include "kernels/resize_reduce/cross_entropy.h"
#include "kernels/resize_reduce/cuda/backward_walk.cuh"
#include "kernels/resize_reduce/cuda/dense_walks.cuh"

namespace indexops::resize_reduce {

void gradient_cuda(const Scores& scores, const Criterion& criterion, const LossGradient& gradient,
                   CudaContext& context) {
  const bool is_dense =
      scores.is_dense_with_contiguous_planes(scores.data) && scores.is_dense_with_contiguous_planes(gradient.result);
  with_score_type(is_dense ? "dense_loss_gradient_kernel" : "resize_loss_gradient_kernel", scores,
                  [&](auto sample, auto has_depth) {
                    using T = decltype(sample);
                    with_slopes<RealFor<T>>(criterion, gradient, [&](const auto& slopes) {
                      if (is_dense) return walk_dense_backward<T>(scores, slopes, gradient.result, context);
                      walk_backward<T, decltype(has_depth)::value>(scores, slopes, gradient.result, context);
                    });
                  });
}

}  // namespace indexops::resize_reduce
