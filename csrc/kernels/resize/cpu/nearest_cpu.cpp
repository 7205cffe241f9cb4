// The nearest modes, forward, on the CPU. A row that repeats the one before is copied instead of gathered.
#include "kernels/resize/cpu/nearest_cpu.h"

#include <cstring>
#include <utility>
#include <vector>

#include "kernels/common/cpu.h"
#include "kernels/resize/nearest_layout.h"

namespace indexops::resize {
namespace {

constexpr int kMinRowWords = 16, kMaxJoinedRows = 512;
constexpr int kLongPixelBytes = 512;  // which repay a call of memcpy

std::vector<int64_t> offsets_along(const AxisRule rule, int64_t stride) {
  std::vector<int64_t> offsets(rule.output_size);
  for (int i = 0; i < rule.output_size; ++i) offsets[i] = rule.nearest(i) * stride;
  return offsets;
}

template <class Word>
void gather_row(const char* source, Word* target, const std::vector<int64_t>& column_offsets,
                const NearestLayout& layout) {
  const int64_t words = layout.pixel_words, word_stride = layout.pixel_word_bytes;
  if (words == 1) {
    for (const int64_t offset : column_offsets) std::memcpy(target++, source + offset, sizeof(Word));
    return;
  }
  if (const int64_t bytes = words * sizeof(Word); word_stride == sizeof(Word) && bytes >= kPackBytes) {
    char* to = reinterpret_cast<char*>(target);
    for (const int64_t offset : column_offsets) {
      if (bytes >= kLongPixelBytes) {
        std::memcpy(std::exchange(to, to + bytes), source + offset, bytes);
        continue;
      }
      for (int64_t done = 0; done < bytes - kPackBytes; done += kPackBytes)
        std::memcpy(to + done, source + offset + done, kPackBytes);
      to += bytes;
      std::memcpy(to - kPackBytes, source + offset + bytes - kPackBytes, kPackBytes);  // overlaps the pack before
    }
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
  AxisRule depth = problem.axes[kDepth].rule, height = problem.axes[kHeight].rule;
  std::vector<int64_t> column_offsets = offsets_along(problem.axes[kWidth].rule, layout.axis_bytes[kWidth]);
  // Short rows are joined into one, with the offsets of all their pixels.
  const auto joins = [&](AxisRule& outer, int64_t stride) {
    if (column_offsets.size() * layout.pixel_words >= kMinRowWords || outer.output_size > kMaxJoinedRows) return false;
    if (outer.output_size == 1 && outer.nearest(0) == 0) return true;
    std::vector<int64_t> joined;
    for (const int64_t start : offsets_along(std::exchange(outer, AxisRule::identity(1)), stride)) {
      for (const int64_t offset : column_offsets) joined.push_back(start + offset);
    }
    column_offsets = std::move(joined);
    return true;
  };
  AxisRule channels = AxisRule::identity(std::min<int64_t>(layout.planes, INT32_MAX));
  const bool has_whole_images = joins(height, layout.axis_bytes[kHeight]) && joins(depth, layout.axis_bytes[kDepth]) &&
                                joins(channels, layout.plane_bytes);
  const int64_t image_planes = has_whole_images ? 1 : layout.planes;

  KernelLog::record("resize_nearest_cpu", layout.word_bytes);
  const int64_t row_words = column_offsets.size() * layout.pixel_words;
  const int64_t lines = problem.batch * image_planes * depth.output_size * height.output_size;
  const Divisor<int64_t> rows(height.output_size), slices(depth.output_size), planes(image_planes);
  cpu::parallel_for(lines, cpu::grain_for(row_words), [&](int64_t line, int64_t end) {
    with_word(layout.word_bytes, [&](auto word) {
      auto* target = static_cast<decltype(word)*>(problem.target.data) + line * row_words;
      while (line < end) {
        const auto [first_row, slice, plane, image] = unravel(line, rows, slices, planes);
        const char* start = static_cast<const char*>(problem.source.data) + image * layout.batch_bytes +
                            plane * layout.plane_bytes + depth.nearest(slice) * layout.axis_bytes[kDepth];
        int previous = -1;
        for (int y = first_row; y < height.output_size && line < end; ++y, ++line, target += row_words) {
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
