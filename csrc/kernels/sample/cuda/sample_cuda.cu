// Takes the batch in parts, and packs the channels of a matrix together where that pays.
#include <vector>

#include "kernels/copy/copy.h"
#include "kernels/sample/cuda/runs.cuh"

namespace indexops::sample {
namespace {

constexpr int kThreads = 256;
constexpr int kMinWideChannels = 5;
constexpr int64_t kWantedWorkspace = 1 << 30;  // bytes, for a part of the batch
constexpr int kSortBytes = 32;                 // of a sample

struct PadParams : Params {
  Matrix from;
  uint4* to;
  Divisor<int64_t> packs, lines;
  int64_t total;
};

template <class Word>
__global__ void __launch_bounds__(kThreads) sample_pad_kernel(const __grid_constant__ PadParams p) {
  wait_for_earlier_kernels();
  const int64_t index = int64_t{blockIdx.x} * kThreads + threadIdx.x;
  if (index >= p.total) return;
  const auto [pack, line, image] = unravel(index, p.packs, p.lines);
  const int channel = pack * kPackElements<Word>;
  const Word* const first = static_cast<const Word*>(p.from.data) + p.offset(p.from, image, line, channel);
  Pack<Word, kPackElements<Word>> words{};
#pragma unroll
  for (int i = 0; i < kPackElements<Word>; ++i) {
    if (channel + i < p.channels) words.values[i] = first[p.from.of_column(i)];
  }
  store(p.to + index, words);
}

// Whether wide kernels can read it as it is. They count its packs in 32 bits.
bool is_packed(const Problem& problem, const Matrix& matrix, int lines) {
  const int count = kPackBytes / matrix.element_bytes();
  const int64_t extent =
      problem.batch * matrix.batch_stride + int64_t{problem.heads} * matrix.head_stride + matrix.of_row(lines);
  return matrix.column_stride == 1 && address_of(matrix.data) % kPackBytes == 0 &&
         problem.channels % kLaneChannels == 0 &&
         common_alignment(count, matrix.batch_stride, matrix.head_stride, matrix.row_stride) == count &&
         extent / count < INT32_MAX;
}

// Channels that pad a row to whole lanes are zero.
void pack(const Problem& problem, Matrix& matrix, int lines, CudaContext& context) {
  if (is_packed(problem, matrix, lines)) return;
  const int64_t pitch = round_up(problem.channels, kLaneChannels), all_lines = problem.batch * problem.heads * lines;
  const Matrix from = matrix;
  matrix = {context.scratch(all_lines * pitch * from.element_bytes()),
            from.type,
            problem.heads * lines * pitch,
            static_cast<uint32_t>(lines * pitch),
            static_cast<uint32_t>(pitch),
            1};
  if (pitch == problem.channels) {
    copy::Problem copy{from.data, matrix.data, from.element_bytes()};
    copy.add_outer({problem.channels, from.column_stride});
    copy.add_outer({lines, from.row_stride});
    copy.add_outer({problem.heads, from.head_stride});
    copy.add_outer({problem.batch, from.batch_stride});
    return copy::run_cuda(copy, context);
  }
  const int64_t packs = pitch * from.element_bytes() / kPackBytes;
  const PadParams p{
      Params(problem),  from, static_cast<uint4*>(matrix.data), Divisor<int64_t>(packs), Divisor<int64_t>(lines),
      all_lines * packs};
  KernelLog::record("sample_pad_kernel", kPackBytes);
  launch(from.element_bytes() == 2 ? sample_pad_kernel<uint16_t> : sample_pad_kernel<uint32_t>,
         {ceil_div(p.total, kThreads), kThreads}, context.stream, p);
}

bool has_wide_rows(const Problem& problem) {
  const int64_t head_elements =
      int64_t{std::max(problem.geometry.pixels, problem.rows)} * round_up(problem.channels, kTeamChannels);
  return problem.channels >= kMinWideChannels && problem.grid.type != ElementType::kDouble &&
         (problem.heads == 1 || head_elements <= UINT32_MAX);
}

bool reads_wide(const Problem& problem) {
  const Geometry& geometry = problem.geometry;
  if (!has_wide_rows(problem)) return false;
  if (is_packed(problem, problem.source, geometry.pixels)) return true;
  const int64_t packs = problem.batch * problem.heads * geometry.pixels * 2 * ceil_div(problem.channels, kLaneChannels);
  // A point for each pixel is the mark of a warp, whose neighbours read neighbouring elements of the planes anyway.
  const bool looks_like_warp =
      problem.image_samples() == geometry.pixels && geometry.quads <= 2 && problem.source.row_stride == 1;
  constexpr int kPixelsPerQuad = 8;  // with more, most of the packing would be in vain
  return packs < INT32_MAX && !looks_like_warp &&
         int64_t{problem.image_samples()} * geometry.quads * kPixelsPerQuad >= geometry.pixels;
}

// Tiles cost little to set up and much for each channel, and sorting is the other way round. Fitted on an H200.
bool prefers_tiles(const Problem& problem) {
  constexpr int kBlockSamples = 256;  // what a block costs even if it has none
  constexpr double kMaxWork = 1 << 22;
  const Geometry& geometry = problem.geometry;
  const double work = 1.0 * problem.batch * (problem.rows + kBlockSamples) * geometry.quads * problem.channels;
  const int allowance = (problem.rows == geometry.pixels ? 4 : 1) * (problem.channels <= 2 * kThreadChannels ? 4 : 1);
  const bool fills_blocks = 2 * std::max(problem.rows, geometry.pixels / 8) >= kBlockSamples;
  return ((problem.channels <= kThreadChannels && fills_blocks) || work <= kMaxWork * allowance) && fits_tiles(problem);
}

// Scratch memory lasts until the call ends, so each part of the batch gets that of the first part, which is the
// largest.
class PartContext final : public CudaContext {
 public:
  explicit PartContext(CudaContext& call) : CudaContext(call), call_(call) {}

