// The two passes over rows of bytes in shared memory, each a banded matrix product on the tensor cores. A weight is cut
// into bytes, and a product for each gives its sum exactly. What lies beyond the data meets weights of zero.
#pragma once

#include "kernels/common/cuda/byte_products.cuh"
#include "kernels/common/cuda/shared_memory.cuh"
#include "kernels/images/cuda/params.cuh"

namespace indexops::images {

constexpr int kProductLines = 16, kGroupProducts = kGroupLines / kProductLines;
constexpr int kBlockWarps = kBlockThreads / kWarpSize;

// Not a value that the optimiser can lift out of a phase, whose offspring would then hold registers during the others.
__device__ __forceinline__ unsigned fresh_thread_index() { return kept(threadIdx.x); }

struct SharedRows {
  unsigned address;
  int pitch;

  __device__ unsigned at(int row, int byte) const { return address + row * pitch + byte; }
};

// Its lines are rows, which are the left matrix.
struct WidthPass {
  SharedRows from, to;
  unsigned lane;

  __device__ unsigned source(int line, int byte) const {
    return from.at(line + lane % kProductLines, byte + lane / kProductLines * kPackBytes);
  }
  __device__ unsigned result(int line, int output) const { return to.at(line + lane / 4, output + lane % 4 * 2); }
  __device__ int source_line_bytes() const { return from.pitch; }
  __device__ int result_line_bytes() const { return to.pitch; }

  using Pixels = unsigned[kGroupProducts][4];
  __device__ void load(Pixels& pixels, unsigned address) const {
    load_matrices<false>(pixels[0], address);
    load_matrices<false>(pixels[1], address + kProductLines * from.pitch);
  }

  template <bool IsSigned>
  __device__ static void multiply(int (&sums)[4], const Pixels& pixels, int product, uint2 weights) {
    multiply_bytes<false, IsSigned>(sums, pixels[product], weights);
  }

  __device__ void keep(const int (&levels)[4], int product, unsigned address) const {
    address += product * kProductLines * to.pitch;
    store_shared<uint16_t>(address, saturated_pair(levels[0], levels[1]));
    store_shared<uint16_t>(address + kProductLines / 2 * to.pitch, saturated_pair(levels[2], levels[3]));
  }
};

// Its lines are columns, which come in pairs and are the right matrix. The upper half of the left one weighs the first
// column of each pair, and the lower half the second.
struct HeightPass {
  SharedRows from, to;
  unsigned lane;
  int last_row;

  __device__ unsigned source(int line, int byte) const {
    const int row = (byte >> 1) + lane % kProductLines;
    return from.at(min(row, last_row), line + lane / kProductLines * kPackBytes);
  }
  __device__ unsigned result(int line, int output) const { return to.at(output + lane / 4, line + lane % 4 * 4); }
  __device__ int source_line_bytes() const { return 1; }
  __device__ int result_line_bytes() const { return 1; }

  using Pixels = unsigned[4];
  __device__ void load(Pixels& pixels, unsigned address) const { load_matrices<true>(pixels, address); }

  template <bool IsSigned>
  __device__ static void multiply(int (&sums)[4], const Pixels& pixels, int product, uint2 weights) {
    // Permuting also the bytes that stay in place lets the assembler keep all four words side by side.
    const auto of_first = [](unsigned pair) { return __byte_perm(pair, 0, 0x4240); };
    const auto of_second = [](unsigned pair) { return __byte_perm(pair, 0, 0x2404); };
    multiply_bytes<IsSigned, false>(
        sums, {of_first(weights.x), of_second(weights.x), of_first(weights.y), of_second(weights.y)},
        {pixels[2 * product], pixels[2 * product + 1]});
  }

  __device__ void keep(const int (&levels)[4], int product, unsigned address) const {
    store_shared(address + product * kProductLines,
                 saturated_pair(levels[0], levels[2], saturated_pair(levels[1], levels[3])));
  }
};

// One step of a band. Only the highest byte of a weight has a sign.
template <int WeightBytes>
struct StepWeights {
  uint2 bytes[WeightBytes];

  __device__ void load(const uint2* fragments) {
#pragma unroll
    for (int byte = 0; byte < WeightBytes; ++byte) bytes[byte] = load_readonly<uint2>(fragments + byte * kWarpSize);
  }

