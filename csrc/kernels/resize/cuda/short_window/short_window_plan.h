// How the short-window kernel cuts a problem into blocks and threads. See short_window.cu.
#pragma once

#include "kernels/resize/cuda/short_window/box_layout.h"
#include "kernels/resize/cuda/tuning.h"
#include "kernels/resize/resize.h"

namespace indexops::resize {

constexpr int kMaxShortWindowThreads = 256;
constexpr int kMaxRowTaps = 5;        // the longest window when rows are resampled too
constexpr int kMaxWidthOnlyTaps = 8;  // and when only the width is
constexpr int kNotResampled = -1;

// The elements of a target row that one thread makes: as many as leave room for their taps in registers.
constexpr int thread_elements(int taps) { return taps <= kMaxRowTaps ? 4 : 2; }
constexpr int row_window_bytes(int taps) { return round_up(sizeof(Window) + sizeof(float) * taps, kPackBytes); }

// The template arguments of the kernel, besides the source's type.
struct ShortWindowInstance {
  int taps;            // room for the longest window
  bool copies;         // samples, bit for bit
  bool widens;         // half precision to float
  bool sums_slices;    // as well as rows
  bool stores_direct;  // a thread's elements are adjacent, and skip shared memory

  // The planner and the launcher both go by this. Each instance costs build time, so rare ones are left to the tile
  // kernel.
  constexpr bool is_compiled() const {
    if (copies) return taps == 1 && !widens && !sums_slices;
    if (widens || sums_slices) return taps == 2;
    return (taps >= 2 && taps <= kMaxRowTaps) || (taps == kMaxWidthOnlyTaps && !stores_direct);
  }
};

struct ShortWindowPlan {
  static constexpr const char* kName = "short_window";

  static bool supports(const Problem& problem);
  static bool is_preferred(const Problem& problem);
  static std::optional<ShortWindowPlan> make(const Problem& problem, const Machine& machine);

  // The axes outside the width, after those that are not resampled have been merged or dropped. So the rows of a 1-D
  // problem are its channels.
  struct Level {
    int axis, size, tile;  // the last two of the target
    Divisor<int> tiles;

    INDEXOPS_HOST_DEVICE bool is_resampled() const { return axis != kNotResampled; }
  };

  Grid grid;
  const char* tuning;  // the name of the row that it used
  ShortWindowInstance instance;
  Level levels[kBoxLevels];
  int columns, tile_columns;
  Divisor<int> column_tiles, channels;
  int source_pixel_bytes;

  // A thread's index unravels to its place in a row, its first slab and its range of `thread_rows` rows. It then takes
  // every `slabs_at_once`-th slab of the tile.
  Divisor<int> row_threads, slabs_at_once, tile_slices;
  int thread_rows;

  BoxLayout source, target;
  int64_t source_bytes;                // from the first element to the end of the last
  int zero_cell, rows, target_buffer;  // offsets in shared memory, which starts with the source
};

void run(const Problem& problem, const ShortWindowPlan& plan, CudaContext& context);

}  // namespace indexops::resize
