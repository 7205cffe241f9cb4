#undef NDEBUG  // an assertion is the error that users get for too short a source, as in PyTorch
#include <cassert>

#include "kernels/mask/cuda/expand.cuh"

namespace indexops::mask {
namespace {

// A warp's share of the bytes. It is smaller if that is needed for enough warps.
constexpr int kSliceBytes = 8192, kMinSliceBytes = 1024, kWantedWarps = 8192;

// For a launch that moves so many words.
int slices_for(const Input& mask, const Chunks& chunks, const Move& move, int64_t words) {
  const int64_t bytes = words * move.word_bytes, steps = std::max<int64_t>(1, ceil_div(mask.elements, kStepElements));
  const int64_t warps = std::max(bytes / kSliceBytes, std::min<int64_t>(bytes / kMinSliceBytes, kWantedWarps));
  // Each slice goes through all the steps of its range, so it should find work in each.
  const int64_t slices = std::min(warps / ceil_div(steps, chunks.warp_steps), bytes / steps / kMinSliceBytes);
  const int64_t most_words = std::min<int64_t>(mask.elements, kStepElements + kListSlack) * move.row_words;
  return std::max(slices, 1 + most_words / kMaxSliceWords);
}

void launch_expand(const Input& mask, const Chunks& chunks, const Move& move, CudaStream stream) {
  const int64_t words = mask.elements * move.row_words, step_words = std::min(words, kStepElements * move.row_words);
  const int slice_words =
      round_up(ceil_div(step_words, slices_for(mask, chunks, move, words)), kWarpSize * kPackBytes / move.word_bytes);
  const ExpandParams p{move,
                       {chunks, mask.elements, static_cast<int>(ceil_div(step_words, slice_words))},
                       Divisor<int64_t>(move.row_words),
                       Divisor<int>(std::min<int64_t>(move.row_words, 2 * kMaxSliceWords)),
                       words,
                       slice_words,
                       static_cast<int>(move.packed.map.stride() * move.word_bytes)};
  KernelLog::record("mask_expand_kernel", kPackBytes);
  with_word(move.word_bytes,
            [&](auto word) { launch(mask_expand_kernel<decltype(word)>, {p.shares.blocks(), kThreads}, stream, p); });
}

template <class Writer>
void launch_rows(const RowParams& rows, const Shares& shares, CudaStream stream) {
  launch(mask_walk_kernel<Writer>, {shares.blocks(), kThreads}, stream, WalkParams<Writer>{{rows}, shares});
}

void launch_move(const Input& mask, const Chunks& chunks, const Move& move, CudaStream stream) {
  if (move.kind == Move::Kind::kExpand) return launch_expand(mask, chunks, move, stream);
  const bool gathers = move.kind == Move::Kind::kGather;
  const int64_t words = gathers ? move.packed_words : std::min(move.packed_words, mask.elements * move.row_words);
  const Shares shares(chunks, mask.elements, slices_for(mask, chunks, move, words));
  const RowParams rows(move, shares.slices);
  KernelLog::record(gathers ? "mask_gather_kernel" : "mask_scatter_kernel", move.word_bytes);
  with_word(move.word_bytes, [&](auto word) {
    using Word = decltype(word);
    gathers ? launch_rows<RowWriter<Word, true>>(rows, shares, stream)
            : launch_rows<RowWriter<Word, false>>(rows, shares, stream);
  });
}

}  // namespace

void count_and_move_cuda(const Input& mask, const std::function<Move(int64_t)>& plan, CudaContext& context) {
  const Chunks chunks(mask.elements, context);
  const Move move =
      plan(scan_and_count(mask, chunks, context, [&](const ScanParams& p) { launch_scan(p, context.stream); }));
  if (move.packed_words > 0) launch_move(mask, chunks, move, context.stream);
}

void move_cuda(const Input& mask, const Move& move, CudaContext& context) {
  const ScanParams scan{mask, Chunks(mask.elements, context)};
  launch_scan(scan, context.stream);
  launch_move(mask, scan.chunks, move, context.stream);
}

}  // namespace indexops::mask
