// The gradient of the loss. A block owns a tile of source pixels for a few classes. Each thread walks down
// one target column, recomputing the softmax from the saved denominators and summing it into the two source
// rows of its cell. A finished row crosses the transposed width taps through shared memory. Nothing is
// atomic.
#include "kernels/common/cuda/launch.cuh"
#include "kernels/common/cuda/memory.cuh"
#include "kernels/common/cuda/shared_memory.cuh"
#include "kernels/common/cuda/small_divisor.cuh"
#include "kernels/common/cuda/warp.cuh"
#include "kernels/resize_reduce/cuda/sampler.cuh"

namespace indexops::resize_reduce {
namespace {

constexpr int kMaxThreads = 256;
constexpr int kClasses = 8;
constexpr int kQuads = kClasses / 4;
constexpr int kTileBytes = 24 * 1024;
constexpr int kPrefetchRows = 6;
constexpr int kMinBlocks = 1024;

template <class Real>
struct GradientParams {
  DeviceScores<Real> scores;
  Criterion criterion;
  LossGradient gradient;
  int tile_rows, tile_columns;
  Divisor<int> class_tiles, column_tiles, row_tiles, slices;
};

struct Tile {
  int first_class, classes, slice;
  Window rows, columns;
  int64_t image;
};

// One thread's sums for the two source rows of a cell. Plain: no class weights, no smoothing, one upstream
// gradient.
template <class T, bool HasDepth, bool Plain, int Classes>
class ColumnWalk {
  using Real = RealFor<T>;
  using Note = SoftmaxStats<Real>;
  static constexpr int kSums =
      Classes + !Plain;  // the extra one is of the upstream gradient alone, for the smoothing

 public:
  __device__ ColumnWalk(const GradientParams<Real>& p, const Tile& tile, int z, int x)
      : p_(p),
        tile_(tile),
        terms_(p.criterion, p.scores.classes),
        sample_(p.scores, tile.image, z, x),
        top_pixel_(p.scores.pixel_at(tile.image, z, 0, x)) {}

  // Adds cell k, after which source row k is complete. Cells must come in order.
  __device__ __forceinline__ void finish_row(int k, Real (&row_sums)[Classes]) {
    const Cell<Real> cell(p_.scores.axes[kHeight], p_.scores.readers[kHeight], k);
    Real lower_sums[kSums] = {};
    if (cell.first_row < cell.end_row) add_cell(cell, k, lower_sums);
    if (cell.lower == k) {
#pragma unroll
      for (int i = 0; i < kSums; ++i) sums_[i] += lower_sums[i], lower_sums[i] = 0;
    }
#pragma unroll
    for (int i = 0; i < Classes; ++i) {
      row_sums[i] = sums_[i];
      if (!Plain && terms_.spread > 0 && i < tile_.classes)
        row_sums[i] -= terms_.spread * terms_.weight(tile_.first_class + i) * sums_[kSums - 1];
    }
#pragma unroll
    for (int i = 0; i < kSums; ++i) sums_[i] = lower_sums[i];
  }

 private:
  __device__ __forceinline__ void load_row(int y) {
    const T* at = sample_.row(p_.scores, loaded_row_ = y) + tile_.first_class * p_.scores.data.channel_stride;
#pragma unroll
    for (int i = 0; i < Classes; ++i) {  // past the last class, that one again
      lower_[i] = sample_(at);
      if (i + 1 < tile_.classes) at += p_.scores.data.channel_stride;
    }
  }

  __device__ __forceinline__ void add_cell(const Cell<Real>& cell, int k, Real (&lower_sums)[kSums]) {
    const int width = p_.scores.axes[kWidth].rule.output_size,
              height = p_.scores.axes[kHeight].rule.output_size;
    if (!notes_) {
      const int64_t pixel = top_pixel_ + int64_t{cell.first_row} * width;
      next_ = *(notes_ = static_cast<const Note*>(p_.gradient.notes) + pixel);
      if (!Plain && p_.gradient.upstream_per_pixel) upstream_ += pixel;
    }
    // The lanes of a warp between them ask for every class of the next cell's row.
    if (const int lane = threadIdx.x % Classes;
        k + 2 < p_.scores.axes[kHeight].rule.input_size && lane < tile_.classes) {
      prefetch(sample_.row(p_.scores, k + 2) + (tile_.first_class + lane) * p_.scores.data.channel_stride);
    }
    if (loaded_row_ != k) load_row(k);
    Real upper[Classes];
#pragma unroll
    for (int i = 0; i < Classes; ++i) upper[i] = lower_[i];
    if (cell.lower != k) load_row(cell.lower);
#pragma unroll 1
    for (int row = cell.first_row; row < cell.end_row; ++row) {
      const Note note = next_;
      if (row + 1 < height) next_ = *(notes_ += width);
      if (row + kPrefetchRows < height) prefetch(notes_ + int64_t{kPrefetchRows - 1} * width);
      if (!Plain && p_.gradient.upstream_per_pixel) scale_ = __ldg(upstream_), upstream_ += width;
      if (!(note.label >= 0)) continue;
      const Pack<Real, 2> weights = row_weights(p_.scores.taps[kHeight], row);
      const Real hit = Plain ? 1 : note.hit;
      const Real total = Plain ? 1 : hit + terms_.spread_total;
      const Real to_upper = weights.values[0] * scale_, to_lower = weights.values[1] * scale_,
                 own = note.label - tile_.first_class;
#pragma unroll
      for (int i = 0; i < Classes; ++i) {
        const Real score = mix_rows(weights.values[0], upper[i], weights.values[1], lower_[i]);
        Real slope = total * power_of_two((score - note.largest) * Real(kBitsPerUnit) - note.log_sum);
        if (own == i) slope -= hit;
        sums_[i] += to_upper * slope;
        lower_sums[i] += to_lower * slope;
      }
      if (!Plain) sums_[kSums - 1] += to_upper, lower_sums[kSums - 1] += to_lower;
    }
  }

