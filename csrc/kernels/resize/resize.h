// Resizing as the kernels see it: a [batch, channels, depth, height, width] array and one map per spatial axis.
#pragma once

#include <utility>

#include "kernels/common/cuda/context.h"
#include "kernels/common/dtype.h"
#include "kernels/resize/taps/table.h"

namespace indexops::resize {

enum Axis { kDepth, kHeight, kWidth, kAxes };

struct Operand {
  void* data;
  ElementType type;  // unused when samples are only copied
  int element_bytes;
  int64_t batch_stride, channel_stride, strides[kAxes];  // in elements

  INDEXOPS_HOST_DEVICE int64_t offset(int64_t image, int64_t channel, int z, int y, int x) const {
    return image * batch_stride + channel * channel_stride + z * strides[kDepth] + y * strides[kHeight] +
           x * strides[kWidth];
  }
};

// The source may have any strides. The target is dense, with its channels either outside or inside the pixels.
struct Problem {
  Operand source, target;
  int64_t batch, channels;
  AxisMap axes[kAxes];
  bool copies_samples;  // nearest, forward and without a cast: it moves bits, of any dtype

  bool is_double() const { return target.type == ElementType::kDouble; }

  bool is_identity() const {
    return std::all_of(axes, axes + kAxes, [](const AxisMap& map) { return map.is_identity(); });
  }

  // Whether the axis is absent, as the depth of an image is.
  bool lacks(Axis axis) const { return axes[axis].is_identity() && axes[axis].source_size() == 1; }

  bool shrinks() const {
    const auto ratio = [&](Axis axis) { return axes[axis].sources_per_target(); };
    return ratio(kDepth) * ratio(kHeight) * ratio(kWidth) >= 1;
  }

  bool has_channels_inside(const Operand& operand) const {
    return channels > 1 && operand.channel_stride == 1 && operand.strides[kWidth] >= channels;
  }

  // The same problem with its absent axes outermost, since kernels work along the width.
  Problem with_absent_axes_first() const {
    Problem moved = *this;
    for (const Axis axis : {kHeight, kWidth, kHeight}) {
      if (!moved.lacks(axis) || moved.lacks(Axis(axis - 1))) continue;
      std::swap(moved.axes[axis], moved.axes[axis - 1]);
      const auto move_stride = [&](Operand& operand, int size) {
        const int64_t stride = std::exchange(operand.strides[axis - 1], 0);
        if (size > 1) operand.strides[axis] = stride;  // a width of 1 keeps the stride of a pixel
      };
      move_stride(moved.source, moved.axes[axis].source_size());
      move_stride(moved.target, moved.axes[axis].target_size());
    }
    return moved;
  }

  // The elements of one target pixel.
  int64_t pixel_channels() const { return has_channels_inside(target) ? channels : 1; }
};

// For a problem that is not the identity.
void run_cpu(const Problem& problem);
void run_cuda(const Problem& problem, CudaContext& context);

// A 2-D uint8 image in the fixed-point arithmetic of PyTorch's CPU kernels. On the CPU it is dense in the target's
// layout.
void run_fixed_point_cpu(const Problem& problem);
void run_fixed_point_cuda(const Problem& problem, CudaContext& context);

}  // namespace indexops::resize
