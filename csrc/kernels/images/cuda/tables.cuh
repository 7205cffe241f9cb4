// Builds the tables of all images in one launch. A block weighs some targets of one axis, and then lays their weights
// out as the tensor cores take them.
#pragma once

#include "kernels/common/cuda/launch.cuh"
#include "kernels/common/cuda/small_divisor.cuh"
#include "kernels/images/cuda/params.cuh"

namespace indexops::images {

// The source, within its step, that byte `i` of a lane's fragment multiplies. Along the height the bytes come from a
// transposing load, which pairs them otherwise.
__device__ __forceinline__ int source_in_step(bool is_height, int lane, int i) {
  return is_height ? lane % 4 * 2 + i % 2 + i / 2 * 8 : lane % 4 * 4 + i % 4 + i / 4 * 16;
}

// Along the width, each channel of a pixel is an output of its own, whose taps lie a pixel apart.
__device__ __forceinline__ void write_band(const Params& p, const Table& table, RowLayout layout, bool is_height,
                                           int band) {
  const int lane = threadIdx.x % kWarpSize, first_output = band * kBandOutputs, output = first_output + lane / 4;
  const int target = output / layout.channels;
  const Span* const windows = p.at<Span>(table.windows);
  Span sources = layout.bytes_of(
      hull_of(windows[first_output / layout.channels], windows[(first_output + kBandOutputs - 1) / layout.channels]));
  if (!is_height) sources.first -= sources.first % kPackBytes;
  if (lane == 0) p.at<Span>(table.bands)[band] = sources;

  const Span window = windows[target];
  const int* const weights = p.at<int>(table.weights) + target;
  const int first_tap = window.first * layout.pixel_bytes + output % layout.channels;
  const SmallDivisor pixel_bytes(layout.pixel_bytes);
  uint2* fragment = p.at<uint2>(table.fragments) + int64_t{band} * table.max_steps * kWeightBytes * kWarpSize + lane;
  for (int first = sources.first; first < sources.end; first += kStepTaps) {
    Pack<uint8_t, 8> bytes[kWeightBytes];
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const int distance = first + source_in_step(is_height, lane, i) - first_tap;
      const auto [rest, tap] = unravel(max(distance, 0), pixel_bytes);
      const int weight = distance >= 0 && rest == 0 && tap < window.count() ? weights[int64_t{tap} * table.targets] : 0;
#pragma unroll
      for (int byte = 0; byte < kWeightBytes; ++byte) bytes[byte].values[i] = weight >> 8 * byte;
    }
#pragma unroll
    for (int byte = 0; byte < kWeightBytes; ++byte, fragment += kWarpSize) store(fragment, bytes[byte]);
  }
}

__global__ void __launch_bounds__(kBlockThreads) image_tables_kernel(const __grid_constant__ Params p) {
  wait_for_earlier_kernels();
  const int row_blocks = p.first_blocks[kRowTables][p.task_count], block = blockIdx.x;
  const bool is_height = block < row_blocks;
  const auto [task, part] = is_height ? p.share_of(kRowTables, block) : p.share_of(kColumnTables, block - row_blocks);
  const Table table = is_height ? task->row_table : task->column_table;
  const int first = part * kTableTargets, end = min(first + kTableTargets, table.targets);
  if (const int target = first + threadIdx.x; target < end) {
    p.at<Span>(table.windows)[target] =
        Weigher(is_height ? task->image.rows : task->image.columns)
            .weigh(target, p.at<int>(table.weights) + target, p.at<double>(table.responses) + target, table.targets);
  }
  if (table.max_steps == 0) return;
  __syncthreads();
  const RowLayout layout = is_height ? RowLayout{1, 1} : task->layout;
  const int end_band = end / kBandOutputs * layout.channels;
  for (int band = first / kBandOutputs * layout.channels + threadIdx.x / kWarpSize; band < end_band;
       band += kBlockThreads / kWarpSize) {
    write_band(p, table, layout, is_height, band);
  }
}

}  // namespace indexops::images
