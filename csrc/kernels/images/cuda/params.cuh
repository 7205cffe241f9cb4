// What every kernel of the images gets, and how a block finds its own image in it.
#pragma once

#include "kernels/common/cuda/memory.cuh"
#include "kernels/images/cuda/images_plan.h"

namespace indexops::images {

struct Params {
  const Task* tasks;
  const int64_t* first_blocks[kLaunches];
  int task_count;
  char* workspace;
  Levels levels;

  template <class T>
  __device__ T* at(int64_t offset) const {
    return reinterpret_cast<T*>(workspace + offset);
  }

  struct Share {
    const Task* task;
    int block;  // among those of the task
  };

  __device__ Share share_of(Launch launch, int block) const {
    const auto first_block = [&](int task) { return load_readonly<int64_t>(first_blocks[launch] + task); };
    int low = 0;
    for (int high = task_count; high - low > 1;) {
      const int middle = low + (high - low) / 2;
      (first_block(middle) <= block ? low : high) = middle;
    }
    return {tasks + low, static_cast<int>(block - first_block(low))};
  }
};

}  // namespace indexops::images
