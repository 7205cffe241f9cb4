// Clears the target line by line, and writes the few elements that have a source.
#include "kernels/resize/cpu/sparse_cpu.h"

#include <cstring>
#include <vector>

#include "kernels/common/pack.h"
#include "kernels/resize/taps/host_cache.h"

namespace indexops::resize {
namespace {

constexpr double kMaxFilledShare = 0.55, kMaxConvertedShare = 0.15;  // half precision is converted one by one
// A line is a row, or else a slice or a volume of shorter rows.
constexpr int64_t kMinLineElements = 64, kMaxJoinedElements = 4096;
constexpr int64_t kClearedElements = 2048;  // at once

bool copies_bits(const Problem& problem) {
  return std::all_of(problem.axes, problem.axes + kAxes,
                     [](const AxisMap& map) { return map.rule.picks_one_sample(); });
}

struct Tap {
  int64_t source = 0, target = 0;  // offsets. That of the source is negative if there is none
  float weight = 1;
};

// Each of `taps` combined with each target along an outer axis.
std::vector<Tap> extended(const std::vector<Tap>& taps, const Problem& problem, Axis axis, bool keeps_empty) {
  const auto table = HostTable<float>::of(problem.axes[axis]);
  std::vector<Tap> result;
  for (int target = 0; target < problem.axes[axis].target_size(); ++target) {
    const Window window = table->window(target);
    for (size_t i = 0; i < taps.size() && (window.count > 0 || keeps_empty); ++i) {
      const Tap& tap = taps[i];
      result.push_back(window.count == 0 || tap.source < 0
                           ? Tap{-1}
                           : Tap{tap.source + window.first * problem.source.strides[axis],
                                 tap.target + target * problem.target.strides[axis],
                                 tap.weight * *table->weights(target)});
    }
  }
  return result;
}

template <class T, bool Copies>
void scatter(const Problem& problem) {
  const int64_t channels = problem.pixel_channels(), channel_stride = problem.source.channel_stride;
  std::vector<Tap> in_line(1), lines(1);
  int64_t line_elements = channels;
  for (const Axis axis : {kWidth, kHeight, kDepth}) {
    const bool joins = lines.size() == 1 && line_elements < kMinLineElements &&
                       line_elements * problem.axes[axis].target_size() <= kMaxJoinedElements;
    if (axis == kWidth || joins) {
      in_line = extended(in_line, problem, axis, false);
      line_elements *= problem.axes[axis].target_size();
    } else {
      lines = extended(lines, problem, axis, true);
    }
  }
  const Divisor<int64_t> plane_lines(lines.size()), planes(problem.channels / channels);
  cpu::parallel_for(
      problem.batch * planes.value() * lines.size(), cpu::grain_for(line_elements), [&](int64_t begin, int64_t end) {
        cpu::vectorized([&] {
          const int64_t cleared_lines = ceil_div(kClearedElements, line_elements);
          for (int64_t index = begin, cleared = begin; index < end; ++index) {
            T* const to = static_cast<T*>(problem.target.data) + index * line_elements;
            if (index == cleared) {
              cleared = std::min(end, index + cleared_lines);
              std::memset(static_cast<void*>(to), 0, (cleared - index) * line_elements * sizeof(T));
            }
            const auto [in_plane, plane, image] = unravel(index, plane_lines, planes);
            const Tap line = lines[in_plane];
            if (line.source < 0) continue;
            const T* const from =
                static_cast<const T*>(problem.source.data) + problem.source.offset(image, plane, 0, 0, 0) + line.source;
            const auto write = [&](auto count, auto stride) {
              for (const Tap& tap : in_line) {
                const float weight = line.weight * tap.weight;
                for (int64_t i = 0; i < count; ++i) {
                  const T value = from[tap.source + i * stride];
                  to[tap.target + i] = Copies ? value : cpu::narrow<T>(weight * float(value));
                }
              }
            };
            channels == 1         ? write(Constant<1>{}, 0)
            : channel_stride == 1 ? write(channels, Constant<1>{})
                                  : write(channels, channel_stride);
          }
        });
      });
}

}  // namespace

bool is_sparse(const Problem& problem) {
  double filled = 1;
  for (const AxisMap& map : problem.axes) {
    if (map.is_identity()) continue;
    if (!map.transposed || map.max_taps() > 1) return false;
    filled *= std::min(1.0, map.sources_per_target() * AxisMap{map.rule, false}.max_taps());
  }
  return filled <= (copies_bits(problem) || problem.source.element_bytes == 4 ? kMaxFilledShare : kMaxConvertedShare) &&
         problem.source.type == problem.target.type;
}

void scatter_sparse_cpu(const Problem& problem) {
  KernelLog::record("resize_sparse_cpu", problem.source.element_bytes, sizeof(float));
  cpu::with_storage_for<float>(problem.source.type, [&](auto sample) {
    copies_bits(problem) ? scatter<decltype(sample), true>(problem) : scatter<decltype(sample), false>(problem);
  });
}

}  // namespace indexops::resize
