// How the GPU takes a list of images: which kernel each one gets, its tiles, and where its tables lie.
#pragma once

#include "kernels/images/images.h"

namespace indexops::images {

// One product on the tensor cores takes kStepTaps sources of some lines to a band of kBandOutputs targets.
constexpr int kBandOutputs = 8, kStepTaps = 32;
constexpr int kGroupLines = 32;    // that a warp takes together
constexpr int kWeightBytes = 3;    // each is a product of its own
constexpr int kTableTargets = 64;  // that one block weighs
constexpr int kBlockThreads = 256;

// The taps of one axis. Offsets are bytes in the workspace.
struct Table {
  int64_t windows, weights, responses;  // [target], then [tap][target] twice
  int64_t bands, fragments;             // [band], then [band][step][byte of the weight][lane]
  int targets;                          // padded to whole bands
  int max_steps;                        // 0 if it has no bands
};

// Rows of bytes in shared memory.
struct Region {
  int offset, pitch;
};

// The result of a tile takes the place of its source, which is loaded in chunks of lines.
struct Tiles {
  int rows, columns, chunk_lines;
  int down, across;
  Region source, between, result;
  int levels_offset;
};

struct Task {
  Image image;
  RowLayout layout;
  Table row_table, column_table;
  // For the band kernel.
  Tiles tiles;
  const uint8_t* source_end;
  // For the plain kernel: the sources that the second pass reads, and where the first pass leaves them.
  Span lines;
  int64_t between;
};

enum Launch { kRowTables, kColumnTables, kBands, kPlainFirst, kPlainSecond, kLaunches };

struct Plan {
  std::vector<Task> tasks;
  std::vector<int64_t> first_blocks[kLaunches];  // of each task, and then their total
  int64_t workspace_bytes = 0;
  int shared_bytes = 0;
};

Plan plan_images(const Problem& problem, const DeviceInfo& device);

}  // namespace indexops::images
