// Apart from cpu.h, so that the kernels need not compile ATen's headers.
#include <ATen/Parallel.h>

#include "kernels/common/cpu.h"

namespace indexops {

void cpu::parallel_for(int64_t count, int64_t grain, c10::function_ref<void(int64_t, int64_t)> body) {
  at::parallel_for(0, count, grain, body);
}

}  // namespace indexops
