// Sampling images at arbitrary points. A row of the result is a weighted sum of samples, one for each point of each
// level. grid_sample has a single sample in a row, and no weights.
#pragma once

#include "kernels/common/cuda/context.h"
#include "kernels/common/dtype.h"

namespace indexops::sample {

// Numbered as in PyTorch.
enum class Mode : int { kLinear, kNearest, kCubic };
enum class Padding : int { kZeros, kBorder, kReflection };

constexpr int kMaxLevels = 16, kMaxChannels = 1 << 24, kMaxRowStride = 1 << 27;
// Of the samples, and of the cells, of one batch entry.
constexpr int64_t kMaxCount = (int64_t{1} << 31) - (1 << 20);
constexpr int kAxes = 3;  // x, y and z, as in a grid

// The taps of a sample lie in a window, and a cell is all the samples whose windows start at one pixel. Windows may
// start before the image, so there are a few more cells than pixels.
struct Level {
  int sizes[kAxes];
  int first_pixel, first_cell;
};

struct Options {
  Mode mode;
  Padding padding;
  bool align_corners;
  bool is_from_zero;  // coordinates run from 0 to 1, rather than from -1
  bool follows_cpu;   // PyTorch's kernels differ in rounding, and on coordinates that are not finite
  int rank;

  // What follows from the options, so that no kernel has to work it out for each sample. In pixels a coordinate c is
  // (c + shift) * (size - align_corners) * scale + bias, and is clamped from low to size + high.
  float shift = !is_from_zero, scale = is_from_zero ? 1 : 0.5f, bias = align_corners ? 0 : -0.5f;
  // No window reaches the image from 4 pixels outside. The cubic curve is padded tap by tap, and is constant from 2.
  float low = padding == Padding::kZeros ? -4 : mode == Mode::kCubic ? -2 : 0;
  float high = padding == Padding::kZeros ? 3 : mode == Mode::kCubic ? 0 : -1;
  int window = mode == Mode::kLinear ? 2 : mode == Mode::kCubic ? 4 : 1;
  int margins[kAxes] = {window - 1, window - 1, rank == 3 ? window - 1 : 0};
  int quads = (mode == Mode::kCubic ? 4 : 1) * (margins[2] + 1);  // kernels take the taps four at a time
};

struct Geometry : Options {
  int level_points = 1;
  int level_count = 0, pixels = 0, cells = 0;
  Level levels[kMaxLevels];

  INDEXOPS_HOST_DEVICE int row_samples() const { return level_count * level_points; }

  void add_level(int width, int height, int depth) {
    levels[level_count++] = {{width, height, depth}, pixels, cells};
    pixels += width * height * depth;
    cells += (width + margins[0]) * (height + margins[1]) * (depth + margins[2]);
  }
};

// [batch][head][row][column], where a column is a channel or a sample. Null if it is absent, or not wanted.
struct Matrix {
  void* data = nullptr;
  ElementType type = ElementType::kFloat;
  int64_t batch_stride = 0;  // in elements, like the others
  uint32_t head_stride = 0, row_stride = 0, column_stride = 0;

  INDEXOPS_HOST_DEVICE uint64_t of_row(uint32_t row) const { return uint64_t{row} * row_stride; }
  template <class T>
  INDEXOPS_HOST_DEVICE int row_bytes() const {
    return row_stride * sizeof(T);
  }
  INDEXOPS_HOST_DEVICE uint64_t of_column(uint32_t column) const { return uint64_t{column} * column_stride; }
  INDEXOPS_HOST_DEVICE uint64_t offset(uint64_t entry, uint32_t head, uint32_t row, uint32_t column) const {
    return entry * batch_stride + uint64_t{head} * head_stride + of_row(row) + of_column(column);
  }

  INDEXOPS_HOST_DEVICE int element_bytes() const {
    return type == ElementType::kDouble ? 8 : type == ElementType::kFloat ? 4 : 2;
  }
};

// Each head of each batch entry is an image. Either all matrices are of doubles or none is.
struct Problem {
  Geometry geometry;
  int64_t batch;
  int heads, rows, channels;
  Matrix source;  // whose rows are pixels
  Matrix grid, weights;
  uint32_t grid_axis_stride;
  Matrix result;                                           // or its gradient
  Matrix source_gradient, grid_gradient, weight_gradient;  // the axes of grid_gradient are adjacent

  INDEXOPS_HOST_DEVICE int image_samples() const { return rows * geometry.row_samples(); }
};

// On the CPU, all matrices have one type, and the channels of each row are adjacent.
void forward_cpu(const Problem& problem);
void backward_cpu(const Problem& problem);

void forward_cuda(const Problem& problem, CudaContext& context);
void backward_cuda(const Problem& problem, CudaContext& context);

}  // namespace indexops::sample
