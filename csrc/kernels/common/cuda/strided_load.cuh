// Reading a strided tensor in packs of 16 bytes that follow row-major order and may cross rows.
#pragma once

#include "kernels/common/cuda/memory.cuh"
#include "kernels/common/index_map.h"

namespace indexops {

template <class Word>
constexpr int kPackWords = kPackBytes / sizeof(Word);

template <class Word>
using FullPack = Pack<Word, kPackWords<Word>>;

// For 0 <= count <= 32.
__device__ __forceinline__ unsigned low_bits(int count) { return __funnelshift_lc(~0u, 0, count); }

INDEXOPS_HOST_DEVICE bool is_aligned(const void* address) {
  return reinterpret_cast<uintptr_t>(address) % kPackBytes == 0;
}

// The words from `position` on, of `total`, and zeros after them.
template <class Word, class Position>
__device__ __forceinline__ FullPack<Word> load_pack(const Word* data, const IndexMap<Position>& map, Position position,
                                                    Position total) {
  auto run = map.locate(position);
  if (map.stride() == 1 && run.length >= kPackWords<Word> && is_aligned(data + run.offset))
    return load_readonly<FullPack<Word>>(data + run.offset);
  // Narrow words wait in whole registers: packing one on arrival would stall the loads after it.
  std::conditional_t<sizeof(Word) < 4, unsigned, Word> words[kPackWords<Word>] = {};
  const int count = min(total - position, Position{kPackWords<Word>});
#pragma unroll 1
  for (int first = 0;;) {
    const int end = first + static_cast<int>(min(run.length, Position{count - first}));
    const unsigned in_run = low_bits(end) & ~low_bits(first);
    const Word* address = data + (run.offset - first * map.stride());
    if (map.stride() == 1) {  // constant offsets cost no instructions
#pragma unroll
      for (int i = 0; i < kPackWords<Word>; ++i) {
        if (in_run >> i & 1) words[i] = load_readonly<Word>(address + i);
      }
    } else {
#pragma unroll
      for (int i = 0; i < kPackWords<Word>; ++i, address += map.stride()) {
        if (in_run >> i & 1) words[i] = load_readonly<Word>(address);
      }
    }
    if (end == count) break;
    first = end;
    run = map.locate(position + first);
  }
  FullPack<Word> pack;
#pragma unroll
  for (int i = 0; i < kPackWords<Word>; ++i) pack.values[i] = words[i];
  return pack;
}

// A register's worth of a pack, or one word if that is wider.
template <class Word>
using Register = std::conditional_t<sizeof(Word) < 4, unsigned, Word>;

// Replaces the words whose bits are set.
template <class Word>
__device__ __forceinline__ FullPack<Word> select_words(FullPack<Word> pack, unsigned bits, Register<Word> replacement) {
  constexpr int kPerRegister = sizeof(Register<Word>) / sizeof(Word);
  auto registers = bit_cast<FullPack<Register<Word>>>(pack);
#pragma unroll
  for (int i = 0; i < kPackWords<Register<Word>>; ++i) {
    const unsigned own = bits >> (i * kPerRegister) & ((1 << kPerRegister) - 1);
    if constexpr (kPerRegister == 1) {
      registers.values[i] = own ? replacement : registers.values[i];
    } else {
      const unsigned bytes =
          kPerRegister == 4 ? (own * 0x00204081 & 0x01010101) * 0xff : (own * 0x8001 & 0x10001) * 0xffff;
      registers.values[i] = (registers.values[i] & ~bytes) | (replacement & bytes);
    }
  }
  return bit_cast<FullPack<Word>>(registers);
}

// One bit for each byte of a pack that is not zero.
__device__ __forceinline__ unsigned nonzero_bytes(Pack<unsigned, 4> pack) {
  unsigned bits = 0;
#pragma unroll
  for (int i = 3; i >= 0; --i) {
    const unsigned word = pack.values[i], high_bits = (((word & 0x7f7f7f7f) + 0x7f7f7f7f) | word) & 0x80808080;
    bits = __funnelshift_l(high_bits * 0x00204081, bits, 4);  // the product gathers the four bits at the top
  }
  return bits;
}

}  // namespace indexops
