// A rule on the device: which words it selects, as a bit mask, and what they become.
#pragma once

#include "kernels/common/cuda/memory.cuh"
#include "kernels/common/cuda/strided_load.cuh"
#include "kernels/copy/copy.h"

namespace indexops::copy {

struct DeviceFillRule {
  FillRule rule;
  const uint8_t* mask_end;
  IndexMap<int> keys;

  explicit DeviceFillRule(const Problem& problem)
      : rule(problem.rule),
        mask_end(rule.mask ? rule.mask + problem.reach(&Axis::rule_stride) + 1 : nullptr),
        keys(problem.map_of(&Axis::rule_stride)) {}

  // Bit i is set if the word at `position + i` is replaced, for i < count, which is 1 to 32.
  __device__ __forceinline__ unsigned select(int position, int count) const {
    if (rule.kind == FillRule::Kind::kNothing) return 0;
    unsigned bits = 0;
    int done = 0;
#pragma unroll 1
    do {
      const auto run = keys.locate(position + done);
      const int length = min(run.length, count - done);
      const unsigned part = rule.kind == FillRule::Kind::kAboveThreshold ? above_threshold(run.offset)
                                                                         : read_mask(rule.mask + run.offset, length);
      bits |= (part & low_bits(length)) << done;
      done += length;
    } while (done < count);
    return rule.kind == FillRule::Kind::kUnlessMask ? bits ^ low_bits(count) : bits;
  }

  // The replacement, repeated to fill a register.
  template <class Word>
  __device__ __forceinline__ Register<Word> value() const {
    const Word word =
        rule.device_value ? load_readonly<Word>(rule.device_value) : bit_cast<FullPack<Word>>(rule.value).values[0];
    if constexpr (sizeof(Word) < 4) {
      return word * (sizeof(Word) == 1 ? 0x01010101u : 0x00010001u);
    } else {
      return word;
    }
  }

 private:
  // Along a run, a triangle's key moves by -1, 0 or 1.
  __device__ __forceinline__ unsigned above_threshold(int64_t key) const {
    const int excess = max(int64_t{-31}, min(key - rule.threshold, int64_t{32})), step = keys.stride();
    if (step > 0) return ~low_bits(max(0, 1 - excess));
    return step < 0 ? low_bits(max(0, excess)) : excess > 0 ? ~0u : 0u;
  }

  // Bits from `length` on are arbitrary.
  __device__ __forceinline__ unsigned read_mask(const uint8_t* mask, int length) const {
    if (keys.stride() == 0) return __ldg(mask) ? ~0u : 0u;
    const int lead = reinterpret_cast<uintptr_t>(mask) % kPackBytes, end = lead + length;
    const uint8_t* aligned = mask - lead;
    if (keys.stride() == 1 && aligned >= rule.mask && aligned + ((end + kPackBytes - 1) & -kPackBytes) <= mask_end) {
      Pack<unsigned, 4> packs[3] = {};
#pragma unroll
      for (int i = 0; i < 3; ++i) {
        if (i == 0 || end > i * kPackBytes) packs[i] = load_readonly<Pack<unsigned, 4>>(aligned + i * kPackBytes);
      }
      unsigned low = nonzero_bytes(packs[0]), high = 0;
      if (end > kPackBytes) low |= nonzero_bytes(packs[1]) << 16;
      if (end > 2 * kPackBytes) high = nonzero_bytes(packs[2]);
      return __funnelshift_r(low, high, lead);
    }
    unsigned bits = 0;
#pragma unroll 4
    for (int i = 0; i < length; ++i, mask += keys.stride()) bits |= static_cast<unsigned>(__ldg(mask) != 0) << i;
    return bits;
  }
};

}  // namespace indexops::copy
