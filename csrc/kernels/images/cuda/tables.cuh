// Filling a table, whatever its weights come from. A warp takes kBandOutputs targets, and four lanes share each one.
#pragma once

#include "kernels/common/cuda/small_divisor.cuh"
#include "kernels/common/cuda/warp.cuh"
#include "kernels/images/cuda/params.cuh"

namespace indexops::images {

constexpr int kTargetLanes = kWarpSize / kBandOutputs;

__device__ __forceinline__ Span span_of_lane(Span span, int lane) {
  return {__shfl_sync(kWholeWarp, span.first, lane), __shfl_sync(kWholeWarp, span.end, lane)};
}

// Lays the weights of the warp's targets out as the tensor cores take them. Each channel of a pixel is an output of its
// own, whose taps lie a pixel apart.
template <int WeightBytes>
__device__ __forceinline__ void write_bands(const Table& table, int first_target, Span own_window) {
  __shared__ uint2 block_steps[kTableThreads / kWarpSize][WeightBytes][kWarpSize];
  auto& step = block_steps[threadIdx.x / kWarpSize];
  const int lane = threadIdx.x % kWarpSize;
  const RowLayout layout = table.layout;
  const SmallDivisor channels(layout.channels);
  for (int part = 0; part < layout.channels; ++part) {
    const auto [channel, target] = unravel(part * kBandOutputs + lane / kTargetLanes, channels);
    const Span window = span_of_lane(own_window, target * kTargetLanes);
    Span sources = layout.bytes_of(hull_of(span_of_lane(window, 0), span_of_lane(window, kWarpSize - 1)));
    sources.first &= -table.alignment;
    const int band = first_target / kBandOutputs * layout.channels + part;
    if (lane == 0) table.bands()[band] = sources;

    const int* const weights = table.weights() + int64_t{first_target + target} * table.max_taps;
    auto* fragment = reinterpret_cast<uint2*>(table.fragments()) + int64_t{band} * table.band_fragments * kWarpSize;
    int tap = lane % kTargetLanes;
    for (int first = sources.first; first < sources.end; first += kStepBytes) {
      for (auto& bytes : step) bytes[lane] = {};
      __syncwarp();
      for (int at;
           tap < window.count() && (at = (window.first + tap) * layout.pixel_bytes + channel - first) < kStepBytes;
           tap += kTargetLanes) {
        const int weight = weights[tap], owner = (lane & -kTargetLanes) + (at >> 2 & 3),
                  place = (at >> 4) * 4 + (at & 3);
#pragma unroll
        for (int byte = 0; byte < WeightBytes; ++byte)
          reinterpret_cast<uint8_t*>(&step[byte][owner])[place] = weight >> 8 * byte;
      }
      __syncwarp();
#pragma unroll
      for (int byte = 0; byte < WeightBytes; ++byte, fragment += kWarpSize) store(fragment + lane, step[byte][lane]);
    }
  }
}

// A whole warp calls this. weight_of(tap) is asked for this lane's share of the taps.
template <int WeightBytes, class Weights>
__device__ __forceinline__ void write_target(const Table& table, int target, Span window, Weights weight_of) {
  const int64_t first_tap = int64_t{target} * table.max_taps;
  for (int tap = threadIdx.x % kTargetLanes; tap < window.count(); tap += kTargetLanes)
    table.weights()[first_tap + tap] = weight_of(tap);
  if (table.gathers) {
    for (int tap = threadIdx.x % kTargetLanes; tap < table.max_taps; tap += kTargetLanes)
      table.gathered_rows()[first_tap + tap] = min(window.first + tap, window.end - 1);
    window = {static_cast<int>(first_tap), static_cast<int>(first_tap) + window.count()};
  }
  if (table.band_count > 0) {
    __syncwarp();
    write_bands<WeightBytes>(table, target & -kBandOutputs, window);
  } else {
    table.windows()[target] = window;
  }
}

}  // namespace indexops::images
