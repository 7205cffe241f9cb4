// The kernel for sources that are read best in the target's order. Each lane applies the rule to 32 words, so its index
// arithmetic is shared by several packs; the warp then moves those 1024 words in packs of 16 bytes. A pack that is
// wholly replaced is never read; in place, one that is wholly kept is neither read nor written.
#pragma once

#include "kernels/common/cuda/launch.cuh"
#include "kernels/common/cuda/memory.cuh"
#include "kernels/common/cuda/warp.cuh"
#include "kernels/copy/cuda/fill_rule.cuh"

namespace indexops::copy {

constexpr int kStreamThreads = 128;
constexpr int kLaneWords = 32;

struct StreamParams {
  const void* source;
  void* target;
  int words;
  bool is_dense;        // both sides are contiguous and aligned
  bool rows_are_packs;  // and no two of them share memory
  IndexMap<int> source_map;
  DeviceFillRule rule;
};

template <class Word>
class WarpSpan {
 public:
  static constexpr int kWords = kPackWords<Word>, kPacks = kLaneWords / kWords;
  static constexpr int kAhead = kPacks < 4 ? kPacks : 4;  // packs loaded before the first is stored
  static constexpr unsigned kAll = (1u << kWords) - 1;

  __device__ explicit WarpSpan(const StreamParams& p) {
    const int lane = threadIdx.x % kWarpSize, own = (blockIdx.x * kStreamThreads + threadIdx.x) * kLaneWords;
    lane_word_ = lane * kWords;
    first_ = own - lane * kLaneWords;
    selected_ = own < p.words ? p.rule.select(own, min(kLaneWords, p.words - own)) : 0;
  }

  __device__ int first() const { return first_; }
  __device__ bool replaces_any() const { return __any_sync(kWholeWarp, selected_); }
  __device__ int position(int pack) const { return first_ + pack * kWarpSize * kWords + lane_word_; }
  __device__ unsigned selected_by(int lane) const { return __shfl_sync(kWholeWarp, selected_, lane); }
  __device__ unsigned replaced(int pack) const {
    return selected_by(pack * kWords + lane_word_ / kLaneWords) >> (lane_word_ % kLaneWords) & kAll;
  }

