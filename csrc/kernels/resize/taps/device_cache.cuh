// Tap tables in device memory, and how kernels read them.
#pragma once

#include <array>
#include <functional>

#include "kernels/common/cuda/memory.cuh"
#include "kernels/resize/resize.h"

namespace indexops::resize {

// The tables of the first `count` of `axes`, valid for work queued on the context's stream during this call.
template <class Real>
std::array<TapTable<Real>, kAxes> device_tables(const AxisMap* axes, CudaContext& context, int count = kAxes);

// Tells apart the tables that derive from one map.
using TableForm = std::array<int, 3>;

// A table that is kept like those, after a call of device_tables(). If it is new, fill(memory) queues its kernels.
char* derived_table(const AxisMap& map, TableForm form, size_t bytes, CudaContext& context,
                    const std::function<void(char*)>& fill);

template <class Real>
__device__ __forceinline__ Window window_of(const TapTable<Real>& table, int target) {
  return load_readonly<Window>(table.windows + target);
}

template <class Real>
__device__ __forceinline__ Window covered_by(const TapTable<Real>& table, int first_target, int targets) {
  return hull(window_of(table, first_target), window_of(table, first_target + targets - 1));
}

// The weights of taps 2 * pair and 2 * pair + 1. Not for long tables, which are ordered by target.
template <class Real>
__device__ __forceinline__ auto weights_of(const TapTable<Real>& table, int target, int pair) {
  return load_readonly<typename TapTable<Real>::Pair>(table.pairs + (target + pair * table.pair_stride));
}

template <class Real>
__device__ __forceinline__ Real weight_of(const TapTable<Real>& table, int target, int tap) {
  const auto pair = weights_of(table, target, tap >> 1);
  return tap & 1 ? pair.weights[1] : pair.weights[0];
}

}  // namespace indexops::resize
