// The kernel that copies samples. A thread gathers up to 16 bytes of a target line and walks down a few lines, storing
// the same registers again for as long as the source row stays the same. It needs no table.
#include "kernels/common/cuda/launch.cuh"
#include "kernels/common/cuda/memory.cuh"
#include "kernels/resize/cuda/nearest/nearest_plan.h"

namespace indexops::resize {

namespace {

struct NearestParams {
  const char* source;
  char* target;
  NearestPlan plan;
};

// Of the source of a word, in bytes from the source of its line.
__device__ __forceinline__ int64_t source_offset(const NearestPlan& plan, int64_t word) {
  const int64_t* strides = plan.layout.axis_bytes;
  int64_t offset = 0;
  int x = word;
  if (plan.pixel_words.value() > 1) {
    const auto [in_pixel, pixel] = unravel(word, plan.pixel_words);
    offset = in_pixel * plan.layout.pixel_word_bytes;
    x = pixel;
  }
  if (plan.is_joined) {
    const auto [column, y, z] = unravel(x, plan.joined_columns, plan.joined_rows);
    offset += plan.joined_height.nearest(y) * strides[kHeight] + plan.joined_depth.nearest(z) * strides[kDepth];
    x = column;
  }
  return offset + plan.width.nearest(x) * strides[kWidth];
}

// Width words are stored at once. Adjacent threads make adjacent stores.
template <class Word, int Width>
__global__ void resize_nearest_kernel(const __grid_constant__ NearestParams p) {
  wait_for_earlier_kernels();
  constexpr int kWords = NearestPlan::thread_words(sizeof(Word)), kPacks = kWords / Width;
  const NearestPlan& plan = p.plan;
  const auto [in_line, line_group] = unravel(int64_t{blockIdx.x} * blockDim.x + threadIdx.x, plan.line_threads);
  const int64_t first_word = in_line * Width, pack_step = plan.line_threads.value() * Width;
  const int64_t first_line = line_group * plan.thread_lines;
  if (first_line >= plan.lines) return;

  int64_t offsets[kWords];
#pragma unroll
  for (int i = 0; i < kWords; ++i)
    offsets[i] = source_offset(plan, min(first_word + i / Width * pack_step + i % Width, plan.line_words - 1));

  const auto [first_row, first_slab] = unravel(first_line, plan.rows);
  int row = first_row, remaining = min(int64_t{plan.thread_lines}, plan.lines - first_line);
  Word* target = reinterpret_cast<Word*>(p.target) + first_line * plan.line_words + first_word;
  for (int64_t slab = first_slab; remaining > 0; ++slab) {
    const auto [slice, volume] =
        plan.slices.value() > 1 ? unravel(slab, plan.slices) : std::make_tuple(int64_t{0}, slab);
    const auto [plane, image] = unravel(volume, plan.planes);
    const char* start = p.source + image * plan.layout.batch_bytes + plane * plan.layout.plane_bytes +
                        plan.depth.nearest(slice) * plan.layout.axis_bytes[kDepth];
    Pack<Word, Width> packs[kPacks];
#pragma unroll 1
    for (int loaded_row = -1; remaining > 0 && row < plan.height.output_size; --remaining, ++row) {
      if (const int source_row = plan.height.nearest(row); source_row != loaded_row) {
        loaded_row = source_row;
        const char* line = start + source_row * plan.layout.axis_bytes[kHeight];
#pragma unroll
        for (int i = 0; i < kWords; ++i) packs[i / Width].values[i % Width] = load_readonly<Word>(line + offsets[i]);
      }
#pragma unroll
      for (int i = 0; i < kPacks; ++i) {
        if (i == 0 || first_word + i * pack_step < plan.line_words) store(target + i * pack_step, packs[i]);
      }
      target += plan.line_words;
    }
    row = 0;
  }
}

}  // namespace

void run(const Problem& problem, const NearestPlan& plan, CudaContext& context) {
  const NearestParams p{static_cast<const char*>(problem.source.data), static_cast<char*>(problem.target.data), plan};
  KernelLog::record("resize_nearest_kernel", plan.store_words * plan.layout.word_bytes);
  with_word(plan.layout.word_bytes, [&](auto word) {
    using Word = decltype(word);
    constexpr int kWords = NearestPlan::thread_words(sizeof(Word));
    const auto kernel = plan.store_words == kWords ? resize_nearest_kernel<Word, kWords>
                        : plan.store_words == 2    ? resize_nearest_kernel<Word, std::min(2, kWords)>
                                                   : resize_nearest_kernel<Word, 1>;
    launch(kernel, plan.grid, context.stream, p);
  });
}

}  // namespace indexops::resize
