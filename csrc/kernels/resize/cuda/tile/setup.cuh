// The parameters of the tile kernel, and what one block works out about its own tile before it moves any
// data.
#pragma once

#include "kernels/common/cuda/shared_memory.cuh"
#include "kernels/common/cuda/small_divisor.cuh"
#include "kernels/common/cuda/warp.cuh"
#include "kernels/resize/cuda/tile/tile_plan.h"
#include "kernels/resize/taps/device_cache.cuh"

namespace indexops::resize {

template <class Real>
struct TileParams {
  Operand source, target;
  TapTable<Real> depth, height, width;
  TilePlan plan;
  bool has_depth, averages;
  int target_rows, target_columns;
  int64_t pixel_channels, slabs;
  Divisor<int> channel_tiles, column_tiles, row_tiles, row_list_taps, slice_list_taps;
  Divisor<int64_t> target_slices, image_planes;
};

// A row or a slice of the source that is summed into a loaded line.
template <class Real>
struct alignas(2 * sizeof(Real)) SourceTap {
  int offset;  // in elements from the line's start
  Real weight;
};

struct alignas(16) SourceLine {
  const char* start;
  uint16_t row_list, slice_list;  // byte offsets of its taps in shared memory
  uint8_t rows, slices;
  uint16_t shared_rows;  // that the line before also reads
};
static_assert(sizeof(SourceLine) == kSourceLineBytes && kMaxTileTaps <= UINT8_MAX);

// The resampled lines that make one target line, with the first RegisterRows weights.
template <class Real, int RegisterRows>
struct alignas(16) RowTaps {
  Window lines;
  Real weights[RegisterRows];
};

struct Tile {
  int64_t first_slab, first_channel;
  int first_row, first_column;
  int slabs, rows, columns, channels;
  int first_source_row, loaded_rows;  // per slab
  int first_source_column;
  int lead, loaded_width;  // elements loaded before the first source column, and in all
  SharedMemory shared;

  __device__ int loaded_lines() const { return slabs * loaded_rows; }
  __device__ int target_lines() const { return slabs * rows; }
  __device__ int target_width() const { return columns * channels; }
};

template <int RegisterRows, class Real>
__device__ __forceinline__ Tile locate_tile(const TileParams<Real>& p) {
  const TileShape& shape = p.plan.shape;
  Tile tile;
  int block = blockIdx.x;
  tile.first_channel = int64_t{p.channel_tiles.peel(block)} * shape.channels;
  tile.first_column = p.column_tiles.peel(block) * shape.columns;
  tile.first_row = p.row_tiles.peel(block) * shape.rows;
  tile.first_slab = int64_t{block} * shape.slabs;
  tile.channels = min(int64_t{shape.channels}, p.pixel_channels - tile.first_channel);
  tile.columns = min(shape.columns, p.target_columns - tile.first_column);
  tile.rows = min(shape.rows, p.target_rows - tile.first_row);
  tile.slabs = min(int64_t{shape.slabs}, p.slabs - tile.first_slab);

  const Window columns = covered_by(p.width, tile.first_column, tile.columns);
  tile.first_source_column = columns.first;
  tile.lead = (static_cast<unsigned>(columns.first) * tile.channels) & (p.plan.source_pack - 1);
  tile.loaded_width = columns.count > 0 ? tile.lead + columns.count * tile.channels : 0;
  const Window rows =
      RegisterRows > 0 ? covered_by(p.height, tile.first_row, tile.rows) : Window{0, tile.rows};
  tile.first_source_row = rows.first;
  tile.loaded_rows = rows.count;
  return tile;
}

struct Slab {
  int64_t image, channel;
  int slice;

