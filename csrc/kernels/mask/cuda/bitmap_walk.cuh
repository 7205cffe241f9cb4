// The walk on CUDA. It needs a Writer with:
//   kResidentBlocks            for __launch_bounds__
//   limit()                    how many hits it wants at most
//   start(total)               called by every thread of the launch, with the number of hits
//   write(hits, total, slice)  called by a whole warp for each HitList
//
// If a hit means much work, several warps take the same range of the scan, each with its own slice of that work.
#pragma once

#include "kernels/common/cuda/launch.cuh"
#include "kernels/common/cuda/shared_memory.cuh"
#include "kernels/common/cuda/warp.cuh"
#include "kernels/mask/cuda/bitmap_scan.cuh"

namespace indexops::mask {

constexpr int kListElements = 16 * kStepElements;  // the most that one list of hits spans
constexpr int kListSlack = 512;                    // a list this long still takes another step

// How the warps of a launch share out the ranges of the scan.
struct Shares {
  Chunks chunks;
  int64_t elements;
  int slices;
  Divisor<int> ranges, chunk_blocks;  // of a chunk

  Shares(const Chunks& chunks, int64_t elements, int slices = 1)
      : chunks(chunks),
        elements(elements),
        slices(slices),
        ranges(std::clamp<int64_t>(ceil_div(elements, kStepElements), 1, kWarps)),
        chunk_blocks(ceil_div(ranges.value() * slices, kWarps)) {}

  int64_t blocks() const { return int64_t{chunks.blocks} * chunk_blocks.value(); }
};

struct WarpShare {
  int chunk, range, slice;
  int64_t first_step;
  int steps;

  __device__ explicit WarpShare(const Shares& shares) {
    const auto [block, own_chunk] = unravel(blockIdx.x, shares.chunk_blocks);
    const auto [own_range, own_slice] = unravel(block * kWarps + threadIdx.x / kWarpSize, shares.ranges);
    chunk = own_chunk, range = own_range, slice = own_slice;
    const WarpSteps own(shares.chunks, shares.elements, chunk, range);
    first_step = own.first;
    steps = slice < shares.slices ? max(own.end - own.first, int64_t{0}) : 0;
  }

  // This lane's word of a step.
  __device__ unsigned bits(const Shares& shares, int step) const {
    return step < steps ? shares.chunks.bitmap[(first_step + step) * kWarpSize + threadIdx.x % kWarpSize] : 0;
  }
};

// The hits before this warp's steps, and in all.
struct Counts {
  int64_t before = 0, total = 0;

  __device__ Counts(const Chunks& chunks, const WarpShare& share) {
    __shared__ int64_t partial[2][kWarps];
    const int lane = threadIdx.x % kWarpSize, warp = threadIdx.x / kWarpSize;
    const int64_t earlier_warp =
        lane < share.range && share.chunk < chunks.blocks ? chunks.warp_counts[share.chunk * kWarps + lane] : 0;
#pragma unroll
    for (int i = 0; i < kMaxChunks / kThreads; ++i) {
      const int block = i * kThreads + threadIdx.x;
      const int64_t count = block < chunks.blocks ? chunks.block_counts[block] : 0;
      total += count;
      if (block < share.chunk) before += count;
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
  constexpr int kManyHits = 640;  // with more, lanes that list their own words would meet in the same banks
  const int lane = threadIdx.x % kWarpSize, end = warp_running_sum(__popc(bits));
  const int count = __shfl_sync(kWholeWarp, end, kWarpSize - 1);
  if (count > kManyHits) {
    const unsigned own_end = shared_address(hits + end);
    const int own_lane = kept(lane), position = kept(first_position + lane);
#pragma unroll 8
    for (int word = 0; word < kWarpSize; ++word) {
      const unsigned from_own = __shfl_sync(kWholeWarp, bits, word) >> own_lane;
      const unsigned slot = __shfl_sync(kWholeWarp, own_end, word) - __popc(from_own) * sizeof(uint16_t);
      if (from_own & 1) store_shared<uint16_t>(slot, position + word * 32);
    }
    return count;
  }
#pragma unroll 1
  for (uint16_t* slot = hits + end; bits;) {
    const int bit = 31 - __clz(bits);
    *--slot = first_position + lane * 32 + bit;
    bits ^= 1u << bit;
  }
  return count;
}

template <class Writer>
struct WalkParams {
  Writer writer;
  Shares shares;
};

template <class Writer>
__device__ __forceinline__ void walk(const WalkParams<Writer>& p) {
  // The hits of a few steps are listed here first, so that adjacent lanes write adjacent ranks.
  __shared__ uint16_t all_offsets[kWarps][kStepElements + kListSlack];
  uint16_t* offsets = all_offsets[threadIdx.x / kWarpSize];
  const WarpShare own(p.shares);
  const int steps = own.steps;
  unsigned bits = own.bits(p.shares, 0);
  const Counts counts(p.shares.chunks, own);
  p.writer.start(counts.total);
  int64_t rank = counts.before;
#pragma unroll 1
  for (int step = 0; step < steps && rank < p.writer.limit();) {
    const int first_step = step;
    int listed = 0;
#pragma unroll 1
    for (; step < min(steps, first_step + kListElements / kStepElements) && listed <= kListSlack; ++step) {
      const unsigned next_bits = own.bits(p.shares, step + 1);
      if (__any_sync(kWholeWarp, bits))
        listed += list_hits(offsets + listed, bits, (step - first_step) * kStepElements);
      bits = next_bits;
    }
    if (listed == 0) continue;
    __syncwarp();
    const int wanted = min(int64_t{listed}, p.writer.limit() - rank);
    p.writer.write(HitList{offsets, wanted, (own.first_step + first_step) * kStepElements, rank}, counts.total,
                   own.slice);
    __syncwarp();
    rank += listed;
  }
}

// It may have more blocks than there are chunks, for the sake of start().
template <class Writer>
__global__ void __launch_bounds__(kThreads, resident_blocks(Writer::kResidentBlocks, kThreads))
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
  const SingleBlockParams<Writer> p{scan, {writer, {scan.chunks, scan.input.elements}}};
  KernelLog::record(name, scan.pack_bytes());
  with_word(scan.input.word_bytes,
            [&](auto word) { launch(mask_single_block_kernel<decltype(word), Writer>, {1, kThreads}, stream, p); });
}

}  // namespace indexops::mask
