// A block makes one tile of one image, with both passes in shared memory. Its source comes in chunks of lines, so only
// what lies between the passes has to fit at once.
#pragma once

#include "kernels/common/cuda/launch.cuh"
#include "kernels/images/cuda/tile_load.cuh"
#include "kernels/images/cuda/tile_store.cuh"

namespace indexops::images {

// One thread works these out, and leaves them in shared memory. Each is read when its turn comes, and so holds no
// registers during the others.
template <int WeightBytes>
struct TileSteps {
  struct alignas(kPackBytes) Order {
    bool is_height_first;
    int first_lines, chunk_lines, second_lines;
  };

  Order order;
  SourceRows source;
  Bands<WeightBytes> across, down;
  TileTarget store;
  TileLevels levels;
};

template <int WeightBytes>
__device__ __forceinline__ TileSteps<WeightBytes> plan_tile(const Params& p, const SharedMemory& shared, int tile) {
  const auto [task, task_index, block] = p.share_of(kBands, tile);
  const Run& run = task.run;
  const Tiles& tiles = task.tiles;
  // The planes of a tile come together, because a channels-last target interleaves them.
  const auto [plane, tile_x, tile_y, image] = unravel(block, task.planes, task.across, task.down);
  const int channels = task.tables[kColumns].layout.channels, first_channel = plane * channels;
  const int top = tile_y * tiles.rows, left = tile_x * tiles.columns;
  const int rows = min(tiles.rows, task.rows - top), columns = min(tiles.columns, task.columns - left);

  const SharedRows source{shared.address(tiles.source_offset), tiles.source_pitch};
  const SharedRows between{shared.address(kBetweenOffset), tiles.between_pitch};
  const SharedRows result{source.address, tiles.result_pitch};
  const bool is_height_first = run.is_height_first;
  TileSteps<WeightBytes> steps;
  steps.across = {task.tables[kColumns], unsigned(left * channels), unsigned(columns * channels),
                  is_height_first ? between : source, is_height_first ? result : between};
  steps.down = {task.tables[kRows], unsigned(top), unsigned(rows), is_height_first ? source : between,
                is_height_first ? between : result};

  const Span bytes = steps.across.sources(), paired = steps.down.sources();
  const Span source_rows{paired.first >> 1, (paired.end + 1) >> 1};  // see kPairedColumns
  steps.order = {is_height_first, is_height_first ? bytes.count() : source_rows.count(), tiles.chunk_lines,
                 is_height_first ? rows : columns * channels};
  steps.source = {run.source + image * run.source_step + first_channel * run.source_strides.channel + bytes.first,
                  task.source_end + image * run.source_step,
                  task.tables[kRows].gathers ? task.tables[kRows].gathered_rows() : nullptr,
                  static_cast<int>(run.source_strides.row),
                  source_rows,
                  source,
                  bytes.count()};

  const Strides to = run.target_strides;
  const int element_bytes = p.levels.element_bytes;
  const bool parts_channels = to.channel != 1 || to.pixel != channels;
  const int runs = parts_channels ? channels : 1, run_channels = parts_channels ? 1 : channels;
  steps.store = {
      result,
      run.target_of<char>(image) + (first_channel * to.channel + top * to.row + left * to.pixel) * element_bytes,
      runs > 1 ? to.channel : 0,
      static_cast<int>(parts_channels ? to.pixel : 1),
      static_cast<int>(to.row),
      shared.address(tiles.levels_offset),
      rows,
      runs,
      columns * run_channels,
      run_channels};
  steps.levels = {
      static_cast<const char*>(p.levels.table) + int64_t{first_channel} * p.levels.channel_stride * element_bytes,
      steps.store.levels, static_cast<short>(channels * kLevels * element_bytes), p.levels.channel_stride == 0};
  return steps;
}

template <int WeightBytes>
__device__ __forceinline__ void make_tile(unsigned steps, int element_bytes) {
  using Steps = TileSteps<WeightBytes>;
#define INDEXOPS_STEP(name) load_shared<decltype(Steps::name)>(steps + offsetof(Steps, name))
  if (element_bytes > 1) INDEXOPS_STEP(levels).start_loading(element_bytes);
  for (int line = 0;; line += INDEXOPS_STEP(order).chunk_lines) {
    const auto order = INDEXOPS_STEP(order);
    const bool is_second = line >= order.first_lines;
    const int lines = is_second ? order.second_lines : min(order.chunk_lines, order.first_lines - line);
    if (!is_second) {
      if (line > 0) __syncthreads();
      const SourceRows source = INDEXOPS_STEP(source);
      const int row = source.all_rows.first + line;
      source.start_loading(order.is_height_first ? source.all_rows : Span{row, row + lines},
                           order.is_height_first ? line : 0, order.is_height_first ? lines : source.all_bytes);
    }
    if (order.is_height_first == is_second) {
      INDEXOPS_STEP(across).resample_width(is_second ? 0 : line, lines);
    } else {
      INDEXOPS_STEP(down).resample_height(is_second ? 0 : line, lines);
    }
    if (is_second) break;
  }
  __syncthreads();
  if (element_bytes == 1) return TileStore<uint8_t>{INDEXOPS_STEP(store)}();
  if (element_bytes == 2) return TileStore<uint16_t>{INDEXOPS_STEP(store)}();
  element_bytes == 4 ? TileStore<uint32_t>{INDEXOPS_STEP(store)}() : TileStore<uint64_t>{INDEXOPS_STEP(store)}();
#undef INDEXOPS_STEP
}

// Planning takes as long for several tiles as for one, so the first blocks take several each. The others take one, and
// even out the end.
struct BandParams : Params {
  int long_blocks, long_tiles;
};

template <int WeightBytes>
__global__ void __launch_bounds__(kBlockThreads, resident_blocks(kResidentBandBlocks, kBlockThreads))
    image_band_kernel(const __grid_constant__ BandParams p) {
  constexpr int kStepsBytes = sizeof(TileSteps<WeightBytes>);
  static_assert(kMaxBlockTiles * kStepsBytes <= kBetweenOffset);
  wait_for_earlier_kernels();
  const SharedMemory shared;
  const bool is_long = blockIdx.x < p.long_blocks;
  const int tiles = is_long ? p.long_tiles : 1;
  if (threadIdx.x < tiles) {
    const int tile = blockIdx.x + (is_long ? threadIdx.x : p.long_tiles - 1) * p.long_blocks;
    store_shared(shared.address(threadIdx.x * kStepsBytes), plan_tile<WeightBytes>(p, shared, tile));
  }
  for (int turn = 0; turn < tiles; ++turn) {
    __syncthreads();
    // Only Pillow's weights come with levels.
    make_tile<WeightBytes>(shared.address(turn * kStepsBytes),
                           WeightBytes == kPillowWeightBytes ? p.levels.element_bytes : 1);
  }
}

template <int WeightBytes>
void launch_bands(const Params& p, int64_t tiles, int shared_bytes, const CudaContext& context) {
  if (tiles > INT32_MAX) check(cudaErrorInvalidConfiguration);
  const int resident = kResidentBandBlocks * context.device_info.multiprocessors;
  // In whole waves, and with enough single tiles left for the end.
  const int turns = std::max<int>(1, std::max(tiles / resident * 9 / 10, tiles / resident - kMaxBlockTiles));
  const int waves = ceil_div(turns, kMaxBlockTiles), long_tiles = turns / waves;
  const BandParams params{p, waves * resident, long_tiles};
  check(cudaFuncSetAttribute(image_band_kernel<WeightBytes>, cudaFuncAttributeMaxDynamicSharedMemorySize,
                             band_shared_bytes(context.device_info)));
  KernelLog::record("image_band_kernel", kPackBytes);
  launch(image_band_kernel<WeightBytes>, {tiles - params.long_blocks * (long_tiles - 1), kBlockThreads, shared_bytes},
         context.stream, params);
}

}  // namespace indexops::images
