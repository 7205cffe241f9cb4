// The scan and the walk on the CPU.
#pragma once

#include <memory>
#include <numeric>
#include <vector>

#include "kernels/common/cpu.h"
#include "kernels/mask/bitmap.h"

namespace indexops::mask {

constexpr int kWordBits = 64;
constexpr int kChunkWords = 64;
constexpr int kChunkElements = kChunkWords * kWordBits;
constexpr int64_t kGrainChunks = cpu::kGrainElements / kChunkElements;

class HostBitmap {
 public:
  explicit HostBitmap(const Input& input);

  int64_t count() const { return starts_.back(); }

  // Calls write(HitList, slice), on several threads, for the first `limit` hits. If a chunk means much work, it is cut
  // into slices, which each get its list. A thread takes at least `grain` of those.
  template <class Writer>
  void walk(int64_t limit, Writer write, int64_t slices = 1, int64_t grain = kGrainChunks) const {
    cpu::parallel_for((starts_.size() - 1) * slices, grain, [&](int64_t begin, int64_t end) {
      cpu::vectorized([&] {
        uint16_t offsets[kChunkElements];
        for (int64_t chunk = begin / slices; chunk * slices < end && starts_[chunk] < limit; ++chunk) {
          const int count = std::min<int64_t>(list_hits(chunk, offsets), limit - starts_[chunk]);
          for (int64_t slice = std::max<int64_t>(0, begin - chunk * slices);
               slice < std::min(slices, end - chunk * slices); ++slice)
            write(HitList{offsets, count, chunk * kChunkElements, starts_[chunk]}, slice);
        }
      });
    });
  }

 private:
  int list_hits(int64_t chunk, uint16_t* offsets) const {
    const int words = std::min<int64_t>(kChunkWords, words_ - chunk * kChunkWords);
    int count = 0;
    for (int word = 0; word < words; ++word) {
      uint64_t bits = bitmap_[chunk * kChunkWords + word];
      if (~bits == 0) {
        std::iota(offsets + count, offsets + count + kWordBits, static_cast<uint16_t>(word * kWordBits));
        count += kWordBits;
        continue;
      }
      for (; bits; bits &= bits - 1) offsets[count++] = word * kWordBits + __builtin_ctzll(bits);
    }
    return count;
  }

  int64_t words_;
  std::unique_ptr<uint64_t[]> bitmap_;
  std::vector<int64_t> starts_;  // the first rank of each chunk, then the total
};

}  // namespace indexops::mask
