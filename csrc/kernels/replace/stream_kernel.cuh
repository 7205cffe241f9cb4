// The kernel for sources that are read best in the target's order. A thread moves packs of 16 bytes. A pack
// that is wholly replaced is never read; in place, one that is wholly kept is neither read nor written.
#pragma once

#include "kernels/replace/rule.cuh"

namespace indexops::replace {

#ifndef STREAM_PACKS
#define STREAM_PACKS 2
#endif
constexpr int kStreamThreads = 128;
constexpr int kStreamPacks = STREAM_PACKS;  // per thread, all loaded before the first is stored

struct StreamParams {
  const void* source;
  void* target;
  int64_t words;
  bool may_overlap;
  IndexMap source_map;
  DeviceRule rule;
};

template <class Word>
struct StreamSlot {
  static constexpr int kWords = kPackWords<Word>;
  int64_t position;
  int count;  // words inside the tensor
  unsigned replaced;
  FullPack<Word> pack;

  __device__ __forceinline__ void select(const StreamParams& p, int index) {
    position = ((int64_t{blockIdx.x} * kStreamPacks + index) * kStreamThreads + threadIdx.x) * kWords;
    count = max(int64_t{0}, min(p.words - position, int64_t{kWords}));
    replaced = count > 0 ? p.rule.select<kWords>(position, count) : 0;
    pack = {};
  }
};

template <class Word>
__global__ void __launch_bounds__(kStreamThreads) replace_kernel(const __grid_constant__ StreamParams p) {
  StreamSlot<Word> slots[kStreamPacks];
#pragma unroll
  for (int i = 0; i < kStreamPacks; ++i) slots[i].select(p, i);
#pragma unroll
  for (auto& slot : slots) {
    if (slot.replaced != low_bits(slot.count)) {
      slot.pack = load_pack(static_cast<const Word*>(p.source), p.source_map, slot.position, slot.count);
    }
  }
#pragma unroll
  for (auto& slot : slots) {
    const FullPack<Word> pack = p.rule.apply<Word>(slot.pack, slot.replaced);
    Word* target = static_cast<Word*>(p.target) + slot.position;
    if (slot.count == slot.kWords && is_aligned(target, kPackBytes)) {
      store(target, pack);
    } else {
#pragma unroll
      for (int i = 0; i < kPackWords<Word>; ++i) {
        if (i < slot.count) store(target + i, pack.values[i]);
      }
    }
  }
}

template <class Word>
__global__ void __launch_bounds__(kStreamThreads)
    replace_in_place_kernel(const __grid_constant__ StreamParams p) {
  Word* data = static_cast<Word*>(p.target);
  StreamSlot<Word> slots[kStreamPacks];
  Word* whole_packs[kStreamPacks] = {};
#pragma unroll
  for (int i = 0; i < kStreamPacks; ++i) slots[i].select(p, i);
#pragma unroll
  for (int i = 0; i < kStreamPacks; ++i) {
    auto& slot = slots[i];
    if (slot.replaced == 0) continue;
    const IndexMap::Run run = p.source_map.locate(slot.position);
    const bool keeps_some = slot.replaced != low_bits(slot.kWords);
    if (is_whole_pack(data, p.source_map, run) && !(keeps_some && p.may_overlap)) {
      whole_packs[i] = data + run.offset;
      if (keeps_some) slot.pack = bit_cast<FullPack<Word>>(*reinterpret_cast<const uint4*>(whole_packs[i]));
    } else {
      const Word value = p.rule.value<Word>();
      for_each_word<kPackWords<Word>>(p.source_map, slot.position, run, slot.count,
                                      [&](int word, int64_t offset) {
                                        if (slot.replaced >> word & 1) store(data + offset, value);
                                      });
    }
  }
#pragma unroll
  for (int i = 0; i < kStreamPacks; ++i) {
    if (whole_packs[i]) store(whole_packs[i], p.rule.apply<Word>(slots[i].pack, slots[i].replaced));
  }
}

inline void launch_stream(const Problem& problem, cudaStream_t stream) {
  const StreamParams p{problem.source,
                       problem.target,
                       problem.words(),
                       problem.may_overlap,
                       problem.map_of(&Axis::source_stride),
                       DeviceRule(problem)};
  const bool reads_packs = p.source_map.stride() == 1 && address_of(p.source) % kPackBytes == 0;
  KernelLog::note(problem.in_place ? "replace_in_place_kernel" : "replace_kernel", reads_packs ? kPackBytes : problem.word_bytes);
with_word(problem.word_bytes, [&](auto word) {
    using Word = decltype(word);
    launch(problem.in_place ? replace_in_place_kernel<Word> : replace_kernel<Word>,
           ceil_div(p.words, kStreamThreads * kStreamPacks * kPackWords<Word>), kStreamThreads, 0, stream, p);
  });
}

}  // namespace indexops::replace
