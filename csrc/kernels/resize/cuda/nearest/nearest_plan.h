// See nearest.cu.
#pragma once

#include "kernels/resize/cuda/tuning.h"
#include "kernels/resize/nearest_layout.h"

namespace indexops::resize {

// For any problem that copies samples. A line is one target row; where rows are too short for a warp to write whole
// sectors, it is all the rows of a slice, or of a volume.
struct NearestPlan {
  static constexpr const char* kName = "nearest";
  static constexpr int kThreads = 128;

  // The words of a line that one thread gathers. More bytes than this would need more registers for their offsets.
  static constexpr int thread_words(int word_bytes) { return word_bytes == 1 ? 8 : kPackBytes / word_bytes; }

  NearestPlan(const Problem& problem, const Machine& machine)
      : layout(problem),
        depth(problem.axes[kDepth].rule),
        height(problem.axes[kHeight].rule),
        width(problem.axes[kWidth].rule) {
    line_words = width.output_size * layout.pixel_words;
    is_joined = join_into_line(height, joined_height);
    if (is_joined) join_into_line(depth, joined_depth);
    lines = problem.batch * layout.planes * depth.output_size * height.output_size;
    joined_columns = Divisor<int>(width.output_size);
    joined_rows = Divisor<int>(joined_height.output_size);
    pixel_words = Divisor<int64_t>(layout.pixel_words);
    rows = Divisor<int64_t>(height.output_size);
    slices = Divisor<int64_t>(depth.output_size);
    planes = Divisor<int64_t>(layout.planes);

    const int words = thread_words(layout.word_bytes);
    const int aligned = common_alignment(words, line_words, address_of(problem.target.data) / layout.word_bytes);
    store_words = aligned == words ? words : std::min(aligned, 2);
    line_threads = Divisor<int64_t>(ceil_div(line_words, words));
    thread_lines =
        std::clamp<int64_t>(line_threads.value() * lines / machine.filling_threads(), 1, wanted_lines(words));
    grid = {ceil_div(line_threads.value() * ceil_div(lines, thread_lines), kThreads), kThreads};
  }

  Grid grid;
  NearestLayout layout;
  // An axis that is joined into the line has size 1 among the first three.
  AxisRule depth, height, width, joined_height = AxisRule::identity(1), joined_depth = AxisRule::identity(1);
  Divisor<int> joined_columns, joined_rows;
  bool is_joined;
  int64_t lines, line_words;
  int store_words, thread_lines;
  Divisor<int64_t> line_threads, pixel_words, rows, slices, planes;

 private:
  static constexpr int kMinLineBytes = 128;  // a warp on shorter lines would scatter its stores

  bool is_short() const { return line_words * layout.word_bytes < kMinLineBytes; }

  bool join_into_line(AxisRule& outer, AxisRule& joined) {
    if (!is_short() || line_words * outer.output_size > INT32_MAX) return false;
    std::swap(outer, joined);
    line_words *= joined.output_size;
    return true;
  }

  // The narrower the accesses, the more lines it takes to pay for working out a thread's offsets.
  int wanted_lines(int words) const {
    constexpr int kMinLines = 2, kMaxLinesOfWideStores = 4;
    if (is_short()) return 1;
    if (is_joined) return 2 * words;
    return std::max(kMinLines, store_words == words ? std::min(words, kMaxLinesOfWideStores) : words);
  }
};

void run(const Problem& problem, const NearestPlan& plan, CudaContext& context);

}  // namespace indexops::resize
