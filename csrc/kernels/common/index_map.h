// From a position in row-major order to an offset under arbitrary strides.
#pragma once

#include "kernels/common/arithmetic.h"

namespace indexops {

// After neighbouring axes have been merged and those of size 1 dropped.
constexpr int kMaxRank = 16;

class IndexMap {
 public:
  // `length` positions from the one asked for lie stride() apart.
  struct Run {
    int64_t offset, length;
  };

  // Axes are added from the fastest to the slowest.
  void add_outer(int64_t size, int64_t stride) {
    if (size == 1) return;
    if (rank_ > 0 && stride == strides_[rank_ - 1] * outer_size_) {
      outer_size_ *= size;
      return;
    }
    if (rank_ > 0) sizes_[rank_ - 1] = Divisor<int64_t>(outer_size_);
    strides_[rank_++] = stride;
    outer_size_ = size;
  }

  INDEXOPS_HOST_DEVICE int64_t stride() const { return strides_[0]; }

  INDEXOPS_HOST_DEVICE Run locate(int64_t position) const {
    if (rank_ <= 1) return {position * strides_[0], outer_size_ - position};
    const int64_t column = sizes_[0].peel(position);
    int64_t offset = column * strides_[0];
#ifdef __CUDA_ARCH__
#pragma unroll 1
#endif
    for (int axis = 1; axis < rank_ - 1; ++axis) offset += sizes_[axis].peel(position) * strides_[axis];
    return {offset + position * strides_[rank_ - 1], sizes_[0].value() - column};
  }

 private:
  int rank_ = 0;
  int64_t outer_size_ = 1;
  int64_t strides_[kMaxRank] = {1};
  Divisor<int64_t> sizes_[kMaxRank - 1];
};

}  // namespace indexops