  __device__ char* address(const Operand& operand, int z, int y, int x) const {
    const int64_t offset = image * operand.batch_stride + channel * operand.channel_stride +
                           z * operand.strides[kDepth] + y * operand.strides[kHeight] +
                           x * operand.strides[kWidth];
    return static_cast<char*>(operand.data) + offset * operand.element_bytes;
  }
};

template <class Real>
__device__ __forceinline__ Slab locate_slab(const TileParams<Real>& p, const Tile& tile, int slab) {
  int64_t index = tile.first_slab + slab;
  const int slice = p.target_slices.value() > 1 ? p.target_slices.peel(index) : 0;
  const int64_t channel = p.image_planes.peel(index);
  return {index, channel + tile.first_channel, slice};
}

// The height taps that are summed while loading: none if rows grow.
template <int RegisterRows, class Real>
__device__ __forceinline__ Window loaded_rows_of(const TileParams<Real>& p, const Tile& tile, int row) {
  return RegisterRows == 0 ? window_of(p.height, tile.first_row + row)
                           : Window{tile.first_source_row + row, 1};
}

// All the index arithmetic that depends on a line happens here, once, instead of in every thread on the line.
template <int RegisterRows, class Real>
__device__ __forceinline__ void describe_source_lines(const TileParams<Real>& p, const Tile& tile) {
  const SmallDivisor rows_per_slab(tile.loaded_rows);
  for (int line = threadIdx.x; line < tile.loaded_lines(); line += blockDim.x) {
    int slab = line;
    const int row = rows_per_slab.peel(slab);
    const Slab place = locate_slab(p, tile, slab);
    const Window slices = p.has_depth ? window_of(p.depth, place.slice) : Window{place.slice, 1};
    const Window rows = loaded_rows_of<RegisterRows>(p, tile, row);
    const int shared_rows = RegisterRows == 0 && row > 0
                                ? max(0, loaded_rows_of<RegisterRows>(p, tile, row - 1).end() - rows.first)
                                : 0;
    const char* start = place.address(p.source, slices.first, rows.first, tile.first_source_column);
    constexpr int kTapBytes = sizeof(SourceTap<Real>);
    tile.shared.at<SourceLine>(0)[line] = {
        start - tile.lead * p.source.element_bytes,
        static_cast<uint16_t>(p.plan.shared.height_lists + row * p.plan.row_list_taps * kTapBytes),
        static_cast<uint16_t>(p.plan.shared.depth_lists + slab * p.plan.slice_list_taps * kTapBytes),
        static_cast<uint8_t>(rows.count),
        static_cast<uint8_t>(slices.count),
        static_cast<uint16_t>(shared_rows)};
  }
}

// Writes the taps of `lists` targets, `room` entries each. target_of(list) names them.
template <class Real, class TargetOf>
__device__ __forceinline__ void list_taps(SourceTap<Real>* entries, int lists, Divisor<int> room,
                                          const TapTable<Real>& table, int stride, TargetOf target_of) {
  // The first warp is busy with the source lines, so it comes last.
  int item = threadIdx.x >= kWarpSize ? threadIdx.x - kWarpSize : threadIdx.x + blockDim.x - kWarpSize;
  for (; item < lists * room.value(); item += blockDim.x) {
    int list = item;
    const int tap = room.peel(list), target = target_of(list);
    if (tap < window_of(table, target).count) entries[item] = {tap * stride, weight_of(table, target, tap)};
  }
}

// One list of height taps for each row, unless rows grow, and one of depth taps for each slab.
template <int RegisterRows, class Real>
__device__ __forceinline__ void list_source_taps(const TileParams<Real>& p, const Tile& tile) {
  if (RegisterRows == 0) {
    list_taps(tile.shared.at<SourceTap<Real>>(p.plan.shared.height_lists), tile.rows, p.row_list_taps,
              p.height, p.source.strides[kHeight], [&](int row) { return tile.first_row + row; });
  }
  if (p.has_depth) {
    list_taps(tile.shared.at<SourceTap<Real>>(p.plan.shared.depth_lists), tile.slabs, p.slice_list_taps,
              p.depth, p.source.strides[kDepth], [&](int slab) { return locate_slab(p, tile, slab).slice; });
  }
}

template <int RegisterRows, class Real>
__device__ __forceinline__ void describe_target_lines(const TileParams<Real>& p, const Tile& tile) {
  const SmallDivisor rows_per_slab(tile.rows);
  // From the last thread down, so that other warps describe the source lines meanwhile.
  for (int line = blockDim.x - 1 - threadIdx.x; line < tile.target_lines(); line += blockDim.x) {
    int slab = line;
    const int row = rows_per_slab.peel(slab);
    const Slab place = locate_slab(p, tile, slab);
    tile.shared.at<char*>(p.plan.shared.target_lines)[line] =
        place.address(p.target, place.slice, tile.first_row + row, tile.first_column);
    if constexpr (RegisterRows > 0) {
      const Window rows = window_of(p.height, tile.first_row + row);
      RowTaps<Real, RegisterRows> taps{
          {slab * tile.loaded_rows + rows.first - tile.first_source_row, rows.count}, {}};
#pragma unroll
      for (int tap = 0; tap < RegisterRows; tap += 2) {
        if (tap >= rows.count) break;
        const auto pair = weights_of(p.height, tile.first_row + row, tap / 2);
        taps.weights[tap] = pair.weights[0];
        taps.weights[tap + 1] = pair.weights[1];
      }
      tile.shared.at<RowTaps<Real, RegisterRows>>(p.plan.shared.row_taps)[line] = taps;
    }
  }
}

// The offset of element `index` of a tile's row from the row's start.
class RowOffsets {
 public:
  __device__ RowOffsets(const Operand& operand, const Tile& tile, bool flat)
      : operand_(operand), channels_(tile.channels), flat_(flat) {}

  __device__ int operator()(int index) const {
    if (flat_) return index;
    const int channel = SmallDivisor(channels_).peel(index);
    return index * static_cast<int>(operand_.strides[kWidth]) +
           channel * static_cast<int>(operand_.channel_stride);
  }

 private:
  const Operand& operand_;
  int channels_;
  bool flat_;
};

}  // namespace indexops::resize
