// Step 1 of the tile kernel: from the source into shared memory.
#pragma once

#include "kernels/common/cuda/convert.cuh"
#include "kernels/common/cuda/memory.cuh"
#include "kernels/common/cuda/small_divisor.cuh"
#include "kernels/resize/cuda/tile/setup.cuh"

namespace indexops::resize {

// Starts every read of the tile at once. The loads that follow then wait for the L2 cache, not for memory.
template <int RegisterRows, class T, class Real>
__device__ __forceinline__ void prefetch_lines(const TileParams<Real>& p, const Tile& tile) {
  const int step = p.plan.prefetch_step;
  const int segments = SmallDivisor(step).divide(tile.loaded_width + step - 1);
  const SmallDivisor segments_per_line(segments);
  const RowOffsets offset_of(p.source, tile, p.plan.source_is_flat);
#pragma unroll 1
  for (int item = threadIdx.x; item < segments * tile.loaded_lines(); item += blockDim.x) {
    const auto [segment, index] = unravel(item, segments_per_line);
    const SourceLine line = tile.shared.at<SourceLine>(0)[index];
    const T* start = reinterpret_cast<const T*>(line.start) + offset_of(segment * step);
    const auto* taps = tile.shared.at<SourceTap<Real>>(line.list);
#pragma unroll 1
    for (int tap = line.shared_taps; tap < line.taps; ++tap)
      prefetch(start + (sums_while_loading<RegisterRows>(p.plan) ? taps[tap].offset : 0));
  }
}

// A thread's share of a row: Packs accesses of Width elements, interleaved with those of the other threads on the row,
// so that narrow accesses coalesce.
template <class T, int Width, int Packs>
struct RowShare {
  Pack<T, Width> packs[Packs];

  // `row` points at the first pack, and the others' offsets count from there.
  __device__ void load(const T* row, const int (&offsets)[Packs]) {
#pragma unroll
    for (int i = 0; i < Packs; ++i) packs[i] = load_readonly<Pack<T, Width>>(i == 0 ? row : advance(row, offsets[i]));
  }

  template <class Real>
  __device__ void add_to(Real* sums, Real weight) const {
#pragma unroll
    for (int i = 0; i < Width * Packs; ++i) sums[i] += weight * widen<Real>(packs[i / Width], i % Width);
  }
};

// Ahead rows are loaded before the first is used.
template <int Ahead, int Width, int Packs, class T, class Real>
__device__ __forceinline__ void add_rows(Real* sums, const T* start, const int (&offsets)[Packs],
                                         const SourceTap<Real>* list, int count) {
#pragma unroll 1
  for (; count > 0; count -= Ahead, list += Ahead) {
    using Taps = Pack<SourceTap<Real>, Ahead>;
    const Taps taps = *reinterpret_cast<const Taps*>(list);
    RowShare<T, Width, Packs> rows[Ahead];
#pragma unroll
    for (int k = 0; k < Ahead; ++k) {
      if (k == 0 || k < count) rows[k].load(advance(start, taps.values[k].offset), offsets);
    }
#pragma unroll
    for (int k = 0; k < Ahead; ++k) {
      if (k > 0 && k >= count) break;
      rows[k].add_to(sums, taps.values[k].weight);
    }
  }
}

template <int RegisterRows, class T, int Width, class Real>
__device__ __forceinline__ void load_lines(const TileParams<Real>& p, const Tile& tile) {
  constexpr int kMaxPacks = 4;  // each has its offsets in registers
  constexpr int kElements = std::min(kMaxPacks * Width, widest_source_pack(sizeof(T))), kPacks = kElements / Width;
  constexpr int kAhead = RegisterRows > 0 || kPacks > 2 ? 2 : 4;
  const int line_threads = ceil_div(tile.loaded_width, kElements), lines = tile.loaded_lines();
  const SmallDivisor threads_per_line(line_threads);
  const int line_step = max(1, threads_per_line.divide(blockDim.x));
  const RowOffsets offset_of(p.source, tile, p.plan.source_is_flat);
#pragma unroll 1
  for (int item = threadIdx.x; item < line_threads * line_step; item += blockDim.x) {
    const auto [in_line, first_line] = unravel(item, threads_per_line);
    // A pack past the row's end repeats the thread's first, which is simpler than leaving it out.
    int offsets[kPacks], cells[kPacks];
#pragma unroll
    for (int i = 0; i < kPacks; ++i) {
      const int wanted = (i * line_threads + in_line) * Width,
                element = wanted < tile.loaded_width ? wanted : in_line * Width;
      offsets[i] = offset_of(element) - (i > 0 ? offsets[0] : 0);
      cells[i] = skewed(element);
    }
#pragma unroll 1
    for (unsigned index = first_line; index < lines; index += line_step) {
      const SourceLine line = tile.shared.at<SourceLine>(0)[index];
      const T* start = advance(reinterpret_cast<const T*>(line.start), offsets[0]);
      Real sums[kElements] = {};
      if (sums_while_loading<RegisterRows>(p.plan)) {
        add_rows<kAhead, Width>(sums, start, offsets, tile.shared.at<SourceTap<Real>>(line.list), line.taps);
      } else {
        RowShare<T, Width, kPacks> row;
        row.load(start, offsets);
#pragma unroll
        for (int i = 0; i < kElements; ++i) sums[i] = widen<Real>(row.packs[i / Width], i % Width);
      }
      Real* loaded = tile.shared.at<Real>(p.plan.shared.loaded) + index / kGroupLines * p.plan.shared.group_pitch +
                     index % kGroupLines;
#pragma unroll
      for (int i = 0; i < kElements; ++i) loaded[cells[i / Width] + i % Width * kColumnPitch] = sums[i];
    }
  }
}

}  // namespace indexops::resize
