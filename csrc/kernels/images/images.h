// Resizing a list of uint8 images in fixed point. Each takes two passes, and is rounded to uint8 between them.
#pragma once

#include <vector>

#include "kernels/common/cuda/context.h"
#include "kernels/images/axis.h"

namespace indexops::images {

constexpr int kLevels = 256;
constexpr int kMaxPixelBytes = 8;  // a row with a longer step is mostly gaps

struct Strides {
  int64_t channel, row, pixel;  // in elements

  bool operator==(const Strides& other) const {
    return channel == other.channel && row == other.row && pixel == other.pixel;
  }
};

// How a kernel reads a row as a run of bytes.
struct RowLayout {
  int pixel_bytes;
  int channels;  // that lie side by side in each pixel: all of the image's, or 1

  bool operator==(const RowLayout& other) const {
    return pixel_bytes == other.pixel_bytes && channels == other.channels;
  }

  INDEXOPS_HOST_DEVICE Span bytes_of(Span pixels) const {
    return {pixels.first * pixel_bytes, (pixels.end - 1) * pixel_bytes + channels};
  }
};

struct Pixels {
  const uint8_t* source;  // the corner of its box
  void* target;
  Strides source_strides, target_strides;
  int channels;
  bool is_height_first;

  bool has_dense_rows() const { return source_strides.pixel >= 1 && source_strides.pixel <= kMaxPixelBytes; }

  RowLayout row_layout() const {
    const bool is_interleaved = source_strides.channel == 1 && channels <= source_strides.pixel;
    return {static_cast<int>(source_strides.pixel), is_interleaved ? channels : 1};
  }
};

struct Image : Pixels {
  Axis rows, columns;
};

// What each level becomes in the target: table[channel * channel_stride + level], or itself if that is one byte.
struct Levels {
  const void* table;
  int element_bytes, channel_stride;
};

struct Problem {
  std::vector<Image> images;  // none of them empty
  Levels levels;
  size_t level_table_bytes;
};

void run_cpu(const Problem& problem);
void run_cuda(const Problem& problem, CudaContext& context);

}  // namespace indexops::images
