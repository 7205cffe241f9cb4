// What every kernel of the images gets, and how a block finds its own task in it.
#pragma once

#include "kernels/common/cuda/memory.cuh"
#include "kernels/images/cuda/task_list.h"

namespace indexops::images {

struct Params {
  Task only_task;  // if `tasks` is null, which spares the call an upload
  Levels levels;
  const Task* tasks = nullptr;
  const int* first_blocks[kLaunches] = {};
  int task_count = 1;

  struct Share {
    const Task& task;
    int index;
    int block;  // among those of the task
  };

  __device__ Share share_of(Launch launch, int block) const {
    if (!tasks) return {only_task, 0, block};
    const auto first_block = [&](int task) { return load_readonly<int>(first_blocks[launch] + task); };
    int low = 0;
    for (int high = task_count; high - low > 1;) {
      const int middle = (low + high) >> 1;
      (first_block(middle) <= block ? low : high) = middle;
    }
    return {tasks[low], low, block - first_block(low)};
  }
};

}  // namespace indexops::images
