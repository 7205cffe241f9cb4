// A block makes one tile of one image, with both passes in shared memory. Its source comes in chunks of lines, so only
// what lies between the passes has to fit at once.
#pragma once

#include "kernels/common/cuda/launch.cuh"
#include "kernels/common/cuda/small_divisor.cuh"
#include "kernels/images/cuda/band_passes.cuh"

namespace indexops::images {

constexpr int kResidentBandBlocks = 4;  // as many as shared memory allows

// The pack that starts `skew` bytes into `low`.
__device__ __forceinline__ uint4 realigned(uint4 low, uint4 high, int skew) {
  unsigned words[] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
#pragma unroll
  for (int i = 0; i < 6; ++i) words[i] = skew & 8 ? words[i + 2] : words[i];
#pragma unroll
  for (int i = 0; i < 5; ++i) words[i] = skew & 4 ? words[i + 1] : words[i];
#pragma unroll
  for (int i = 0; i < 4; ++i) words[i] = __funnelshift_r(words[i], words[i + 1], 8 * skew);
  return {words[0], words[1], words[2], words[3]};
}

// Every row starts at a whole pack in shared memory. It reads aligned packs, but nothing from `end` on.
__device__ __forceinline__ void load_rows(const uint8_t* corner, int64_t stride, int rows, int bytes,
                                          const uint8_t* end, SharedRows to) {
  constexpr int kAhead = 3;
#pragma unroll 1
  for (; rows > 0 && end - (corner + (rows - 1) * stride) < bytes + kPackBytes - 1; --rows) {
#pragma unroll 1
    for (int i = threadIdx.x; i < bytes; i += kBlockThreads)
      store_shared(to.at(rows - 1, i), load_readonly<uint8_t>(corner + (rows - 1) * stride + i));
  }
  const SmallDivisor row_packs(ceil_div(bytes, kPackBytes));
  const int packs = rows * row_packs.value();
  if ((reinterpret_cast<uintptr_t>(corner) | stride) % kPackBytes == 0) {
    for (int index = threadIdx.x; index < packs; index += kBlockThreads) {
      const auto [pack, row] = unravel(index, row_packs);
      start_copy(to.at(row, pack * kPackBytes), corner + row * stride + pack * kPackBytes);
    }
  } else {
#pragma unroll 1
    for (int first = threadIdx.x; first < packs; first += kAhead * kBlockThreads) {
      uint4 lows[kAhead], highs[kAhead];
      unsigned places[kAhead];  // with the skew in their low bits
#pragma unroll
      for (int i = 0; i < kAhead; ++i) {
        const auto [pack, row] = unravel(min(first + i * kBlockThreads, packs - 1), row_packs);
        const uint8_t* const start = corner + row * stride + pack * kPackBytes;
        const int skew = reinterpret_cast<uintptr_t>(start) % kPackBytes;
        const bool straddles = skew > 0 && (pack + 1) * kPackBytes - skew < bytes;
        lows[i] = load_readonly<uint4>(start - skew);
        highs[i] = load_readonly<uint4>(start - skew + straddles * kPackBytes);
        places[i] = to.at(row, pack * kPackBytes) + skew;
      }
#pragma unroll
      for (int i = 0; i < kAhead; ++i) {
        const int skew = places[i] % kPackBytes;
        if (first + i * kBlockThreads < packs) store_shared(places[i] - skew, realigned(lows[i], highs[i], skew));
      }
    }
  }
  finish_copies();
}

// A finished tile, and where it goes. Each row leaves as one run, or as one for each channel if the target parts them.
template <class Word>
struct TileStore {
  const uint8_t* tile;
  const Word* levels;
  Word* corner;
  int64_t row_stride, run_stride, step;
  int pitch, rows, runs, run_length, run_channels;

