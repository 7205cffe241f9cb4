// The gradient of the loss. A block owns a tile of source pixels for a few classes. Each thread walks down
// one target column, recomputing the softmax from the saved denominators and summing it into the two source
// rows of its cell. A finished row crosses the transposed width taps through shared memory. Nothing is
// atomic.
#include "kernels/segment/sampler.cuh"

namespace indexops::segment {
namespace {

constexpr int kMaxThreads = 256;
constexpr int kClasses = 8;
constexpr int kQuads = kClasses / 4;
constexpr int kTileBytes = 24 * 1024;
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
  int first_class, slice;
  Window rows, columns;
  int64_t image;
};

// One thread's sums for the two source rows of a cell.
template <class T, bool HasDepth>
class ColumnWalk {
  using Real = RealFor<T>;

 public:
  __device__ ColumnWalk(const GradientParams<Real>& p, const Tile& tile, int z, int x)
      : p_(p),
        first_class_(tile.first_class),
        terms_(p.criterion, p.scores.classes),
        sample_(p.scores, tile.image, z, x, Real(kLog2E)),
        top_pixel_(p.scores.pixel_at(tile.image, z, 0, x)) {}

  // Adds cell k, after which source row k is complete. Cells must come in order.
  __device__ __forceinline__ void finish_row(int k, Real (&row_sums)[kClasses]) {
    const Cell<Real> cell(p_.scores.axes[kHeight], p_.scores.readers[kHeight], k);
    Real lower_sums[kClasses + 1] = {};
    if (cell.first_row < cell.end_row) {
      Pixel next = read_pixel(cell.first_row);
      Real upper[kClasses];
      if (loaded_row_ != k) load_row(k);
      for (int i = 0; i < kClasses; ++i) upper[i] = lower_[i];
      if (cell.lower != k) load_row(cell.lower);
#pragma unroll 1
      for (int row = cell.first_row; row < cell.end_row; ++row) {
        const Pixel pixel = next;
        next = read_pixel(min(row + 1, cell.end_row - 1));
        if (pixel.label != p_.criterion.ignore_index)
          add(pixel, cell.weights(p_.scores.taps[kHeight], row, k), upper, lower_sums);
      }
    }
#pragma unroll
    for (int i = 0; i <= kClasses && cell.lower == k; ++i) {
      sums_[i] += lower_sums[i];
      lower_sums[i] = 0;
    }
#pragma unroll
    for (int i = 0; i < kClasses; ++i) row_sums[i] = sums_[i];
    if (terms_.spread > 0) {
#pragma unroll
      for (int i = 0; i < kClasses; ++i)
        row_sums[i] -= terms_.spread * terms_.weight(class_at(i)) * sums_[kClasses];
    }
#pragma unroll
    for (int i = 0; i <= kClasses; ++i) sums_[i] = lower_sums[i];
  }

 private:
  struct Pixel {
    int64_t label;
    Real log_sum, upstream;
  };

  __device__ int class_at(int i) const { return min(first_class_ + i, p_.scores.classes - 1); }

  __device__ __forceinline__ void load_row(int y) {
    const T* at = sample_.row(p_.scores, loaded_row_ = y) + first_class_ * p_.scores.data.channel_stride;
#pragma unroll
    for (int i = 0; i < kClasses; ++i) {
      lower_[i] = sample_(at);
      at += first_class_ + i + 1 < p_.scores.classes ? p_.scores.data.channel_stride : 0;
    }
  }

  __device__ __forceinline__ Pixel read_pixel(int row) const {
    const int64_t pixel = top_pixel_ + int64_t{row} * p_.scores.axes[kWidth].rule.output_size;
    return {
        __ldg(p_.criterion.labels + pixel), __ldg(static_cast<const Real*>(p_.gradient.log_sums) + pixel),
        __ldg(static_cast<const Real*>(p_.gradient.upstream) + (p_.gradient.upstream_per_pixel ? pixel : 0))};
  }

  __device__ __forceinline__ void add(const Pixel& pixel, Pack<Real, 2> weights,
                                      const Real (&upper)[kClasses], Real (&lower_sums)[kClasses + 1]) {
    const bool in_range = static_cast<uint64_t>(pixel.label) < p_.scores.classes;
    const Real hit = in_range ? terms_.hit_share * terms_.weight(pixel.label) : NAN,
               total = hit + terms_.spread_total;
    const Real to_upper = weights.values[0] * pixel.upstream, to_lower = weights.values[1] * pixel.upstream;
    const int own = static_cast<int>(pixel.label) - first_class_;
#pragma unroll
    for (int i = 0; i < kClasses; ++i) {
      const Real score = mix(weights.values[0], upper[i], weights.values[1], lower_[i]);
      const Real slope = total * power_of_two(score - pixel.log_sum) - (i == own ? hit : Real(0));
      sums_[i] += to_upper * slope;
      lower_sums[i] += to_lower * slope;
    }
    sums_[kClasses] += to_upper;
    lower_sums[kClasses] += to_lower;
  }

