// The backward walk on CUDA. A block owns a tile of source pixels for a few classes. Each thread walks down one target
// column, recomputing the scores and summing their slopes into the two source rows of its cell. A finished row crosses
// the transposed width taps through shared memory. Nothing is atomic.
#pragma once

#include "kernels/common/cuda/launch.cuh"
#include "kernels/common/cuda/memory.cuh"
#include "kernels/common/cuda/shared_memory.cuh"
#include "kernels/common/cuda/small_divisor.cuh"
#include "kernels/common/cuda/warp.cuh"
#include "kernels/resize_reduce/cuda/sampler.cuh"

namespace indexops::resize_reduce {

constexpr int kMaxThreads = 256;
constexpr int kClasses = 8;  // per tile
constexpr int kQuads = kClasses / 4;
constexpr int kTileBytes = 24 * 1024;  // of sums, so that several blocks fit a multiprocessor
constexpr int kPrefetchRows = 6;

template <class Real, class Slopes>
struct BackwardParams {
  DeviceScores<Real> scores;
  Slopes slopes;
  Operand result;
  int tile_rows, tile_columns;
  Divisor<int> class_tiles, column_tiles, row_tiles, slices;
};

struct Tile {
  int first_class, classes, slice;
  Window rows, columns;
  int64_t image;
};

// One thread's sums for the two source rows of a cell.
template <class T, bool HasDepth, int Classes, class Slopes>
class ColumnWalk {
  using Real = RealFor<T>;
  using Saved = typename Slopes::Saved;

 public:
  __device__ ColumnWalk(const BackwardParams<Real, Slopes>& p, const Tile& tile, int z, int x)
      : p_(p),
        tile_(tile),
        group_(p.slopes.template group<Classes>(tile.first_class)),
        sample_(p.scores, tile.image, z, x),
        top_pixel_(p.scores.pixel_at(tile.image, z, 0, x)) {}

  // Adds cell k, after which source row k is complete. Cells must come in order.
  __device__ __forceinline__ void finish_row(int k, Real (&row_sums)[Classes]) {
    const Cell<Real> cell(p_.scores.axes[kHeight], p_.scores.readers[kHeight], k);
    Real lower_sums[Classes] = {};
    if (cell.first_row < cell.end_row) add_cell(cell, k, lower_sums);
#pragma unroll
    for (int i = 0; i < Classes; ++i) {
      row_sums[i] = sums_[i];
      sums_[i] = lower_sums[i];
    }
  }

 private:
  __device__ __forceinline__ void load_row(int y) {
    loaded_row_ = y;
    const T* at = sample_.row(p_.scores, y) + tile_.first_class * p_.scores.data.channel_stride;
#pragma unroll
    for (int i = 0; i < Classes; ++i) {  // past the last class, that one again
      lower_[i] = sample_(at);
      if (i + 1 < tile_.classes) at += p_.scores.data.channel_stride;
    }
  }

  __device__ __forceinline__ void add_cell(const Cell<Real>& cell, int k, Real (&lower_sums)[Classes]) {
    const int width = p_.scores.axes[kWidth].rule.output_size, height = p_.scores.axes[kHeight].rule.output_size;
    if (!next_address_) {
      next_address_ = p_.slopes.saved + top_pixel_ + int64_t{cell.first_row} * width;
      next_ = *next_address_;
    }
    // The threads of a warp between them ask for every class of the next cell's row.
    if (const int own_class = threadIdx.x % Classes;
        k + 2 < p_.scores.axes[kHeight].rule.input_size && own_class < tile_.classes)
      prefetch(sample_.row(p_.scores, k + 2) + (tile_.first_class + own_class) * p_.scores.data.channel_stride);
    if (loaded_row_ != k) load_row(k);
    Real upper[Classes];
#pragma unroll
    for (int i = 0; i < Classes; ++i) upper[i] = lower_[i];
    if (cell.lower != k) load_row(cell.lower);
#pragma unroll 1
    for (int row = cell.first_row; row < cell.end_row; ++row) {
      const Saved saved = next_;
      next_address_ += width;
      if (row + 1 < height) next_ = *next_address_;
      if (row + kPrefetchRows < height) prefetch(next_address_ + int64_t{kPrefetchRows - 1} * width);
      const Real upstream =
          Slopes::kUniformUpstream ? uniform_upstream_ : p_.slopes.upstream(top_pixel_ + int64_t{row} * width);
      if (!Slopes::counts(saved)) continue;
      const Pack<Real, 2> weights = row_weights(p_.scores.taps[kHeight], row);
      if (lies_on_upper_row(weights)) {
#pragma unroll
        for (int i = 0; i < Classes; ++i) sums_[i] += upstream * Slopes::slope(group_, i, saved, upper[i]);
        continue;
      }
      const Real to_upper = weights.values[0] * upstream, to_lower = weights.values[1] * upstream;
#pragma unroll
      for (int i = 0; i < Classes; ++i) {
        const Real slope = Slopes::slope(group_, i, saved, mix_rows<false>(weights, upper[i], lower_[i]));
        sums_[i] += to_upper * slope;
        lower_sums[i] += to_lower * slope;
      }
    }
  }

