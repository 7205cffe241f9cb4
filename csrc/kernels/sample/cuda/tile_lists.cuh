// Which samples reach which tile of the source. A block takes a stretch of one image's samples, and lists them tile by
// tile. A sample whose window crosses into other tiles is listed for those too. Within a list, the order is arbitrary.
#pragma once

#include <cub/block/block_scan.cuh>

#include "kernels/sample/cuda/params.cuh"

namespace indexops::sample {

constexpr int kTileThreads = 256;
constexpr int kMaxStretches = kTileThreads, kMaxStretchSamples = 1 << 16;
// A sample's code has its first tile and, above that, a bit for each axis along which it crosses into the next.
constexpr int kTileBits = 13, kNoTile = (1 << kTileBits) - 1;

using TileScan = cub::BlockScan<int, kTileThreads, cub::BLOCK_SCAN_WARP_SCANS>;

struct ListParams : Params {
  Divisor<int> tile_sizes[kAxes], tile_counts[kAxes], tiles;
  Divisor<int> stretches;
  int stretch_samples, stretch_entries;
  uint16_t* codes;    // [image][sample]
  uint16_t* entries;  // [image][stretch][entry], each a sample of its stretch
  int* starts;        // [image][stretch][tile, and one more], each an entry
  int* share_count;   // for the kernel that follows
};

template <class Window>
__device__ __forceinline__ int code_of(const ListParams& p, int image, int row) {
  const Sample<float, Window> sample(p, image, row, 0);
  int tile = 0, crossings = 0;
  bool reaches = sample.place.is_finite;
#pragma unroll
  for (int axis = kAxes - 1; axis >= 0; --axis) {
    if (axis == 2 && sample.options.rank == 2) continue;
    const int first = sample.place.first[axis], low = max(first, 0);
    const int high = min(first + p.geometry.margins[axis], sample.level.sizes[axis] - 1);
    const int own = p.tile_sizes[axis].divide(low);
    reaches &= low <= high;
    tile = tile * p.tile_counts[axis].value() + own;
    crossings |= (high >= (own + 1) * p.tile_sizes[axis].value()) << axis;
  }
  return reaches ? tile | crossings << kTileBits : kNoTile;
}

// Calls visit(tile) for the tiles of a code, other than its first.
template <class Visitor>
__device__ __forceinline__ void for_each_further_tile(const ListParams& p, int code, Visitor visit) {
  const int crossings = code >> kTileBits, across = p.tile_counts[0].value(), down = p.tile_counts[1].value();
#pragma unroll 1
  for (int axes = crossings; axes; axes = (axes - 1) & crossings)
    visit((code & kNoTile) + (axes & 1) + ((axes >> 1 & 1) + (axes >> 2) * down) * across);
}

// As atomicAdd(counters + index, 1) by a whole warp. Adjacent lanes with one index add together, which spares conflicts
// and keeps neighbouring samples side by side.
__device__ __forceinline__ int take_place(int* counters, int index) {
  const int lane = threadIdx.x % kWarpSize;
  const unsigned leaders = __ballot_sync(kWholeWarp, __shfl_up_sync(kWholeWarp, index, 1) != index) | 1;
  const int leader = 31 - __clz(leaders & (~0u >> (31 - lane)));
  int first = 0;
  if (lane == leader) first = atomicAdd(counters + index, __ffs((leaders >> 1 | 1u << 31) >> lane));
  return __shfl_sync(kWholeWarp, first, leader) + lane - leader;
}

template <class Window>
__global__ void __launch_bounds__(kTileThreads, resident_blocks(8, kTileThreads))
    sample_lists_kernel(const __grid_constant__ ListParams p) {
  extern __shared__ int counters[];  // for each tile, and one for the samples that reach none
  __shared__ TileScan::TempStorage scan;
  wait_for_earlier_kernels();
  const auto [stretch, image] = unravel(blockIdx.x, p.stretches);
  const int tiles = p.tiles.value(), first_row = stretch * p.stretch_samples;
  const int samples = min(p.stretch_samples, p.rows - first_row);
  uint16_t* const codes = p.codes + (int64_t{image} * p.rows + first_row);
  if (blockIdx.x == 0 && threadIdx.x == 0) *p.share_count = 0;
  for (int tile = threadIdx.x; tile <= tiles; tile += kTileThreads) counters[tile] = 0;
  __syncthreads();

#pragma unroll 1
  for (int i = threadIdx.x; i < samples; i += kTileThreads) {
    prefetch_coordinates(p, image, first_row + i + 2 * kTileThreads);
    const int code = code_of<Window>(p, image, first_row + i);
    codes[i] = code;
    if (code != kNoTile) atomicAdd(counters + (code & kNoTile), 1);
    for_each_further_tile(p, code, [&](int tile) { atomicAdd(counters + tile, 1); });
  }
  __syncthreads();

  int* const starts = p.starts + int64_t{blockIdx.x} * (tiles + 1);
  for (int first = 0, before = 0; first <= tiles; first += kTileThreads) {
    const int tile = first + threadIdx.x;
    int start, total;
    TileScan(scan).ExclusiveSum(tile < tiles ? counters[tile] : 0, start, total);
    if (tile <= tiles) starts[tile] = counters[tile] = before + start;
    before += total;
    __syncthreads();
  }

  uint16_t* const entries = p.entries + int64_t{blockIdx.x} * p.stretch_entries;
  const auto read_code = [&](int i) -> int { return i < samples ? codes[i] : kNoTile; };
#pragma unroll 1
  for (int i = threadIdx.x, code = read_code(i); i < round_up(samples, kWarpSize); i += kTileThreads) {
    const int next_code = read_code(i + kTileThreads), place = take_place(counters, min(code & kNoTile, tiles));
    if (code != kNoTile) entries[place] = i;
    for_each_further_tile(p, code, [&](int tile) { entries[atomicAdd(counters + tile, 1)] = i; });
    code = next_code;
  }
}

}  // namespace indexops::sample
