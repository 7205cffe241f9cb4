// uint8 resizing in the fixed-point arithmetic of PyTorch's CPU kernels: weights of 16 bits, and a uint8 image between
// the axes. It gives a mode the same bits on releases that lack it.
#include <vector>

#include "kernels/resize/resize.h"
#include "kernels/resize/taps/fixed_point.h"
#include "kernels/resize/taps/host_cache.h"

namespace indexops::resize {
namespace {

constexpr int kMinVectorizedInner = 8;

struct FixedPointWeights {
  int fraction_bits = 0, pitch;
  std::vector<int16_t> values;

  FixedPointWeights(const AxisMap& map, const HostTable<double>& table)
      : pitch(map.max_taps()), values(int64_t{pitch} * map.target_size()) {
    const auto for_each = [&](auto visit) {
      for (int64_t target = 0; target < map.target_size(); ++target) {
        for (int tap = 0; tap < table.window(target).count; ++tap)
          visit(values[target * pitch + tap], stored_weight(map.rule.filter, table.weights(target)[tap]));
      }
    };
    double largest = 0;
    for_each([&](int16_t, double weight) { largest = std::max(largest, weight); });
    fraction_bits = fraction_bits_for(largest);
    for_each([&](int16_t& value, double weight) { value = fixed_weight(weight, fraction_bits); });
  }

  uint8_t round(int32_t sum) const { return std::clamp((sum + (1 << (fraction_bits - 1))) >> fraction_bits, 0, 255); }
};

// One target line of `inner` elements from the source lines of its window, which start at `from`.
void resample_line(const FixedPointWeights& weights, int position, int taps, const uint8_t* from, uint8_t* to,
                   int64_t inner, int32_t* sums) {
  const int16_t* weight = &weights.values[int64_t{position} * weights.pitch];
  if (inner < kMinVectorizedInner) {
    for (int64_t i = 0; i < inner; ++i) {
      int32_t sum = 0;
      for (int tap = 0; tap < taps; ++tap) sum += weight[tap] * from[tap * inner + i];
      to[i] = weights.round(sum);
    }
    return;
  }
  std::fill_n(sums, inner, 0);
  for (int tap = 0; tap < taps; ++tap) {
#pragma omp simd
    for (int64_t i = 0; i < inner; ++i) sums[i] += weight[tap] * from[tap * inner + i];
  }
#pragma omp simd
  for (int64_t i = 0; i < inner; ++i) to[i] = weights.round(sums[i]);
}

// The middle axis of a dense [outer, axis, inner] array.
void resample_axis(const uint8_t* source, uint8_t* target, int64_t outer, const AxisMap& map, int64_t inner) {
  const auto table = HostTable<double>::of(map);
  const FixedPointWeights weights(map, *table);
  const Divisor<int64_t> positions(map.target_size());
  const auto resample_lines = [&](int64_t begin, int64_t end) {
    std::vector<int32_t> sums(inner);
    cpu::vectorized([&] {
      for (int64_t line = begin; line < end; ++line) {
        const auto [position, image] = unravel(line, positions);
        const Window taps = table->window(position);
        resample_line(weights, position, taps.count, source + (image * map.source_size() + taps.first) * inner,
                      target + line * inner, inner, sums.data());
      }
    });
  };
  KernelLog::record("resize_fixed_point_cpu", 1);
  cpu::parallel_for(outer * map.target_size(), cpu::grain_for(inner * map.usual_taps()), resample_lines);
}

}  // namespace

void run_fixed_point_cpu(const Problem& problem) {
  const AxisMap &height = problem.axes[kHeight], &width = problem.axes[kWidth];
  // A side of a single pixel fits either layout.
  const int64_t pixel = problem.has_channels_inside(problem.source) ? problem.pixel_channels() : 1;
  const int64_t planes = problem.batch * problem.channels / pixel;
  const int64_t row = pixel * width.target_size(), source_rows = planes * height.source_size();
  const auto* source = static_cast<const uint8_t*>(problem.source.data);
  auto* target = static_cast<uint8_t*>(problem.target.data);
  if (height.is_identity()) return resample_axis(source, target, source_rows, width, pixel);
  if (width.is_identity()) return resample_axis(source, target, planes, height, row);
  const std::unique_ptr<uint8_t[]> between(new uint8_t[source_rows * row]);
  KernelLog::record_workspace(source_rows * row);
  resample_axis(source, between.get(), source_rows, width, pixel);
  resample_axis(between.get(), target, planes, height, row);
}

}  // namespace indexops::resize
