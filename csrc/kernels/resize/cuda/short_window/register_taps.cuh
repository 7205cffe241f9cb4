// The taps that a thread of the march kernel holds in registers, for its columns and for one row.
#pragma once

#include "kernels/common/cuda/convert.cuh"
#include "kernels/common/cuda/memory.cuh"
#include "kernels/common/cuda/shared_memory.cuh"
#include "kernels/resize/cuda/short_window/short_window_plan.h"
#include "kernels/resize/taps/device_cache.cuh"

namespace indexops::resize {

// A thread's share of one row. With a single tap the kernel only moves bits.
template <class T, int Taps>
using RowSums = Pack<std::conditional_t<Taps == 1, T, float>, thread_elements(Taps)>;

template <class T, int Taps>
class ColumnTaps {
 public:
  static constexpr int kElements = thread_elements(Taps);

  // `elements` count from the tile's `first_column`, and the source in shared memory from `first_source`.
  __device__ ColumnTaps(const ShortWindowPlan& plan, const TapTable<float>& table,
                        const int (&elements)[kElements], int first_column, int first_source,
                        unsigned zero_cell)
      : zero_cell_(zero_cell) {
#pragma unroll
    for (int i = 0; i < kElements; ++i) {
      int column = elements[i];
      const int channel = plan.channels.peel(column);
      const Window taps = window_of(table, column += first_column);
      divisors_ |= table.divisor(taps.count) << 8 * i;
      const int offset = (taps.first - first_source) * plan.source_pixel_bytes + channel * sizeof(T);
#pragma unroll
      for (int tap = 0; tap < Taps; ++tap) {
        offsets_[i][tap] = Taps == 1 || tap < taps.count ? offset + tap * plan.source_pixel_bytes : kUnused;
        if (Taps == 1 || tap % 2 == 1) continue;
        const auto pair = tap < taps.count ? weights_of(table, column, tap / 2) : TapTable<float>::Pair{};
        weights_[i][tap] = pair.weights[0];
        if (tap + 1 < Taps) weights_[i][tap + 1] = pair.weights[1];
      }
    }
  }

  __device__ RowSums<T, Taps> resample(unsigned row) const {
    RowSums<T, Taps> sums{};
#pragma unroll
    for (int i = 0; i < kElements; ++i) {
      if constexpr (Taps == 1) {
        sums.values[i] = load_shared<T>(row + offsets_[i][0]);
      } else {
#pragma unroll
        for (int tap = 0; tap < Taps; ++tap) sums.values[i] += weighted(row, i, tap);
      }
    }
    return sums;
  }

  __device__ void average(RowSums<T, Taps>& sums, int row_divisor) const {
#pragma unroll
    for (int i = 0; i < kElements; ++i)
      sums.values[i] = mean(sums.values[i], row_divisor * (divisors_ >> 8 * i & 0xff));
  }

  // An unused tap or row reads the zero that follows the source, since a weight of zero would spread a NaN.
  static constexpr unsigned kUnused = 1 << 30;

 private:
  __device__ float weighted(unsigned row, int element, int tap) const {
    const T sample = load_shared<T>(min(row + offsets_[element][tap], zero_cell_));
    return weights_[element][tap] * static_cast<float>(sample);
  }

  unsigned zero_cell_, offsets_[kElements][Taps];
  float weights_[kElements][Taps];
  unsigned divisors_ = 0;  // a byte for each element
};

template <int Taps>
struct alignas(16) RowWindow {
  int end, count;       // of the window, from the tile's first source row
  float weights[Taps];  // from the last row backwards

  static constexpr int kPacks = row_window_bytes(Taps) / kPackBytes;

  __device__ static RowWindow from_table(const TapTable<float>& table, int row, int first_source) {
    const Window window = window_of(table, row);
    RowWindow taps{window.end() - first_source, window.count, {}};
#pragma unroll
    for (int tap = 0; tap < Taps; ++tap) {
      if (Taps > 1 && tap < window.count) taps.weights[tap] = weight_of(table, row, window.count - 1 - tap);
    }
    return taps;
  }

  __device__ static RowWindow load(unsigned address) {
    Pack<uint4, kPacks> packs;
#pragma unroll
    for (int i = 0; i < kPacks; ++i) packs.values[i] = load_shared<uint4>(address + i * kPackBytes);
    return bit_cast<RowWindow>(packs);
  }

  __device__ void store(unsigned address) const {
    const auto packs = bit_cast<Pack<uint4, kPacks>>(*this);
#pragma unroll
    for (int i = 0; i < kPacks; ++i) store_shared(address + i * kPackBytes, packs.values[i]);
  }

  // `held` is a ring of resampled rows, whose entry `newest` is the window's last.
  template <class Sums>
  __device__ Sums blend(const Sums (&held)[Taps], int newest) const {
    if constexpr (Taps == 1) {
      return held[0];
    } else {
      Sums sums{};
#pragma unroll
      for (int tap = 0; tap < Taps; ++tap) {
#pragma unroll
        for (int i = 0; i < thread_elements(Taps); ++i) {
          if (tap < count) sums.values[i] += weights[tap] * held[(newest + Taps - tap) % Taps].values[i];
        }
      }
      return sums;
    }
  }
};

}  // namespace indexops::resize
