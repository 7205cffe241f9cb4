// The two passes over rows of bytes in shared memory, each a banded matrix product on the tensor cores. A weight is cut
// into three bytes, so three products give its sum exactly. What lies beyond the data meets weights of zero.
#pragma once

#include "kernels/common/cuda/byte_products.cuh"
#include "kernels/common/cuda/shared_memory.cuh"
#include "kernels/images/cuda/params.cuh"

namespace indexops::images {

constexpr int kProductLines = 16, kGroupProducts = kGroupLines / kProductLines;

struct SharedRows {
  unsigned address;
  int pitch;

  __device__ unsigned at(int row, int byte) const { return address + row * pitch + byte; }
  __device__ SharedRows from(int row, int byte) const { return {kept(at(row, byte)), pitch}; }
};

// The bands of one tile along one axis.
class Bands {
 public:
  __device__ Bands(const Params& p, const Table& table, int first_output, int outputs)
      : spans_(p.at<Span>(table.bands) + first_output / kBandOutputs),
        band_fragments_(table.max_steps * kWeightBytes * kWarpSize),
        fragments_(p.at<uint2>(table.fragments) + int64_t{first_output / kBandOutputs} * band_fragments_),
        count_(kept(ceil_div(outputs, kBandOutputs))),
        sources_(hull_of(span(0), span(count_ - 1))) {}

  __device__ Span sources() const { return sources_; }

  // Takes `lines` through every band. load(a, first line, first source) gives the left matrix of one product, and
  // keep(c, first line, first output) gets its levels, which are not clamped yet.
  template <class Load, class Keep>
  __device__ void multiply(int lines, Load load, Keep keep) const {
    const int groups = kept(ceil_div(lines, kGroupLines));
    const uint2* const lane_fragments = advance(fragments_, threadIdx.x % kWarpSize);
    // The warps take the pairs of a band and a group of lines in turn.
#pragma unroll 1
    for (int band = threadIdx.x / kWarpSize, group = 0;; band += kBlockThreads / kWarpSize) {
      for (; band >= count_; band -= count_) ++group;
      if (group >= groups) return;
      const int line = group * kGroupLines;
      const Span taps = span(band);
      const uint2* fragment = advance(lane_fragments, band * band_fragments_);
      int sums[kGroupProducts][kWeightBytes][4] = {};
      for (auto& parts : sums) {
        for (int& sum : parts[0]) sum = kHalfLevel;
      }
      const auto add_step = [&](int source) {
        uint2 weights[kWeightBytes];
#pragma unroll
        for (int byte = 0; byte < kWeightBytes; ++byte, fragment += kWarpSize)
          weights[byte] = load_readonly<uint2>(fragment);
#pragma unroll
        for (int product = 0; product < kGroupProducts; ++product) {
          unsigned pixels[4];
          load(pixels, line + product * kProductLines, source - sources_.first);
          multiply_bytes<false>(sums[product][0], pixels, weights[0]);
          multiply_bytes<false>(sums[product][1], pixels, weights[1]);
          multiply_bytes<true>(sums[product][2], pixels, weights[2]);
        }
      };
      add_step(taps.first);  // apart from the loop, so that the sums need no clearing
#pragma unroll 1
      for (int source = taps.first + kStepTaps; source < taps.end; source += kStepTaps) add_step(source);
#pragma unroll
      for (int product = 0; product < kGroupProducts; ++product) {
        const auto& parts = sums[product];
        int levels[4];
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          // The parts may wrap around, though their total does not.
          const unsigned total = parts[0][i] + parts[1][i] * 0x100u + parts[2][i] * 0x10000u;
          levels[i] = static_cast<int>(total) >> kFractionBits;
        }
        keep(levels, line + product * kProductLines, band * kBandOutputs);
      }
    }
  }

 private:
  __device__ Span span(int band) const { return load_readonly<Span>(advance(spans_, band)); }

  const Span* spans_;
  int band_fragments_;
  const uint2* fragments_;
  int count_;
  Span sources_;
};

__device__ __forceinline__ void resample_width(const Bands& bands, SharedRows from, int rows, SharedRows to) {
  const int lane = threadIdx.x % kWarpSize;
  from = from.from(lane % kProductLines, lane / kProductLines * kPackBytes);
  to = to.from(lane / 4, lane % 4 * 2);
  bands.multiply(
      rows, [&](unsigned (&pixels)[4], int row, int byte) { load_matrices<false>(pixels, from.at(row, byte)); },
      [&](const int (&levels)[4], int row, int byte) {
        store_shared(to.at(row, byte), saturated_pair(levels[0], levels[1]));
        store_shared(to.at(row + 8, byte), saturated_pair(levels[2], levels[3]));
      });
}

// Its lines are columns of bytes. The even ones become the upper half of a matrix, and the odd ones the lower.
__device__ __forceinline__ void resample_height(const Bands& bands, SharedRows from, int bytes, SharedRows to) {
  const int lane = threadIdx.x % kWarpSize, last_row = bands.sources().count() - 1;
  to = to.from(lane % 4 * 2, lane / 4 * 2);
  bands.multiply(
      bytes,
      [&](unsigned (&pixels)[4], int byte, int row) {
        unsigned pairs[4];
        load_matrices<true>(pairs, from.at(min(row + lane, last_row), byte));
#pragma unroll
        for (int i = 0; i < 4; i += 2) {
          pixels[i] = __byte_perm(pairs[i], pairs[i + 1], 0x6420);
          pixels[i + 1] = __byte_perm(pairs[i], pairs[i + 1], 0x7531);
        }
      },
      [&](const int (&levels)[4], int byte, int row) {
        store_shared(to.at(row, byte), saturated_pair(levels[0], levels[2]));
        store_shared(to.at(row + 1, byte), saturated_pair(levels[1], levels[3]));
      });
}

}  // namespace indexops::images
