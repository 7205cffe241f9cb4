// The nearest modes, forward, on the CPU. A row that repeats the one before is copied instead of gathered.
#include "kernels/resize/cpu/nearest_cpu.h"

#include <cstring>
#include <vector>

#include "kernels/common/cpu.h"
#include "kernels/resize/nearest_layout.h"

namespace indexops::resize {
namespace {

template <class Word>
void gather_row(const char* source, Word* target, const std::vector<int64_t>& column_offsets,
                const NearestLayout& layout) {
  const int64_t words = layout.pixel_words, word_stride = layout.pixel_word_bytes;
  if (words == 1) {
    for (const int64_t offset : column_offsets) std::memcpy(target++, source + offset, sizeof(Word));
    return;
  }
  for (const int64_t offset : column_offsets) {
    for (int64_t word = 0; word < words; ++word)
      std::memcpy(target++, source + offset + word * word_stride, sizeof(Word));
  }
}

}  // namespace

void nearest_cpu(const Problem& problem) {
  const NearestLayout layout(problem);
  const AxisRule &depth = problem.axes[kDepth].rule, &height = problem.axes[kHeight].rule;
  const AxisRule& width = problem.axes[kWidth].rule;
  std::vector<int64_t> column_offsets(width.output_size);
  for (int x = 0; x < width.output_size; ++x) column_offsets[x] = width.nearest(x) * layout.axis_bytes[kWidth];

  KernelLog::record("resize_nearest_cpu", layout.word_bytes);
  const int64_t row_words = width.output_size * layout.pixel_words;
  const int64_t lines = problem.batch * layout.planes * depth.output_size * height.output_size;
  cpu::parallel_for(lines, cpu::grain_for(row_words), [&](int64_t line, int64_t end) {
    with_word(layout.word_bytes, [&](auto word) {
      auto* target = static_cast<decltype(word)*>(problem.target.data) + line * row_words;
      while (line < end) {
        const int64_t slab = line / height.output_size, plane = slab / depth.output_size;
        const char* start = static_cast<const char*>(problem.source.data) + plane / layout.planes * layout.batch_bytes +
                            plane % layout.planes * layout.plane_bytes +
                            depth.nearest(slab % depth.output_size) * layout.axis_bytes[kDepth];
        int previous = -1;
        for (int y = line % height.output_size; y < height.output_size && line < end;
             ++y, ++line, target += row_words) {
          const int row = height.nearest(y);
          if (row == previous) {
            std::memcpy(target, target - row_words, row_words * sizeof(word));
          } else {
            gather_row(start + row * layout.axis_bytes[kHeight], target, column_offsets, layout);
          }
          previous = row;
        }
      }
    });
  });
}

}  // namespace indexops::resize
