// The parameters of the tile kernel, and what one block works out about its own tile before it moves any data.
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
  bool averages;
  bool balances_products;  // of depth and height weights
  int target_rows, target_columns;
};

// Whether a loaded line is a sum of source rows, rather than one row as it is.
template <int RegisterRows>
__device__ __forceinline__ bool sums_while_loading(const TilePlan& plan) {
  return RegisterRows == 0 || plan.has_depth;
}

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
  const auto [channel_tile, column_tile, row_tile, slab_tile] =
      unravel(blockIdx.x, p.plan.channel_tiles, p.plan.column_tiles, p.plan.row_tiles);
  tile.first_channel = int64_t{channel_tile} * shape.channels;
  tile.first_column = column_tile * shape.columns;
  tile.first_row = row_tile * shape.rows;
  tile.first_slab = int64_t{slab_tile} * shape.slabs;
  tile.channels = min(int64_t{shape.channels}, p.plan.pixel_channels - tile.first_channel);
  tile.columns = min(shape.columns, p.target_columns - tile.first_column);
  tile.rows = min(shape.rows, p.target_rows - tile.first_row);
  tile.slabs = min(int64_t{shape.slabs}, p.plan.slabs - tile.first_slab);

  const Window columns = covered_by(p.width, tile.first_column, tile.columns);
  tile.first_source_column = columns.first;
  tile.lead = (static_cast<unsigned>(columns.first) * tile.channels) & (p.plan.source_pack - 1);
  tile.loaded_width = columns.count > 0 ? tile.lead + columns.count * tile.channels : 0;
  const Window rows = RegisterRows > 0 ? covered_by(p.height, tile.first_row, tile.rows) : Window{0, tile.rows};
  tile.first_source_row = rows.first;
  tile.loaded_rows = rows.count;
  return tile;
}

struct Slab {
  int64_t image, channel;
  int slice;

  __device__ char* address(const Operand& operand, int z, int y, int x) const {
    return static_cast<char*>(operand.data) + operand.offset(image, channel, z, y, x) * operand.element_bytes;
  }
};

template <class Real>
__device__ __forceinline__ Slab locate_slab(const TileParams<Real>& p, const Tile& tile, int slab) {
  const int64_t index = tile.first_slab + slab;
  const auto [slice, plane] =
      p.plan.target_slices.value() > 1 ? unravel(index, p.plan.target_slices) : std::make_tuple(int64_t{0}, index);
  const auto [channel, image] = unravel(plane, p.plan.image_planes);
  return {image, channel + tile.first_channel, static_cast<int>(slice)};
}

// The height taps that are summed while loading: none if rows grow.
template <int RegisterRows, class Real>
__device__ __forceinline__ Window loaded_rows_of(const TileParams<Real>& p, const Tile& tile, int row) {
  return RegisterRows == 0 ? window_of(p.height, tile.first_row + row) : Window{tile.first_source_row + row, 1};
}

// All the index arithmetic that depends on a line happens here, once, instead of in every thread on the line.
template <int RegisterRows, class Real>
__device__ __forceinline__ void describe_source_lines(const TileParams<Real>& p, const Tile& tile) {
  const SmallDivisor rows_per_slab(tile.loaded_rows);
  for (int line = threadIdx.x; line < tile.loaded_lines(); line += blockDim.x) {
    const auto [row, slab] = unravel(line, rows_per_slab);
    const Slab place = locate_slab(p, tile, slab);
    const Window slices = p.plan.has_depth ? window_of(p.depth, place.slice) : Window{place.slice, 1};
    const Window rows = loaded_rows_of<RegisterRows>(p, tile, row);
    int shared_taps = 0;
    if (RegisterRows == 0 && row > 0 && !p.plan.has_depth)
      shared_taps = max(0, loaded_rows_of<RegisterRows>(p, tile, row - 1).end() - rows.first);
    const int list = RegisterRows > 0 ? slab : p.plan.has_depth ? line : row;
    const char* start = place.address(p.source, slices.first, rows.first, tile.first_source_column);
    tile.shared.at<SourceLine>(0)[line] = {
        start - tile.lead * p.source.element_bytes,
        static_cast<uint16_t>(p.plan.shared.source_taps + list * p.plan.list_taps.value() * sizeof(SourceTap<Real>)),
        static_cast<uint16_t>(slices.count * rows.count), static_cast<uint16_t>(shared_taps),
        static_cast<uint16_t>(p.depth.divisor(slices.count) * p.height.divisor(rows.count))};
  }
}