  template <int Count>
  __device__ void in_packs_of() const {
    const SmallDivisor packs(run_length / Count), row_runs(runs), channels(run_channels);
    for (int index = threadIdx.x; index < rows * runs * packs.value(); index += kBlockThreads) {
      const auto [pack, run, row] = unravel(index, packs, row_runs);
      const int first = pack * Count;
      const uint8_t* const from = tile + row * pitch + first * runs + run;
      Pack<uint8_t, Count> bytes;
      if (runs == 1) {
        bytes = bit_cast<Pack<uint8_t, Count>>(*reinterpret_cast<const Bits<Count>*>(from));
      } else {
#pragma unroll
        for (int i = 0; i < Count; ++i) bytes.values[i] = from[i * runs];
      }
      Pack<Word, Count> values;
      int channel = channels.remainder(first);
#pragma unroll
      for (int i = 0; i < Count; ++i) {
        values.values[i] = sizeof(Word) == 1 ? bytes.values[i] : levels[(run + channel) * kLevels + bytes.values[i]];
        channel = channel + 1 == run_channels ? 0 : channel + 1;
      }
      store(corner + row * row_stride + run * run_stride + first * step, values);
    }
  }

  __device__ void operator()() const {
    constexpr int kCount = sizeof(Word) == 1 ? 8 : kPackBytes / sizeof(Word);
    const uintptr_t starts = reinterpret_cast<uintptr_t>(corner) / sizeof(Word) | row_stride | run_stride | run_length;
    step == 1 && starts % kCount == 0 ? in_packs_of<kCount>() : in_packs_of<1>();
  }
};

template <class Word>
__global__ void __launch_bounds__(kBlockThreads, resident_blocks(kResidentBandBlocks, kBlockThreads))
    image_band_kernel(const __grid_constant__ Params p) {
  wait_for_earlier_kernels();
  const SharedMemory shared;
  const auto [task, block] = p.share_of(kBands, blockIdx.x);
  const Image& image = task->image;
  const Tiles& tiles = task->tiles;
  // The planes of a tile come together, because a channels-last target interleaves them.
  const int channels = task->layout.channels, planes = image.channels / channels, tile = block / planes;
  const int first_channel = block % planes * channels;
  const int top = tile / tiles.across * tiles.rows, left = tile % tiles.across * tiles.columns;
  const int rows = min(tiles.rows, image.rows.size - top), columns = min(tiles.columns, image.columns.size - left);
  const Bands down(p, task->row_table, top, rows), across(p, task->column_table, left * channels, columns * channels);

  Word* const levels = shared.at<Word>(tiles.levels_offset);
  for (int i = threadIdx.x; sizeof(Word) > 1 && i < channels * kLevels; i += kBlockThreads) {
    const int64_t channel = first_channel + i / kLevels;
    levels[i] = static_cast<const Word*>(p.levels.table)[channel * p.levels.channel_stride + i % kLevels];
  }

  const auto shared_rows = [&](Region region) { return SharedRows{shared.address(region.offset), region.pitch}; };
  const SharedRows source = shared_rows(tiles.source), between = shared_rows(tiles.between);
  const int64_t stride = image.source_strides.row;
  const uint8_t* const corner = image.source + first_channel * image.source_strides.channel +
                                down.sources().first * stride + across.sources().first;
  const int source_rows = down.sources().count(), source_bytes = across.sources().count(), chunk = tiles.chunk_lines;
  if (image.is_height_first) {
    for (int byte = 0; byte < source_bytes; byte += chunk) {
      const int bytes = min(chunk, source_bytes - byte);
      load_rows(corner + byte, stride, source_rows, bytes, task->source_end, source);
      resample_height(down, source, bytes, between.from(0, byte));
      __syncthreads();
    }
    resample_width(across, between, rows, shared_rows(tiles.result));
  } else {
    for (int row = 0; row < source_rows; row += chunk) {
      const int count = min(chunk, source_rows - row);
      load_rows(corner + row * stride, stride, count, source_bytes, task->source_end, source);
      resample_width(across, source, count, between.from(row, 0));
      __syncthreads();
    }
    resample_height(down, between, columns * channels, shared_rows(tiles.result));
  }
  __syncthreads();

  const Strides to = image.target_strides;
  const int run_channels = to.pixel == 1 ? 1 : channels, runs = channels / run_channels;
  TileStore<Word>{shared.at<uint8_t>(tiles.result.offset),
                  levels,
                  static_cast<Word*>(image.target) + first_channel * to.channel + top * to.row + left * to.pixel,
                  to.row,
                  runs > 1 ? to.channel : 0,
                  run_channels > 1 ? 1 : to.pixel,
                  tiles.result.pitch,
                  rows,
                  runs,
                  columns * run_channels,
                  run_channels}();
}

}  // namespace indexops::images