 private:
  int first_, lane_word_;
  unsigned selected_;
};

// Dense: the warp's whole span is inside the tensor, and aligned and contiguous on both sides.
template <class Word, bool Dense>
__device__ __forceinline__ void copy_span(const StreamParams& p, const WarpSpan<Word>& span) {
  using Span = WarpSpan<Word>;
  constexpr int kAhead = Dense ? Span::kAhead : sizeof(Word) == 1 ? 1 : 2;
  const Word* source = static_cast<const Word*>(p.source);
  const auto value = p.rule.value<Word>();
#pragma unroll 1
  for (int first = 0; first < Span::kPacks; first += kAhead) {
    FullPack<Word> packs[kAhead] = {};
    unsigned replaced[kAhead];
#pragma unroll
    for (int i = 0; i < kAhead; ++i) {
      const int position = span.position(first + i);
      replaced[i] = span.replaced(first + i);
      if (replaced[i] == Span::kAll || !(Dense || position < p.words)) continue;
      packs[i] =
          Dense ? load_readonly<FullPack<Word>>(source + position) : load_pack(source, p.source_map, position, p.words);
    }
#pragma unroll
    for (int i = 0; i < kAhead; ++i) {
      const int position = span.position(first + i);
      const FullPack<Word> pack = select_words<Word>(packs[i], replaced[i], value);
      Word* target = static_cast<Word*>(p.target) + position;
      if (Dense || (position + Span::kWords <= p.words && is_aligned(target))) {
        store(target, pack);
        continue;
      }
#pragma unroll
      for (int word = 0; word < Span::kWords; ++word) {
        if (position + word < p.words) store(target + word, pack.values[word]);
      }
    }
  }
}

// For rows that consist of aligned packs.
template <class Word, bool Dense>
__device__ __forceinline__ void fill_packs(const StreamParams& p, const WarpSpan<Word>& span) {
  using Span = WarpSpan<Word>;
  constexpr int kAhead = Span::kAhead;
  Word* data = static_cast<Word*>(p.target);
  const auto value = p.rule.value<Word>();
#pragma unroll 1
  for (int first = 0; first < Span::kPacks; first += kAhead) {
    uint4 packs[kAhead] = {};
    unsigned replaced[kAhead];
    Word* addresses[kAhead];
#pragma unroll
    for (int i = 0; i < kAhead; ++i) {
      const int position = span.position(first + i);
      replaced[i] = span.replaced(first + i);
      addresses[i] = data + (Dense ? position : p.source_map.locate(position).offset);
      if (replaced[i] != 0 && replaced[i] != Span::kAll) packs[i] = *reinterpret_cast<const uint4*>(addresses[i]);
    }
#pragma unroll
    for (int i = 0; i < kAhead; ++i) {
      if (replaced[i] != 0)
        store(addresses[i], select_words<Word>(bit_cast<FullPack<Word>>(packs[i]), replaced[i], value));
    }
  }
}

// Adjacent lanes take adjacent words, which keeps the stores coalesced however the rows lie.
template <class Word>
__device__ __forceinline__ void fill_words(const StreamParams& p, const WarpSpan<Word>& span) {
  const auto value = static_cast<Word>(p.rule.value<Word>());
  const int lane = threadIdx.x % kWarpSize;
#pragma unroll 4
  for (int owner = 0; owner < kWarpSize; ++owner) {
    if ((span.selected_by(owner) >> lane & 1) == 0) continue;
    const int position = span.first() + owner * kLaneWords + lane;
    store(static_cast<Word*>(p.target) + p.source_map.locate(position).offset, value);
  }
}

template <class Word, bool InPlace>
__global__ void __launch_bounds__(kStreamThreads) copy_stream_kernel(const __grid_constant__ StreamParams p) {
  wait_for_earlier_kernels();
  const WarpSpan<Word> span(p);
  const bool dense = p.is_dense && span.first() + kWarpSize * kLaneWords <= p.words;
  if constexpr (InPlace) {
    if (!span.replaces_any()) return;
    if (dense) return fill_packs<Word, true>(p, span);
    p.rows_are_packs ? fill_packs<Word, false>(p, span) : fill_words(p, span);
  } else if (span.first() < p.words) {
    dense ? copy_span<Word, true>(p, span) : copy_span<Word, false>(p, span);
  }
}

inline bool has_rows_of_packs(const Problem& problem) {
  int axis = 0;
  int64_t row = 1;
  while (axis < problem.rank && problem.axes[axis].source_stride == row) row *= problem.axes[axis++].size;
  const int words = kPackBytes / problem.word_bytes;
  return is_aligned(problem.source) && row % words == 0 &&
         std::all_of(problem.axes + axis, problem.axes + problem.rank,
                     [&](const Axis& outer) { return outer.source_stride % words == 0; });
}

inline void launch_stream(const Problem& problem, CudaContext& context) {
  StreamParams p{problem.source,
                 problem.target,
                 static_cast<int>(problem.words()),
                 false,
                 !problem.may_overlap && has_rows_of_packs(problem),
                 problem.map_of(&Axis::source_stride),
                 DeviceFillRule(problem)};
  const bool reads_packs = p.source_map.stride() == 1 && is_aligned(p.source);
  p.is_dense = reads_packs && p.source_map.is_dense() && is_aligned(p.target);
  KernelLog::record("copy_stream_kernel", reads_packs ? kPackBytes : problem.word_bytes);
  with_word(problem.word_bytes, [&](auto word) {
    using Word = decltype(word);
    launch(problem.in_place ? copy_stream_kernel<Word, true> : copy_stream_kernel<Word, false>,
           {ceil_div(p.words, kStreamThreads * kLaneWords), kStreamThreads}, context.stream, p);
  });
}

}  // namespace indexops::copy
