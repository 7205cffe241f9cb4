// From rows of bytes at any address to rows that start at a whole pack in shared memory.
#pragma once

#include "kernels/common/cuda/small_divisor.cuh"
#include "kernels/images/cuda/band_passes.cuh"

namespace indexops::images {

// The pack that starts `skew` bytes into `low`. Only the low four bits of `skew` count.
__device__ __forceinline__ uint4 realigned(uint4 low, uint4 high, unsigned skew) {
  unsigned words[] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
#pragma unroll
  for (int i = 0; i < 6; ++i) words[i] = skew & 8 ? words[i + 2] : words[i];
#pragma unroll
  for (int i = 0; i < 5; ++i) words[i] = skew & 4 ? words[i + 1] : words[i];
#pragma unroll
  for (int i = 0; i < 4; ++i) words[i] = __funnelshift_r(words[i], words[i + 1], 8 * skew);
  return {words[0], words[1], words[2], words[3]};
}

struct alignas(kPackBytes) SourceRows {
  const uint8_t* start;  // of row 0
  const uint8_t* end;    // of the image; nothing is read from there on
  const int* gathered;   // null if every row counts; they never decrease
  int stride;
  Span all_rows;
  SharedRows chunk;
  int all_bytes;

  __device__ const uint8_t* at(const uint8_t* base, int row) const {
    return advance(base, gathered ? load_readonly<int>(gathered + row) : row, stride);
  }

  // The whole block calls this. The rows have arrived after finish_copies().
  __device__ void start_loading(Span rows, int first_byte, int bytes) const {
    const unsigned thread = fresh_thread_index();
    const uint8_t* const corner = start + first_byte;
    const SharedRows to{chunk.at(-rows.first, 0), chunk.pitch};
#pragma unroll 1
    for (; rows.count() > 0 && end - at(corner, rows.end - 1) < bytes + 2 * kPackBytes; --rows.end) {
#pragma unroll 1
      for (int i = thread; i < bytes; i += kBlockThreads)
        store_shared(to.at(rows.end - 1, i), load_readonly<uint8_t>(at(corner + i, rows.end - 1)));
    }
    // A thread keeps to one column of packs.
    const SmallDivisor packs((bytes + kPackBytes - 1u) / kPackBytes);
    const auto [pack, own_row] = unravel(thread, packs);
    const int step = packs.divide(kBlockThreads);
    const uint8_t* const column = advance(corner, pack * kPackBytes);
    int row = own_row < step ? rows.first + own_row : rows.end;
    unsigned place = to.at(row, pack * kPackBytes);
    const bool is_aligned = (reinterpret_cast<uintptr_t>(corner) | stride) % kPackBytes == 0;
    const auto copy = [&](auto count) {
      const uint8_t* starts[count];
#pragma unroll
      for (int i = 0; i < count; ++i, row += step) starts[i] = at(column, row);
      if (is_aligned) {
#pragma unroll
        for (int i = 0; i < count; ++i, place += step * to.pitch) start_copy(place, starts[i]);
        return;
      }
      uint4 lows[count], highs[count];
#pragma unroll
      for (int i = 0; i < count; ++i) {
        const uint8_t* const aligned =
            reinterpret_cast<const uint8_t*>(reinterpret_cast<uintptr_t>(starts[i]) & -uintptr_t{kPackBytes});
        lows[i] = load_readonly<uint4>(aligned);
        highs[i] = load_readonly<uint4>(aligned + kPackBytes);
      }
#pragma unroll
      for (int i = 0; i < count; ++i, place += step * to.pitch)
        store_shared(place, realigned(lows[i], highs[i], reinterpret_cast<uintptr_t>(starts[i])));
    };
#pragma unroll 1
    while (row + 3 * step < rows.end) copy(Constant<4>{});
    if (row + 2 * step < rows.end) {
      copy(Constant<3>{});
    } else if (row + step < rows.end) {
      copy(Constant<2>{});
    } else if (row < rows.end) {
      copy(Constant<1>{});
    }
  }
};

}  // namespace indexops::images
