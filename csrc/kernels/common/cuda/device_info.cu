// Asks the driver about a GPU, and which of the binary's images it has chosen for it.
#include <map>

#include "kernels/common/cuda/launch.cuh"

namespace indexops {
namespace {

__global__ void probe_kernel() {}

DeviceInfo query(int device) {
  cudaFuncAttributes attributes;
  const cudaError_t status = cudaFuncGetAttributes(&attributes, probe_kernel);
  if (status == cudaErrorNoKernelImageForDevice || status == cudaErrorInvalidDeviceFunction ||
      status == cudaErrorUnsupportedPtxVersion) {
    cudaGetLastError();
    return {};
  }
  check(status);
  int multiprocessors, shared_bytes;
  check(cudaDeviceGetAttribute(&shared_bytes, cudaDevAttrMaxSharedMemoryPerMultiprocessor, device));
  check(cudaDeviceGetAttribute(&multiprocessors, cudaDevAttrMultiProcessorCount, device));
  return {multiprocessors, /*has_kernels=*/true, /*launches_early=*/attributes.ptxVersion >= 90,
          /*multiplies_bytes=*/attributes.ptxVersion >= 80, shared_bytes};
}

}  // namespace

DeviceInfo describe_device(int device) {
  thread_local std::map<int, DeviceInfo> known;  // per thread, so that a call takes no lock
  const auto found = known.find(device);
  if (found != known.end()) return found->second;
  return known.emplace(device, query(device)).first->second;
}

}  // namespace indexops
