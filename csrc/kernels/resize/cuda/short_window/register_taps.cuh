// The taps that a thread of the short-window kernel holds in registers, for its columns and for one row.
#pragma once

#include "kernels/common/cuda/convert.cuh"
#include "kernels/common/cuda/memory.cuh"
#include "kernels/common/cuda/shared_memory.cuh"
#include "kernels/resize/cuda/short_window/short_window_plan.h"
#include "kernels/resize/taps/device_cache.cuh"

namespace indexops::resize {

// The instances that copy samples have a single tap, and integers for types.
template <class T>
constexpr bool kCopies = std::is_integral_v<T>;

// A thread's share of one row.
template <class T, int Taps>
using RowSums = Pack<std::conditional_t<kCopies<T>, T, float>, thread_elements(Taps)>;

template <class T, int Taps>
class ColumnTaps {
 public:
  static constexpr int kElements = thread_elements(Taps);

  // `elements` count from the tile's `first_column`, and the source in shared memory from `first_source`.
  __device__ ColumnTaps(const ShortWindowPlan& plan, const TapTable<float>& table, const int (&elements)[kElements],
                        int first_column, int first_source, unsigned zero_cell)
      : zero_cell_(zero_cell) {
#pragma unroll
    for (int i = 0; i < kElements; ++i) {
      const auto [channel, own_column] = unravel(elements[i], plan.channels);
      const int column = first_column + own_column;
      const Window taps = window_of(table, column);
      divisors_ |= table.divisor(taps.count) << 8 * i;
      const int offset = (taps.first - first_source) * plan.source_pixel_bytes + channel * sizeof(T);
#pragma unroll
      for (int tap = 0; tap < Taps; ++tap) {
        offsets_[i][tap] = kCopies<T> || tap < taps.count ? offset + tap * plan.source_pixel_bytes : kUnused;
        if (kCopies<T> || tap % 2 == 1) continue;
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
      if constexpr (kCopies<T>) {
        sums.values[i] = load_shared<T>(row + offsets_[i][0]);
      } else {
#pragma unroll
        for (int tap = 0; tap < Taps; ++tap) sums.values[i] += weighted(row, i, tap);
      }
    }
    return sums;
  }

  __device__ int divisor(int element) const { return divisors_ >> 8 * element & 0xff; }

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
    static_assert(sizeof(RowWindow) == row_window_bytes(Taps));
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

  // `ring` holds the last resampled rows, and its entry `newest` is the window's last.
  template <class Sums>
  __device__ Sums combine(const Sums (&ring)[Taps], int newest) const {
    if constexpr (Taps == 1) {
      return ring[0];
    } else {
      Sums sums{};
#pragma unroll
      for (int tap = 0; tap < Taps; ++tap) {
#pragma unroll
        for (int i = 0; i < thread_elements(Taps); ++i) {
          if (tap < count) sums.values[i] += weights[tap] * ring[(newest + Taps - tap) % Taps].values[i];
        }
      }
      return sums;
    }
  }
};

}  // namespace indexops::resize
