// The inner loops of the CPU resize, each over one row or one group of rows.
#pragma once

#include "kernels/common/half_rows.h"
#include "kernels/common/shuffle.h"
#include "kernels/resize/taps/host_cache.h"

namespace indexops::resize {

constexpr int kVectorLanes = 8;

template <class Sum>
struct VectorOf {
  typedef Sum Type __attribute__((vector_size(kVectorLanes * sizeof(Sum)), aligned(sizeof(Sum)), may_alias));
};
template <class Sum>
using Vector = typename VectorOf<Sum>::Type;

template <class Sum>
Vector<Sum>& vector_at(const Sum* address) {
  return *reinterpret_cast<Vector<Sum>*>(const_cast<Sum*>(address));
}

// A row of pixels in a tensor. If it has no gaps, its two axes are merged into `channels`, so that the inner loop is
// long.
struct RowShape {
  int64_t pixels, channels, pixel_stride, channel_stride;

  RowShape(int64_t pixels, int64_t channels, int64_t pixel_stride, int64_t channel_stride)
      : pixels(pixels), channels(channels), pixel_stride(pixel_stride), channel_stride(channel_stride) {
    if (channels == 1) this->channel_stride = pixel_stride;
    if (pixel_stride == channels * this->channel_stride) {
      this->channels *= pixels;
      this->pixels = 1;
    }
  }

  bool is_flat() const { return pixels == 1 && channel_stride == 1; }