  const BackwardParams<Real, Slopes>& p_;
  const Tile& tile_;
  const typename Slopes::template Group<Classes> group_;
  const ColumnSampler<T, HasDepth> sample_;
  const int64_t top_pixel_;
  const Real uniform_upstream_ = p_.slopes.upstream(0);
  Saved next_;  // of the next target row, loaded a step ahead
  const Saved* next_address_ = nullptr;
  int loaded_row_ = -1;
  Real lower_[Classes];
  Real sums_[Classes] = {};
};

template <class Real>
struct TileMemory {
  using Quad = Pack<Real, 4>;
  Quad* finished_rows;  // [2][quad][thread], used in turn
  Real* weights;        // [2][thread]: of a target column in its even and in its odd source column
  Quad* sums;           // [row][quad][column]

  __device__ TileMemory()
      : finished_rows(SharedMemory().at<Quad>(0)),
        weights(reinterpret_cast<Real*>(finished_rows + 2 * kQuads * blockDim.x)),
        sums(reinterpret_cast<Quad*>(weights + 2 * blockDim.x)) {}

  static int bytes(int threads, int tile_pixels) {
    return (2 * threads + tile_pixels) * kQuads * sizeof(Quad) + 2 * threads * sizeof(Real);
  }
};

// Adds the target columns [first_x, end_x) of slice z, at most one per thread, to the tile's sums.
template <class T, bool HasDepth, int Classes, class Real, class Slopes>
__device__ __forceinline__ void add_columns(const BackwardParams<Real, Slopes>& p, const Tile& tile,
                                            const TileMemory<Real>& memory, int z, Real slice_weight, int first_x,
                                            int end_x) {
  using Quad = Pack<Real, 4>;
  const int x = first_x + min(static_cast<int>(threadIdx.x), end_x - first_x - 1), threads = blockDim.x;
  const Window taps = p.scores.taps[kWidth].windows[x];
  __syncthreads();
  for (int tap = 0; tap < taps.count; ++tap) {
    memory.weights[(taps.first + tap) % 2 * threads + threadIdx.x] =
        slice_weight * p.scores.taps[kWidth].weight(x, tap);
  }
  ColumnWalk<T, HasDepth, Classes, Slopes> walk(p, tile, z, x);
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
      const auto [own_column, quad] = unravel(item, columns);
      const int column = tile.columns.first + own_column;
      const Window readers = load_readonly<Window>(p.scores.readers[kWidth].windows + column);
      const Quad* parts = finished + quad * threads;
      const Real* weights = memory.weights + (column & 1) * threads;
      Quad& cell = memory.sums[(k - tile.rows.first) * kQuads * tile.columns.count + item];
      Quad total = cell;
#pragma unroll 4
      for (int i = max(readers.first - first_x, 0); i < min(readers.end(), end_x) - first_x; ++i) {
        const Quad part = parts[i];
        for (int j = 0; j < 4; ++j) total.values[j] += weights[i] * part.values[j];
      }
      cell = total;
    }
  }
}

template <class T, class Real>
__device__ __forceinline__ void store_tile(const Operand& result, const Tile& tile, const Pack<Real, 4>* sums) {
  const SmallDivisor columns(tile.columns.count);
  for (int item = threadIdx.x; item < tile.rows.count * kQuads * tile.columns.count; item += blockDim.x) {
    const auto [column, line] = unravel(item, columns);
    const int first = line % kQuads * 4;
    T* at = static_cast<T*>(result.data) + result.offset(tile.image, tile.first_class + first, tile.slice,
                                                         tile.rows.first + line / kQuads, tile.columns.first + column);
    const Pack<Real, 4> total = sums[item];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (first + i < tile.classes) at[i * result.channel_stride] = static_cast<T>(total.values[i]);
    }
  }
}

// As many as leave registers for a thread's scores and sums.
template <class T, bool HasDepth, class Slopes>
constexpr int kResidentBackwardBlocks = sizeof(T) == 8                          ? 1
                                        : Slopes::kUniformUpstream && !HasDepth ? 3
                                                                                : 2;

