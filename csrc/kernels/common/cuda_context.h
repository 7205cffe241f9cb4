// What a CUDA launcher needs from its caller. Free of CUDA headers, so that a CPU-only build can include it.
#pragma once

#include <cstddef>

struct CUstream_st;

namespace indexops::cuda {

class Context {
 public:
  int device = 0;
  CUstream_st* stream = nullptr;

  // Device memory for work queued on `stream` during this call.
  virtual void* scratch(size_t bytes) = 0;

  // Host memory that kernels can write to. A caller that asks for it is going to wait for the device.
  virtual void* pinned_scratch(size_t bytes) = 0;

 protected:
  ~Context() = default;
};

}  // namespace indexops::cuda
