// The forward pass and the grid's gradient on planes as they lie, with a thread for a few rows or samples of one image.
// Neighbouring points of a warp then read neighbouring elements.
#pragma once

#include "kernels/sample/cuda/params.cuh"

namespace indexops::sample {

constexpr int kNarrowThreads = 128;

struct NarrowParams : Params {
  Divisor<int> image_threads;  // which take its rows or samples in turn
  int thread_channels;         // in the forward pass. More than kThreadChannels only if a row is a single quad
  Divisor<int> parts;          // of the channels
};

// Calls visit(channel, tap, value) for some channels of the pixels that a quad has.
template <class T, class Visitor>
__device__ __forceinline__ void read_quad(const Matrix& source, int64_t offset, const int (&pixels)[kQuadTaps],
                                          int channels, Visitor visit) {
  const T* taps[kQuadTaps];
  // An absent tap reads pixel 0, which is quicker than a test for each channel.
#pragma unroll
  for (int tap = 0; tap < kQuadTaps; ++tap)
    taps[tap] = advance(static_cast<const T*>(source.data) + offset, max(pixels[tap], 0), source.row_bytes<T>());
  with_thread_channels(channels, [&](auto count) {
    T loaded[count][kQuadTaps];
#pragma unroll
    for (int i = 0; i < count * kQuadTaps; ++i)
      loaded[i / kQuadTaps][i % kQuadTaps] = load_readonly<T>(taps[i % kQuadTaps] + source.of_column(i / kQuadTaps));
#pragma unroll
    for (int i = 0; i < count * kQuadTaps; ++i) {
      if (pixels[i % kQuadTaps] >= 0)
        visit(i / kQuadTaps, i % kQuadTaps, static_cast<SumOf<T>>(loaded[i / kQuadTaps][i % kQuadTaps]));
    }
  });
}

template <class T, class Window>
constexpr int kNarrowBlocks = Window::kIsCubic || sizeof(T) == 8 ? 4 : 8;

template <class T, class Window, class Real = SumOf<T>>
__global__ void __launch_bounds__(kNarrowThreads, kNarrowBlocks<T, Window>)
    sample_narrow_kernel(const __grid_constant__ NarrowParams p) {
  wait_for_earlier_kernels();
  const auto [part, block] = unravel(blockIdx.x, p.parts);
  const auto [first_row, image] = unravel(block * kNarrowThreads + threadIdx.x, p.image_threads);
  if (image >= p.images) return;
  const int first = part * p.thread_channels, end = min(first + p.thread_channels, p.channels);
  const int64_t source = p.offset(p.source, image);
  const int samples = Window::row_samples(p), quads = Window::options(p).quads;
#pragma unroll 1
  for (unsigned row = first_row; row < p.rows; row += p.image_threads.value()) {
    prefetch_coordinates(p, image, row + p.image_threads.value());
    Real sums[kThreadChannels] = {};
#pragma unroll 1
    for (int column = 0; column < samples; ++column) {
      const Sample<Real, Window> sample(p, image, row, column);
#pragma unroll 1
      for (int quad = 0; quad < quads; ++quad) {
        const QuadTaps<Real, Window::kIsCubic> taps(sample.options, sample.level, sample.place, quad);
        int channel = first;
#pragma unroll 1
        do {
          read_quad<T>(p.source, source + p.source.of_column(channel), taps.pixels, end - channel,
                       [&](int i, int tap, Real value) { sums[i] += taps.weights[tap] * value; });
          if (column + 1 < samples || quad + 1 < quads) break;
          write(p.result, p.offset(p.result, image, row, channel), p.result.column_stride, sums, end - channel);
          for (Real& sum : sums) sum = 0;
        } while ((channel += kThreadChannels) < end);
      }
    }
  }
}

template <class T, class Window, class Real = SumOf<T>>
__global__ void __launch_bounds__(kNarrowThreads, kNarrowBlocks<T, Window>)
    sample_narrow_grid_gradient_kernel(const __grid_constant__ NarrowParams p) {
  wait_for_earlier_kernels();
  const auto [first_sample, image] = unravel(blockIdx.x * kNarrowThreads + threadIdx.x, p.image_threads);
  if (image >= p.images) return;
  const int64_t source = p.offset(p.source, image);
#pragma unroll 1
  for (unsigned index = first_sample; index < p.image_samples(); index += p.image_threads.value()) {
    const int row = Window::kIsPlain ? index : p.by_row_samples.divide(index);
    if (Window::kIsPlain) prefetch_coordinates(p, image, row + p.image_threads.value());
    const Sample<Real, Window> sample(p, image, row, index - row * Window::row_samples(p));
    Real by_fraction[kAxes] = {};
#pragma unroll 1
    for (int quad = 0; quad < Window::options(p).quads; ++quad) {
      const QuadTaps<Real, Window::kIsCubic> taps(sample.options, sample.level, sample.place, quad);
      Real products[kQuadTaps] = {};
      int channel = 0;
#pragma unroll 1
      do {
        Real upstream[kThreadChannels];
        read_columns(p.result, p.offset(p.result, image, row, channel), upstream, p.channels - channel);
        read_quad<T>(p.source, source + p.source.of_column(channel), taps.pixels, p.channels - channel,
                     [&](int i, int tap, Real value) { products[tap] += upstream[i] * value; });
      } while ((channel += kThreadChannels) < p.channels);
      taps.add_gradient(products, by_fraction);
    }
    sample.write_gradients(p, by_fraction);
  }
}

}  // namespace indexops::sample
