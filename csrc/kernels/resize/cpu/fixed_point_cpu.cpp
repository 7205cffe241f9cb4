// uint8 resizing in the fixed-point arithmetic of PyTorch's CPU kernels: weights of 16 bits, and a uint8
// image between the axes. It gives lanczos the same bits on releases that lack that mode.
#include <vector>

#include "kernels/resize/resize.h"
#include "kernels/resize/taps/host_cache.h"

namespace indexops::resize {
namespace {

constexpr int kMaxFractionBits = 22;

struct FixedPointWeights {
  int fraction_bits = 0, pitch;
  std::vector<int16_t> values;

  FixedPointWeights(const AxisMap& map, const HostTable<double>& table)
      : pitch(map.max_taps()), values(int64_t{pitch} * map.target_size()) {
    const auto for_each = [&](auto visit) {
      for (int64_t target = 0; target < map.target_size(); ++target) {
        for (int tap = 0; tap < table.window(target).count; ++tap)
          visit(values[target * pitch + tap], table.weights(target)[tap]);
      }
    };
    double largest = 0;
    for_each([&](int16_t, double weight) { largest = std::max(largest, weight); });
    while (fraction_bits < kMaxFractionBits &&
           std::lround(std::ldexp(largest, fraction_bits + 1)) <= INT16_MAX)
      ++fraction_bits;
    for_each([&, one = std::ldexp(1, fraction_bits)](int16_t& value, double weight) {
      value = std::lround(weight * one);
    });
  }

  uint8_t round(int32_t sum) const {
    return std::clamp((sum + (1 << (fraction_bits - 1))) >> fraction_bits, 0, 255);
  }
};

}  // namespace

void resample_fixed_point_cpu(const uint8_t* source, uint8_t* target, int64_t outer, const AxisMap& map,
                              int64_t inner) {
  const auto table = HostTable<double>::of(map);
  const FixedPointWeights weights(map, *table);
  KernelLog::record("resize_fixed_point_cpu", 1);
  cpu::parallel_for(
      outer * map.target_size(), cpu::grain_for(inner * map.usual_taps()), [&](int64_t begin, int64_t end) {
        std::vector<int32_t> sums(inner);
        cpu::vectorized([&] {
          for (int64_t line = begin, image = begin / map.target_size(), position = begin % map.target_size();
               line < end; ++line) {
            const Window taps = table->window(position);
            const int16_t* weight = &weights.values[position * weights.pitch];
            const uint8_t* from = source + (image * map.source_size() + taps.first) * inner;
            uint8_t* to = target + line * inner;
            if (inner < 8) {
              for (int64_t i = 0; i < inner; ++i) {
                int32_t sum = 0;
                for (int tap = 0; tap < taps.count; ++tap) sum += weight[tap] * from[tap * inner + i];
                to[i] = weights.round(sum);
              }
            } else {
              int32_t* row = sums.data();
              std::fill_n(row, inner, 0);
              for (int tap = 0; tap < taps.count; ++tap, from += inner) {
#pragma omp simd
                for (int64_t i = 0; i < inner; ++i) row[i] += weight[tap] * from[i];
              }
#pragma omp simd
              for (int64_t i = 0; i < inner; ++i) to[i] = weights.round(row[i]);
            }
            if (++position == map.target_size()) position = 0, ++image;
          }
        });
      });
}

}  // namespace indexops::resize
