#include "kernels/resize_reduce/argmax.h"
#include "kernels/resize_reduce/cuda/forward_walk.cuh"

namespace indexops::resize_reduce {

void argmax_cuda(const Scores& scores, int64_t* labels, CudaContext& context) {
  with_score_type("resize_argmax_kernel", scores, [&](auto sample, auto has_depth) {
    using T = decltype(sample);
    walk_forward<T, has_depth>(scores, Argmax<RealFor<T>>{labels}, context);
  });
}

}  // namespace indexops::resize_reduce