  template <class Pass>
  __device__ void add_to(int (&sums)[4], int byte, const typename Pass::Pixels& pixels, int product) const {
    byte == WeightBytes - 1 ? Pass::template multiply<true>(sums, pixels, product, bytes[byte])
                            : Pass::template multiply<false>(sums, pixels, product, bytes[byte]);
  }
};

// The parts of a sum may wrap around, though their total does not.
__device__ __forceinline__ int append_byte(unsigned higher, unsigned lower) { return higher * 256 + lower; }

// One pass of a tile, over its bands along one axis.
template <int WeightBytes>
class alignas(kPackBytes) Bands {
 public:
  Bands() = default;
  __device__ Bands(const Table& table, unsigned first_output, unsigned outputs, SharedRows from, SharedRows to)
      : spans_(table.bands() + first_output / kBandOutputs),
        fragments_(reinterpret_cast<const uint2*>(table.fragments()) +
                   int64_t{first_output / kBandOutputs} * table.band_fragments * kWarpSize),
        from_(from),
        to_(to),
        band_fragments_(table.band_fragments * kWarpSize),
        count_(ceil_div(outputs, kBandOutputs)),
        share_bits_((count_ <= kBlockWarps / 2) + (count_ <= kBlockWarps / 4) + (count_ <= kBlockWarps / 8)),
        fraction_bits_(load_readonly<int>(table.fraction_bits())),
        sources_(hull_of(span(0), span(count_ - 1))) {}

  __device__ Span sources() const { return sources_; }

  // Both wait for the block and its copies, and put the results of `lines` lines from `first_result` on.
  __device__ void resample_width(int first_result, int lines) const {
    const unsigned thread = fresh_thread_index();
    multiply(WidthPass{from_, {to_.at(first_result, 0), to_.pitch}, thread % kWarpSize}, thread / kWarpSize, lines);
  }

  __device__ void resample_height(int first_result, int lines) const {
    const unsigned thread = fresh_thread_index();
    multiply(HeightPass{from_, {to_.at(0, first_result), to_.pitch}, thread % kWarpSize, sources_.count() >> 1},
             thread / kWarpSize, lines);
  }

 private:
  // A warp takes a band through all the lines, or through its share if there are too few bands for the block.
  template <class Pass>
  __device__ void multiply(const Pass& pass, int warp, int lines) const {
    const Lines own{(warp & ((1 << share_bits_) - 1)) * kGroupLines, lines, kGroupLines << share_bits_};
    int band = warp >> share_bits_;
    Band next = load_band(min(band, count_ - 1), pass.lane);
    finish_copies();
    if (own.first >= lines) return;
#pragma unroll 1
    for (; band < count_; band += kBlockWarps) {
      const Span bytes{next.taps.first - sources_.first, next.taps.end - sources_.first};
      const unsigned result = pass.result(own.first, band * kBandOutputs);
      const auto load_next = [&] {
        if (band + kBlockWarps < count_) next = load_band(band + kBlockWarps, pass.lane);
      };
      if (bytes.count() <= 2 * kStepBytes) {
        const Band current = next;
        if (std::is_same_v<Pass, WidthPass>) load_next();
        bytes.count() <= kStepBytes ? multiply_short<1>(pass, own, bytes.first, current.weights, result)
                                    : multiply_short<2>(pass, own, bytes.first, current.weights, result);
        if (std::is_same_v<Pass, WidthPass>) continue;
      } else {
        multiply_medium<3>(pass, own, bytes, next, fragments_of(band, pass.lane), result);
      }
      if (band + kBlockWarps >= count_) return;
      next = load_band(band + kBlockWarps, pass.lane);
    }
  }

  using Weights = StepWeights<WeightBytes>;
  static constexpr int kMaxHeldSteps = 7;
  static constexpr int kStepFragments = WeightBytes * kWarpSize;

  struct Lines {
    int first, end, step;
  };

  // Only PyTorch's short weights have a scale of their own.
  __device__ int fraction_bits() const { return WeightBytes == kPillowWeightBytes ? kFractionBits : fraction_bits_; }

  __device__ int half_level() const { return 1 << (fraction_bits() - 1); }

  template <class Pass>
  __device__ void keep(const Pass& pass, int (&sums)[kGroupProducts][4], unsigned result) const {
#pragma unroll
    for (int product = 0; product < kGroupProducts; ++product) {
      for (int& sum : sums[product]) sum >>= fraction_bits();
      pass.keep(sums[product], product, result);
    }
  }

  // Its first two steps are loaded before it is known whether it has them.
  struct Band {
    Span taps;
    Weights weights[2];
  };

  __device__ const uint2* fragments_of(int band, int lane) const {
    return advance(fragments_, band * band_fragments_ + lane);
  }

  __device__ Band load_band(int index, int lane) const {
    Band band{span(index)};
    const uint2* const fragments = fragments_of(index, lane);
    band.weights[0].load(fragments);
    if (band_fragments_ > kStepFragments) band.weights[1].load(fragments + kStepFragments);
    return band;
  }

  __device__ Span span(int band) const { return load_readonly<Span>(advance(spans_, band)); }