// The product of a depth and a height weight, as the step between two rounded running totals. Such products add up to
// exactly 1 if the weights do, which plain products do not.
template <class Real>
__device__ __forceinline__ Real balanced_product(const TileParams<Real>& p, int slice, int slice_tap, int row,
                                                 int row_tap) {
  Real slices_before = 0, rows_before = 0;
#pragma unroll 1
  for (int tap = 0; tap < slice_tap; ++tap) slices_before += weight_of(p.depth, slice, tap);
#pragma unroll 1
  for (int tap = 0; tap < row_tap; ++tap) rows_before += weight_of(p.height, row, tap);
  const auto running_total = [&](Real rows) {
    constexpr Real kUnit = std::numeric_limits<Real>::epsilon();
    return rint(fma(weight_of(p.depth, slice, slice_tap), rows, slices_before) / kUnit) * kUnit;
  };
  return running_total(rows_before + weight_of(p.height, row, row_tap)) - running_total(rows_before);
}

// Lines share a list of taps if they differ only in their plane, or, when rows grow, only in their row.
template <int RegisterRows, class Real>
__device__ __forceinline__ void list_source_taps(const TileParams<Real>& p, const Tile& tile) {
  const bool has_depth = p.plan.has_depth;
  const int lists = RegisterRows > 0 ? tile.slabs : has_depth ? tile.loaded_lines() : tile.rows;
  const int row_stride = p.source.strides[kHeight], slice_stride = p.source.strides[kDepth];
  SourceTap<Real>* const entries = tile.shared.at<SourceTap<Real>>(p.plan.shared.source_taps);
  // The first warp is busy with the source lines, so it comes last.
  int item = threadIdx.x >= kWarpSize ? threadIdx.x - kWarpSize : threadIdx.x + blockDim.x - kWarpSize;
  for (; item < lists * p.plan.list_taps.value(); item += blockDim.x) {
    const auto [tap, list] = unravel(item, p.plan.list_taps);
    if constexpr (RegisterRows > 0) {
      const int slice = locate_slab(p, tile, list).slice;
      if (tap < window_of(p.depth, slice).count) entries[item] = {tap * slice_stride, weight_of(p.depth, slice, tap)};
    } else if (!has_depth) {
      const int row = tile.first_row + list;
      if (tap < window_of(p.height, row).count) entries[item] = {tap * row_stride, weight_of(p.height, row, tap)};
    } else {
      const auto [own_row, slab] = unravel(list, SmallDivisor(tile.rows));
      const int row = tile.first_row + own_row, slice = locate_slab(p, tile, slab).slice;
      const int rows = window_of(p.height, row).count;
      if (tap >= rows * window_of(p.depth, slice).count) continue;
      const auto [row_tap, slice_tap] = unravel(tap, SmallDivisor(rows));
      entries[item] = {slice_tap * slice_stride + row_tap * row_stride,
                       p.balances_products ? balanced_product(p, slice, slice_tap, row, row_tap)
                                           : weight_of(p.depth, slice, slice_tap) * weight_of(p.height, row, row_tap)};
    }
  }
}

template <int RegisterRows, class Real>
__device__ __forceinline__ void describe_target_lines(const TileParams<Real>& p, const Tile& tile) {
  const SmallDivisor rows_per_slab(tile.rows);
  // From the last thread down, so that other warps describe the source lines meanwhile.
  for (int line = blockDim.x - 1 - threadIdx.x; line < tile.target_lines(); line += blockDim.x) {
    const auto [row, slab] = unravel(line, rows_per_slab);
    const Slab place = locate_slab(p, tile, slab);
    tile.shared.at<char*>(p.plan.shared.target_lines)[line] =
        place.address(p.target, place.slice, tile.first_row + row, tile.first_column);
    if constexpr (RegisterRows > 0) {
      const Window rows = window_of(p.height, tile.first_row + row);
      RowTaps<Real, RegisterRows> taps{{slab * tile.loaded_rows + rows.first - tile.first_source_row, rows.count}, {}};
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
    const auto [channel, column] = unravel(index, SmallDivisor(channels_));
    return column * static_cast<int>(operand_.strides[kWidth]) + channel * static_cast<int>(operand_.channel_stride);
  }

 private:
  const Operand& operand_;
  int channels_;
  bool flat_;
};

}  // namespace indexops::resize
