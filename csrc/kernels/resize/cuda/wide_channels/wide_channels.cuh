// Half-precision pixels of many channels that shrink a little. Every tap is then a wide load, so there is no
// gather for shared memory to serve, and the tile kernel's steps would cost more instructions than 2-byte
// elements can pay for. A thread sums two packs of one target pixel; a block covers a patch of pixels, whose
// windows overlap in the L1 cache.
#pragma once

#include "kernels/common/cuda/convert.cuh"
#include "kernels/common/cuda/launch.cuh"
#include "kernels/common/cuda/memory.cuh"
#include "kernels/resize/taps/device_cache.cuh"

namespace indexops::resize {

constexpr int kPixelThreads = 256;
constexpr int kPixelPack = 8;
constexpr int kMaxPixelLanes = 8;

struct WideChannelsParams {
  Operand source, target;
  TapTable<float> height, width;
  int packs, rows, columns, patch_rows;
  Divisor<int> lanes, patch_columns, channel_patches, column_patches, row_patches;
};

inline bool suits_pixel_kernel(const Problem& problem) {
  const Operand &source = problem.source, &target = problem.target;
  const AxisMap &depth = problem.axes[kDepth], &height = problem.axes[kHeight], &width = problem.axes[kWidth];
  if (source.element_bytes != 2 || target.type != source.type || !depth.is_identity() ||
      depth.source_size() > 1)
    return false;
  const bool has_packs = problem.has_channels_inside(target) && problem.channels >= 2 * kPixelPack &&
                         problem.channels % kPixelPack == 0;
  const bool fits_32_bits = problem.channels <= kMaxPixelStride &&
                            problem.channels * width.source_size() * height.max_taps() <= kMaxRowOffset;
  // The tile kernel wins where its separate passes save much work.
  const double shrink = height.sources_per_target() * width.sources_per_target();
  const int taps = height.usual_taps() * width.usual_taps();
  return has_packs && fits_32_bits && shrink >= 0.1 && taps <= std::clamp(4.5 * shrink, 4.0, 16.0);
}

inline bool has_packed_pixels(const Problem& problem) {
  const Operand& source = problem.source;
  const int64_t row_stride = source.strides[kHeight], pixel_stride = source.strides[kWidth];
  return source.channel_stride == 1 && pixel_stride <= kMaxPixelStride &&
         row_stride * problem.axes[kHeight].max_taps() <= kMaxRowOffset &&
         common_alignment(kPixelPack, address_of(source.data) / 2, source.batch_stride, row_stride,
                          pixel_stride) == kPixelPack;
}

template <class T>
__global__ void __launch_bounds__(kPixelThreads, resident_blocks(5, kPixelThreads))
    resize_wide_channels_kernel(const __grid_constant__ WideChannelsParams p) {
  wait_for_earlier_kernels();
  using Channels = Pack<T, kPixelPack>;
  int image = blockIdx.x, y = threadIdx.x;
  const int pack = p.channel_patches.peel(image) * 2 * p.lanes.value() + p.lanes.peel(y);
  const int x = p.column_patches.peel(image) * p.patch_columns.value() + p.patch_columns.peel(y);
  y += p.row_patches.peel(image) * p.patch_rows;
  if (pack >= p.packs || x >= p.columns || y >= p.rows) return;
  // Past the pixel's end, the second pack repeats the first.
  const int second = pack + p.lanes.value() < p.packs ? p.lanes.value() * kPixelPack : 0;
  const Window rows = window_of(p.height, y), columns = window_of(p.width, x);
  const int row_stride = p.source.strides[kHeight], pixel_stride = p.source.strides[kWidth];
  const T* start = static_cast<const T*>(p.source.data) + image * p.source.batch_stride +
                   int64_t{rows.first} * row_stride + int64_t{columns.first} * pixel_stride +
                   pack * kPixelPack;
  float sums[2][kPixelPack] = {};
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
          sums[i / kPixelPack][i % kPixelPack] +=
              row_weight * weights.weights[tap] * widen<float>(loaded[tap][i / kPixelPack], i % kPixelPack);
        }
      }
    }
  }
  if (p.height.averages || p.width.averages) {
    const int divisor = p.height.divisor(rows.count) * p.width.divisor(columns.count);
#pragma unroll
    for (int i = 0; i < 2 * kPixelPack; ++i)
      sums[i / kPixelPack][i % kPixelPack] = mean(sums[i / kPixelPack][i % kPixelPack], divisor);
  }
  T* target = static_cast<T*>(p.target.data) +
              ((int64_t{image} * p.rows + y) * p.columns + x) * (p.packs * kPixelPack) + pack * kPixelPack;
  store(target, narrow<T, kPixelPack>(sums[0]));
  if (second) store(target + second, narrow<T, kPixelPack>(sums[1]));
}

inline void launch_pixels(const Problem& problem, CudaContext& context) {
  const auto tables = device_tables<float>(problem.axes, context);
  WideChannelsParams p{problem.source,
                       problem.target,
                       tables[kHeight],
                       tables[kWidth],
                       static_cast<int>(problem.channels / kPixelPack),
                       problem.axes[kHeight].target_size(),
                       problem.axes[kWidth].target_size()};
  p.lanes = Divisor<int>(even_part(ceil_div(p.packs, 2), kMaxPixelLanes));
  const int pixels = kPixelThreads / p.lanes.value();
  p.patch_columns = Divisor<int>(even_part(p.columns, std::max(8, pixels / p.rows)));
  p.patch_rows = even_part(p.rows, pixels / p.patch_columns.value());
  p.channel_patches = Divisor<int>(ceil_div(p.packs, 2 * p.lanes.value()));
  p.column_patches = Divisor<int>(ceil_div(p.columns, p.patch_columns.value()));
  p.row_patches = Divisor<int>(ceil_div(p.rows, p.patch_rows));
  KernelLog::record("resize_wide_channels_kernel", kPackBytes, sizeof(float));
  launch(problem.source.type == ElementType::kHalf ? resize_wide_channels_kernel<__half>
                                                   : resize_wide_channels_kernel<__nv_bfloat16>,
         problem.batch * p.row_patches.value() * p.column_patches.value() * p.channel_patches.value(),
         p.lanes.value() * p.patch_columns.value() * p.patch_rows, 0, context.stream, p);
}

}  // namespace indexops::resize
