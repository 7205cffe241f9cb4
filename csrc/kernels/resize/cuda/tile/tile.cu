// The general summing kernel, forward or backward. A block makes one tile of the target:
//
//   1. load_lines      wide loads into shared memory, summing the depth taps and any shrinking height taps
//   2. resample_width  the width taps, a scalar gather from shared memory
//   3. combine_rows    if rows grow, the height taps, from registers into wide stores
//
// So the gather, the costly step, always runs on the side with fewer rows. Each target has one writer and a
// fixed order of summation. Step 1 depends on the source type alone and the stores on the target type alone, so each
// branches on its type once per block, and one kernel serves every pair of types. docs/architecture.md has a diagram.
#include "kernels/common/cuda/convert.cuh"
#include "kernels/common/cuda/launch.cuh"
#include "kernels/common/cuda/memory.cuh"
#include "kernels/common/cuda/shared_memory.cuh"
#include "kernels/common/cuda/small_divisor.cuh"
#include "kernels/resize/cuda/store.cuh"
#include "kernels/resize/cuda/tile/load.cuh"

namespace indexops::resize {
namespace {

// Calls emit(column, channel, first line, sums) for every element of the tile's row and every group of lines.
template <class Real, class Emit>
__device__ __forceinline__ void resample_width(const TileParams<Real>& p, const Tile& tile, bool columns_first,
                                               Emit emit) {
  const int width = tile.target_width(), lines = tile.loaded_lines();
  const SmallDivisor elements_per_line(width), fastest(columns_first ? tile.columns : tile.channels);
  const int group_step = max(1, elements_per_line.divide(blockDim.x));
  for (int item = threadIdx.x; item < width * group_step; item += blockDim.x) {
    const auto [element, first_group] = unravel(item, elements_per_line);
    if (first_group * kGroupLines >= lines) break;
    const auto [fast, slow] = unravel(element, fastest);
    const int column = columns_first ? fast : slow, channel = columns_first ? slow : fast;
    const Window taps = window_of(p.width, tile.first_column + column);
    const int first = tile.lead + (taps.first - tile.first_source_column) * tile.channels + channel;
    typename TapTable<Real>::Pair head{}, second{};
    if (taps.count > 0) head = weights_of(p.width, tile.first_column + column, 0);
    if (taps.count > 2) second = weights_of(p.width, tile.first_column + column, 1);
#pragma unroll 1
    for (int group = first_group; group * kGroupLines < lines; group += group_step) {
      const Real* loaded = tile.shared.at<Real>(p.plan.shared.loaded) + group * p.plan.shared.group_pitch;
      Real sums[kGroupLines] = {};
      // One sum from the first tap on, as in the short-window kernel: on a single axis their bits must agree.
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
        average<kGroupLines>(sums, [&](int i) {
          return tile.shared.at<SourceLine>(0)[min(group * kGroupLines + i, lines - 1)].divisor *
                 p.width.divisor(taps.count);
        });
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
    const int offset =
        column * static_cast<int>(p.target.strides[kWidth]) + channel * static_cast<int>(p.target.channel_stride);
    using Starts = Pack<T*, kGroupLines>;
    const Starts starts = *reinterpret_cast<const Starts*>(tile.shared.at<T*>(p.plan.shared.target_lines) + first_line);
#pragma unroll
    for (int line = 0; line < kGroupLines; ++line) {
      if (first_line + line < lines) store_sums<1>(advance(starts.values[line], offset), sums + line);
    }
  });
}

template <class Real>
__device__ __forceinline__ void resample_into_shared(const TileParams<Real>& p, const Tile& tile) {
  const int pitch = p.plan.shared.resampled_pitch;
  resample_width(p, tile, false, [&](int column, int channel, int first_line, const Real* sums) {
    Real* cell = tile.shared.at<Real>(p.plan.shared.resampled) + first_line * pitch + column * tile.channels + channel;
#pragma unroll
    for (int line = 0; line < kGroupLines; ++line) cell[line * pitch] = sums[line];
  });
}

// A thread walks down its share of the rows, and reloads its registers only when the window moves.
template <int RegisterRows, class T, int Width, class Real>
__device__ __forceinline__ void combine_rows(const TileParams<Real>& p, const Tile& tile) {
  constexpr int kElements = sizeof(Real) == 8 || Width == 1 ? 4 : 8, kPacks = kElements / Width;
  using Sums = Pack<Real, Width>;
  const int width = tile.target_width(), line_threads = ceil_div(width, kElements), lines = tile.target_lines();
  const int pitch = p.plan.shared.resampled_pitch;
  const SmallDivisor threads_per_line(line_threads);
  const int line_groups = max(1, threads_per_line.divide(blockDim.x)),
            thread_lines = SmallDivisor(line_groups).divide(lines + line_groups - 1);
  const RowOffsets offset_of(p.target, tile, p.plan.target_is_flat);
#pragma unroll 1
  for (int item = threadIdx.x; item < line_threads * line_groups; item += blockDim.x) {
    const auto [in_line, line_group] = unravel(item, threads_per_line);
    int elements[kPacks], offsets[kPacks];
#pragma unroll
    for (int i = 0; i < kPacks; ++i) {
      const int wanted = (i * line_threads + in_line) * Width;
      elements[i] = wanted < width ? wanted : in_line * Width;
      offsets[i] = wanted < width ? offset_of(wanted) : -1;
    }
    const auto read = [&](int line, int pack) {
      return *reinterpret_cast<const Sums*>(tile.shared.at<Real>(p.plan.shared.resampled) + line * pitch +
                                            elements[pack]);
    };
    Window kept_lines{-1, 0};
    Sums kept[RegisterRows][kPacks];
#pragma unroll 1
    for (int line = line_group * thread_lines, end = min(line + thread_lines, lines); line < end; ++line) {
      const auto taps = tile.shared.at<RowTaps<Real, RegisterRows>>(p.plan.shared.row_taps)[line];
      T* start = tile.shared.at<T*>(p.plan.shared.target_lines)[line];
      if (taps.lines.first != kept_lines.first || taps.lines.count != kept_lines.count) {
        kept_lines = taps.lines;
        if (kept_lines.count >= RegisterRows) {
#pragma unroll
          for (int i = 0; i < RegisterRows * kPacks; ++i)
            kept[i / kPacks][i % kPacks] = read(kept_lines.first + i / kPacks, i % kPacks);
        } else {
#pragma unroll
          for (int i = 0; i < RegisterRows * kPacks; ++i) {  // unused taps hold zeros, so that no NaN leaks in
            kept[i / kPacks][i % kPacks] =
                i / kPacks < kept_lines.count ? read(kept_lines.first + i / kPacks, i % kPacks) : Sums{};
          }
        }
      }
      Real sums[kElements] = {};
#pragma unroll
      for (int tap = 0; tap < RegisterRows; ++tap) {
#pragma unroll
        for (int i = 0; i < kElements; ++i) sums[i] += taps.weights[tap] * kept[tap][i / Width].values[i % Width];
      }
#pragma unroll 1
      for (int tap = RegisterRows; tap < taps.lines.count; ++tap) {
        const Real weight = weight_of(p.height, tile.first_row + SmallDivisor(tile.rows).remainder(line), tap);
#pragma unroll
        for (int pack = 0; pack < kPacks; ++pack) {
          const Sums values = read(taps.lines.first + tap, pack);
#pragma unroll
          for (int i = 0; i < Width; ++i) sums[pack * Width + i] += weight * values.values[i];
        }
      }
#pragma unroll
      for (int i = 0; i < kPacks; ++i) {
        if (i == 0 || offsets[i] >= 0) store_sums<Width>(advance(start, offsets[i]), sums + i * Width);
      }
    }
  }
}

// Four blocks leave each thread 64 registers, which is too few for double or for four rows.
template <class Real, int RegisterRows>
constexpr int kResidentBlocks = std::is_same_v<Real, float> && RegisterRows < 4 ? 4 : 3;

template <class Real, int RegisterRows>
__global__ void __launch_bounds__(kMaxTileThreads, kResidentBlocks<Real, RegisterRows>)
    resize_tile_kernel(const __grid_constant__ TileParams<Real> p) {
  wait_for_earlier_kernels();
  const Tile tile = locate_tile<RegisterRows>(p);
  describe_source_lines<RegisterRows>(p, tile);
  if (sums_while_loading<RegisterRows>(p.plan)) list_source_taps<RegisterRows>(p, tile);
  describe_target_lines<RegisterRows>(p, tile);
  __syncthreads();
  with_storage<Real>(p.source.type, [&](auto sample) {
    using T = decltype(sample);
    if (p.plan.prefetch_step > 0) prefetch_lines<RegisterRows, T>(p, tile);
    constexpr int kWidest = widest_source_pack(sizeof(T)), kNarrower = narrower_source_pack(sizeof(T));
    if (p.plan.source_pack == kWidest) return load_lines<RegisterRows, T, kWidest>(p, tile);
    if constexpr (kNarrower > 1) {
      if (p.plan.source_pack == kNarrower) return load_lines<RegisterRows, T, kNarrower>(p, tile);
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
      if constexpr (widest_target_pack(sizeof(T)) == 4) {
        if (p.plan.target_pack == 4) return combine_rows<RegisterRows, T, 4>(p, tile);
      }
      if (p.plan.target_pack == 2) return combine_rows<RegisterRows, T, 2>(p, tile);
      combine_rows<RegisterRows, T, 1>(p, tile);
    });
  }
}

template <class Real>
void run_as(const Problem& problem, const TilePlan& plan, CudaContext& context) {
  const auto tables = device_tables<Real>(problem.axes, context);
  const AxisMap& depth = problem.axes[kDepth];
  TileParams<Real> p{problem.source, problem.target, tables[kDepth], tables[kHeight], tables[kWidth], plan};
  p.averages = p.depth.averages || p.height.averages || p.width.averages;
  p.balances_products = !depth.transposed && depth.rule.filter != Filter::kArea;
  p.target_rows = problem.axes[kHeight].target_size();
  p.target_columns = problem.axes[kWidth].target_size();
  const auto kernel = plan.register_rows == 0   ? resize_tile_kernel<Real, 0>
                      : plan.register_rows == 2 ? resize_tile_kernel<Real, 2>
                                                : resize_tile_kernel<Real, 4>;
  KernelLog::record("resize_tile_kernel",
                    plan.register_rows ? plan.target_pack * problem.target.element_bytes
                                       : plan.source_pack * problem.source.element_bytes,
                    sizeof(Real));
  launch(kernel, plan.grid, context.stream, p);
}

}  // namespace

void run(const Problem& problem, const TilePlan& plan, CudaContext& context) {
  problem.is_double() ? run_as<double>(problem, plan, context) : run_as<float>(problem, plan, context);
}

}  // namespace indexops::resize
