#include "kernels/resize_reduce/argmax.h"
#include "kernels/resize_reduce/cpu/forward_walk.h"

namespace indexops::resize_reduce {

void argmax_cpu(const Scores& scores, int64_t* labels) {
  with_sum_type("resize_argmax_cpu", scores,
                [&](auto sum) { walk_forward<decltype(sum)>(scores, Argmax<decltype(sum)>{labels}); });
}

}  // namespace indexops::resize_reduce
