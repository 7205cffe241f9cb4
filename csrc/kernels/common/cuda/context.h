// What a CUDA launcher needs from its caller. Free of CUDA headers, so that a CPU-only build can include it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

struct CUstream_st;

namespace indexops {

constexpr int kWarpSize = 32;
constexpr int kMaxSharedBytes = 48 * 1024;  // per block: what every card grants without an opt-in

// What launches on one GPU depend on.
struct DeviceInfo {
  int multiprocessors;
  bool has_kernels;  // in this binary
  // From Hopper on, a kernel can be set up while the one before it drains, which saves a microsecond or so. Only code
  // compiled for those cards waits as it then must.
  bool launches_early;
  bool multiplies_bytes;  // on the tensor cores, in the shape that needs code for sm_80
  int shared_bytes;       // of a multiprocessor
};

// `device` must be the current one.
DeviceInfo describe_device(int device);

struct Grid {
  int64_t blocks;
  int threads;
  int shared_bytes = 0;
};

struct CudaStream {
  CUstream_st* handle = nullptr;
  bool launches_early = false;

  operator CUstream_st*() const { return handle; }
};

class CudaContext {
 public:
  int device = 0;
  DeviceInfo device_info{};
  CudaStream stream;

  // Device memory for work queued on `stream` during this call.
  virtual void* scratch(size_t bytes) = 0;

  // Scratch memory that holds a copy of these bytes. It does not wait for the device.
  virtual const void* upload(const void* data, size_t bytes) = 0;

  // Host memory that kernels can write to. A caller that asks for it is going to wait for the device.
  virtual void* pinned_scratch(size_t bytes) = 0;

  // Keeps the cached tap tables of this stream in place until the call has queued its kernels.
  std::shared_ptr<void> table_lease;

 protected:
  ~CudaContext() = default;
};

}  // namespace indexops
