// Asks the driver which of the binary's images it has chosen for a GPU.
#include <map>

#include "kernels/common/cuda/launch.cuh"

namespace indexops {
namespace {

__global__ void probe_kernel() {}

DeviceInfo query_current_device() {
  cudaFuncAttributes attributes;
  const cudaError_t status = cudaFuncGetAttributes(&attributes, probe_kernel);
  if (status == cudaErrorNoKernelImageForDevice || status == cudaErrorInvalidDeviceFunction ||
      status == cudaErrorUnsupportedPtxVersion) {
    cudaGetLastError();
    return {};
  }
  check(status);
  return {/*has_kernels=*/true, /*launches_early=*/attributes.ptxVersion >= 90};
}

}  // namespace

DeviceInfo device_info(int device) {
  thread_local std::map<int, DeviceInfo> known;  // per thread, so that a call takes no lock
  const auto found = known.find(device);
  return found != known.end() ? found->second : known[device] = query_current_device();
}

}  // namespace indexops
