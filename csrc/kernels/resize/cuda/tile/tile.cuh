// The kernel for any blend, forward or backward. A block makes one tile of the target:
//
//   1. load_lines     wide loads into shared memory, summing the depth taps and any shrinking height taps
//   2. resample_width the width taps, a scalar gather from shared memory
//   3. blend_rows     if rows grow, the height taps, from registers into wide stores
//
// So the gather, the costly step, always runs on the side with fewer rows. Each target has one writer and a
// fixed order of summation. Step 1 depends on the source type alone and the stores on the target type alone,
// so each branches on its type once per block, and one kernel serves every pair of types.
#pragma once

#include "kernels/common/cuda/convert.cuh"
#include "kernels/common/cuda/launch.cuh"
#include "kernels/common/cuda/memory.cuh"
#include "kernels/common/cuda/shared_memory.cuh"
#include "kernels/common/cuda/small_divisor.cuh"
#include "kernels/resize/cuda/tile/load.cuh"

namespace indexops::resize {

// Calls emit(column, channel, first line, sums) for every element of the tile's row and every group of lines.
template <class Real, class Emit>
__device__ __forceinline__ void resample_width(const TileParams<Real>& p, const Tile& tile,
                                               bool columns_first, Emit emit) {
  const int width = tile.target_width(), lines = tile.loaded_lines();
  const SmallDivisor elements_per_line(width), fastest(columns_first ? tile.columns : tile.channels);
  const int group_step = max(1, elements_per_line.divide(blockDim.x));
  for (int item = threadIdx.x; item < width * group_step; item += blockDim.x) {
    int group = item, slow = elements_per_line.peel(group);
    if (group * kGroupLines >= lines) break;
    const int fast = fastest.peel(slow);
    const int column = columns_first ? fast : slow, channel = columns_first ? slow : fast;
    const Window taps = window_of(p.width, tile.first_column + column);
    const int first = tile.lead + (taps.first - tile.first_source_column) * tile.channels + channel;
    typename TapTable<Real>::Pair head{}, second{};
    if (taps.count > 0) head = weights_of(p.width, tile.first_column + column, 0);
    if (taps.count > 2) second = weights_of(p.width, tile.first_column + column, 1);
#pragma unroll 1
    for (; group * kGroupLines < lines; group += group_step) {
      const Real* loaded = tile.shared.at<Real>(p.plan.shared.loaded) + group * p.plan.shared.group_pitch;
      Real sums[kGroupLines] = {};
      // One sum from the first tap on, as in the march kernel: on a single axis their bits must agree.
      const auto add = [&](int tap, Real weight) {
        const Real* cell = loaded + skewed(first + tap * tile.channels);
#pragma unroll
        for (int line = 0; line < kGroupLines; ++line) sums[line] += weight * cell[line];
      };
      if (taps.count >= 2) {
        add(0, head.weights[0]);
        add(1, head.weights[1]);
      } else if (taps.count == 1) {
        add(0, head.weights[0]);
      }
      auto next = second;
#pragma unroll 1
      for (int tap = 2; tap < taps.count; tap += 2) {
        const auto pair = next;
        if (tap + 2 < taps.count) next = weights_of(p.width, tile.first_column + column, tap / 2 + 1);
        add(tap, pair.weights[0]);
        if (tap + 1 < taps.count) add(tap + 1, pair.weights[1]);
      }
      if (p.averages) {  // never along a growing height, so these sums are complete
#pragma unroll
        for (int i = 0; i < kGroupLines; ++i) {
          const SourceLine& line = tile.shared.at<SourceLine>(0)[min(group * kGroupLines + i, lines - 1)];
          sums[i] = mean(sums[i], p.depth.divisor(line.slices) * p.height.divisor(line.rows) *
                                      p.width.divisor(taps.count));
        }
      }
      emit(column, channel, group * kGroupLines, sums);
    }
  }
}

template <class T, class Real>
__device__ __forceinline__ void resample_into_target(const TileParams<Real>& p, const Tile& tile) {
  const int lines = tile.target_lines();
  const bool columns_first = p.target.strides[kWidth] == 1;
  resample_width(p, tile, columns_first, [&](int column, int channel, int first_line, const Real* sums) {
    const int offset = column * static_cast<int>(p.target.strides[kWidth]) +
                       channel * static_cast<int>(p.target.channel_stride);
    using Starts = Pack<T*, kGroupLines>;
    const Starts starts =
        *reinterpret_cast<const Starts*>(tile.shared.at<T*>(p.plan.shared.target_lines) + first_line);
#pragma unroll
    for (int line = 0; line < kGroupLines; ++line) {
      if (first_line + line < lines) store(advance(starts.values[line], offset), narrow<T, 1>(sums + line));
    }
  });
}

template <class Real>
__device__ __forceinline__ void resample_into_shared(const TileParams<Real>& p, const Tile& tile) {
  const int pitch = p.plan.shared.resampled_pitch;
  resample_width(p, tile, false, [&](int column, int channel, int first_line, const Real* sums) {
    Real* cell =
        tile.shared.at<Real>(p.plan.shared.resampled) + first_line * pitch + column * tile.channels + channel;
#pragma unroll
    for (int line = 0; line < kGroupLines; ++line) cell[line * pitch] = sums[line];
  });
}

// A thread walks down its share of the rows, and reloads the RegisterRows lines only when the window moves.
template <int RegisterRows, class T, int Width, class Real>
__device__ __forceinline__ void blend_rows(const TileParams<Real>& p, const Tile& tile) {
  constexpr int kElements = sizeof(Real) == 8 || Width == 1 ? 4 : 8, kPacks = kElements / Width;
  using Sums = Pack<Real, Width>;
  const int width = tile.target_width(), lanes = ceil_div(width, kElements), lines = tile.target_lines();
  const int pitch = p.plan.shared.resampled_pitch;
  const SmallDivisor lanes_per_line(lanes);
  const int runs = max(1, lanes_per_line.divide(blockDim.x)),
            run_lines = SmallDivisor(runs).divide(lines + runs - 1);
  const RowOffsets offset_of(p.target, tile, p.plan.target_is_flat);
#pragma unroll 1
  for (int item = threadIdx.x; item < lanes * runs; item += blockDim.x) {
    int run = item;
    const int lane = lanes_per_line.peel(run);
    int elements[kPacks], offsets[kPacks];
#pragma unroll
    for (int i = 0; i < kPacks; ++i) {
      const int wanted = (i * lanes + lane) * Width;
      elements[i] = wanted < width ? wanted : lane * Width;
      offsets[i] = wanted < width ? offset_of(wanted) : -1;
    }
    const auto read = [&](int line, int pack) {
      return *reinterpret_cast<const Sums*>(tile.shared.at<Real>(p.plan.shared.resampled) + line * pitch +
                                            elements[pack]);
    };
    Window held_lines{-1, 0};
    Sums held[RegisterRows][kPacks];
#pragma unroll 1
    for (int line = run * run_lines, end = min(line + run_lines, lines); line < end; ++line) {
      const auto taps = tile.shared.at<RowTaps<Real, RegisterRows>>(p.plan.shared.row_taps)[line];
      T* start = tile.shared.at<T*>(p.plan.shared.target_lines)[line];
      if (taps.lines.first != held_lines.first || taps.lines.count != held_lines.count) {
        held_lines = taps.lines;
        if (held_lines.count >= RegisterRows) {
#pragma unroll
          for (int i = 0; i < RegisterRows * kPacks; ++i)
            held[i / kPacks][i % kPacks] = read(held_lines.first + i / kPacks, i % kPacks);
        } else {
#pragma unroll
          for (int i = 0; i < RegisterRows * kPacks;
               ++i) {  // unused taps hold zeros, so that no NaN leaks in
            held[i / kPacks][i % kPacks] =
                i / kPacks < held_lines.count ? read(held_lines.first + i / kPacks, i % kPacks) : Sums{};
          }
        }
      }
      Real sums[kElements] = {};
#pragma unroll
      for (int tap = 0; tap < RegisterRows; ++tap) {
#pragma unroll
        for (int i = 0; i < kElements; ++i)
          sums[i] += taps.weights[tap] * held[tap][i / Width].values[i % Width];
      }
#pragma unroll 1
      for (int tap = RegisterRows; tap < taps.lines.count; ++tap) {
        int slab = line;
        const Real weight = weight_of(p.height, tile.first_row + SmallDivisor(tile.rows).peel(slab), tap);
#pragma unroll
        for (int pack = 0; pack < kPacks; ++pack) {
          const Sums values = read(taps.lines.first + tap, pack);
#pragma unroll
          for (int i = 0; i < Width; ++i) sums[pack * Width + i] += weight * values.values[i];
        }
      }
#pragma unroll
      for (int i = 0; i < kPacks; ++i) {
        if (i == 0 || offsets[i] >= 0) store(advance(start, offsets[i]), narrow<T, Width>(sums + i * Width));
      }
    }
  }
}

template <class Real, int RegisterRows>
__global__ void __launch_bounds__(kMaxTileThreads, sizeof(Real) == 4 && RegisterRows < 4 ? 4 : 3)
    resize_tile_kernel(const __grid_constant__ TileParams<Real> p) {
  wait_for_earlier_kernels();
  const Tile tile = locate_tile<RegisterRows>(p);
  describe_source_lines<RegisterRows>(p, tile);
  list_source_taps<RegisterRows>(p, tile);
  describe_target_lines<RegisterRows>(p, tile);
  __syncthreads();
  with_storage<Real>(p.source.type, [&](auto sample) {
    using T = decltype(sample);
    if (p.plan.prefetch_step > 0) prefetch_lines<RegisterRows, T>(p, tile);
    constexpr int kWidest = sizeof(T) <= 2 ? 8 : kPackBytes / sizeof(T);
    if (p.plan.source_pack == kWidest) return load_lines<RegisterRows, T, kWidest>(p, tile);
    if constexpr (sizeof(T) <= 2) {
      if (p.plan.source_pack == 2) return load_lines<RegisterRows, T, 2>(p, tile);
    }
    load_lines<RegisterRows, T, 1>(p, tile);
  });
  __syncthreads();
  if constexpr (RegisterRows == 0) {
    with_storage<Real>(p.target.type, [&](auto sample) { resample_into_target<decltype(sample)>(p, tile); });
  } else {
    resample_into_shared(p, tile);
    __syncthreads();
    with_storage<Real>(p.target.type, [&](auto sample) {
      using T = decltype(sample);
      if constexpr (sizeof(T) < 8) {
        if (p.plan.target_pack == 4) return blend_rows<RegisterRows, T, 4>(p, tile);
      }
      if (p.plan.target_pack == 2) return blend_rows<RegisterRows, T, 2>(p, tile);
      blend_rows<RegisterRows, T, 1>(p, tile);
    });
  }
}

template <class Real>
void launch_tiles(const Problem& problem, const TapTable<Real>* tables, const TilePlan& plan,
                  CudaStream stream) {
  const TileShape& shape = plan.shape;
  TileParams<Real> p{problem.source, problem.target, tables[kDepth], tables[kHeight], tables[kWidth], plan};
  p.has_depth = !problem.axes[kDepth].is_identity();
  p.averages = p.depth.averages || p.height.averages || p.width.averages;
  p.row_list_taps = Divisor<int>(std::max(1, plan.row_list_taps));
  p.slice_list_taps = Divisor<int>(std::max(1, plan.slice_list_taps));
  p.target_rows = problem.axes[kHeight].target_size();
  p.target_columns = problem.axes[kWidth].target_size();
  p.pixel_channels = plan.channels_inside ? problem.channels : 1;
  p.image_planes = Divisor<int64_t>(plan.channels_inside ? 1 : problem.channels);
  p.target_slices = Divisor<int64_t>(problem.axes[kDepth].target_size());
  p.slabs = problem.batch * p.image_planes.value() * p.target_slices.value();
  p.channel_tiles = Divisor<int>(ceil_div(p.pixel_channels, shape.channels));
  p.column_tiles = Divisor<int>(ceil_div(p.target_columns, shape.columns));
  p.row_tiles = Divisor<int>(ceil_div(p.target_rows, shape.rows));
  const int64_t blocks =
      ceil_div(p.slabs, shape.slabs) * p.row_tiles.value() * p.column_tiles.value() * p.channel_tiles.value();
  const auto kernel = plan.register_rows == 0   ? resize_tile_kernel<Real, 0>
                      : plan.register_rows == 2 ? resize_tile_kernel<Real, 2>
                                                : resize_tile_kernel<Real, 4>;
  KernelLog::record("resize_tile_kernel",
                    plan.register_rows ? plan.target_pack * problem.target.element_bytes
                                       : plan.source_pack * problem.source.element_bytes,
                    sizeof(Real));
  launch(kernel, blocks, plan.threads, plan.shared.total, stream, p);
}

}  // namespace indexops::resize
