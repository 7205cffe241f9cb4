// The kernel for sources that run along other axes than the target: pixel shuffles, and transposed or channels-last
// inputs of a fill. A block loads the source runs of its tile into shared memory as aligned packs, however its rows are
// aligned, then gathers the target runs from there.
#pragma once

#include "kernels/common/cuda/launch.cuh"
#include "kernels/common/cuda/memory.cuh"
#include "kernels/common/cuda/shared_memory.cuh"
#include "kernels/copy/cuda/fill_rule.cuh"
#include "kernels/copy/cuda/transpose_plan.h"

namespace indexops::copy {

struct TransposeParams {
  const char *source, *source_end;
  void* target;
  TransposePlan plan;
  DeviceFillRule rule;
};

__device__ __forceinline__ Place place_of(const TileAxes& axes, int index) {
  Place place{0, 0};
#pragma unroll 1
  for (int axis = 0; axis < axes.rank; ++axis) {
    const auto [position, rest] = unravel(index, axes.entries[axis].extent);
    index = rest;
    place.global += position * axes.entries[axis].global_stride;
    place.shared += position * axes.entries[axis].shared_stride;
  }
  return place;
}

// A pack that may stick out of the tensor at either end.
__device__ __forceinline__ uint4 load_edge_pack(const char* address, const char* begin, const char* end) {
  if (address >= begin && address + kPackBytes <= end) return load_readonly<uint4>(address);
  unsigned __int128 bytes = 0;
#pragma unroll 1
  for (int i = kPackBytes - 1; i >= 0; --i) {
    bytes = bytes << 8 | (address + i >= begin && address + i < end ? static_cast<uint8_t>(address[i]) : 0);
  }
  return bit_cast<uint4>(bytes);
}

__device__ __forceinline__ void list_target_places(const TransposePlan& plan, const SharedMemory& shared) {
#pragma unroll 1
  for (int run = kTransposeThreads - 1 - threadIdx.x; run < plan.target_runs.count; run += kTransposeThreads) {
    shared.at<Place>(plan.target_places)[run] = place_of(plan.target_runs, run);
  }
#pragma unroll 1
  for (int word = threadIdx.x; word < plan.target_run.count; word += kTransposeThreads) {
    shared.at<int>(plan.word_places)[word + (word >> 5)] = place_of(plan.target_run, word).shared;
  }
}

template <class Word, bool AtEdge>
__device__ __forceinline__ void load_runs(const TransposeParams& p, const SharedMemory& shared, const char* tile) {
  constexpr int kAhead = 4;
  using Bank = Register<Word>;  // the skew keeps no wider alignment
  const TransposePlan& plan = p.plan;
  const int total = plan.source_runs.count * plan.source_run_packs.value();
  const int shift = reinterpret_cast<uintptr_t>(tile) % kPackBytes;
#pragma unroll 1
  for (int first = threadIdx.x; first < max(total, kTransposeThreads); first += kAhead * kTransposeThreads) {
    uint4 packs[kAhead];
    unsigned offsets[kAhead];
#pragma unroll
    for (int i = 0; i < kAhead; ++i) {
      // An item past the end of the tile or of its run repeats the last one, which is cheaper than a branch.
      const auto [pack, run] = unravel(min(first + i * kTransposeThreads, total - 1), plan.source_run_packs);
      const Place place = shared.at<Place>(plan.source_places)[run];
      const int start = shift + place.shared;
      offsets[i] = min(start + pack * kPackBytes, start + plan.source_run_bytes - 1) & -kPackBytes;
      const char* address = tile + place.global * sizeof(Word) + static_cast<int>(offsets[i] - start);
      packs[i] = AtEdge ? load_edge_pack(address, p.source, p.source_end) : load_readonly<uint4>(address);
    }
    if (first < kTransposeThreads) list_target_places(plan, shared);  // while the first loads are under way
#pragma unroll
    for (int i = 0; i < kAhead; ++i) {
      if (first + i * kTransposeThreads >= total) break;
      const auto banks = bit_cast<FullPack<Bank>>(packs[i]);
      Bank* cells = shared.at<Bank>(skewed_bytes(offsets[i], sizeof(Word)));
#pragma unroll
      for (int j = 0; j < kPackWords<Bank>; ++j) cells[j] = banks.values[j];
    }
  }
}

// A thread takes the same 16 bytes of one run after another: one pack if Aligned, or else words that are interleaved
// with those of the other threads.
template <class Word, bool Aligned>
__device__ __forceinline__ void store_runs(const TransposeParams& p, const SharedMemory& shared, int shift, int tile) {
  constexpr int kWords = kPackWords<Word>;
  const TransposePlan& plan = p.plan;
  const int lanes = plan.target_lanes.value(), length = plan.target_run.count;
  const auto value = p.rule.value<Word>();
#pragma unroll 1
  for (int item = threadIdx.x; item < lanes * plan.runs_at_once; item += kTransposeThreads) {
    const auto [lane, first_run] = unravel(item, plan.target_lanes);
    const int first = lane * (Aligned ? kWords : 1), step = Aligned ? 1 : lanes;
    int offsets[kWords];
#pragma unroll
    for (int i = 0; i < kWords; ++i) {
      const int word = Aligned ? first + i : min(first + i * step, length - 1);
      offsets[i] = shift + shared.at<int>(plan.word_places)[word + (word >> 5)];
    }
#pragma unroll 1
    for (int run = first_run; run < plan.target_runs.count; run += plan.runs_at_once) {
      const Place place = shared.at<Place>(plan.target_places)[run];
      const int position = tile + static_cast<int>(place.global) + first;
      FullPack<Word> words;
#pragma unroll
      for (int i = 0; i < kWords; ++i)
        words.values[i] = *shared.at<Word>(skewed_bytes(place.shared + offsets[i], sizeof(Word)));
      Word* address = static_cast<Word*>(p.target) + position;
      if constexpr (Aligned) {
        if (p.rule.rule.kind != FillRule::Kind::kNothing)
          words = select_words<Word>(words, p.rule.select(position, kWords), value);
        store(address, words);
      } else {
#pragma unroll
        for (int i = 0; i < kWords; ++i) {
          if (first + i * step < length) store(address, words.values[i]);
          address = advance(address, step);
        }
      }
    }
  }
}

// Gathering single bytes takes more registers.
template <class Word>
constexpr int kResidentTransposeBlocks = sizeof(Word) == 1 ? 8 : 10;

template <class Word, bool Aligned>
__global__ void __launch_bounds__(kTransposeThreads, resident_blocks(kResidentTransposeBlocks<Word>, kTransposeThreads))
    copy_transpose_kernel(const __grid_constant__ TransposeParams p) {
  wait_for_earlier_kernels();
  const TransposePlan& plan = p.plan;
  const SharedMemory shared;
  for (int run = threadIdx.x; run < plan.source_runs.count; run += kTransposeThreads) {
    shared.at<Place>(plan.source_places)[run] = place_of(plan.source_runs, run);
  }
  int64_t source_offset = 0;
  int position = 0, block = blockIdx.x;
#pragma unroll 1
  for (int i = 0; i < plan.grid_rank; ++i) {
    const TransposePlan::GridAxis& axis = plan.grid[i];
    const auto [tile_index, rest] = unravel(block, axis.tiles);
    block = rest;
    const int start = min(tile_index * axis.extent, axis.last_start);
    source_offset += start * axis.source_stride;
    position += start * axis.target_stride;
  }
  const char* tile = p.source + source_offset * sizeof(Word);
  __syncthreads();
  const FillRule& rule = p.rule.rule;
  const bool all_replaced = rule.kind == FillRule::Kind::kAboveThreshold &&
                            p.rule.keys.locate(position).offset + plan.lowest_key > rule.threshold;
  if (!all_replaced) {
    const int64_t last_run = shared.at<Place>(plan.source_places)[plan.source_runs.count - 1].global * sizeof(Word);
    const bool at_edge =
        tile - kPackBytes < p.source || tile + last_run + plan.source_run_bytes + kPackBytes > p.source_end;
    at_edge ? load_runs<Word, true>(p, shared, tile) : load_runs<Word, false>(p, shared, tile);
  } else {
    list_target_places(plan, shared);
  }
  __syncthreads();
  store_runs<Word, Aligned>(p, shared, reinterpret_cast<uintptr_t>(tile) % kPackBytes, position);
}

inline void launch_transpose(const Problem& problem, const TransposePlan& plan, CudaContext& context) {
  const char* source = static_cast<const char*>(problem.source);
  const char* source_end = source + (problem.reach(&Axis::source_stride) + 1) * problem.word_bytes;
  const TransposeParams p{source, source_end, problem.target, plan, DeviceFillRule(problem)};
  KernelLog::record("copy_transpose_kernel", plan.target_is_aligned ? kPackBytes : problem.word_bytes);
  with_word(problem.word_bytes, [&](auto word) {
    using Word = decltype(word);
    launch(plan.target_is_aligned ? copy_transpose_kernel<Word, true> : copy_transpose_kernel<Word, false>,
           {plan.blocks, kTransposeThreads, plan.shared_bytes}, context.stream, p);
  });
}

}  // namespace indexops::copy
