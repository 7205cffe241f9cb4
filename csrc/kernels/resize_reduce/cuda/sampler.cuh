// How the CUDA walks read scores.
#pragma once

#include "kernels/common/cuda/convert.cuh"
#include "kernels/common/cuda/memory.cuh"
#include "kernels/common/kernel_log.h"
#include "kernels/resize/taps/device_cache.cuh"
#include "kernels/resize_reduce/reducer.h"

namespace indexops::resize_reduce {

template <class Real>
struct DeviceScores : Scores {
  std::array<TapTable<Real>, kAxes> taps, readers;  // the second from the transposed maps

  DeviceScores(const Scores& scores, CudaContext& context) : Scores(scores) {
    AxisMap transposed[kAxes];
    for (int axis = 0; axis < kAxes; ++axis) transposed[axis] = {scores.axes[axis].rule, true};
    taps = resize::device_tables<Real>(scores.axes, context);
    readers = resize::device_tables<Real>(transposed, context);
  }
};

template <class T>
using RealFor = std::conditional_t<std::is_same_v<T, double>, double, float>;

// Calls visit(T{}, Constant<has depth>{}).
template <class Visitor>
void with_score_type(const char* kernel, const Scores& scores, Visitor visit) {
  KernelLog::record(kernel, scores.data.element_bytes, scores.is_double() ? sizeof(double) : sizeof(float));
  with_float_storage(scores.data.type, [&](auto sample) {
    scores.axes[kDepth].is_identity() ? visit(sample, Constant<0>{}) : visit(sample, Constant<1>{});
  });
}

// Source rows resampled at one target slice and column, times kScoreScale.
template <class T, bool HasDepth>
class ColumnSampler {
  using Real = RealFor<T>;

 public:
  __device__ ColumnSampler(const DeviceScores<Real>& scores, int64_t image, int z, int x) {
    const LinearTaps<Real> columns(scores.taps[kWidth], x), slices(scores.taps[kDepth], z);
    const int64_t* strides = scores.data.strides;
    start_ = static_cast<const T*>(scores.data.data) + scores.data.offset(image, 0, slices.first, 0, columns.first);
    next_column_ = (columns.second - columns.first) * strides[kWidth];
    next_slice_ = (slices.second - slices.first) * strides[kDepth];
    for (int i = 0; i < 2; ++i) {
      column_weights_[i] = columns.weights[i] * Real(kScoreScale);
      slice_weights_[i] = slices.weights[i];
    }
  }

  // Class 0 of a source row.
  __device__ const T* row(const Scores& scores, int y) const { return start_ + y * scores.data.strides[kHeight]; }

  __device__ Real operator()(const T* at) const {
    if constexpr (HasDepth) return mix(slice_weights_[0], in_slice(at), slice_weights_[1], in_slice(at + next_slice_));
    return in_slice(at);
  }

 private:
  __device__ Real in_slice(const T* at) const {
    return mix(column_weights_[0], Real(load_readonly<T>(at)), column_weights_[1],
               Real(load_readonly<T>(at + next_column_)));
  }

  const T* start_;
  int64_t next_column_, next_slice_;
  Real column_weights_[2], slice_weights_[2];
};

}  // namespace indexops::resize_reduce
