// Writes every word of a dense target, in packs. Whatever the length of a row, the hits among the words of a pack are
// adjacent on the packed side, so a lane needs only their bits and the place of the first.
#pragma once

#include "kernels/mask/cuda/row_writer.cuh"

namespace indexops::mask {

struct ExpandParams {
  Move move;
  Shares shares;
  Divisor<int64_t> by_row_words;
  // The same, but at most twice as long as any slice. A slice then sees no difference, and counts in 32 bits.
  Divisor<int> by_short_row;
  int64_t words;    // of the target
  int slice_words;  // of a step, in whole rounds of a warp
  int source_step;  // in bytes
};

// A bit for each of the `count` words from `column` of a row on. `rows` has a bit for that row and those after it.
__device__ __forceinline__ unsigned word_bits(unsigned rows, int column, int row_words, int count) {
  if (row_words == 1) return rows & low_bits(count);
  const int row = min(row_words, count);
  int done = min(row_words - column, count);
  unsigned bits = rows & 1 ? low_bits(done) : 0;
#pragma unroll 1
  for (; done < count; done += row) {
    rows >>= 1;
    if (rows & 1) bits |= low_bits(row) << done;
  }
  return bits & low_bits(count);
}

// The words from `first` on, `step` bytes apart, in the places of the set bits, and zeros in the others.
template <class Word>
__device__ __forceinline__ uint4 load_into_places(const Word* first, int step, unsigned bits) {
  constexpr int kWords = kPackWords<Word>;
  if (bits == low_bits(kWords) && (kWords == 1 || (step > 0 && is_aligned(first)))) return load_readonly<uint4>(first);
  if (kWords == 1 || bits == 0) return {};
  Register<Word> words[kWords] = {};
#pragma unroll
  for (int i = 0; i < kWords; ++i) {
    if (bits >> i & 1) words[i] = load_readonly<Word>(first);
    first = advance(first, bits >> i & 1, step);
  }
  FullPack<Word> pack;
#pragma unroll
  for (int i = 0; i < kWords; ++i) pack.values[i] = words[i];
  return bit_cast<uint4>(pack);
}

// A warp's slice of a step.
template <class Word>
struct ExpandSlice {
  static constexpr int kWords = kPackWords<Word>, kRoundWords = kWarpSize * kWords;

  int words, first_row, first_column;
  Word* target;
  const Word* spread;
  const Word* source;  // of the first hit of its first row, or after it
  int room;            // the words from there on

  // `bits` and `hits_to_here` are those of this lane's word of the step, and the hits count from the first row.
  __device__ void write(const ExpandParams& p, unsigned bits, int hits_to_here) const {
    const int row_words = p.by_short_row.value();
#pragma unroll 1
    for (int round = 0, word = kept(threadIdx.x % kWarpSize * kWords); round < words;
         round += kRoundWords, word += kRoundWords) {
      const auto [column, later_rows] = unravel(first_column + word, p.by_short_row);
      const unsigned row = first_row + later_rows, lane = row / 32;
      const unsigned low = __shfl_sync(kWholeWarp, bits, lane), high = __shfl_sync(kWholeWarp, bits, lane + 1);
      const int hit = __shfl_sync(kWholeWarp, hits_to_here, lane) - __popc(low >> (row % 32));
      if (word >= words) continue;
      const unsigned rows = __funnelshift_r(low, high, row);
      const int offset = hit * row_words + (rows & 1 ? column : 0);
      unsigned places = word_bits(rows, column, row_words, kWords);
      if (room - offset < kWords) {
#pragma unroll 1
        while (places && __popc(places) > room - offset) places ^= 1u << (31 - __clz(places));
      }

      const Word* const first = advance(source, offset, p.source_step);
      const bool keeps_any = p.move.spread.data && places != low_bits(kWords);
      // The next round is most likely to need what follows.
      if (places && room - offset > kRoundWords) prefetch(advance(first, kRoundWords, p.source_step));
      if (keeps_any && word + kRoundWords < words) prefetch(spread + word + kRoundWords);
      if (__builtin_expect(word + kWords > words, false)) {  // the end of the target
#pragma unroll 1
        for (int i = 0; word + i < words; ++i) {
          const Word* const hit_word = advance(first, __popc(places & low_bits(i)), p.source_step);
          target[word + i] = places >> i & 1 ? *hit_word : keeps_any ? spread[word + i] : Word{};
        }
        continue;
      }
      const auto old = keeps_any ? load_readonly<uint4>(spread + word) : uint4{};
      uint4 pack = load_into_places(first, p.source_step, places);
      if (keeps_any) {
        const auto rest = bit_cast<uint4>(select_words<Word>(bit_cast<FullPack<Word>>(old), places, {}));
        pack = {pack.x | rest.x, pack.y | rest.y, pack.z | rest.z, pack.w | rest.w};
      }
      store(target + word, pack);
    }
  }
};

template <class Word>
__global__ void __launch_bounds__(kThreads, resident_blocks(kResidentMoveBlocks, kThreads))
    mask_expand_kernel(const __grid_constant__ ExpandParams p) {
  wait_for_earlier_kernels();
  const Move& move = p.move;
  const WarpShare own(p.shares);
  unsigned bits = own.bits(p.shares, 0);
  const Counts counts(p.shares.chunks, own);
  report_total(move, counts.total);
  int64_t rank = counts.before;
#pragma unroll 1
  for (int step = 0; step < own.steps; ++step) {
    const unsigned next_bits = own.bits(p.shares, step + 1);
    const int hits_to_here = warp_running_sum(__popc(bits));
    const int64_t begin = int64_t{own.slice} * p.slice_words, step_words = kStepElements * move.row_words;
    const int64_t position = (own.first_step + step) * step_words + begin;
    const auto [column, row] = unravel(begin, p.by_row_words);
    // The start of a long row is cut off, so that it ends where the real one does.
    const int64_t cut = min(column, move.row_words - p.by_short_row.value());
    const unsigned from_row = __shfl_sync(kWholeWarp, bits, row / 32) >> (row % 32);
    const int first_hit = __shfl_sync(kWholeWarp, hits_to_here, row / 32) - __popc(from_row);
    const int64_t source = (rank + first_hit) * move.row_words + (from_row & 1 ? cut : 0);
    const auto clamped = [](int64_t value, int64_t limit) { return kept<int>(max(min(value, limit), int64_t{0})); };
    const ExpandSlice<Word> slice{clamped(min(step_words - begin, p.words - position), p.slice_words),
                                  kept<int>(row),
                                  kept<int>(column - cut),
                                  kept(static_cast<Word*>(move.target) + position),
                                  kept(static_cast<const Word*>(move.spread.data) + position),
                                  kept(static_cast<const Word*>(move.packed.data) + source * move.packed.map.stride()),
                                  clamped(move.packed_words - source, INT32_MAX)};
    rank += __shfl_sync(kWholeWarp, hits_to_here, kWarpSize - 1);
    slice.write(p, bits, hits_to_here - first_hit);
    bits = next_bits;
  }
}

}  // namespace indexops::mask
