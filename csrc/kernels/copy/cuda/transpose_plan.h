// Tiles for a copy whose source and target run along different axes. A tile is a box of the index space, chosen so that
// it consists of long runs of adjacent words on both sides. See transpose.cuh.
#pragma once

#include <optional>

#include "kernels/copy/copy.h"

namespace indexops::copy {

constexpr int kTransposeThreads = 128;
constexpr int kMaxTileRank = 8;

// Where an index into some of a tile's axes leads: words from the tile's start in a tensor, bytes in shared memory.
struct alignas(16) Place {
  int64_t global;
  int shared;
};

// Some of a tile's axes, fastest first.
struct TileAxes {
  struct Entry {
    Divisor<int> extent;
    int shared_stride;
    int64_t global_stride;
  } entries[kMaxTileRank];
  int rank = 0, count = 1;

  void add(int extent, int shared_stride, int64_t global_stride) {
    entries[rank++] = {Divisor<int>(extent), shared_stride, global_stride};
    count *= extent;
  }
};

struct TransposePlan {
  // The last tile along an axis is moved back to overlap its neighbour, so that all tiles have one shape.
  struct GridAxis {
    Divisor<int> tiles;
    int extent, last_start, target_stride;
    int64_t source_stride;
  } grid[kMaxTileRank];
  int grid_rank = 0;
  int64_t blocks = 1;

  TileAxes source_runs, target_runs;
  TileAxes target_run;  // the axes along one run of the target
  int source_run_bytes;
  Divisor<int> source_run_packs;  // the aligned packs that a run can touch
  bool target_is_aligned;         // every run starts and ends on a pack boundary
  Divisor<int> target_lanes;      // threads along a target run
  int runs_at_once;
  int64_t lowest_key;  // in a tile, relative to the key of its first word
  int source_places, target_places, word_places,
      shared_bytes;  // byte offsets of the tables, which follow the data
};

// One spare bank after every 128 and every 4096 bytes spreads any power-of-two stride over the banks.
INDEXOPS_HOST_DEVICE constexpr unsigned skewed_bytes(unsigned offset, unsigned word_bytes) {
  return offset + ((offset >> 7) + (offset >> 12)) * (word_bytes < 4 ? 4 : word_bytes);
}

// Empty if the source is better read in the target's order.
std::optional<TransposePlan> plan_transpose(const Problem& problem, const DeviceInfo& device);

}  // namespace indexops::copy
