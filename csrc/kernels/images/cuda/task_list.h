// The tasks of one call, and how its launches share their blocks among them.
#pragma once

#include <array>

#include "kernels/images/cuda/task.h"

namespace indexops::images {

constexpr int kPillowWeightBytes = 3;
constexpr int kTableThreads = 128, kTableTargets = kTableThreads / kWarpSize * kBandOutputs;  // of one block

enum Launch { kRowTables, kColumnTables, kBands, kPlainFirst, kPlainSecond, kLaunches };

using BlockCounts = std::array<int64_t, kLaunches>;

inline BlockCounts pass_blocks(const Task& task) {
  return {0, 0, task.tile_count(), ceil_div(task.plain_elements(false), kBlockThreads),
          ceil_div(task.plain_elements(true), kBlockThreads)};
}

// What fills one table of a task.
struct TableSource {
  Axis axis;
  double* responses;  // room for one of each tap
};

struct TaskList {
  std::vector<Task> tasks;
  std::vector<std::array<TableSource, 2>> table_sources;  // of the rows, then of the columns
  std::vector<int> first_blocks[kLaunches];
  BlockCounts blocks{};
  int shared_bytes = 0;
};

// Its workspace is the context's scratch memory.
TaskList plan_images(const Problem& problem, CudaContext& context);

}  // namespace indexops::images
