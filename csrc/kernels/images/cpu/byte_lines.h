// The inner loops on the CPU. Both passes are made of weighted sums of lines of bytes, and of transpositions.
#pragma once

#include <cstring>

#include "kernels/common/shuffle.h"
#include "kernels/images/axis.h"

namespace indexops::images {

constexpr int kLineBytes = 32;
constexpr int kBlockSide = 16;

// The sum of `count` lines that lie `stride` apart.
inline void blend_lines(const uint8_t* from, int64_t stride, const int* weights, int count, uint8_t* to) {
  // Each word holds four bytes. Masking them out in place spares the shuffles that widening them takes.
  constexpr int kWords = kLineBytes / 4;
  typedef int32_t Words __attribute__((vector_size(kLineBytes)));
  Words sums[4];
  INDEXOPS_UNROLL
  for (int byte = 0; byte < 4; ++byte) sums[byte] = Words{} + kHalfLevel;
  for (int tap = 0; tap < count; ++tap, from += stride) {
    Words words;
    std::memcpy(&words, from, kLineBytes);
    INDEXOPS_UNROLL
    for (int byte = 0; byte < 4; ++byte) sums[byte] += (words >> 8 * byte & 255) * weights[tap];
  }
  uint32_t levels[kWords] = {};
  INDEXOPS_UNROLL
  for (int byte = 0; byte < 4; ++byte) {
    for (int i = 0; i < kWords; ++i) levels[i] |= static_cast<uint32_t>(level_of(sums[byte][i])) << 8 * byte;
  }
  std::memcpy(to, levels, kLineBytes);
}

template <int Bytes>
void pick_bytes(const uint8_t* from, const int64_t* offsets, int64_t count, uint8_t* to, int64_t step) {
#pragma GCC unroll 8
  for (int64_t i = 0; i < count; ++i) std::memcpy(to + i * step, from + offsets[i], Bytes);
}

// A square of kBlockSide bytes. With fewer `rows` in the source, the last one is repeated.
inline void transpose_bytes(const uint8_t* from, int64_t from_pitch, int rows, uint8_t* to, int64_t to_pitch) {
  typedef int8_t Row __attribute__((vector_size(kBlockSide)));
  Row rounds[2][kBlockSide];
  INDEXOPS_UNROLL
  for (int i = 0; i < kBlockSide; ++i)
    std::memcpy(&rounds[0][i], from + std::min(i, rows - 1) * from_pitch, kBlockSide);
  // Interleaving the two halves rotates the eight bits of a byte's place by one.
  INDEXOPS_UNROLL
  for (int round = 0; round < 4; ++round) {
    const Row* before = rounds[round % 2];
    Row* after = rounds[1 - round % 2];
    INDEXOPS_UNROLL
    for (int i = 0; i < kBlockSide / 2; ++i) {
      const Row &a = before[i], &b = before[i + kBlockSide / 2];
      cpu::shuffle<0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23>(after[2 * i], a, b);
      cpu::shuffle<8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31>(after[2 * i + 1], a, b);
    }
  }
  INDEXOPS_UNROLL
  for (int i = 0; i < kBlockSide; ++i) std::memcpy(to + i * to_pitch, &rounds[0][i], kBlockSide);
}

}  // namespace indexops::images