template <class T, bool HasDepth, class Slopes>
__global__ void __launch_bounds__(kMaxThreads, kResidentBackwardBlocks<T, HasDepth, Slopes>)
    backward_walk_kernel(const __grid_constant__ BackwardParams<RealFor<T>, Slopes> p) {
  wait_for_earlier_kernels();
  using Real = RealFor<T>;
  const auto& scores = p.scores;
  const TileMemory<Real> memory;
  Tile tile;
  const auto [class_tile, column_tile, row_tile, slice, image] =
      unravel(blockIdx.x, p.class_tiles, p.column_tiles, p.row_tiles, p.slices);
  const auto cut = [](int index, int size, int total) { return Window{index * size, min(size, total - index * size)}; };
  tile.first_class = class_tile * kClasses;
  tile.classes = min(kClasses, scores.classes - tile.first_class);
  tile.columns = cut(column_tile, p.tile_columns, scores.axes[kWidth].source_size());
  tile.rows = cut(row_tile, p.tile_rows, scores.axes[kHeight].source_size());
  tile.slice = slice;
  tile.image = image;
  for (int i = threadIdx.x; i < tile.rows.count * kQuads * tile.columns.count; i += blockDim.x) memory.sums[i] = {};

  const Window* readers = scores.readers[kWidth].windows;
  const Window slices = scores.readers[kDepth].windows[tile.slice];
  const int begin_x = readers[tile.columns.first].first, end_x = readers[tile.columns.end() - 1].end();
#pragma unroll 1
  for (int z = slices.first; z < slices.end(); ++z) {
    const Real weight = scores.readers[kDepth].weight(tile.slice, z - slices.first);
#pragma unroll 1
    for (int x = begin_x; x < end_x; x += blockDim.x) {
      const int end = min(end_x, x + static_cast<int>(blockDim.x));
      if (Slopes::kUniformUpstream && tile.classes <= 4) {
        add_columns<T, HasDepth, 4>(p, tile, memory, z, weight, x, end);
      } else {
        add_columns<T, HasDepth, kClasses>(p, tile, memory, z, weight, x, end);
      }
    }
  }
  __syncthreads();
  store_tile<T>(p.result, tile, memory.sums);
}

template <class T, bool HasDepth, class Slopes>
void walk_backward(const Scores& scores, const Slopes& slopes, const Operand& result, CudaContext& context) {
  using Real = RealFor<T>;
  constexpr int kTilePixels = kTileBytes / (kClasses * sizeof(Real)),
                kThreadLimit = kMaxThreads * sizeof(float) / sizeof(Real);
  constexpr int kRoomForRows = 8, kMinRows = 2;  // the cell above a tile is computed twice
  constexpr int kWantedBlocksPerMultiprocessor = 8;
  BackwardParams<Real, Slopes> p{{scores, context}, slopes, result};
  const AxisMap readers{scores.axes[kWidth].rule, true};
  const int rows = scores.axes[kHeight].source_size(), columns = readers.target_size();
  // As many columns as have one thread for each of their readers.
  const double fitting = (kThreadLimit - readers.max_taps()) / readers.sources_per_target();
  p.tile_columns = even_part(columns, std::clamp<double>(fitting, 1, kTilePixels / kRoomForRows));
  const int threads = std::min(kThreadLimit, round_up(readers.span(p.tile_columns), kWarpSize));
  p.class_tiles = Divisor<int>(ceil_div(scores.classes, kClasses));
  p.column_tiles = Divisor<int>(ceil_div(columns, p.tile_columns));
  p.slices = Divisor<int>(scores.axes[kDepth].source_size());
  // Tiles are as tall as leaves the card full.
  const int64_t row_blocks = scores.batch * p.slices.value() * p.column_tiles.value() * p.class_tiles.value();
  const int64_t filling_rows =
      row_blocks * rows / (kWantedBlocksPerMultiprocessor * context.device_info.multiprocessors);
  p.tile_rows = even_part(rows, std::clamp<int64_t>(filling_rows, kMinRows, kTilePixels / p.tile_columns));
  p.row_tiles = Divisor<int>(ceil_div(rows, p.tile_rows));
  const Grid grid{row_blocks * p.row_tiles.value(), threads,
                  TileMemory<Real>::bytes(threads, p.tile_rows * p.tile_columns)};
  launch(backward_walk_kernel<T, HasDepth, Slopes>, grid, context.stream, p);
}

}  // namespace indexops::resize_reduce
