// Numbers that blocks hand to the host through pinned memory. Polling it spares a copy and a stream synchronisation,
// and lets the host go on while later kernels still run.
#pragma once

#include <algorithm>
#include <exception>

#include "kernels/common/cuda/launch.cuh"

namespace indexops {

class PinnedResults {
 public:
  PinnedResults(CudaContext& context, int slots)
      : stream_(context.stream), slots_(static_cast<int64_t*>(context.pinned_scratch(slots * sizeof(int64_t)))) {
    std::fill_n(slots_, slots, -1);
  }

  // A kernel queued before an error must not write to memory that has been handed on.
  ~PinnedResults() {
    if (std::uncaught_exceptions() > 0) cudaStreamSynchronize(stream_);
  }

  // For the kernel, which writes one non-negative number to each slot.
  volatile int64_t* slots() const { return slots_; }

  int64_t wait_for(int slot) const {
    constexpr int kPollsPerQuery = 1 << 14;
    for (int polls = 1; slots_[slot] < 0; ++polls) {
      if (polls < kPollsPerQuery) continue;
      polls = 0;
      const cudaError_t status = cudaStreamQuery(stream_);  // after a failed kernel the number never comes
      if (status == cudaErrorNotReady) {
        cudaGetLastError();
      } else {
        check(status == cudaSuccess && slots_[slot] < 0 ? cudaErrorUnknown : status);
      }
    }
    return slots_[slot];
  }

 private:
  cudaStream_t stream_;
  volatile int64_t* slots_;
};

}  // namespace indexops