  // The weights stay in registers.
  template <int Steps, class Pass>
  __device__ void multiply_short(const Pass& pass, Lines lines, int first_byte, const Weights* weights,
                                 unsigned result) const {
    unsigned sources[Steps];
#pragma unroll
    for (int step = 0; step < Steps; ++step) {
      sources[step] = pass.source(lines.first, first_byte + step * kStepBytes);
    }
    const unsigned end = result + (lines.end - lines.first) * pass.result_line_bytes();
    const int result_step = lines.step * pass.result_line_bytes();
    const auto take = [&](auto groups) {
      typename Pass::Pixels pixels[groups][Steps];
#pragma unroll
      for (int i = 0; i < groups * Steps; ++i) {
        pass.load(pixels[i / Steps][i % Steps], sources[i % Steps]);
        sources[i % Steps] += lines.step * pass.source_line_bytes();
      }
      int sums[groups][kGroupProducts][4] = {};
#pragma unroll
      for (int byte = WeightBytes - 1; byte >= 0; --byte) {
#pragma unroll
        for (int i = 0; i < groups * kGroupProducts; ++i) {
          const int group = i / kGroupProducts, product = i % kGroupProducts;
          for (int& sum : sums[group][product]) sum = append_byte(sum, byte == 0 ? half_level() : 0);
#pragma unroll
          for (int step = 0; step < Steps; ++step)
            weights[step].template add_to<Pass>(sums[group][product], byte, pixels[group][step], product);
        }
      }
#pragma unroll
      for (int group = 0; group < groups; ++group, result += result_step) keep(pass, sums[group], result);
    };
    // Two groups at once hide more of the wait for each product.
#pragma unroll 1
    while (Steps == 1 && result + result_step < end) take(Constant<2>{});
#pragma unroll 1
    while (result < end) take(Constant<1>{});
  }

  // The same for bands of Steps or more steps, which leave registers for only one product at a time.
  template <int Steps, class Pass>
  __device__ void multiply_medium(const Pass& pass, Lines lines, Span bytes, const Band& band, const uint2* fragments,
                                  unsigned result) const {
    if constexpr (Steps > kMaxHeldSteps || !std::is_same_v<Pass, WidthPass>) {
      multiply_long(pass, lines, bytes, fragments, result);
    } else {
      if (bytes.count() > Steps * kStepBytes)
        return multiply_medium<Steps + 1>(pass, lines, bytes, band, fragments, result);
      Weights weights[Steps] = {band.weights[0], band.weights[1]};
#pragma unroll
      for (int step = 2; step < Steps; ++step) weights[step].load(fragments + step * kStepFragments);
      unsigned source = pass.source(lines.first, bytes.first);
#pragma unroll 1
      for (int line = lines.first; line < lines.end;) {
        int parts[WeightBytes][4] = {};
#pragma unroll
        for (int step = 0; step < Steps; ++step) {
          typename Pass::Pixels pixels;
          load_matrices<false>(pixels[0], source + step * kStepBytes);
#pragma unroll
          for (int byte = 0; byte < WeightBytes; ++byte)
            weights[step].template add_to<Pass>(parts[byte], byte, pixels, 0);
        }
        int levels[4];
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          levels[i] = 0;
#pragma unroll
          for (int byte = WeightBytes - 1; byte >= 0; --byte) levels[i] = append_byte(levels[i], parts[byte][i]);
          levels[i] = (levels[i] + half_level()) >> fraction_bits();
        }
        pass.keep(levels, 0, result);
        const int on = line & kProductLines ? lines.step - kProductLines : kProductLines;
        line += on, source += on * pass.source_line_bytes(), result += on * pass.result_line_bytes();
      }
    }
  }

  template <class Pass>
  __device__ void multiply_long(const Pass& pass, Lines lines, Span bytes, const uint2* fragments,
                                unsigned result) const {
#pragma unroll 1
    for (int line = lines.first; line < lines.end; line += lines.step) {
      int parts[WeightBytes][kGroupProducts][4] = {};
      const uint2* next = fragments;
      const auto add_step = [&](int first_byte) {
        Weights weights;
        weights.load(next);
        next += kStepFragments;
        typename Pass::Pixels pixels;
        pass.load(pixels, pass.source(line, first_byte));
#pragma unroll
        for (int i = 0; i < WeightBytes * kGroupProducts; ++i) {
          const int byte = i / kGroupProducts, product = i % kGroupProducts;
          weights.template add_to<Pass>(parts[byte][product], byte, pixels, product);
        }
      };
      add_step(bytes.first);  // apart from the loop, so that the sums need no clearing
#pragma unroll 1
      for (int byte = bytes.first + kStepBytes; byte < bytes.end; byte += kStepBytes) add_step(byte);
      int sums[kGroupProducts][4] = {};
#pragma unroll
      for (int i = 0; i < kGroupProducts * 4; ++i) {
        int& sum = sums[i / 4][i % 4];
#pragma unroll
        for (int byte = WeightBytes - 1; byte >= 0; --byte) sum = append_byte(sum, parts[byte][i / 4][i % 4]);
        sum += half_level();
      }
      keep(pass, sums, result);
      result += lines.step * pass.result_line_bytes();
    }
  }

  const Span* spans_;
  const uint2* fragments_;
  SharedRows from_, to_;
  int band_fragments_, count_, share_bits_, fraction_bits_;
  Span sources_;
};

}  // namespace indexops::images