  // Calls visit(index in the row, offset in the tensor).
  template <class Visitor>
  void for_each(Visitor visit) const {
    const int64_t count = channels, stride = channel_stride;
    for (int64_t pixel = 0; pixel < pixels; ++pixel) {
      const int64_t index = pixel * count, offset = pixel * pixel_stride;
      if (stride == 1) {
#pragma omp simd
        for (int64_t i = 0; i < count; ++i) visit(index + i, offset + i);
      } else {
        for (int64_t i = 0; i < count; ++i) visit(index + i, offset + i * stride);
      }
    }
  }
};

// sums = (or +=) scale * the weighted sum of `count` rows. Two rows per pass halve the traffic on `sums`.
template <class Sum, class T, class Real>
void add_rows(Sum* sums, bool overwrite, const T* row, int64_t row_stride, const RowShape& shape, const Real* weights,
              int count, Sum scale) {
  for (int tap = 0; tap < count; tap += 2, row += 2 * row_stride, overwrite = false) {
    const auto pass = [&](auto term) {
      if (overwrite) return shape.for_each([=](int64_t i, int64_t at) { sums[i] = term(at); });
      shape.for_each([=](int64_t i, int64_t at) { sums[i] += term(at); });
    };
    const Sum first = scale * weights[tap], second = scale * weights[tap + 1];
    if (tap + 1 == count) return pass([=](int64_t at) { return first * Sum(row[at]); });
    pass([=](int64_t at) { return first * Sum(row[at]) + second * Sum(row[at + row_stride]); });
  }
}

// float16 is converted first, in hardware where a row has no gaps. All layouts then share one loop, since the compiler
// may fuse the products of two loops differently.
template <class Sum, class Real>
void add_rows(Sum* sums, bool overwrite, const c10::Half* row, int64_t row_stride, const RowShape& shape,
              const Real* weights, int count, Sum scale) {
  constexpr int kMaxConverted = 512;
  float converted[2][kMaxConverted];
  const auto convert = [&](const c10::Half* from, float* to, int64_t first, int length) {
    if (shape.is_flat()) return cpu::convert(from + first, to, length);
    for (int64_t i = 0, pixel = first / shape.channels, channel = first % shape.channels; i < length; ++i) {
      to[i] = from[pixel * shape.pixel_stride + channel * shape.channel_stride];
      if (++channel == shape.channels) channel = 0, ++pixel;
    }
  };
  for (int64_t first = 0, total = shape.pixels * shape.channels; first < total; first += kMaxConverted) {
    const int length = std::min<int64_t>(kMaxConverted, total - first);
    for (int tap = 0; tap < count; tap += 2) {
      const int rows = std::min(2, count - tap);
      for (int i = 0; i < rows; ++i) convert(row + (tap + i) * row_stride, converted[i], first, length);
      add_rows(sums + first, overwrite && tap == 0, converted[0], kMaxConverted, RowShape(1, length, 0, 1),
               weights + tap, rows, scale);
    }
  }
}

// Transposes a square block, in the three rounds of shuffles that AVX has single instructions for.
template <class Sum>
void transpose_block(const Sum* from, int64_t from_pitch, Sum* to, int64_t to_pitch) {
  typedef Sum Register __attribute__((vector_size(kVectorLanes * sizeof(Sum))));
  Register a[kVectorLanes], b[kVectorLanes];
#pragma GCC unroll 8
  for (int i = 0; i < kVectorLanes; ++i) a[i] = vector_at(from + i * from_pitch);
#pragma GCC unroll 4
  for (int i = 0; i < kVectorLanes; i += 2) {
    cpu::shuffle<0, 8, 1, 9, 4, 12, 5, 13>(b[i], a[i], a[i + 1]);
    cpu::shuffle<2, 10, 3, 11, 6, 14, 7, 15>(b[i + 1], a[i], a[i + 1]);
  }
#pragma GCC unroll 4
  for (int i = 0; i < kVectorLanes; i += 2) {
    const int source = i / 4 * 4 + i % 4 / 2;
    cpu::shuffle<0, 1, 8, 9, 4, 5, 12, 13>(a[i], b[source], b[source + 2]);
    cpu::shuffle<2, 3, 10, 11, 6, 7, 14, 15>(a[i + 1], b[source], b[source + 2]);
  }
#pragma GCC unroll 4
  for (int i = 0; i < kVectorLanes / 2; ++i) {
    cpu::shuffle<0, 1, 2, 3, 8, 9, 10, 11>(b[i], a[i], a[i + 4]);
    cpu::shuffle<4, 5, 6, 7, 12, 13, 14, 15>(b[i + 4], a[i], a[i + 4]);
  }
#pragma GCC unroll 8
  for (int i = 0; i < kVectorLanes; ++i) vector_at(to + i * to_pitch) = b[i];
}

// The width taps on a row whose pixels are `pixel_sums` adjacent sums. It reads and writes whole vectors, so with
// narrower pixels both rows need a vector of padding.
template <class Sum, class Real>
void resample_pixels(const Sum* from, Sum* to, int64_t pixel_sums, const HostTable<Real>& host_table, Window targets) {
  // A copy, which the stores below cannot alias, stays in registers.
  const TapTable<Real> table = host_table.table();
  const int origin = table.windows[targets.first].first;
  // A pixel's last vector overlaps the one before it.
  const auto for_each_vector = [last = std::max<int64_t>(pixel_sums - kVectorLanes, 0)](auto visit) {
    for (int64_t i = 0; i < last + kVectorLanes; i += kVectorLanes) visit(std::min(i, last));
  };
  for (int target = targets.first; target < targets.end(); ++target, to += pixel_sums) {
    const Window taps = table.windows[target];
    const Real* weights = &table.weight(target, 0);
    const Sum* pixel = from + (taps.first - origin) * pixel_sums;
    if (taps.count == 2) {
      const Sum first = weights[0], second = weights[1];
      for_each_vector([&](int64_t i) {
        vector_at(to + i) = first * vector_at(pixel + i) + second * vector_at(pixel + pixel_sums + i);
      });
      continue;
    }
    for_each_vector([&](int64_t i) {
      Vector<Sum> even{}, odd{};
      int tap = 0;
      for (; tap + 1 < taps.count; tap += 2) {
        even += Sum(weights[tap]) * vector_at(pixel + tap * pixel_sums + i);
        odd += Sum(weights[tap + 1]) * vector_at(pixel + (tap + 1) * pixel_sums + i);
      }
      if (tap < taps.count) even += Sum(weights[tap]) * vector_at(pixel + tap * pixel_sums + i);
      vector_at(to + i) = even + odd;
    });
  }
}

}  // namespace indexops::resize
