// The nearest modes, forward. A thread gathers up to 16 bytes of a target row and walks down a few rows,
// storing the same registers again for as long as the source row stays the same. It needs no table.
#include "kernels/common/cuda/launch.cuh"
#include "kernels/common/cuda/memory.cuh"
#include "kernels/resize/nearest_layout.h"

namespace indexops::resize {
namespace {

constexpr int kThreads = 128;
constexpr int kMinThreads = 1 << 17;  // shorter walks until the card is full
constexpr int kMinRowBytes = 128;     // a warp on shorter rows would scatter its stores

struct NearestParams {
  const char* source;
  char* target;
  NearestLayout layout;
  // Short rows are joined: those of a slice, then of a volume. The walk sees an axis of size 1 in their
  // place.
  AxisRule depth, height, width, joined_height, joined_depth;
  Divisor<int> joined_columns, joined_rows;
  bool is_joined;
  int64_t lines, row_words;
  int run_lines;
  Divisor<int64_t> lanes, pixel_words, rows, slices, planes;
};

template <class Word>
constexpr int kThreadWords = sizeof(Word) == 1 ? 8 : kPackBytes / sizeof(Word);

// Width words are stored at once; a thread's stores are a whole number of lanes apart.
template <class Word, int Width>
__global__ void resize_nearest_kernel(const __grid_constant__ NearestParams p) {
  wait_for_earlier_kernels();
  constexpr int kWords = kThreadWords<Word>, kPacks = kWords / Width;
  int64_t run = int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  const int64_t first_word = p.lanes.peel(run) * Width, pack_step = p.lanes.value() * Width;
  const int64_t first_line = run * p.run_lines;
  if (first_line >= p.lines) return;

  int64_t offsets[kWords];
#pragma unroll
  for (int i = 0; i < kWords; ++i) {
    int64_t column = min(first_word + i / Width * pack_step + i % Width, p.row_words - 1);
    offsets[i] = p.pixel_words.value() > 1 ? p.pixel_words.peel(column) * p.layout.pixel_word_bytes : 0;
    int x = column;
    if (p.is_joined) {
      int z = x;
      x = p.joined_columns.peel(z);
      offsets[i] += p.joined_height.nearest(p.joined_rows.peel(z)) * p.layout.axis_bytes[kHeight];
      offsets[i] += p.joined_depth.nearest(z) * p.layout.axis_bytes[kDepth];
    }
    offsets[i] += p.width.nearest(x) * p.layout.axis_bytes[kWidth];
  }

  int64_t slab = first_line;
  int row = p.rows.peel(slab), remaining = min(int64_t{p.run_lines}, p.lines - first_line);
  Word* target = reinterpret_cast<Word*>(p.target) + first_line * p.row_words + first_word;
  for (; remaining > 0; ++slab, row = 0) {
    int64_t image = slab;
    const int slice = p.slices.value() > 1 ? p.depth.nearest(p.slices.peel(image)) : p.depth.nearest(0);
    const int64_t plane = p.planes.peel(image);
    const char* start = p.source + image * p.layout.batch_bytes + plane * p.layout.plane_bytes +
                        slice * p.layout.axis_bytes[kDepth];
    Pack<Word, Width> packs[kPacks];
#pragma unroll 1
    for (int held_row = -1; remaining > 0 && row < p.height.output_size;
         --remaining, ++row, target += p.row_words) {
      if (const int source_row = p.height.nearest(row); source_row != held_row) {
        held_row = source_row;
        const char* line = start + source_row * p.layout.axis_bytes[kHeight];
#pragma unroll
        for (int i = 0; i < kWords; ++i)
          packs[i / Width].values[i % Width] = load_readonly<Word>(line + offsets[i]);
      }
#pragma unroll
      for (int i = 0; i < kPacks; ++i) {
        if (i == 0 || first_word + i * pack_step < p.row_words) store(target + i * pack_step, packs[i]);
      }
    }
  }
}

}  // namespace

void launch_nearest(const Problem& problem, CudaStream stream) {
  const NearestLayout layout(problem);
  NearestParams p{static_cast<const char*>(problem.source.data),
                  static_cast<char*>(problem.target.data),
                  layout,
                  problem.axes[kDepth].rule,
                  problem.axes[kHeight].rule,
                  problem.axes[kWidth].rule};
  p.row_words = p.width.output_size * layout.pixel_words;
  p.joined_height = p.joined_depth = AxisRule::identity(1);
  const auto join = [&](AxisRule& walked, AxisRule& joined) {
    if (p.row_words * layout.word_bytes >= kMinRowBytes || p.row_words * walked.output_size > INT32_MAX)
      return false;
    std::swap(walked, joined);
    p.row_words *= joined.output_size;
    return true;
  };
  p.is_joined = join(p.height, p.joined_height);
  if (p.is_joined) join(p.depth, p.joined_depth);
  p.joined_columns = Divisor<int>(p.width.output_size);
  p.joined_rows = Divisor<int>(p.joined_height.output_size);
  p.lines = problem.batch * layout.planes * p.depth.output_size * p.height.output_size;
  p.pixel_words = Divisor<int64_t>(layout.pixel_words);
  p.rows = Divisor<int64_t>(p.height.output_size);
  p.slices = Divisor<int64_t>(p.depth.output_size);
  p.planes = Divisor<int64_t>(layout.planes);
  with_word(layout.word_bytes, [&](auto word) {
    using Word = decltype(word);
    constexpr int kWords = kThreadWords<Word>;
    const int64_t lanes = ceil_div(p.row_words, kWords);
    p.lanes = Divisor<int64_t>(lanes);
    const int width = common_alignment(kWords, p.row_words, address_of(p.target) / sizeof(Word));
    // The narrower the accesses, the more rows it takes to pay for working out a thread's offsets.
    const int walk = p.row_words * sizeof(Word) < kMinRowBytes ? 1
                     : p.is_joined ? 2 * kWords
                                   : std::max(2, width == kWords ? std::min(kWords, 4) : kWords);
    p.run_lines = std::clamp<int64_t>(lanes * p.lines / kMinThreads, 1, walk);
    const auto kernel = width == kWords ? resize_nearest_kernel<Word, kWords>
                        : width >= 2    ? resize_nearest_kernel<Word, std::min(2, kWords)>
                                        : resize_nearest_kernel<Word, 1>;
    KernelLog::record("resize_nearest_kernel",
                      (width == kWords ? kWords : std::min(width, 2)) * sizeof(Word));
    launch(kernel, ceil_div(lanes * ceil_div(p.lines, p.run_lines), kThreads), kThreads, 0, stream, p);
  });
}

}  // namespace indexops::resize
