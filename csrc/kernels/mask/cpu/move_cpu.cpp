#include <cstring>

#include "kernels/mask/cpu/host_bitmap.h"
#include "kernels/mask/move.h"

namespace indexops::mask {
namespace {

constexpr int64_t kSliceBytes = 1 << 17;  // which stay in a core's cache
// From here on, a call of memcpy is quicker than a loop, and filling only the gaps between hits quicker than filling
// all.
constexpr int kLongRowBytes = 256;

template <class Word>
void copy_words(Word* to, int64_t to_stride, const Word* from, int64_t from_stride, int64_t count) {
  if (to_stride == 1 && from_stride == 1 && count * sizeof(Word) >= kLongRowBytes) {
    std::memcpy(to, from, count * sizeof(Word));
  } else {
    for (int64_t i = 0; i < count; ++i) std::memcpy(to + i * to_stride, from + i * from_stride, sizeof(Word));
  }
}

template <class Word>
void copy_range(const Side& to, int64_t to_first, const Side& from, int64_t from_first, int64_t count) {
  for (int64_t done = 0, length; done < count; done += length) {
    const auto to_run = to.map.locate(to_first + done), from_run = from.map.locate(from_first + done);
    length = std::min({to_run.length, from_run.length, count - done});
    copy_words(static_cast<Word*>(to.data) + to_run.offset, to.map.stride(),
               static_cast<const Word*>(from.data) + from_run.offset, from.map.stride(), length);
  }
}

// Moves the words from `begin` to `end` of the rows of a list.
template <class Word>
void move_rows(const Move& move, const Side& spread, HitList hits, int64_t begin, int64_t end) {
  const int64_t row_words = move.row_words, first = hits.first_rank * row_words;
  const bool gathers = move.kind == Move::Kind::kGather;
  end = std::min(end, move.packed_words - first);
  if (begin >= end) return;
  const auto move_range = [&](int64_t position, int64_t word, int64_t count) {
    gathers ? copy_range<Word>(move.packed, first + word, spread, position, count)
            : copy_range<Word>(spread, position, move.packed, first + word, count);
  };
  int64_t hit = begin / row_words;
  const int64_t last_hit = (end - 1) / row_words;
  if (hits.offsets[last_hit] - hits.offsets[hit] == last_hit - hit)  // no gaps, as in most of a padding mask
    return move_range((hits.base + hits.offsets[hit] - hit) * row_words + begin, begin, end - begin);
  const auto move_row = [&] {
    const int64_t start = std::max(begin, hit * row_words);
    move_range((hits.base + hits.offsets[hit] - hit) * row_words + start, start,
               std::min(end, (hit + 1) * row_words) - start);
    ++hit;
  };
  move_row();
  if (spread.map.is_evenly_spaced() && move.packed.map.is_evenly_spaced()) {  // whole rows then need no search
    const int64_t stride = spread.map.stride(), packed_stride = move.packed.map.stride(), whole = end / row_words;
    Word* const rows = static_cast<Word*>(spread.data) + hits.base * row_words * stride;
    Word* const packed = static_cast<Word*>(move.packed.data) + first * packed_stride;
    const auto move_whole_rows = [&](auto words) {
      for (int64_t i = hit; i < whole && gathers; ++i)
        copy_words(packed + i * words, 1, rows + hits.offsets[i] * words * stride, stride, words);
      for (int64_t i = hit; i < whole && !gathers; ++i)
        copy_words(rows + hits.offsets[i] * words * stride, stride, packed + i * words * packed_stride, packed_stride,
                   words);
    };
    row_words == 1 ? move_whole_rows(Constant<1>{}) : move_whole_rows(row_words);
    hit = std::max(hit, whole);
  }
  while (hit * row_words < end) move_row();
}

// The words from `begin` to `end` of the rows of a chunk.
template <class Word>
void expand_rows(const Move& move, const Side& target, HitList hits, int64_t begin, int64_t end) {
  const int64_t row_words = move.row_words, first = hits.base * row_words;
  const auto fill = [&](int64_t from, int64_t to) {
    if (from >= to) return;
    if (move.spread.data) return copy_range<Word>(target, first + from, move.spread, first + from, to - from);
    std::memset(static_cast<Word*>(target.data) + first + from, 0, (to - from) * sizeof(Word));
  };
  const auto hit_words_before = [&](int64_t word) {
    const int hit = std::lower_bound(hits.offsets, hits.offsets + hits.count, word / row_words) - hits.offsets;
    return hit * row_words + (hit < hits.count && hits.offsets[hit] == word / row_words ? word % row_words : 0);
  };
  const int64_t first_word = hit_words_before(begin), end_word = hit_words_before(end);
  if (row_words * sizeof(Word) >= kLongRowBytes && hits.first_rank * row_words + end_word <= move.packed_words) {
    for (int64_t hit = first_word / row_words; hit * row_words < end_word; ++hit) {
      fill(begin, std::min(end, hits.offsets[hit] * row_words));
      begin = (hits.offsets[hit] + 1) * row_words;
    }
  }
  fill(begin, end);
  move_rows<Word>(move, target, hits, first_word, end_word);
}

template <class Word>
void run(const HostBitmap& bitmap, int64_t positions, const Move& move) {
  const bool expands = move.kind == Move::Kind::kExpand;
  const int64_t hit_words = std::min(bitmap.count() * move.row_words, move.packed_words);
  const int64_t chunks = std::max<int64_t>(1, ceil_div(positions, kChunkElements));
  const int64_t chunk_bytes = (expands ? positions * move.row_words : hit_words) * sizeof(Word) / chunks;
  const int64_t slices = 1 + chunk_bytes / kSliceBytes;
  Side target{move.target};
  target.map.add_outer(positions * move.row_words, 1);
  const auto write = [&](HitList hits, int64_t slice) {
    const int64_t rows = expands ? std::min<int64_t>(kChunkElements, positions - hits.base) : hits.count;
    const int64_t words = rows * move.row_words, share = ceil_div(words, slices);
    const int64_t begin = std::min(words, slice * share), end = std::min(words, begin + share);
    expands ? expand_rows<Word>(move, target, hits, begin, end) : move_rows<Word>(move, move.spread, hits, begin, end);
  };
  bitmap.walk(expands ? INT64_MAX : move.packed_rows(), write, slices,
              std::clamp<int64_t>(kSliceBytes / (1 + chunk_bytes), 1, kGrainChunks));
  if (move.kind != Move::Kind::kGather) return;
  cpu::parallel_for(move.packed_words - hit_words, kSliceBytes / sizeof(Word), [&](int64_t begin, int64_t end) {
    std::memset(static_cast<Word*>(move.packed.data) + hit_words + begin, 0, (end - begin) * sizeof(Word));
  });
}

}  // namespace

void count_and_move_cpu(const Input& mask, const std::function<Move(int64_t)>& plan) {
  const HostBitmap bitmap(mask);
  const Move move = plan(bitmap.count());
  KernelLog::record("mask_move_cpu", move.word_bytes);
  if (move.count) *move.count = bitmap.count() * move.count_scale;
  with_word(move.word_bytes, [&](auto word) { run<decltype(word)>(bitmap, mask.elements, move); });
}

}  // namespace indexops::mask
