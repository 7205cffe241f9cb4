// Each block of a forward walk leaves the sum of its pixels' totals, for a later kernel to add up.
#pragma once

#include "kernels/common/cuda/warp.cuh"
#include "kernels/resize_reduce/reducer.h"

namespace indexops::resize_reduce {

template <class Real>
__device__ __forceinline__ void operator+=(Pack<Real, 2>& totals, Pack<Real, 2> more) {
  for (int i = 0; i < 2; ++i) totals.values[i] += more.values[i];
}
__device__ __forceinline__ void operator+=(NoTotals&, NoTotals) {}

template <class Totals>
struct BlockTotals {
  Totals* values = nullptr;
  int64_t count;

  BlockTotals(int64_t blocks, CudaContext& context) : count(blocks) {
    if (!std::is_same_v<Totals, NoTotals>) values = static_cast<Totals*>(context.scratch(blocks * sizeof(Totals)));
  }

  // The whole block calls this.
  __device__ __forceinline__ void write([[maybe_unused]] Totals own) const {
    if constexpr (!std::is_same_v<Totals, NoTotals>) {
      const Totals totals = block_sum(own);
      if (threadIdx.x == 0) values[blockIdx.x] = totals;
    }
  }
};

}  // namespace indexops::resize_reduce
