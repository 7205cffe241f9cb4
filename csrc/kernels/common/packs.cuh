// Reading a strided tensor in packs of 16 bytes that follow row-major order and may cross rows.
#pragma once

#include "kernels/common/device.cuh"
#include "kernels/common/index_map.h"

namespace indexops::cuda {

template <class Word>
constexpr int kPackWords = kPackBytes / sizeof(Word);

template <class Word>
using FullPack = Pack<Word, kPackWords<Word>>;

__device__ __forceinline__ unsigned low_bits(int count) { return (1u << count) - 1; }

__device__ __forceinline__ bool is_aligned(const void* address, int bytes) {
  return (reinterpret_cast<uintptr_t>(address) & (bytes - 1)) == 0;
}

// Whether the pack at `run` can move as one access.
template <class Word>
__device__ __forceinline__ bool is_whole_pack(const Word* data, const IndexMap& map, IndexMap::Run run) {
  return map.stride() == 1 && run.length >= kPackWords<Word> && is_aligned(data + run.offset, kPackBytes);
}

// Calls visit(i, offset) for the first `count` words of the pack at `position`, with i a compile-time
// constant after unrolling. `run` is map.locate(position).
template <int N, class Visitor>
__device__ __forceinline__ void for_each_word(const IndexMap& map, int64_t position, IndexMap::Run run,
                                              int count, Visitor visit) {
#pragma unroll 1
  for (int first = 0;;) {
    const int end = first + static_cast<int>(min(run.length, int64_t{count - first}));
    int64_t offset = run.offset - first * map.stride();
#pragma unroll
    for (int i = 0; i < N; ++i, offset += map.stride()) {
      if (i >= first && i < end) visit(i, offset);
    }
    if (end == count) return;
    first = end;
    run = map.locate(position + first);
  }
}

// The `count` words from `position` on, and zeros after them.
template <class Word>
__device__ __forceinline__ FullPack<Word> load_pack(const Word* data, const IndexMap& map, int64_t position,
                                                    int count) {
  const IndexMap::Run run = map.locate(position);
  if (is_whole_pack(data, map, run)) return load_readonly<FullPack<Word>>(data + run.offset);
  // Narrow words wait in whole registers: packing one on arrival would stall the loads after it.
  std::conditional_t<sizeof(Word) < 4, unsigned, Word> words[kPackWords<Word>] = {};
  for_each_word<kPackWords<Word>>(map, position, run, count, [&](int i, int64_t offset) {
    words[i] = load_readonly<Word>(data + offset);
  });
  FullPack<Word> pack;
#pragma unroll
  for (int i = 0; i < kPackWords<Word>; ++i) pack.values[i] = words[i];
  return pack;
}

// One bit for each byte of `word` that is not zero.
__device__ __forceinline__ unsigned nonzero_bytes(unsigned word) {
  const unsigned high_bits = (((word & 0x7f7f7f7f) + 0x7f7f7f7f) | word) & 0x80808080;
  return high_bits * 0x00204081 >> 28;
}

}  // namespace indexops::cuda
