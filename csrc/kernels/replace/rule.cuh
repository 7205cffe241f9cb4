// A rule on the device: which words of a pack it selects, as a bit mask, and what they become.
#pragma once

#include "kernels/common/packs.cuh"
#include "kernels/replace/replace.h"

namespace indexops::replace {

using namespace cuda;

struct DeviceRule {
  Rule rule;
  IndexMap keys;

  explicit DeviceRule(const Problem& problem)
      : rule(problem.rule), keys(problem.map_of(&Axis::rule_stride)) {}

  // Bit i is set if the word at `position + i` is replaced, for i < count <= N.
  template <int N>
  __device__ __forceinline__ unsigned select(int64_t position, int count) const {
    if (rule.kind == Rule::Kind::kNothing) return 0;
    unsigned bits = 0;
    int done = 0;
#pragma unroll 1
    do {
      const IndexMap::Run run = keys.locate(position + done);
      const int length = min(run.length, int64_t{count - done});
      const unsigned part = rule.kind == Rule::Kind::kAboveThreshold
                                ? above_threshold(run.offset, length)
                                : read_mask<N>(rule.mask + run.offset, length);
      bits |= (part & low_bits(length)) << done;
      done += length;
    } while (done < count);
    return rule.kind == Rule::Kind::kUnlessMask ? bits ^ low_bits(count) : bits;
  }

  template <class Word>
  __device__ __forceinline__ Word value() const {
    if (rule.device_value) return load_readonly<Word>(rule.device_value);
    return bit_cast<FullPack<Word>>(rule.value).values[0];
  }

  template <class Word>
  __device__ __forceinline__ FullPack<Word> apply(FullPack<Word> pack, unsigned bits) const {
    if (bits == 0) return pack;
    const Word replacement = value<Word>();
    if constexpr (sizeof(Word) < 4) {
      constexpr int kPerRegister = 4 / sizeof(Word);
      const unsigned repeated = replacement * (sizeof(Word) == 1 ? 0x01010101u : 0x00010001u);
      auto registers = bit_cast<Pack<unsigned, 4>>(pack);
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const unsigned own = bits >> (i * kPerRegister) & low_bits(kPerRegister);
        const unsigned spread =
            sizeof(Word) == 1 ? (own * 0x00204081 & 0x01010101) * 0xff : (own * 0x8001 & 0x10001) * 0xffff;
        registers.values[i] = (registers.values[i] & ~spread) | (repeated & spread);
      }
      return bit_cast<FullPack<Word>>(registers);
    } else {
#pragma unroll
      for (int i = 0; i < kPackWords<Word>; ++i) {
        if (bits >> i & 1) pack.values[i] = replacement;
      }
      return pack;
    }
  }

 private:
  // Along a run, a triangle's key moves by -1, 0 or 1.
  __device__ __forceinline__ unsigned above_threshold(int64_t key, int length) const {
    const int excess = max(int64_t{-length}, min(key - rule.threshold, int64_t{length}));
    if (keys.stride() > 0) return ~low_bits(max(0, 1 - excess));
    if (keys.stride() < 0) return low_bits(max(0, excess));
    return excess > 0 ? ~0u : 0u;
  }

  template <int N>
  __device__ __forceinline__ unsigned read_mask(const uint8_t* mask, int length) const {
    if (N == 1 || keys.stride() == 0) return __ldg(mask) ? ~0u : 0u;
    unsigned bits = 0;
    if constexpr (N >= 4) {
      if (keys.stride() == 1 && length == N && is_aligned(mask, N)) {
        const auto words = load_readonly<Pack<unsigned, N / 4>>(mask);
#pragma unroll
        for (int i = 0; i < N / 4; ++i) bits |= nonzero_bytes(words.values[i]) << (4 * i);
        return bits;
      }
    }
#pragma unroll
    for (int i = 0; i < N; ++i) {  // past the run's end the last byte is read again, and the caller drops it
      bits |= (__ldg(mask) != 0) << i;
      if (i + 1 < length) mask += keys.stride();
    }
    return bits;
  }
};

}  // namespace indexops::replace
