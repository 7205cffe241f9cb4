#include "kernels/resize_reduce/cpu/dense_walks.h"
#include "kernels/resize_reduce/cross_entropy.h"

namespace indexops::resize_reduce {

int64_t loss_cpu(const Scores& scores, const Criterion& criterion, const LossOutputs& outputs) {
  Totals totals;
  const bool is_dense = scores.is_dense();
  with_sum_type(is_dense ? "dense_loss_cpu" : "resize_loss_cpu", scores, [&](auto sum) {
    using Real = decltype(sum);
    with_reducer<Real>(criterion, outputs, [&](const auto& reducer) {
      totals = is_dense ? walk_dense_forward<Real>(scores, reducer) : walk_forward<Real>(scores, reducer);
      outputs.write_totals<Real>(totals);
    });
  });
  for (int64_t pixel = 0; std::isnan(totals.values[1]) && pixel < scores.pixels(); ++pixel) {
    if (!criterion.is_valid(criterion.labels[pixel])) return pixel;
  }
  return -1;
}

void gradient_cpu(const Scores& scores, const Criterion& criterion, const LossGradient& gradient) {
  const bool is_dense =
      scores.is_dense_with_contiguous_planes(scores.data) && scores.is_dense_with_contiguous_planes(gradient.result);
  with_sum_type(is_dense ? "dense_loss_gradient_cpu" : "resize_loss_gradient_cpu", scores, [&](auto sum) {
    using Real = decltype(sum);
    with_slopes<Real>(criterion, gradient, [&](const auto& slopes) {
      if (is_dense) return walk_dense_backward<Real>(scores, slopes, gradient.result);
      walk_backward<Real>(scores, slopes, gradient.result);
    });
  });
}

}  // namespace indexops::resize_reduce
