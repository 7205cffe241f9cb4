// For older cards, strided rows and the longest windows: a launch for each pass, and a thread for each element.
#pragma once

#include "kernels/common/cuda/launch.cuh"
#include "kernels/images/cuda/params.cuh"

namespace indexops::images {

// Both passes take their elements in the order of the target, and so does what lies between them.
template <bool IsSecond>
static __global__ void __launch_bounds__(kBlockThreads) image_plain_kernel(const __grid_constant__ Params p) {
  wait_for_earlier_kernels();
  const auto [task, task_index, block] = p.share_of(IsSecond ? kPlainSecond : kPlainFirst, blockIdx.x);
  const Run& run = task.run;
  const Span lines = task.lines;
  const int64_t between_rows = run.is_height_first ? task.rows : lines.count();
  const int64_t between_columns = run.is_height_first ? lines.count() : task.columns;
  const int64_t rows = IsSecond ? task.rows : between_rows, columns = IsSecond ? task.columns : between_columns;
  const int64_t inner = run.target_strides.channel == 1 ? run.channels : 1, outer = run.channels / inner;
  const int64_t index = int64_t{block} * kBlockThreads + threadIdx.x, pixel = index / inner, row = pixel / columns;
  const int64_t plane = row / rows, image = plane / outer;
  if (image >= run.count) return;
  const int64_t x = pixel - row * columns, y = row - plane * rows,
                channel = index - pixel * inner + plane - image * outer;

  const bool is_height = run.is_height_first != IsSecond;
  const Table& table = task.tables[is_height ? kRows : kColumns];
  const int64_t target = is_height ? y : x;
  const Span window = table.windows()[target];
  const int first_source = window.first - (IsSecond ? lines.first : 0);
  const int64_t line = (is_height ? x : y) + (IsSecond ? 0 : lines.first),
                between_plane = between_rows * between_columns;
  const Strides strides =
      IsSecond ? Strides{inner > 1 ? 1 : between_plane, between_columns * inner, inner} : run.source_strides;
  const int64_t step = is_height ? strides.row : strides.pixel, line_step = is_height ? strides.pixel : strides.row;
  const uint8_t* const from =
      (IsSecond ? task.between + image * run.channels * between_plane : run.source + image * run.source_step) +
      channel * strides.channel + line * line_step + first_source * step;
  const int* const weights = table.weights() + target * table.max_taps;
  const int fraction_bits = *table.fraction_bits();
  int sum = 1 << (fraction_bits - 1);
  for (int tap = 0; tap < window.count(); ++tap)
    sum += load_readonly<uint8_t>(from + tap * step) * load_readonly<int>(weights + tap);

  const int level = level_of(sum, fraction_bits);
  if constexpr (IsSecond) {
    const Strides to = run.target_strides;
    const auto write = [&](auto word) {
      using Word = decltype(word);
      run.target_of<Word>(image)[channel * to.channel + y * to.row + x * to.pixel] =
          sizeof(Word) == 1 ? level
                            : static_cast<const Word*>(p.levels.table)[channel * p.levels.channel_stride + level];
    };
    const int bytes = p.levels.element_bytes;
    bytes == 1 ? write(uint8_t{}) : bytes == 2 ? write(uint16_t{}) : bytes == 4 ? write(uint32_t{}) : write(uint64_t{});
  } else {
    task.between[index] = level;
  }
}

}  // namespace indexops::images
