// The kernel for half-precision pixels of many channels that shrink a little. Every tap is then a wide load, so there
// is no gather for shared memory to serve, and the tile kernel's steps would cost more instructions than 2-byte
// elements can pay for. A thread sums two packs of one target pixel; a block covers a patch of pixels, whose windows
// overlap in the L1 cache.
#include "kernels/common/cuda/convert.cuh"
#include "kernels/common/cuda/launch.cuh"
#include "kernels/common/cuda/memory.cuh"
#include "kernels/resize/cuda/store.cuh"
#include "kernels/resize/cuda/wide_channels/wide_channels_plan.h"
#include "kernels/resize/taps/device_cache.cuh"

namespace indexops::resize {
namespace {

constexpr int kPixelPack = WideChannelsPlan::kPackChannels, kMaxThreads = WideChannelsPlan::kMaxThreads;
constexpr int kResidentBlocks = 5;  // the most that leave enough registers
static_assert(WideChannelsPlan::kThreadPacks == 2);

struct WideChannelsParams {
  Operand source, target;
  TapTable<float> height, width;
  int rows, columns;
  WideChannelsPlan plan;
};

template <class T>
__global__ void __launch_bounds__(kMaxThreads, resident_blocks(kResidentBlocks, kMaxThreads))
    resize_wide_channels_kernel(const __grid_constant__ WideChannelsParams p) {
  wait_for_earlier_kernels();
  using Channels = Pack<T, kPixelPack>;
  const WideChannelsPlan& plan = p.plan;
  const auto [channel_patch, column_patch, row_patch, image] =
      unravel(blockIdx.x, plan.channel_patches, plan.column_patches, plan.row_patches);
  const auto [own_pack, own_column, own_row] = unravel(threadIdx.x, plan.pixel_threads, plan.patch_columns);
  const int pixel_threads = plan.pixel_threads.value(), pack = channel_patch * 2 * pixel_threads + own_pack;
  const int x = column_patch * plan.patch_columns.value() + own_column, y = row_patch * plan.patch_rows + own_row;
  if (pack >= plan.packs || x >= p.columns || y >= p.rows) return;
  // Past the pixel's end, the second pack repeats the first.
  const int second = pack + pixel_threads < plan.packs ? pixel_threads * kPixelPack : 0;
  const Window rows = window_of(p.height, y), columns = window_of(p.width, x);
  const int row_stride = p.source.strides[kHeight], pixel_stride = p.source.strides[kWidth];
  const T* start = static_cast<const T*>(p.source.data) + image * p.source.batch_stride +
                   int64_t{rows.first} * row_stride + int64_t{columns.first} * pixel_stride + pack * kPixelPack;
  float sums[2 * kPixelPack] = {};
#pragma unroll 1
  for (int row = 0; row < rows.count; ++row) {
    const float row_weight = weight_of(p.height, y, row);
#pragma unroll 1
    for (int column = 0; column < columns.count; column += 2) {
      const auto weights = weights_of(p.width, x, column >> 1);
      const bool has_pair = column + 1 < columns.count;
      Channels loaded[2][2];
#pragma unroll
      for (int tap = 0; tap < 2; ++tap) {
        const T* pixel = advance(start, row * row_stride + (column + (tap && has_pair)) * pixel_stride);
        loaded[tap][0] = load_readonly<Channels>(pixel);
        loaded[tap][1] = load_readonly<Channels>(advance(pixel, second));
      }
#pragma unroll
      for (int tap = 0; tap < 2; ++tap) {
        if (tap && !has_pair) break;
#pragma unroll
        for (int i = 0; i < 2 * kPixelPack; ++i) {
          sums[i] += row_weight * weights.weights[tap] * widen<float>(loaded[tap][i / kPixelPack], i % kPixelPack);
        }
      }
    }
  }
  if (p.height.averages || p.width.averages) {
    const int divisor = p.height.divisor(rows.count) * p.width.divisor(columns.count);
    average<2 * kPixelPack>(sums, [&](int) { return divisor; });
  }
  T* target = static_cast<T*>(p.target.data) + p.target.offset(image, 0, 0, y, x) + pack * kPixelPack;
  store_sums<kPixelPack>(target, sums);
  if (second) store_sums<kPixelPack>(target + second, sums + kPixelPack);
}

}  // namespace

void run(const Problem& problem, const WideChannelsPlan& plan, CudaContext& context) {
  const auto tables = device_tables<float>(problem.axes, context);
  const int rows = problem.axes[kHeight].target_size(), columns = problem.axes[kWidth].target_size();
  const WideChannelsParams p{problem.source, problem.target, tables[kHeight], tables[kWidth], rows, columns, plan};
  const bool is_half = problem.source.type == ElementType::kHalf;
  KernelLog::record("resize_wide_channels_kernel", kPackBytes, sizeof(float));
  launch(is_half ? resize_wide_channels_kernel<__half> : resize_wide_channels_kernel<__nv_bfloat16>, plan.grid,
         context.stream, p);
}

}  // namespace indexops::resize
