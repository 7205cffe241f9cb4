#include "kernels/mask/cpu/host_bitmap.h"

#include <cstring>
#include <numeric>

namespace indexops::mask {

namespace {

template <class Word>
bool is_nonzero(Word word, Word significant) {
  if constexpr (std::is_same_v<Word, Word128>) {
    return ((word.low & significant.low) | (word.high & significant.high)) != 0;
  } else {
    return (word & significant) != 0;
  }
}

// Fills the bitmap of one chunk and returns its count. Going through a byte per element lets both loops vectorise.
template <class Word>
int scan_chunk(const Input& input, int64_t first, uint64_t* bitmap) {
  Word significant;
  std::memcpy(&significant, &input.significant, sizeof(Word));
  uint8_t flags[kChunkElements];
  const int elements = std::min<int64_t>(kChunkElements, input.elements - first), words = ceil_div(elements, kWordBits);
  for (int done = 0; done < elements;) {
    const auto run = input.map.locate(first + done);
    const int length = std::min<int64_t>(run.length, elements - done);
    const Word* source = static_cast<const Word*>(input.data) + run.offset;
    const int64_t stride = input.map.stride();
    if (stride == 1) {
#pragma omp simd
      for (int i = 0; i < length; ++i) flags[done + i] = is_nonzero(source[i], significant);
    } else {
      for (int i = 0; i < length; ++i) flags[done + i] = is_nonzero(source[i * stride], significant);
    }
    done += length;
  }
  std::fill(flags + elements, flags + words * kWordBits, 0);
  int count = 0;
  for (int word = 0; word < words; ++word) {
    uint64_t bits = 0;
#pragma GCC unroll 8
    for (int byte = 0; byte < 8; ++byte) {
      uint64_t eight_flags;
      std::memcpy(&eight_flags, flags + word * kWordBits + 8 * byte, 8);
      bits |= (eight_flags * 0x0102040810204080 >> 56) << (8 * byte);
    }
    bitmap[word] = bits;
    count += __builtin_popcountll(bits);
  }
  return count;
}

}  // namespace

HostBitmap::HostBitmap(const Input& input)
    : words_(ceil_div(input.elements, kWordBits)),
      bitmap_(new uint64_t[words_]),
      starts_(ceil_div(words_, kChunkWords) + 1) {
  KernelLog::record_workspace((words_ + starts_.size()) * sizeof(int64_t));
  with_word(input.word_bytes, [&](auto word) {
    cpu::parallel_for(starts_.size() - 1, kGrainChunks, [&](int64_t begin, int64_t end) {
      cpu::vectorized([&] {
        for (int64_t chunk = begin; chunk < end; ++chunk) {
          starts_[chunk + 1] = scan_chunk<decltype(word)>(input, chunk * kChunkElements, &bitmap_[chunk * kChunkWords]);
        }
      });
    });
  });
  std::partial_sum(starts_.begin(), starts_.end(), starts_.begin());
}

}  // namespace indexops::mask
