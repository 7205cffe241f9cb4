#include "kernels/common/cuda/launch.cuh"
#include "kernels/common/cuda/pinned_results.cuh"
#include "kernels/common/cuda/warp.cuh"
#include "kernels/resize_reduce/cross_entropy.h"
#include "kernels/resize_reduce/cuda/forward_walk.cuh"

namespace indexops::resize_reduce {

namespace {

constexpr int kWideThreads = 512;
constexpr int kMaxCheckBlocks = 512;

template <class Real>
struct TotalParams {
  BlockTotals<Pack<Real, 2>> blocks;
  LossOutputs outputs;
};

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
}

struct CheckParams {
  Criterion criterion;
  int64_t pixels;
  volatile int64_t* findings;  // per block: 1 + the index of a label out of range, or 0
};

__global__ void check_labels_kernel(const CheckParams p) {
  wait_for_earlier_kernels();
  __shared__ unsigned long long finding;
  if (threadIdx.x == 0) finding = 0;
  __syncthreads();
  int64_t own = 0;
#pragma unroll 4
  for (int64_t i = int64_t{blockIdx.x} * kWideThreads + threadIdx.x; i < p.pixels;
       i += int64_t{gridDim.x} * kWideThreads) {
    if (!p.criterion.is_valid(__ldg(p.criterion.labels + i))) own = i + 1;
  }
  if (own > 0) atomicMax(&finding, static_cast<unsigned long long>(own));
  __syncthreads();
  if (threadIdx.x == 0) p.findings[blockIdx.x] = finding;
}

void launch_loss(const Scores& scores, const Criterion& criterion, const LossOutputs& outputs,
                 CudaContext& context) {
  with_score_type("resize_loss_kernel", scores, [&](auto sample, auto has_depth) {
    using T = decltype(sample);
    using Real = RealFor<T>;
    with_reducer<Real>(criterion, outputs, [&](const auto& reducer) {
      const TotalParams<Real> p{walk_forward<T, decltype(has_depth)::value>(scores, reducer, context),
                                outputs};
      launch(loss_total_kernel<Real>, {1, kWideThreads}, context.stream, p);
    });
  });
}

}  // namespace

// The labels are checked by a kernel of their own, so that the host waits for that one only, not for the
// loss.
int64_t loss_cuda(const Scores& scores, const Criterion& criterion, const LossOutputs& outputs,
                  CudaContext& context) {
  if (is_capturing(context.stream)) {
    launch_loss(scores, criterion, outputs, context);
    return -1;
  }
  const int blocks = std::min<int64_t>(ceil_div(scores.pixels(), 8 * kWideThreads), kMaxCheckBlocks);
  PinnedResults findings(context, blocks);
  launch(check_labels_kernel, {blocks, kWideThreads}, context.stream,
         CheckParams{criterion, scores.pixels(), findings.slots()});
  launch_loss(scores, criterion, outputs, context);
  int64_t finding = 0;
  for (int block = 0; block < blocks; ++block) finding = std::max(finding, findings.wait_for(block));
  return finding - 1;
}

}  // namespace indexops::resize_reduce
