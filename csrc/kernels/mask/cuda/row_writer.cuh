// Moves the rows of hits between the two sides, with adjacent lanes on adjacent words of the packed one.
#pragma once

#include "kernels/mask/cuda/bitmap_walk.cuh"
#include "kernels/mask/move.h"

namespace indexops::mask {

// So that a warp can count the words of its slice in 32 bits.
constexpr int kMaxSliceWords = 1 << 29;
constexpr int kResidentMoveBlocks = 4;  // more would spill registers, and are slower on an H100

// What every move does with the number of hits. Called by all threads of a launch.
__device__ __forceinline__ void report_total(const Move& move, int64_t total) {
  if (blockIdx.x > 0 || threadIdx.x > 0) return;
  if (move.count) *move.count = total * move.count_scale;
  const bool has_enough = !move.asserts_enough || total * move.row_words <= move.packed_words;
  assert(has_enough && "masked_scatter: the source has fewer elements than the mask selects");
}

// Called by all threads of a launch.
__device__ __forceinline__ void clear_bytes(char* first, char* end) {
  const int64_t thread = int64_t{blockIdx.x} * kThreads + threadIdx.x;
  char* const aligned =
      first + min(static_cast<int64_t>(-reinterpret_cast<uintptr_t>(first) % kPackBytes), int64_t{end - first});
  const int64_t packs = (end - aligned) / kPackBytes;
#pragma unroll 1
  for (int64_t pack = thread; pack < packs; pack += int64_t{gridDim.x} * kThreads)
    store(aligned + pack * kPackBytes, uint4{});
  if (thread < aligned - first) first[thread] = 0;
  if (char* const rest = aligned + packs * kPackBytes; thread < end - rest) rest[thread] = 0;
}

struct RowParams {
  Move move;
  int64_t rows;
  Divisor<int64_t> by_row_words, by_slices;
  bool is_dense;  // on both sides, with rows whose bytes 32 bits can count
  Divisor<int> by_short_row;

  RowParams(const Move& move, int slices)
      : move(move),
        rows(move.packed_rows()),
        by_row_words(std::max<int64_t>(1, move.row_words)),
        by_slices(slices),
        is_dense(move.spread.map.is_dense() && move.packed.map.is_dense() &&
                 move.row_words * move.word_bytes <= kMaxSliceWords),
        by_short_row(is_dense ? by_row_words.value() : 1) {}
};

template <class Word, bool Gathers>
struct RowWriter : RowParams {
  static constexpr int kResidentBlocks = kResidentMoveBlocks;
  static constexpr int kAhead =
      sizeof(Word) <= 8 ? 8 : 4;  // words of each lane that are loaded before the first is stored
  static constexpr int kRoundWords = kAhead * kWarpSize;
  static constexpr int kPrefetchedRounds = sizeof(Word) <= 4 ? 2 : 0;  // narrow words keep too few bytes in flight

  __device__ int64_t limit() const { return rows; }

  __device__ void start(int64_t total) const {
    report_total(move, total);
    char* const packed = static_cast<char*>(move.packed.data);
    if (Gathers && total < rows)
      clear_bytes(packed + total * move.row_words * sizeof(Word), packed + move.packed_words * sizeof(Word));
  }

  __device__ void write(HitList hits, int64_t /*total*/, int slice) const {
    const int64_t first = hits.first_rank * move.row_words;
    const int64_t all_words = min(hits.count * move.row_words, move.packed_words - first);
    const int64_t slice_words = round_up(by_slices.divide(all_words + by_slices.value() - 1), kWarpSize);
    const int64_t begin = slice * slice_words;
    if (begin >= all_words) return;
    const int words = min(slice_words, all_words - begin);
    if (!is_dense) return write_strided(hits, first, begin, words);
    move.row_words == 1 ? write_dense<true>(hits, first, begin, words) : write_dense<false>(hits, first, begin, words);
  }

