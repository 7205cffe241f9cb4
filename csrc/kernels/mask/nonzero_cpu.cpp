#include <cstring>
#include <numeric>

#include "kernels/common/cpu.h"
#include "kernels/mask/nonzero.h"

namespace indexops::mask {
namespace {

constexpr int kWordBits = 64;
constexpr int kChunkWords = 64;
constexpr int kChunkElements = kChunkWords * kWordBits;
constexpr int64_t kGrainChunks = cpu::kGrainElements / kChunkElements;

template <class Word>
bool is_nonzero(Word word, Word significant) {
  if constexpr (std::is_same_v<Word, Word128>) {
    return ((word.low & significant.low) | (word.high & significant.high)) != 0;
  } else {
    return (word & significant) != 0;
  }
}

// Fills the bitmap of one chunk and returns its count. Going through a byte per element lets both loops
// vectorise.
template <class Word>
int scan_chunk(const Input& input, int64_t first, uint64_t* bitmap) {
  Word significant;
  std::memcpy(&significant, &input.significant, sizeof(Word));
  uint8_t flags[kChunkElements];
  const int elements = std::min<int64_t>(kChunkElements, input.elements - first),
            words = ceil_div(elements, kWordBits);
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

template <class Index>
void write_chunk(const Table& table, const uint64_t* bitmap, int words, int64_t first, int64_t row) {
  uint16_t hits[kChunkElements];
  int found = 0;
  for (int word = 0; word < words; ++word) {
    for (uint64_t bits = bitmap[word]; bits; bits &= bits - 1)
      hits[found++] = word * kWordBits + __builtin_ctzll(bits);
  }
  found = std::min<int64_t>(found, table.rows - row);
  const int last = table.columns - 1;
  const int64_t row_stride = table.row_stride;
  // Hits on one line of the input share every coordinate but the last, so each line is divided once.
  for (int begin = 0, end; begin < found; begin = end) {
    int64_t position = first + hits[begin];
    const int64_t line_start = hits[begin] - table.sizes[last].peel(position),
                  line_end = line_start + table.sizes[last].value();
    Index* cells = static_cast<Index*>(table.data) + row * row_stride;
    for (end = begin; end < found && hits[end] < line_end; ++end) {
      cells[end * row_stride + last * table.column_stride] = hits[end] - line_start;
    }
    for (int column = last - 1; column >= 0; --column) {
      const Index coordinate = table.sizes[column].peel(position);
      for (int i = begin; i < end; ++i) cells[i * row_stride + column * table.column_stride] = coordinate;
    }
  }
}

}  // namespace

CpuScan::CpuScan(const Input& input)
    : words_(ceil_div(input.elements, kWordBits)),
      bitmap_(new uint64_t[words_]),
      starts_(ceil_div(words_, kChunkWords) + 1) {
  KernelLog::record("nonzero_cpu", input.word_bytes);
  KernelLog::record_workspace((words_ + starts_.size()) * sizeof(int64_t));
  with_word(input.word_bytes, [&](auto word) {
    cpu::parallel_for(starts_.size() - 1, kGrainChunks, [&](int64_t begin, int64_t end) {
      cpu::vectorized([&] {
        for (int64_t chunk = begin; chunk < end; ++chunk) {
          starts_[chunk + 1] =
              scan_chunk<decltype(word)>(input, chunk * kChunkElements, &bitmap_[chunk * kChunkWords]);
        }
      });
    });
  });
  std::partial_sum(starts_.begin(), starts_.end(), starts_.begin());
}

void CpuScan::write(const Table& table) const {
  const auto write_as = [&](auto index) {
    using Index = decltype(index);
    if (table.count) *static_cast<Index*>(table.count) = count();
    if (table.columns == 0) return;
    cpu::parallel_for(starts_.size() - 1, kGrainChunks, [&](int64_t begin, int64_t end) {
      cpu::vectorized([&] {
        for (int64_t chunk = begin; chunk < end && starts_[chunk] < table.rows; ++chunk) {
          const int words = std::min<int64_t>(kChunkWords, words_ - chunk * kChunkWords);
          write_chunk<Index>(table, &bitmap_[chunk * kChunkWords], words, chunk * kChunkElements,
                             starts_[chunk]);
        }
      });
    });
    cpu::parallel_for(std::max<int64_t>(0, table.rows - count()), cpu::kGrainElements,
                      [&](int64_t begin, int64_t end) {
                        for (int column = 0; column < table.columns; ++column) {
                          Index* cells = static_cast<Index*>(table.data) + column * table.column_stride;
                          for (int64_t row = count() + begin; row < count() + end; ++row)
                            cells[row * table.row_stride] = table.fill;
                        }
                      });
  };
  table.index_bytes == 8 ? write_as(int64_t{}) : write_as(int32_t{});
}

}  // namespace indexops::mask
