// From a position in row-major order to an offset under arbitrary strides.
#pragma once

#include <string>

#include "kernels/common/int_math.h"
#include "kernels/common/refusal.h"

namespace indexops {

// After neighbouring axes have been merged and those of size 1 dropped.
constexpr int kMaxRank = 16;

[[noreturn]] inline void refuse_rank() {
  throw Refused<std::runtime_error>("torch_indexops: expected at most " + std::to_string(kMaxRank) +
                                    " axes that cannot be merged with a neighbour");
}

// A 32-bit Position divides three times faster on a GPU. Offsets are always 64-bit.
template <class Position>
class IndexMap {
 public:
  // `length` positions from the one asked for lie stride() apart.
  struct Run {
    int64_t offset;
    Position length;
  };

  // Axes are added from the fastest to the slowest.
  void add_outer(int64_t size, int64_t stride) {
    if (size == 1) return;
    if (rank_ > 0 && stride == strides_[rank_ - 1] * outer_size_) {
      outer_size_ *= size;
      return;
    }
    if (rank_ == kMaxRank) refuse_rank();
    if (rank_ > 0) sizes_[rank_ - 1] = Divisor<Position>(outer_size_);
    outer_stride_ = strides_[rank_++] = stride;
    outer_size_ = size;
  }

  INDEXOPS_HOST_DEVICE int64_t stride() const { return strides_[0]; }
  bool is_evenly_spaced() const { return rank_ <= 1; }
  bool is_dense() const { return is_evenly_spaced() && stride() == 1; }

  INDEXOPS_HOST_DEVICE Run locate(Position position) const {
    if (rank_ <= 1) return {position * strides_[0], outer_size_ - position};
    const auto [column, row] = unravel(position, sizes_[0]);
    int64_t offset = column * strides_[0];
    Position rest = row;
    const auto add_axis = [&](int axis) {
      offset += sizes_[axis].remainder(rest) * strides_[axis];
      rest = sizes_[axis].divide(rest);
    };
    if (rank_ > 2) add_axis(1);
#ifdef __CUDA_ARCH__
#pragma unroll 1
#endif
    for (int axis = 2; axis < rank_ - 1; ++axis) add_axis(axis);
    return {offset + rest * outer_stride_, sizes_[0].value() - column};
  }

 private:
  int rank_ = 0;
  Position outer_size_ = 1;
  int64_t outer_stride_ = 0;
  int64_t strides_[kMaxRank] = {1};
  Divisor<Position> sizes_[kMaxRank - 1];
};

}  // namespace indexops