 private:
  // Both move `words` of the list's words from `begin` on. `first` is the list's first word on the packed side.
  template <bool HasOneWord>
  __device__ void write_dense(HitList hits, int64_t first, int64_t begin, int words) const {
    const auto [first_column, first_hit] = unravel(begin, by_row_words);
    const unsigned offsets = shared_address(hits.offsets + first_hit);
    const int skipped = HasOneWord ? 0 : kept<int>(first_column);
    const unsigned last_hit = kept<unsigned>(hits.count - 1 - first_hit);
    const int row_bytes = (HasOneWord ? 1 : by_short_row.value()) * sizeof(Word);
    Word* const packed = kept(static_cast<Word*>(move.packed.data) + first + begin);
    Word* const spread = kept(static_cast<Word*>(move.spread.data) + hits.base * move.row_words + skipped);
    // A word lies as many rows further on the spread side as there are misses before it.
    const auto in_spread = [&](Word* without_misses, int word) {
      const int hit = min(static_cast<unsigned>(HasOneWord ? word : by_short_row.divide(skipped + word)), last_hit);
      return advance(without_misses, load_shared<uint16_t>(offsets + hit * sizeof(uint16_t)) - hit, row_bytes);
    };
    const auto prefetch_from = [&](int word) {
      word += threadIdx.x % kWarpSize * kAhead;
      if (word < words) prefetch(Gathers ? in_spread(spread + word, word) : packed + word);
    };
    for (int round = 1; round <= kPrefetchedRounds && round * kRoundWords < words; ++round)
      prefetch_from(round * kRoundWords);
    // Lanes are shifted so that a warp's accesses cover whole sectors of the packed side.
    const int shift = reinterpret_cast<uintptr_t>(packed) % 32 / sizeof(Word);
#pragma unroll 1
    for (int word = threadIdx.x % kWarpSize - shift; word < words; word += kRoundWords) {
      Word *const own_packed = kept(packed + word), *const own_spread = kept(spread + word);
      const auto address = [&](bool is_spread, int i) {
        return is_spread ? in_spread(own_spread, word + i * kWarpSize) + i * kWarpSize : own_packed + i * kWarpSize;
      };
      const auto exists = [&](int i) { return (i > 0 || word >= 0) && word < words - i * kWarpSize; };
      Register<Word> values[kAhead];
#pragma unroll
      for (int i = 0; i < kAhead; ++i) {
        const Word* const from = address(Gathers, i);
        if (exists(i)) values[i] = load_readonly<Word>(from);
      }
      if (kPrefetchedRounds > 0) prefetch_from(word - threadIdx.x % kWarpSize + (kPrefetchedRounds + 1) * kRoundWords);
#pragma unroll
      for (int i = 0; i < kAhead; ++i) {
        Word* const to = address(!Gathers, i);
        if (exists(i)) store(to, static_cast<Word>(values[i]));
      }
    }
  }

  __device__ void write_strided(HitList hits, int64_t first, int64_t begin, int words) const {
    constexpr int kStridedAhead = 2;
    const auto address = [&](bool is_spread, int word) {
      const auto [column, hit] = unravel(begin + word, by_row_words);
      const Side& side = is_spread ? move.spread : move.packed;
      const int64_t index =
          is_spread ? (hits.base + hits.offsets[hit]) * move.row_words + column : first + begin + word;
      return static_cast<Word*>(side.data) + (Gathers && !is_spread ? index : side.map.locate(index).offset);
    };
#pragma unroll 1
    for (int word = threadIdx.x % kWarpSize; word < words; word += kStridedAhead * kWarpSize) {
      Register<Word> values[kStridedAhead];
#pragma unroll
      for (int i = 0; i < kStridedAhead; ++i)
        values[i] = load_readonly<Word>(address(Gathers, min(word + i * kWarpSize, words - 1)));
#pragma unroll
      for (int i = 0; i < kStridedAhead; ++i) {
        if (word + i * kWarpSize < words) store(address(!Gathers, word + i * kWarpSize), static_cast<Word>(values[i]));
      }
    }
  }
};

}  // namespace indexops::mask
