// Where a box of an array, [planes][slices][rows][bytes of a row], lies in shared memory. See box_copy.cuh.
#pragma once

#include <algorithm>
#include <array>

#include "kernels/common/cuda/context.h"
#include "kernels/common/int_math.h"
#include "kernels/common/pack.h"

namespace indexops::resize {

enum BoxLevel { kRows, kSlices, kPlanes, kBoxLevels };

// Pitches equal strides modulo a pack, so a pack that is aligned on one side is aligned on the other.
struct BoxLayout {
  unsigned strides[kBoxLevels];  // in bytes
  int pitches[kBoxLevels];       // the same in shared memory
  // A span is bytes that move together: one row, or the rows of the inner `joined_levels` if those are contiguous.
  int joined_levels = 0;
  Divisor<int> span_rows, span_slices;  // the spans along these levels; 1 at a joined one
  Divisor<int> span_threads;
  int spans_at_once;
  int64_t bytes;

  BoxLayout() = default;

  // For boxes of up to `extents`. A gap of up to `max_gap` bytes between rows moves with them.
  BoxLayout(int row_bytes, std::array<int, kBoxLevels> extents, std::array<int, kBoxLevels> byte_strides, int max_gap,
            int threads) {
    bytes = row_bytes;
    int64_t spans = 1;
    for (int level = 0; level < kBoxLevels; ++level) {
      const int stride = byte_strides[level];
      strides[level] = stride;
      const bool continues = extents[level] == 1 || (stride >= bytes && stride <= bytes + max_gap);
      const bool joins = joined_levels == level && continues;
      // Whole packs are copied around a span, so two spans stay a pack apart.
      const int64_t pitch = extents[level] == 1 ? 0
                            : joins             ? stride
                                                : bytes + kPackBytes + ((stride - bytes) & (kPackBytes - 1));
      pitches[level] = std::min<int64_t>(pitch, INT32_MAX);
      bytes += int64_t{extents[level] - 1} * pitches[level];
      if (joins) {
        ++joined_levels;
        extents[level] = 1;
      }
      spans *= extents[level];
    }
    bytes = round_up(bytes + kPackBytes - 1, kPackBytes);
    span_rows = Divisor<int>(extents[kRows]);
    span_slices = Divisor<int>(extents[kSlices]);
    // Every warp that takes part works out the spans, so a small box leaves some out.
    constexpr int kMinThreadPacks = 8;
    threads = std::min<int64_t>(threads, round_up(bytes / (kMinThreadPacks * kPackBytes) + 1, kWarpSize));
    span_threads = Divisor<int>(std::max<int>(1, threads / spans / kPackBytes) * kPackBytes);
    spans_at_once = threads / span_threads.value();
  }

  INDEXOPS_HOST_DEVICE uint64_t global_offset(const int (&index)[kBoxLevels]) const {
    uint64_t offset = 0;
    for (int level = 0; level < kBoxLevels; ++level)
      offset += uint64_t{strides[level]} * static_cast<unsigned>(index[level]);
    return offset;
  }

  INDEXOPS_HOST_DEVICE int shared_offset(const int (&index)[kBoxLevels]) const {
    return index[kRows] * pitches[kRows] + index[kSlices] * pitches[kSlices] + index[kPlanes] * pitches[kPlanes];
  }
};

}  // namespace indexops::resize
