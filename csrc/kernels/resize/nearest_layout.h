// The nearest modes as a copy of words: adjacent channels of a pixel move together, as wide as alignment allows.
#pragma once

#include "kernels/common/pack.h"
#include "kernels/resize/resize.h"

namespace indexops::resize {

// The target is a dense array of [batch, planes, depth, height, width, pixel_words] words.
struct NearestLayout {
  int word_bytes;
  int64_t planes, pixel_words;
  int64_t batch_bytes, plane_bytes, axis_bytes[kAxes], pixel_word_bytes;  // source strides

  explicit NearestLayout(const Problem& problem) {
    const Operand& source = problem.source;
    const int element = source.element_bytes;
    const bool channels_inside = problem.has_channels_inside(problem.target);
    batch_bytes = source.batch_stride * element;
    plane_bytes = source.channel_stride * element;
    for (int axis = 0; axis < kAxes; ++axis) axis_bytes[axis] = source.strides[axis] * element;
    word_bytes = element;
    pixel_word_bytes = plane_bytes;
    if (channels_inside && source.channel_stride == 1) {
      word_bytes = pixel_word_bytes =
          common_alignment(kPackBytes, address_of(source.data), address_of(problem.target.data), batch_bytes,
                           axis_bytes[kDepth], axis_bytes[kHeight], axis_bytes[kWidth], problem.channels * element);
    }
    planes = channels_inside ? 1 : problem.channels;
    pixel_words = channels_inside ? problem.channels * element / word_bytes : 1;
  }
};

}  // namespace indexops::resize
