// The scan on CUDA. Each warp owns a range of the input, which it takes in steps of 1024 elements, one bitmap word per
// lane. No block waits for another, and nothing needs zeroing first.
#pragma once

#include "kernels/common/cuda/launch.cuh"
#include "kernels/common/cuda/memory.cuh"
#include "kernels/common/cuda/pinned_results.cuh"
#include "kernels/common/cuda/strided_load.cuh"
#include "kernels/common/cuda/warp.cuh"
#include "kernels/mask/bitmap.h"

namespace indexops::mask {

constexpr int kThreads = 256;
constexpr int kWarps = kThreads / kWarpSize;
constexpr int kStepElements = kWarpSize * 32;
// At most this many blocks scan, so that each block of the walk can add up the counts before its own.
constexpr int kMaxChunks = 1024;

// The bitmap and its counts, in scratch memory. A chunk is the share of one block.
struct Chunks {
  unsigned* bitmap;
  int64_t *block_counts, *warp_counts;
  int64_t warp_steps;
  int blocks;

  Chunks(int64_t elements, CudaContext& context) {
    constexpr int kLineCounts = 16;  // so that the bitmap starts on a cache line
    const int64_t steps = std::max<int64_t>(1, ceil_div(elements, kStepElements));
    warp_steps = ceil_div(steps, kMaxChunks * kWarps);
    blocks = ceil_div(steps, warp_steps * kWarps);
    const int counts = round_up(blocks * (1 + kWarps), kLineCounts);
    block_counts = static_cast<int64_t*>(context.scratch(counts * sizeof(int64_t) + steps * kStepElements / 8));
    warp_counts = block_counts + blocks;
    bitmap = reinterpret_cast<unsigned*>(block_counts + counts);
  }
};

struct ScanParams {
  Input input;
  Chunks chunks;
  volatile int64_t* host_counts = nullptr;  // if given, receives the count of each chunk
  bool dense = input.map.is_dense() && is_aligned(input.data);

  int pack_bytes() const { return dense ? kPackBytes : input.word_bytes; }
};

// The steps [first, end) of one range of a chunk.
struct WarpSteps {
  int64_t first, end;
  __device__ WarpSteps(const Chunks& chunks, int64_t elements, int chunk, int range) {
    first = (int64_t{chunk} * kWarps + range) * chunks.warp_steps;
    end = min(first + chunks.warp_steps, ceil_div(elements, kStepElements));
  }
};

template <class Word>
__device__ __forceinline__ unsigned nonzero_bits(FullPack<Word> pack, Word128 significant) {
  auto registers = bit_cast<Pack<unsigned, 4>>(pack), masks = bit_cast<Pack<unsigned, 4>>(significant);
#pragma unroll
  for (int i = 0; i < 4; ++i) registers.values[i] &= masks.values[i];
  if constexpr (sizeof(Word) == 1) return nonzero_bytes(registers);
  unsigned bits = 0;
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const unsigned value = registers.values[i];
    if constexpr (sizeof(Word) == 2) {
      bits |= (((value & 0xffff) != 0) | (value > 0xffff) << 1) << (2 * i);
    } else {
      bits |= (value != 0) << (4 * i / sizeof(Word));
    }
  }
  return bits;
}

// Turns Ahead packs per lane, from `first` on, into bitmap words, and returns this lane's count.
template <class Word, int Ahead, class Load>
__device__ __forceinline__ int scan_packs(const ScanParams& p, int64_t first, Load load) {
  constexpr int kWords = kPackWords<Word>, kLanesPerBitmapWord = 32 / kWords;
  const int lane = threadIdx.x % kWarpSize;
  FullPack<Word> packs[Ahead];
#pragma unroll
  for (int i = 0; i < Ahead; ++i) packs[i] = load(first + (i * kWarpSize + lane) * kWords);
  unsigned* bitmap = p.chunks.bitmap + (first >> 5) + lane / kLanesPerBitmapWord;
  int count = 0;
#pragma unroll
  for (int i = 0; i < Ahead; ++i) {
    unsigned bits = nonzero_bits<Word>(packs[i], p.input.significant);
    count += __popc(bits);
#pragma unroll
    for (int lanes = 1; lanes < kLanesPerBitmapWord; lanes *= 2)
      bits |= __shfl_down_sync(kWholeWarp, bits, lanes) << (lanes * kWords);
    if (lane % kLanesPerBitmapWord == 0) bitmap[i * kWords] = bits;
  }
  return count;
}

template <class Word>
__device__ __forceinline__ void scan(const ScanParams& p) {
  constexpr int kWarpWords = kWarpSize * kPackWords<Word>, kDenseAhead = 4, kAhead = sizeof(Word) == 1 ? 1 : 2;
  __shared__ int64_t warp_counts[kWarps];
  const int lane = threadIdx.x % kWarpSize;
  const Word* data = static_cast<const Word*>(p.input.data);
  const WarpSteps steps(p.chunks, p.input.elements, blockIdx.x, threadIdx.x / kWarpSize);
  const int64_t end = steps.end * kStepElements, dense_end = p.dense ? min(end, p.input.elements) : 0;
  int64_t count = 0, first = steps.first * kStepElements;
#pragma unroll 1
  for (; first + kDenseAhead * kWarpWords <= dense_end; first += kDenseAhead * kWarpWords) {
    count += scan_packs<Word, kDenseAhead>(
        p, first, [&](int64_t position) { return load_readonly<FullPack<Word>>(data + position); });
  }
#pragma unroll 1
  for (; first < end; first += kAhead * kWarpWords) {
    count += scan_packs<Word, kAhead>(p, first, [&](int64_t position) {
      return position < p.input.elements ? load_pack(data, p.input.map, position, p.input.elements) : FullPack<Word>{};
    });
  }
  count = warp_sum(count);
  if (lane == 0) warp_counts[threadIdx.x / kWarpSize] = count;
  __syncthreads();
  if (threadIdx.x >= kWarpSize) return;
  if (lane < kWarps) p.chunks.warp_counts[blockIdx.x * kWarps + lane] = warp_counts[lane];
  count = warp_sum(lane < kWarps ? warp_counts[lane] : 0);
  if (lane > 0) return;
  p.chunks.block_counts[blockIdx.x] = count;
  if (p.host_counts) p.host_counts[blockIdx.x] = count;
}

void launch_scan(const ScanParams& p, CudaStream stream);

// Calls queue_scan(params) for a scan that reports to the host, and waits for the number of hits.
template <class QueueScan>
int64_t scan_and_count(const Input& input, const Chunks& chunks, CudaContext& context, QueueScan queue_scan) {
  const PinnedResults counts(context, chunks.blocks);
  queue_scan(ScanParams{input, chunks, counts.slots()});
  int64_t total = 0;
  for (int block = 0; block < chunks.blocks; ++block) total += counts.wait_for(block);
  return total;
}

}  // namespace indexops::mask
