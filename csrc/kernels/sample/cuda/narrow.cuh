// The forward pass and the grid's gradient on planes as they lie, with a thread for each row or sample. Neighbouring
// points of a warp then read neighbouring elements.
#pragma once

#include "kernels/sample/cuda/params.cuh"

namespace indexops::sample {

constexpr int kNarrowThreads = 128;

// Some channels of the four pixels of a quad, with zeros for what is not there.
template <class T, class Real>
__device__ __forceinline__ void read_quad(const Matrix& source, int64_t offset, const int (&pixels)[kQuadTaps],
                                          int channels, Real (&values)[kThreadChannels][kQuadTaps]) {
  T loaded[kThreadChannels][kQuadTaps] = {};
  const T* plane = static_cast<const T*>(source.data) + offset;
#pragma unroll
  for (int channel = 0; channel < kThreadChannels; ++channel, plane += source.column_stride) {
    if (channel > 0 && channel >= channels) break;
#pragma unroll
    for (int tap = 0; tap < kQuadTaps; ++tap) {
      // An absent tap reads pixel 0, which is quicker than a test for each channel.
      loaded[channel][tap] = load_readonly<T>(advance(plane, max(pixels[tap], 0), source.row_bytes<T>()));
    }
  }
#pragma unroll
  for (int i = 0; i < kThreadChannels * kQuadTaps; ++i)
    values[i / kQuadTaps][i % kQuadTaps] =
        pixels[i % kQuadTaps] < 0 ? 0 : static_cast<Real>(loaded[i / kQuadTaps][i % kQuadTaps]);
}

struct NarrowParams : Params {
  int thread_channels;  // more than kThreadChannels only if a row is a single quad
  Divisor<int> parts;   // of the channels
};

template <class T, bool IsCubic, class Real = SumOf<T>>
__global__ void __launch_bounds__(kNarrowThreads, IsCubic || sizeof(T) == 8 ? 4 : 8)
    sample_narrow_kernel(const __grid_constant__ NarrowParams p) {
  wait_for_earlier_kernels();
  const auto [part, block] = unravel(blockIdx.x, p.parts);
  const auto [row, image] = unravel(block * kNarrowThreads + threadIdx.x, p.by_rows);
  if (image >= p.images) return;
  const int first = part * p.thread_channels, end = min(first + p.thread_channels, p.channels);
  const int64_t source = p.offset(p.source, image), result = p.offset(p.result, image, row);
  const int samples = p.geometry.row_samples(), quads = p.geometry.quads;
  Real sums[kThreadChannels] = {};
#pragma unroll 1
  for (int column = 0; column < samples; ++column) {
    const Sample<Real> sample(p, image, row, column);
#pragma unroll 1
    for (int quad = 0; quad < quads; ++quad) {
      const QuadTaps<Real, IsCubic> taps(p.geometry, sample.level, sample.place, quad);
#pragma unroll 1
      for (int channel = first; channel < end; channel += kThreadChannels) {
        Real values[kThreadChannels][kQuadTaps];
        read_quad<T>(p.source, source + p.source.of_column(channel), taps.pixels, end - channel, values);
#pragma unroll
        for (int i = 0; i < kThreadChannels * kQuadTaps; ++i)
          sums[i / kQuadTaps] += taps.weights[i % kQuadTaps] * values[i / kQuadTaps][i % kQuadTaps];
        if (column + 1 < samples || quad + 1 < quads) break;
        write(p.result, result + p.result.of_column(channel), p.result.column_stride, sums, end - channel);
        for (Real& sum : sums) sum = 0;
      }
    }
  }
}

template <class T, bool IsCubic, class Real = SumOf<T>>
__global__ void __launch_bounds__(kNarrowThreads, IsCubic || sizeof(T) == 8 ? 4 : 8)
    sample_narrow_grid_gradient_kernel(const __grid_constant__ Params p) {
  wait_for_earlier_kernels();
  const int index = blockIdx.x * kNarrowThreads + threadIdx.x;
  if (index >= p.images * p.image_samples()) return;
  const auto sample = Sample<Real>::at(p, index);
  const int64_t source = p.offset(p.source, sample.image), result = p.offset(p.result, sample.image, sample.row);
  Real by_fraction[kAxes] = {};
#pragma unroll 1
  for (int quad = 0; quad < p.geometry.quads; ++quad) {
    const QuadTaps<Real, IsCubic> taps(p.geometry, sample.level, sample.place, quad);
    Real products[kQuadTaps] = {};
#pragma unroll 1
    for (int channel = 0; channel < p.channels; channel += kThreadChannels) {
      Real upstream[kThreadChannels] = {}, values[kThreadChannels][kQuadTaps];
      with_element<Real>(p.result.type, [&](auto element) {
        using Stored = decltype(element);
        const Stored* const first = static_cast<const Stored*>(p.result.data) + result + p.result.of_column(channel);
#pragma unroll
        for (int i = 0; i < kThreadChannels; ++i) {
          if (channel + i < p.channels)
            upstream[i] = static_cast<Real>(load_readonly<Stored>(first + p.result.of_column(i)));
        }
      });
      read_quad<T>(p.source, source + p.source.of_column(channel), taps.pixels, p.channels - channel, values);
#pragma unroll
      for (int i = 0; i < kThreadChannels * kQuadTaps; ++i)
        products[i % kQuadTaps] += upstream[i / kQuadTaps] * values[i / kQuadTaps][i % kQuadTaps];
    }
    taps.add_gradient(products, by_fraction);
  }
  sample.write_gradients(p, by_fraction);
}

}  // namespace indexops::sample
