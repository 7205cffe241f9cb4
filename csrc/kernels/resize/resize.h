// Resizing as the kernels see it: a [batch, channels, depth, height, width] array and one map per spatial
// axis.
#pragma once

#include "kernels/common/cuda/context.h"
#include "kernels/common/dtype.h"
#include "kernels/resize/taps/table.h"

namespace indexops::resize {

enum Axis { kDepth, kHeight, kWidth, kAxes };

// Offsets along a block's row are 32-bit, which holds for strides up to these.
constexpr int64_t kMaxRowOffset = 1 << 29;
constexpr int64_t kMaxPixelStride = 1 << 18;  // of the source
constexpr int64_t kMaxChannelStride = 1 << 22;

struct Operand {
  void* data;
  ElementType type;  // unused when samples are only copied
  int element_bytes;
  int64_t batch_stride, channel_stride, strides[kAxes];  // in elements
};

// The source may have any strides. The target is dense, with its channels either outside or inside the
// pixels.
struct Problem {
  Operand source, target;
  int64_t batch, channels;
  AxisMap axes[kAxes];

  bool is_double() const { return target.type == ElementType::kDouble; }

  bool shrinks() const {
    return axes[kDepth].sources_per_target() * axes[kHeight].sources_per_target() *
               axes[kWidth].sources_per_target() >=
           1;
  }

  bool has_channels_inside(const Operand& operand) const {
    return channels > 1 && operand.channel_stride == 1 && operand.strides[kWidth] >= channels;
  }
};

// `blend` sums weighted samples; `pick` copies the bits of one sample per target, for the nearest modes.
void resample_cpu(const Problem& problem);
void nearest_cpu(const Problem& problem);
void resample_cuda(const Problem& problem, CudaContext& context);
void nearest_cuda(const Problem& problem, CudaContext& context);
void launch_nearest(const Problem& problem, CudaStream stream);  // the pick kernel itself

// One axis of a dense [outer, axis, inner] array of uint8.
void resample_fixed_point_cpu(const uint8_t* source, uint8_t* target, int64_t outer, const AxisMap& map,
                              int64_t inner);

}  // namespace indexops::resize
