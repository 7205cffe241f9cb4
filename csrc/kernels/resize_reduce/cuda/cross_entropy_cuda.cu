#include "kernels/common/cuda/launch.cuh"
#undef NDEBUG  // the assertion below is the error that users get
#include <cassert>
#include <cstdio>

#include "kernels/common/cuda/warp.cuh"
#include "kernels/resize_reduce/cross_entropy.h"
#include "kernels/resize_reduce/cuda/dense_walks.cuh"
#include "kernels/resize_reduce/cuda/forward_walk.cuh"

namespace indexops::resize_reduce {

namespace {

constexpr int kWideThreads = 512;

template <class Real>
struct TotalParams {
  BlockTotals<Pack<Real, 2>> blocks;
  LossOutputs outputs;
  Criterion criterion;
  int64_t pixels;
  bool is_dense;
};

// One message for the first label that is out of range, if there is one, rather than one from every thread.
__device__ __noinline__ void assert_valid_labels(const Criterion criterion, int64_t pixels, bool is_dense) {
  __shared__ unsigned long long first_bad;
  if (threadIdx.x == 0) first_bad = pixels;
  __syncthreads();
  int64_t pixel = threadIdx.x;
  while (pixel < pixels && criterion.is_valid(criterion.labels[pixel])) pixel += blockDim.x;
  atomicMin(&first_bad, static_cast<unsigned long long>(pixel));
  __syncthreads();
  if (threadIdx.x > 0 || first_bad == pixels) return;
  printf("%scross_entropy: expected labels from 0 to %d or ignore_index %lld, got %lld\n",
         is_dense ? "" : "interpolate_", criterion.classes - 1, static_cast<long long>(criterion.ignore_index),
         static_cast<long long>(criterion.labels[first_bad]));
  assert(is_dense || !"interpolate_cross_entropy: a label is neither a class nor ignore_index");
  assert(!"cross_entropy: a label is neither a class nor ignore_index");
}

template <class Real>
__global__ void loss_total_kernel(const TotalParams<Real> p) {
  wait_for_earlier_kernels();
  Pack<double, 2> sums{};
#pragma unroll 8
  for (int64_t i = threadIdx.x; i < p.blocks.count; i += kWideThreads) {
    const Pack<Real, 2> pair = p.blocks.values[i];
    for (int j = 0; j < 2; ++j) sums.values[j] += pair.values[j];
  }
  sums = block_sum(sums);
  if (threadIdx.x == 0) p.outputs.template write_totals<Real>(sums);
  if (__syncthreads_or(isnan(sums.values[1]))) assert_valid_labels(p.criterion, p.pixels, p.is_dense);
}

}  // namespace

void loss_cuda(const Scores& scores, const Criterion& criterion, const LossOutputs& outputs, CudaContext& context) {
  const bool is_dense = scores.is_dense();
  with_score_type(is_dense ? "dense_loss_kernel" : "resize_loss_kernel", scores, [&](auto sample, auto has_depth) {
    using T = decltype(sample);
    using Real = RealFor<T>;
    with_reducer<Real>(criterion, outputs, [&](const auto& reducer) {
      const auto blocks = is_dense ? walk_dense_forward<T>(scores, reducer, context)
                                   : walk_forward<T, decltype(has_depth)::value>(scores, reducer, context);
      launch(loss_total_kernel<Real>, {1, kWideThreads}, context.stream,
             TotalParams<Real>{blocks, outputs, criterion, scores.pixels(), is_dense});
    });
  });
}

}  // namespace indexops::resize_reduce
