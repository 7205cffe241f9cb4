// How the march kernel cuts a problem into blocks and threads. See march.cu for the steps.
#pragma once

#include <optional>

#include "kernels/resize/cuda/short_window/box_layout.h"
#include "kernels/resize/resize.h"

namespace indexops::resize {

constexpr int kMaxShortWindowThreads = 256;
constexpr int kMaxRowTaps = 5;        // the longest window when rows are blended too
constexpr int kMaxWidthOnlyTaps = 8;  // and when only the width is resampled
constexpr int kNotResampled = -1;

// The elements of a target row that one thread makes: as many as leave room for their taps in registers.
constexpr int thread_elements(int taps) { return taps <= kMaxRowTaps ? 4 : 2; }
constexpr int row_window_bytes(int taps) { return round_up(8 + 4 * taps, kPackBytes); }

struct ShortWindowPlan {
  // The axes outside the width, after those that are not resampled have been merged or dropped. So the rows
  // of a 1-D problem are its channels.
  struct Level {
    int axis, size, tile;  // the last two of the target
    Divisor<int> tiles;

    INDEXOPS_HOST_DEVICE bool is_resampled() const { return axis != kNotResampled; }
  } levels[kBoxLevels];
  int columns, tile_columns;
  Divisor<int> column_tiles, channels;
  int source_pixel_bytes;

  int taps;  // room for the longest window; 1 only moves bits
  bool stores_packs;
  // A thread is one lane of a run of rows, in every slab_groups-th slab. A slab is one slice of one plane.
  Divisor<int> lanes, slab_groups, tile_slices;
  int run_rows, threads;
  int64_t blocks;

  BoxLayout source, target;
  int64_t source_bytes;                              // from the first element to the end of the last
  int zero_cell, rows, target_buffer, shared_bytes;  // offsets in shared memory, which starts with the source
};

enum class Samples { kBlended, kPicked };

// Whether the march kernel is the quickest. Where the order of a sum is at stake, the source's strides play
// no part.
bool suits_march_kernel(const Problem& problem, Samples samples);

// Empty if the kernel cannot read this source.
std::optional<ShortWindowPlan> plan_short_window(const Problem& problem, Samples samples);

void launch_short_window(const Problem& problem, const ShortWindowPlan& plan, CudaContext& context);

}  // namespace indexops::resize
