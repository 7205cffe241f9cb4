// For older cards, strided rows and the longest windows: a launch for each pass, and a thread for each element.
#pragma once

#include "kernels/common/cuda/launch.cuh"
#include "kernels/images/cuda/params.cuh"

namespace indexops::images {

template <class Word, bool IsSecond>
__global__ void __launch_bounds__(kBlockThreads) image_plain_kernel(const __grid_constant__ Params p) {
  wait_for_earlier_kernels();
  const auto [task, block] = p.share_of(IsSecond ? kPlainSecond : kPlainFirst, blockIdx.x);
  const Image& image = task->image;
  const Span lines = task->lines;
  const int between_rows = image.is_height_first ? image.rows.size : lines.count();
  const int between_columns = image.is_height_first ? lines.count() : image.columns.size;
  const int rows = IsSecond ? image.rows.size : between_rows, columns = IsSecond ? image.columns.size : between_columns;
  const int64_t index = int64_t{block} * kBlockThreads + threadIdx.x, row = index / columns, channel = row / rows;
  if (channel >= image.channels) return;
  const int x = index - row * columns, y = row - channel * rows;

  const bool is_height = image.is_height_first != IsSecond;
  const Table& table = is_height ? task->row_table : task->column_table;
  const int target = is_height ? y : x;
  const Span window = p.at<Span>(table.windows)[target];
  const int first_source = window.first - (IsSecond ? lines.first : 0);
  const int line = (is_height ? x : y) + (IsSecond ? 0 : lines.first);
  const Strides strides =
      IsSecond ? Strides{int64_t{between_rows} * between_columns, between_columns, 1} : image.source_strides;
  const int64_t step = is_height ? strides.row : strides.pixel, line_step = is_height ? strides.pixel : strides.row;
  const uint8_t* const from = (IsSecond ? p.at<uint8_t>(task->between) : image.source) + channel * strides.channel +
                              line * line_step + first_source * step;
  const int* const weights = p.at<int>(table.weights) + target;
  const int64_t weight_step = table.targets;
  int sum = kHalfLevel;
  for (int tap = 0; tap < window.count(); ++tap)
    sum += load_readonly<uint8_t>(from + tap * step) * load_readonly<int>(weights + tap * weight_step);

  const int level = level_of(sum);
  if constexpr (IsSecond) {
    const Strides to = image.target_strides;
    static_cast<Word*>(image.target)[channel * to.channel + y * to.row + x * to.pixel] =
        sizeof(Word) == 1 ? level : static_cast<const Word*>(p.levels.table)[channel * p.levels.channel_stride + level];
  } else {
    p.at<uint8_t>(task->between)[index] = level;
  }
}

}  // namespace indexops::images
