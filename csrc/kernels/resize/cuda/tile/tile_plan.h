// How the tile kernel cuts a problem into blocks and lays out its shared memory. See tile_kernel.cuh for the
// steps.
#pragma once

#include "kernels/resize/resize.h"

namespace indexops::resize {

// Lines cross the width taps in groups, so that each weight is loaded once for several of them.
constexpr int kGroupLines = 8;
// The loaded lines are stored as [group][column][line]. An odd pitch and one spare column in 32 keep both the
// strided stores and the strided loads off each other's banks.
constexpr int kColumnPitch = kGroupLines + 1;
INDEXOPS_HOST_DEVICE constexpr int skewed(int column) { return (column + (column >> 5)) * kColumnPitch; }

constexpr int kMaxTileThreads = 256;
constexpr int kSourceLineBytes = 16;
constexpr int kMaxTileRows = 256;

// A slab is one target depth slice of one plane. A plane is one image when a tile holds channels of a pixel
// together, and one channel of it otherwise.
struct TileShape {
  int slabs, rows, columns, channels;
};

// Byte offsets of the parts of a block's shared memory, which starts with the descriptions of the source
// lines.
struct SharedLayout {
  int height_lists, depth_lists, target_lines, row_taps, loaded, resampled, total;
  int group_pitch, resampled_pitch;  // in sums
};

struct TilePlan {
  bool channels_inside;
  int register_rows;  // source rows that a thread keeps in registers; 0 sums the rows while loading them
  bool source_is_flat, target_is_flat;  // along a tile's row, elements are adjacent in memory
  int source_pack, target_pack;         // elements per access
  int prefetch_step;                    // elements between prefetched addresses; 0 for none
  int row_list_taps, slice_list_taps;  // room in a list of height or depth taps; 0 if there are no such lists
  int threads;
  TileShape shape;
  SharedLayout shared;
};

TilePlan plan_tiles(const Problem& problem);

}  // namespace indexops::resize
