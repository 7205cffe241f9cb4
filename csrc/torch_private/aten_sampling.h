// PyTorch's own grid_sample kernels on the CPU, past the dispatcher and so past the switch.
#pragma once

#include <ATen/ops/grid_sampler_2d_backward_cpu_dispatch.h>
#include <ATen/ops/grid_sampler_2d_cpu_dispatch.h>
#include <ATen/ops/grid_sampler_3d_backward_cpu_dispatch.h>
#include <ATen/ops/grid_sampler_3d_cpu_dispatch.h>
#include <torch/version.h>

namespace indexops::aten_sampling {

constexpr bool kHasCubicVolumes = TORCH_VERSION_MAJOR > 2 || TORCH_VERSION_MINOR >= 16;
constexpr bool kHasSecondDerivatives = kHasCubicVolumes;

inline auto forward(int rank) { return rank == 2 ? at::cpu::grid_sampler_2d : at::cpu::grid_sampler_3d; }
inline auto backward(int rank) {
  return rank == 2 ? at::cpu::grid_sampler_2d_backward : at::cpu::grid_sampler_3d_backward;
}

}  // namespace indexops::aten_sampling
