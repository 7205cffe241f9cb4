// The walk on CUDA. It needs a Writer with:
//   limit()             how many hits it wants at most
//   start(total)        called by every thread of the launch, with the number of hits
//   write(hits, total)  called by a whole warp for each HitList
#pragma once

#include "kernels/common/cuda/launch.cuh"
#include "kernels/common/cuda/warp.cuh"
#include "kernels/mask/cuda/bitmap_scan.cuh"

namespace indexops::mask {

constexpr int kListElements = 16 * kStepElements;  // the most that one list of hits spans
constexpr int kListSlack = 512;                    // a list this long still takes another step

// The hits before this warp's steps, and in all.
struct Counts {
  int64_t before = 0, total = 0;

  __device__ explicit Counts(const Chunks& chunks) {
    __shared__ int64_t partial[2][kWarps];
    const int lane = threadIdx.x % kWarpSize, warp = threadIdx.x / kWarpSize;
    const int64_t earlier_warp =
        lane < warp && blockIdx.x < chunks.blocks ? chunks.warp_counts[blockIdx.x * kWarps + lane] : 0;
#pragma unroll
    for (int i = 0; i < kMaxChunks / kThreads; ++i) {
      const int block = i * kThreads + threadIdx.x;
      const int64_t count = block < chunks.blocks ? chunks.block_counts[block] : 0;
      total += count;
      if (block < blockIdx.x) before += count;
    }
    before = warp_sum(before);
    total = warp_sum(total);
    if (lane == 0) {
      partial[0][warp] = before;
      partial[1][warp] = total;
    }
    __syncthreads();
    before = warp_sum(earlier_warp + (lane < kWarps ? partial[0][lane] : 0));
    total = warp_sum(lane < kWarps ? partial[1][lane] : 0);
  }
};

// Lists the set bits of a step, in order, and returns their number.
__device__ __forceinline__ int list_hits(uint16_t* hits, unsigned bits, int first_position) {
  const int lane = threadIdx.x % kWarpSize;
  int end = __popc(bits);
  for (int distance = 1; distance < kWarpSize; distance *= 2) {
    const int lower = __shfl_up_sync(kWholeWarp, end, distance);
    if (lane >= distance) end += lower;
  }
#pragma unroll 1
  for (uint16_t* slot = hits + end; bits;) {
    const int bit = 31 - __clz(bits);
    *--slot = first_position + lane * 32 + bit;
    bits ^= 1u << bit;
  }
  return __shfl_sync(kWholeWarp, end, kWarpSize - 1);
}

template <class Writer>
struct WalkParams {
  Writer writer;
  Chunks chunks;
  int64_t elements;
};

template <class Writer>
__device__ __forceinline__ void walk(const WalkParams<Writer>& p) {
  // The hits of a few steps are listed here first, so that adjacent lanes write adjacent ranks.
  __shared__ uint16_t all_offsets[kWarps][kStepElements + kListSlack];
  uint16_t* offsets = all_offsets[threadIdx.x / kWarpSize];
  const WarpSteps own(p.chunks, p.elements);
  const int steps = max(own.end - own.first, int64_t{0});
  const unsigned* bitmap = p.chunks.bitmap + own.first * kWarpSize + threadIdx.x % kWarpSize;
  unsigned bits = steps > 0 ? *bitmap : 0;
  const Counts counts(p.chunks);
  p.writer.start(counts.total);
  int64_t rank = counts.before;
#pragma unroll 1
  for (int step = 0; step < steps && rank < p.writer.limit();) {
    const int first_step = step;
    int listed = 0;
#pragma unroll 1
    for (; step < min(steps, first_step + kListElements / kStepElements) && listed <= kListSlack; ++step) {
      bitmap += kWarpSize;
      const unsigned next_bits = step + 1 < steps ? *bitmap : 0;
      if (__any_sync(kWholeWarp, bits))
        listed += list_hits(offsets + listed, bits, (step - first_step) * kStepElements);
      bits = next_bits;
    }
    if (listed == 0) continue;
    __syncwarp();
    const int wanted = min(int64_t{listed}, p.writer.limit() - rank);
    p.writer.write(HitList{offsets, wanted, (own.first + first_step) * kStepElements, rank}, counts.total);
    __syncwarp();
    rank += listed;
  }
}

constexpr int kResidentWalkBlocks = 8;  // the most, since the walk waits on its stores

// It may have more blocks than there are chunks, for the sake of start().
template <class Writer>
__global__ void __launch_bounds__(kThreads, resident_blocks(kResidentWalkBlocks, kThreads))
    mask_walk_kernel(const __grid_constant__ WalkParams<Writer> p) {
  wait_for_earlier_kernels();
  walk(p);
}

template <class Writer>
struct SingleBlockParams {
  ScanParams scan;
  WalkParams<Writer> walk;
};

template <class Word, class Writer>
__global__ void __launch_bounds__(kThreads)
    mask_single_block_kernel(const __grid_constant__ SingleBlockParams<Writer> p) {
  wait_for_earlier_kernels();
  scan<Word>(p.scan);
  __syncthreads();
  walk(p.walk);
}

// Both steps, for an input of one chunk.
template <class Writer>
void launch_single_block(const char* name, const ScanParams& scan, const Writer& writer, CudaStream stream) {
  const SingleBlockParams<Writer> p{scan, {writer, scan.chunks, scan.input.elements}};
  KernelLog::record(name, scan.pack_bytes());
  with_word(scan.input.word_bytes,
            [&](auto word) { launch(mask_single_block_kernel<decltype(word), Writer>, {1, kThreads}, stream, p); });
}

}  // namespace indexops::mask
