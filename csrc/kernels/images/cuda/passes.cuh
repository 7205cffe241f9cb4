// Queues the passes of a call, behind the kernels that fill its tables.
#pragma once

#include "kernels/images/cuda/band.cuh"
#include "kernels/images/cuda/plain.cuh"

namespace indexops::images {

template <int WeightBytes>
void launch_passes(const Params& p, const BlockCounts& blocks, int shared_bytes, const CudaContext& context) {
  if (blocks[kBands] > 0) launch_bands<WeightBytes>(p, blocks[kBands], shared_bytes, context);
  if (blocks[kPlainFirst] == 0) return;
  KernelLog::record("image_plain_kernel", 1);
  launch(image_plain_kernel<false>, {blocks[kPlainFirst], kBlockThreads}, context.stream, p);
  launch(image_plain_kernel<true>, {blocks[kPlainSecond], kBlockThreads}, context.stream, p);
}

}  // namespace indexops::images
