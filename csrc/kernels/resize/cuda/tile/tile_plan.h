// How the tile kernel cuts a problem into blocks and lays out its shared memory. See tile.cu.
#pragma once

#include "kernels/common/pack.h"
#include "kernels/resize/cuda/offset_limits.h"
#include "kernels/resize/cuda/tuning.h"
#include "kernels/resize/resize.h"

namespace indexops::resize {

// Lines cross the width taps in groups, so that each weight is loaded once for several of them.
constexpr int kGroupLines = 8;
// The loaded lines are stored as [group][column][line]. An odd pitch and one spare column in 32 avoid bank conflicts in
// both the strided stores and the strided loads.
constexpr int kColumnPitch = kGroupLines + 1;
INDEXOPS_HOST_DEVICE constexpr int skewed(int column) { return (column + (column >> 5)) * kColumnPitch; }

constexpr int kMaxTileThreads = 256;

// The vector widths, in elements, for which the kernel has code. Each also has code for a width of 1.
constexpr int widest_source_pack(int element_bytes) { return element_bytes <= 2 ? 8 : kPackBytes / element_bytes; }
constexpr int narrower_source_pack(int element_bytes) { return element_bytes <= 2 ? 2 : 1; }
constexpr int widest_target_pack(int element_bytes) { return element_bytes == 8 ? 2 : 4; }

// A row of the source that is summed into a loaded line: its depth and height taps, multiplied out.
template <class Real>
struct alignas(2 * sizeof(Real)) SourceTap {
  int offset;  // in elements from the line's start
  Real weight;
};

struct alignas(16) SourceLine {
  const char* start;
  uint16_t list;  // the byte offset of its taps in shared memory
  uint16_t taps;
  uint16_t shared_taps;  // that the line before also reads
  uint16_t divisor;      // of its depth and height windows together
};

// The resampled lines that make one target line, with the first weights.
template <class Real, int RegisterRows>
struct alignas(16) RowTaps {
  Window lines;
  Real weights[RegisterRows];
};

struct TileShape {
  int slabs, rows, columns, channels;
};

// Byte offsets of the parts of a block's shared memory, which starts with the SourceLines.
struct SharedLayout {
  int source_taps, target_lines, row_taps, loaded, resampled, total;
  int group_pitch, resampled_pitch;  // in sums
};

struct TilePlan {
  static constexpr const char* kName = "tile";

  // Whether a tile has room for the windows of this axis, and 32 bits for their offsets.
  static bool supports(const Problem& problem, Axis axis);
  static TilePlan make(const Problem& problem, const Machine& machine);

  Grid grid;
  const char* tuning;  // the name of the row that it used
  bool channels_inside;
  bool has_depth;
  int register_rows;  // source rows that a thread keeps in registers if rows grow; 0 sums the rows while
                      // loading them
  bool source_is_flat, target_is_flat;  // along a tile's row, elements are adjacent in memory
  int source_pack, target_pack;         // elements per access
  int prefetch_step;                    // elements between prefetched addresses; 0 for none
  Divisor<int> list_taps;               // room in each list of source taps
  TileShape shape;
  SharedLayout shared;
  int64_t pixel_channels, slabs;
  Divisor<int> channel_tiles, column_tiles, row_tiles;
  Divisor<int64_t> target_slices, image_planes;
};

void run(const Problem& problem, const TilePlan& plan, CudaContext& context);

}  // namespace indexops::resize