  void* scratch(size_t bytes) override {
    if (used_ == blocks_.size()) blocks_.emplace_back();
    auto& [memory, size] = blocks_[used_++];
    if (size < bytes) memory = call_.scratch(size = bytes);
    return memory;
  }
  const void* upload(const void* data, size_t bytes) override { return call_.upload(data, bytes); }
  void* pinned_scratch(size_t bytes) override { return call_.pinned_scratch(bytes); }

  void start_part() { used_ = 0; }

 private:
  CudaContext& call_;
  std::vector<std::pair<void*, size_t>> blocks_;
  size_t used_ = 0;
};

template <class Visitor>
void for_each_part(const Problem& problem, CudaContext& context, Visitor visit) {
  const Geometry& geometry = problem.geometry;
  const int64_t samples = problem.image_samples(), row_bytes = problem.channels * sizeof(float);
  int64_t workspace = (int64_t{geometry.pixels} + problem.rows) * row_bytes;
  if (problem.source_gradient.data)
    workspace += samples * kSortBytes + geometry.cells * sizeof(Run) +
                 (samples >> chunk_bits_of(geometry)) * 2 * geometry.quads * kQuadTaps * row_bytes;
  const int64_t images = std::min(kWantedWorkspace / workspace, kMaxCount / std::max<int64_t>(samples, geometry.cells));
  const int64_t entries = even_part(problem.batch, std::max<int64_t>(1, images / problem.heads));
  PartContext part_context(context);
  for (int64_t first = 0; first < problem.batch; first += entries) {
    Problem part = problem;
    part.batch = std::min(entries, problem.batch - first);
    for (Matrix* matrix : {&part.source, &part.grid, &part.weights, &part.result, &part.source_gradient,
                           &part.grid_gradient, &part.weight_gradient}) {
      if (matrix->data)
        matrix->data = static_cast<char*>(matrix->data) + first * matrix->batch_stride * matrix->element_bytes();
    }
    part_context.start_part();
    visit(part, part_context);
  }
}

}  // namespace

void forward_cuda(const Problem& problem, CudaContext& call) {
  for_each_part(problem, call, [](Problem& part, CudaContext& context) {
    const bool is_wide = reads_wide(part);
    if (is_wide) pack(part, part.source, part.geometry.pixels, context);
    run_forward(Params(part), is_wide, context.stream);
  });
}

void backward_cuda(const Problem& problem, CudaContext& call) {
  const bool scatters = problem.source_gradient.data && prefers_tiles(problem);
  for_each_part(problem, call, [&](Problem& part, CudaContext& context) {
    const bool needs_grid = part.grid_gradient.data || part.weight_gradient.data,
               is_wide = needs_grid && reads_wide(part);
    const bool gathers = part.source_gradient.data && !scatters, gathers_wide = gathers && has_wide_rows(part);
    if (scatters) scatter_source_gradient(Params(part), context);
    if (needs_grid && !is_wide) run_grid_gradient(Params(part), false, context.stream);
    if (is_wide) pack(part, part.source, part.geometry.pixels, context);
    if (is_wide || gathers_wide) pack(part, part.result, part.rows, context);
    if (is_wide) run_grid_gradient(Params(part), true, context.stream);
    if (gathers) gather_source_gradient(Params(part), gathers_wide, context);
  });
}

}  // namespace indexops::sample