  const GradientParams<Real>& p_;
  const Tile& tile_;
  const Terms<Real> terms_;
  const ColumnSampler<T, HasDepth> sample_;
  const int64_t top_pixel_;
  const Note* notes_ = nullptr;  // of the next row, whose own is already loaded
  Note next_;
  const Real* upstream_ = static_cast<const Real*>(p_.gradient.upstream);
  Real scale_ = *upstream_ / *static_cast<const Real*>(p_.gradient.divisor);
  int loaded_row_ = -1;
  Real lower_[Classes];
  Real sums_[kSums] = {};
};

template <class Real>
struct TileMemory {
  using Quad = Pack<Real, 4>;
  Quad* finished_rows;  // [2][quad][thread], used in turn
  Real* shares;         // [2][thread]: of a target column in its even and in its odd source column
  Quad* sums;           // [row][quad][column]

  __device__ TileMemory()
      : finished_rows(SharedMemory().at<Quad>(0)),
        shares(reinterpret_cast<Real*>(finished_rows + 2 * kQuads * blockDim.x)),
        sums(reinterpret_cast<Quad*>(shares + 2 * blockDim.x)) {}
};

// Adds the target columns [first_x, end_x) of slice z, at most one per thread, to the tile's sums.
template <class T, bool HasDepth, bool Plain, int Classes, class Real>
__device__ __forceinline__ void add_columns(const GradientParams<Real>& p, const Tile& tile,
                                            const TileMemory<Real>& memory, int z, Real slice_weight,
                                            int first_x, int end_x) {
  using Quad = Pack<Real, 4>;
  const int x = first_x + min(static_cast<int>(threadIdx.x), end_x - first_x - 1), threads = blockDim.x;
  const Window taps = p.scores.taps[kWidth].windows[x];
  __syncthreads();
  for (int tap = 0; tap < taps.count; ++tap) {
    memory.shares[(taps.first + tap) % 2 * threads + threadIdx.x] =
        slice_weight * p.scores.taps[kWidth].weight(x, tap);
  }
  ColumnWalk<T, HasDepth, Plain, Classes> walk(p, tile, z, x);
  const SmallDivisor columns(tile.columns.count);
#pragma unroll 1
  for (int k = max(0, tile.rows.first - 1); k < tile.rows.end(); ++k) {
    Real sums[Classes];
    walk.finish_row(k, sums);
    if (k < tile.rows.first) continue;
    Quad* const finished = memory.finished_rows + (k & 1) * kQuads * threads;
#pragma unroll
    for (int i = 0; i < Classes; i += 4)
      finished[i / 4 * threads + threadIdx.x] = {{sums[i], sums[i + 1], sums[i + 2], sums[i + 3]}};
    __syncthreads();
#pragma unroll 1
    for (int item = threadIdx.x; item < Classes / 4 * tile.columns.count; item += threads) {
      int quad = item;
      const int column = tile.columns.first + columns.peel(quad);
      const Window readers = load_readonly<Window>(p.scores.readers[kWidth].windows + column);
      const Quad* parts = finished + quad * threads;
      const Real* shares = memory.shares + (column & 1) * threads;
      Quad& cell = memory.sums[(k - tile.rows.first) * kQuads * tile.columns.count + item];
      Quad total = cell;
#pragma unroll 4
      for (int i = max(readers.first - first_x, 0); i < min(readers.end(), end_x) - first_x; ++i) {
        const Quad part = parts[i];
        for (int j = 0; j < 4; ++j) total.values[j] += shares[i] * part.values[j];
      }
      cell = total;
    }
  }
}

template <class T, class Real>
__device__ __forceinline__ void store_tile(const Operand& result, const Tile& tile,
                                           const Pack<Real, 4>* sums) {
  T* const start = static_cast<T*>(result.data) + tile.image * result.batch_stride +
                   tile.slice * result.strides[kDepth] + tile.first_class * result.channel_stride;
  const SmallDivisor columns(tile.columns.count);
  for (int item = threadIdx.x; item < tile.rows.count * kQuads * tile.columns.count; item += blockDim.x) {
    int row = item;
    const int column = columns.peel(row), first = row % kQuads * 4;
    T* at = start + (tile.rows.first + row / kQuads) * result.strides[kHeight] +
            (tile.columns.first + column) * result.strides[kWidth] + first * result.channel_stride;
    const Pack<Real, 4> total = sums[item];
#pragma unroll
    for (int i = 0; i < 4; ++i, at += result.channel_stride) {
      if (first + i < tile.classes) *at = static_cast<T>(total.values[i]);
    }
  }
}

template <class T, bool HasDepth, bool Plain>
__global__ void __launch_bounds__(kMaxThreads, sizeof(T) == 8       ? 1
                                               : Plain && !HasDepth ? 3
                                                                    : 2)
    resize_loss_gradient_kernel(const __grid_constant__ GradientParams<RealFor<T>> p) {
  wait_for_earlier_kernels();
  using Real = RealFor<T>;
  const auto& scores = p.scores;
  const TileMemory<Real> memory;
  Tile tile;
  int block = blockIdx.x;
  const auto cut = [](int index, int size, int total) {
    return Window{index * size, min(size, total - index * size)};
  };
  tile.first_class = p.class_tiles.peel(block) * kClasses;
  tile.classes = min(kClasses, scores.classes - tile.first_class);
  tile.columns = cut(p.column_tiles.peel(block), p.tile_columns, scores.axes[kWidth].source_size());
  tile.rows = cut(p.row_tiles.peel(block), p.tile_rows, scores.axes[kHeight].source_size());
  tile.slice = p.slices.peel(block);
  tile.image = block;
  for (int i = threadIdx.x; i < tile.rows.count * kQuads * tile.columns.count; i += blockDim.x)
    memory.sums[i] = {};

  const Window* readers = scores.readers[kWidth].windows;
  const Window slices = scores.readers[kDepth].windows[tile.slice];
  const int begin_x = readers[tile.columns.first].first, end_x = readers[tile.columns.end() - 1].end();
#pragma unroll 1
  for (int z = slices.first; z < slices.end(); ++z) {
    const Real weight = scores.readers[kDepth].weight(tile.slice, z - slices.first);
#pragma unroll 1
    for (int x = begin_x; x < end_x; x += blockDim.x) {
      const int end = min(end_x, x + static_cast<int>(blockDim.x));
      if (Plain && tile.classes <= 4) {
        add_columns<T, HasDepth, Plain, 4>(p, tile, memory, z, weight, x, end);
      } else {
        add_columns<T, HasDepth, Plain, kClasses>(p, tile, memory, z, weight, x, end);
      }
    }
  }
  __syncthreads();
  store_tile<T>(p.gradient.result, tile, memory.sums);
}

}  // namespace

void gradient_cuda(const Scores& scores, const Criterion& criterion, const LossGradient& gradient,
                   CudaContext& context) {
  with_score_type(scores, [&](auto sample, auto has_depth) {
    using Real = RealFor<decltype(sample)>;
    GradientParams<Real> p{{scores, context}, criterion, gradient};
    const AxisMap readers{scores.axes[kWidth].rule, true};
    const int rows = scores.axes[kHeight].source_size(), columns = readers.target_size();
    constexpr int kPixelBytes = kClasses * sizeof(Real), kThreadLimit = kMaxThreads * 4 / sizeof(Real);
    // As many columns as have one thread for each of their readers.
    const double fitting = (kThreadLimit - readers.max_taps()) / readers.sources_per_target();
    p.tile_columns = even_part(columns, std::clamp<double>(fitting, 1, kTileBytes / kPixelBytes / 8));
    const int threads = std::min(kThreadLimit, round_up(readers.span(p.tile_columns), kWarpSize));
    p.class_tiles = Divisor<int>(ceil_div(scores.classes, kClasses));
    p.column_tiles = Divisor<int>(ceil_div(columns, p.tile_columns));
    p.slices = Divisor<int>(scores.axes[kDepth].source_size());
    const int64_t row_blocks =
        scores.batch * p.slices.value() * p.column_tiles.value() * p.class_tiles.value();
    // The cell above a tile is computed twice, so tiles are as tall as leaves the card full.
    p.tile_rows = even_part(rows, std::clamp<int64_t>(row_blocks * rows / kMinBlocks, 2,
                                                      kTileBytes / kPixelBytes / p.tile_columns));
    p.row_tiles = Divisor<int>(ceil_div(rows, p.tile_rows));
    KernelLog::record("resize_loss_gradient_kernel", sizeof(sample), sizeof(Real));
    const bool plain = !criterion.class_weights && criterion.smoothing == 0 && !gradient.upstream_per_pixel;
    launch(plain ? resize_loss_gradient_kernel<decltype(sample), has_depth, true>
                 : resize_loss_gradient_kernel<decltype(sample), has_depth, false>,
           row_blocks * p.row_tiles.value(), threads,
           (2 * threads + p.tile_rows * p.tile_columns) * kPixelBytes + 2 * threads * sizeof(Real),
           context.stream, p);
  });
}

}  // namespace indexops::resize_reduce