  const GradientParams<Real>& p_;
  const int first_class_;
  const Terms<Real> terms_;
  const ColumnSampler<T, HasDepth> sample_;
  const int64_t top_pixel_;
  int loaded_row_ = -1;
  Real lower_[kClasses];
  Real sums_[kClasses + 1] = {};  // the last is of the upstream gradient alone, for the smoothing
};

template <class T, bool HasDepth>
__global__ void __launch_bounds__(kMaxThreads, sizeof(T) == 8 ? 1 : 3)
    resize_loss_gradient_kernel(const __grid_constant__ GradientParams<RealFor<T>> p) {
  using Real = RealFor<T>;
  using Quad = Pack<Real, 4>;
  const auto& scores = p.scores;
  const SharedMemory shared;
  Quad* const finished_rows = shared.at<Quad>(0);                   // [2][quad][thread], used in turn
  Quad* const tile_sums = finished_rows + 2 * kQuads * blockDim.x;  // [row][quad][column]

  Tile tile;
  int block = blockIdx.x;
  const auto cut = [](int index, int size, int total) {
    return Window{index * size, min(size, total - index * size)};
  };
  tile.first_class = p.class_tiles.peel(block) * kClasses;
  tile.columns = cut(p.column_tiles.peel(block), p.tile_columns, scores.axes[kWidth].source_size());
  tile.rows = cut(p.row_tiles.peel(block), p.tile_rows, scores.axes[kHeight].source_size());
  tile.slice = p.slices.peel(block);
  tile.image = block;
  const int row_quads = kQuads * tile.columns.count;
  for (int i = threadIdx.x; i < tile.rows.count * row_quads; i += blockDim.x) tile_sums[i] = {};

  const TapTable<Real>& width = scores.readers[kWidth];
  const Window slices = scores.readers[kDepth].windows[tile.slice];
  const int begin_x = width.windows[tile.columns.first].first,
            end_x = width.windows[tile.columns.end() - 1].end();
  const SmallDivisor columns(tile.columns.count);
  int turn = 0;
  for (int z = slices.first; z < slices.end(); ++z) {
    const Real slice_weight = scores.readers[kDepth].weight(tile.slice, z - slices.first);
    for (int first_x = begin_x; first_x < end_x; first_x += blockDim.x) {
      const int last_x = min(end_x - first_x, static_cast<int>(blockDim.x)) + first_x - 1;
      ColumnWalk<T, HasDepth> walk(p, tile, z, min(first_x + static_cast<int>(threadIdx.x), last_x));
#pragma unroll 1
      for (int k = max(0, tile.rows.first - 1); k < tile.rows.end(); ++k) {
        Real sums[kClasses];
        walk.finish_row(k, sums);
        if (k < tile.rows.first) continue;
        Quad* const finished = finished_rows + (turn ^= 1) * kQuads * blockDim.x;
#pragma unroll
        for (int i = 0; i < kClasses; i += 4)
          finished[i / 4 * blockDim.x + threadIdx.x] = {{sums[i], sums[i + 1], sums[i + 2], sums[i + 3]}};
        __syncthreads();
#pragma unroll 1
        for (int item = threadIdx.x; item < row_quads; item += blockDim.x) {
          int quad = item;
          const int column = tile.columns.first + columns.peel(quad);
          const Window readers = width.windows[column];
          Quad total = tile_sums[(k - tile.rows.first) * row_quads + item];
#pragma unroll 4
          for (int x = max(readers.first, first_x); x < min(readers.end(), last_x + 1); ++x) {
            const Real weight = slice_weight * __ldg(&width.weight(column, x - readers.first));
            const Quad part = finished[quad * blockDim.x + x - first_x];
            for (int i = 0; i < 4; ++i) total.values[i] += weight * part.values[i];
          }
          tile_sums[(k - tile.rows.first) * row_quads + item] = total;
        }
      }
    }
  }
  __syncthreads();

  const Operand& result = p.gradient.result;
  T* const start = static_cast<T*>(result.data) + tile.image * result.batch_stride +
                   tile.slice * result.strides[kDepth] + tile.first_class * result.channel_stride;
  for (int item = threadIdx.x; item < tile.rows.count * row_quads; item += blockDim.x) {
    int row = item;
    const int column = columns.peel(row), first = row % kQuads * 4;
    T* at = start + (tile.rows.first + row / kQuads) * result.strides[kHeight] +
            (tile.columns.first + column) * result.strides[kWidth];
    const Quad total = tile_sums[item];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (tile.first_class + first + i < scores.classes)
        at[(first + i) * result.channel_stride] = static_cast<T>(total.values[i]);
    }
  }
}

}  // namespace

void gradient_cuda(const Scores& scores, const Criterion& criterion, const LossGradient& gradient,
                   Context& context) {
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
    KernelLog::note("resize_loss_gradient_kernel", sizeof(sample), sizeof(Real));
    launch(resize_loss_gradient_kernel<decltype(sample), has_depth>, row_blocks * p.row_tiles.value(),
           threads, (2 * threads + p.tile_rows * p.tile_columns) * kPixelBytes, context.stream, p);
  });
}

}  // namespace indexops::segment
