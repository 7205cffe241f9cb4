// The kernel for sources that run along other axes than the target: pixel shuffles, and transposed or
// channels-last inputs of a fill. A block loads the source runs of its tile into shared memory as aligned
// packs, then gathers aligned packs of the target runs from there. Neither side needs aligned rows.
#pragma once

#include "kernels/replace/rule.cuh"
#include "kernels/replace/transpose_plan.h"

namespace indexops::replace {

struct TransposeParams {
  const char *source, *source_end;
  void* target;
  TransposePlan plan;
  DeviceRule rule;
};

__device__ __forceinline__ Place place_of(const TileAxes& axes, int index) {
  Place place{0, 0};
#pragma unroll 1
  for (int axis = 0; axis < axes.rank; ++axis) {
    const int position = axes.entries[axis].extent.peel(index);
    place.global += position * axes.entries[axis].global_stride;
    place.shared += position * axes.entries[axis].shared_stride;
  }
  return place;
}

// A pack that sticks out of the tensor at either end.
__device__ __noinline__ inline uint4 load_edge_pack(const char* address, const char* begin, const char* end) {
  Pack<char, kPackBytes> bytes{};
#pragma unroll
  for (int i = 0; i < kPackBytes; ++i) {
    if (address + i >= begin && address + i < end) bytes.values[i] = address[i];
  }
  return bit_cast<uint4>(bytes);
}

template <class Word>
__device__ __forceinline__ void load_runs(const TransposeParams& p, const SharedMemory& shared,
                                          const char* tile) {
  constexpr int kAhead = 4;
  using Bank = std::conditional_t<sizeof(Word) < 4, unsigned, Word>;  // the skew keeps no wider alignment
  const TransposePlan& plan = p.plan;
  const int total = plan.source_runs.count * plan.source_run_packs.value();
  const int shift = reinterpret_cast<uintptr_t>(tile) % kPackBytes;
#pragma unroll 1
  for (int first = threadIdx.x; first < total; first += kAhead * kTransposeThreads) {
    uint4 packs[kAhead];
    int offsets[kAhead];
#pragma unroll
    for (int i = 0; i < kAhead; ++i) {
      int run = first + i * kTransposeThreads;
      offsets[i] = -1;
      if (run >= total) continue;
      const int pack = plan.source_run_packs.peel(run);
      const Place place = shared.at<Place>(plan.source_places)[run];
      const int start = shift + place.shared, byte = pack * kPackBytes - (start & (kPackBytes - 1));
      if (byte >= plan.source_run_bytes) continue;
      const char* address = tile + place.global * sizeof(Word) + byte;
      const bool inside = address >= p.source && address + kPackBytes <= p.source_end;
      packs[i] = inside ? load_readonly<uint4>(address) : load_edge_pack(address, p.source, p.source_end);
      offsets[i] = start + byte;
    }
#pragma unroll
    for (int i = 0; i < kAhead; ++i) {
      if (offsets[i] < 0) continue;
      const auto banks = bit_cast<FullPack<Bank>>(packs[i]);
#pragma unroll
      for (int j = 0; j < kPackWords<Bank>; ++j)
        shared.at<Bank>(skewed_bytes(offsets[i], sizeof(Word)))[j] = banks.values[j];
    }
  }
}

template <class Word>
__device__ __forceinline__ void store_runs(const TransposeParams& p, const SharedMemory& shared, int shift,
                                           int64_t tile) {
  constexpr int kWords = kPackWords<Word>;
  const TransposePlan& plan = p.plan;
  const int total = plan.target_runs.count * plan.target_run_packs.value(), length = plan.target_run.count;
  Word* const target = static_cast<Word*>(p.target);
  // With aligned runs a thread often meets the same stretch of each, and need not look up its words again.
  int offsets[kWords], offsets_for = -kWords;
#pragma unroll 1
  for (int item = threadIdx.x; item < total; item += kTransposeThreads) {
    int run = item;
    const int pack = plan.target_run_packs.peel(run);
    const Place place = shared.at<Place>(plan.target_places)[run];
    const int64_t run_position = tile + place.global;
    const int first =
        pack * kWords - reinterpret_cast<uintptr_t>(target + run_position) % kPackBytes / sizeof(Word);
    if (first >= length) continue;
    if (first != offsets_for) {
      offsets_for = first;
#pragma unroll
      for (int i = 0; i < kWords; ++i) {
        const unsigned word = min(static_cast<unsigned>(first + i), static_cast<unsigned>(length - 1));
        offsets[i] = shared.at<int>(plan.word_places)[word + (word >> 5)];
      }
    }
    FullPack<Word> words;
#pragma unroll
    for (int i = 0; i < kWords; ++i) {
      words.values[i] = *shared.at<Word>(skewed_bytes(shift + place.shared + offsets[i], sizeof(Word)));
    }
    const int begin = max(0, -first), end = min(kWords, length - first);
    words =
        p.rule.apply<Word>(words, p.rule.select<kWords>(run_position + first + begin, end - begin) << begin);
    Word* address = target + run_position + first;
    if (end - begin == kWords) {
      store(address, words);
    } else {
#pragma unroll
      for (int i = 0; i < kWords; ++i) {
        if (i >= begin && i < end) store(address + i, words.values[i]);
      }
    }
  }
}

template <class Word>
__global__ void __launch_bounds__(kTransposeThreads, sizeof(Word) == 1 ? 4 : 5)
    replace_transposing_kernel(const __grid_constant__ TransposeParams p) {
  const TransposePlan& plan = p.plan;
  const SharedMemory shared;
  for (int run = threadIdx.x; run < plan.source_runs.count; run += kTransposeThreads) {
    shared.at<Place>(plan.source_places)[run] = place_of(plan.source_runs, run);
  }
  int64_t source_offset = 0, target_offset = 0;
  int block = blockIdx.x;
#pragma unroll 1
  for (int i = 0; i < plan.grid_rank; ++i) {
    const TransposePlan::GridAxis& axis = plan.grid[i];
    const int64_t start = min(int64_t{axis.tiles.peel(block)} * axis.extent, axis.last_start);
    source_offset += start * axis.source_stride;
    target_offset += start * axis.target_stride;
  }
  const char* tile = p.source + source_offset * sizeof(Word);
  __syncthreads();
  load_runs<Word>(p, shared, tile);
  for (int run = kTransposeThreads - 1 - threadIdx.x; run < plan.target_runs.count;
       run += kTransposeThreads) {
    shared.at<Place>(plan.target_places)[run] = place_of(plan.target_runs, run);
  }
  for (int word = threadIdx.x; word < plan.target_run.count; word += kTransposeThreads) {
    shared.at<int>(plan.word_places)[word + (word >> 5)] = place_of(plan.target_run, word).shared;
  }
  __syncthreads();
  store_runs<Word>(p, shared, reinterpret_cast<uintptr_t>(tile) % kPackBytes, target_offset);
}

inline void launch_transpose(const Problem& problem, const TransposePlan& plan, cudaStream_t stream) {
  int64_t last_word = 0;
  for (int i = 0; i < problem.rank; ++i)
    last_word += (problem.axes[i].size - 1) * problem.axes[i].source_stride;
  const char* source = static_cast<const char*>(problem.source);
  const TransposeParams p{source, source + (last_word + 1) * problem.word_bytes, problem.target, plan,
                          DeviceRule(problem)};
  KernelLog::note("replace_transposing_kernel", kPackBytes);
with_word(problem.word_bytes, [&](auto word) {
    launch(replace_transposing_kernel<decltype(word)>, plan.blocks, kTransposeThreads, plan.shared_bytes,
           stream, p);
  });
}

}  // namespace indexops::replace
