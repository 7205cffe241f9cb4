// Clears the target line by line, and writes the few elements that have a source.
#include "kernels/resize/cpu/sparse_cpu.h"

#include <cstring>
#include <utility>
#include <vector>

#include "kernels/common/pack.h"
#include "kernels/resize/taps/host_cache.h"

namespace indexops::resize {
namespace {

constexpr double kMaxFilledShare = 0.55, kMaxConvertedShare = 0.15;  // half precision is converted one by one
constexpr int kFewRows = 4;
// A line is a row, or else a slice, a volume or an image of shorter rows.
constexpr int64_t kMinLineElements = 64, kMaxJoinedElements = 4096;
constexpr int64_t kClearedElements = 2048;  // at once

bool copies_bits(const Problem& problem) {
  return std::all_of(problem.axes, problem.axes + kAxes,
                     [](const AxisMap& map) { return map.rule.picks_one_sample(); });
}

struct Tap {
  int64_t source = 0, target = 0;  // offsets
  float weight = 1;
};

// Calls visit(tap) for the taps of an axis. The forward table has no entries for the targets that are skipped.
class AxisTaps {
 public:
  AxisTaps(const Problem& problem, Axis axis)
      : table_(HostTable<float>::of({problem.axes[axis].rule, /*transposed=*/false})),
        sources_(problem.axes[axis].source_size()),
        source_stride_(problem.source.strides[axis]),
        target_stride_(problem.target.strides[axis]) {}

  template <class Visitor>
  void operator()(Visitor visit) const {
    const TapTable<float> table = table_->table();
    for (int source = 0; source < sources_; ++source) {
      const Window targets = table.windows[source];
      for (int i = 0; i < targets.count; ++i)
        visit(Tap{source * source_stride_, (targets.first + i) * target_stride_, table.weight(source, i)});
    }
  }

 private:
  std::shared_ptr<const HostTable<float>> table_;
  const int sources_;
  const int64_t source_stride_, target_stride_;
};

// Each of `inner` combined with each tap of an outer axis.
template <class OuterTaps>
std::vector<Tap> combined(const std::vector<Tap>& inner, const OuterTaps& for_each_outer) {
  std::vector<Tap> taps;
  for_each_outer([&](Tap outer) {
    for (const Tap& tap : inner)
      taps.push_back({outer.source + tap.source, outer.target + tap.target, outer.weight * tap.weight});
  });
  return taps;
}

// How the target is cut into lines.
struct Lines {
  int64_t elements, image_planes;
  std::vector<Tap> of_plane;  // with a negative source if a line has none
  std::vector<Tap> in_line;   // empty if a line is one long row, whose table is the list

  explicit Lines(const Problem& problem)
      : elements(problem.pixel_channels() * problem.axes[kWidth].target_size()),
        image_planes(problem.channels / problem.pixel_channels()) {
    bool is_joining = elements < kMinLineElements;
    if (is_joining) in_line = combined({Tap{}}, AxisTaps(problem, kWidth));
    const auto joins = [&](int64_t size) {
      return is_joining &= elements < kMinLineElements && elements * size <= kMaxJoinedElements;
    };
    std::vector<Tap> outer(1);
    int64_t count = 1;
    for (const Axis axis : {kHeight, kDepth}) {
      const int size = problem.axes[axis].target_size();
      std::vector<Tap>& taps = joins(size) ? in_line : outer;
      taps = combined(taps, AxisTaps(problem, axis));
      (is_joining ? elements : count) *= size;
    }
    if (joins(image_planes)) {
      in_line = combined(in_line, [&](auto visit) {
        for (int plane = 0; plane < image_planes; ++plane)
          visit(Tap{plane * problem.source.channel_stride, plane * elements});
      });
      elements *= std::exchange(image_planes, 1);
    }
    of_plane.resize(count, Tap{-1});
    for (const Tap& line : outer) of_plane[line.target / elements] = line;
  }
};

template <class T, bool Copies>
void scatter(const Problem& problem) {
  const Lines lines(problem);
  const AxisTaps row(problem, kWidth);
  const int64_t channels = problem.pixel_channels(), channel_stride = problem.source.channel_stride;
  const int64_t elements = lines.elements, cleared_lines = ceil_div(kClearedElements, elements);
  const Divisor<int64_t> plane_lines(lines.of_plane.size()), planes(lines.image_planes);
  cpu::parallel_for(
      problem.batch * planes.value() * plane_lines.value(), cpu::grain_for(elements), [&](int64_t begin, int64_t end) {
        cpu::vectorized([&] {
          for (int64_t index = begin, cleared = begin; index < end; ++index) {
            T* const to = static_cast<T*>(problem.target.data) + index * elements;
            if (index == cleared) {
              cleared = std::min(end, index + cleared_lines);
              std::memset(static_cast<void*>(to), 0, (cleared - index) * elements * sizeof(T));
            }
            const auto [in_plane, plane, image] = unravel(index, plane_lines, planes);
            const Tap line = lines.of_plane[in_plane];
            if (line.source < 0) continue;
            const T* const from =
                static_cast<const T*>(problem.source.data) + problem.source.offset(image, plane, 0, 0, 0) + line.source;
            const auto write_line = [&](auto count, auto stride) {
              const auto write = [&](Tap tap) {
                for (int64_t i = 0; i < count; ++i) {
                  const T value = from[tap.source + i * stride];
                  to[tap.target + i] = Copies ? value : cpu::narrow<T>(line.weight * tap.weight * float(value));
                }
              };
              lines.in_line.empty() ? row(write)
                                    : void(std::for_each(lines.in_line.begin(), lines.in_line.end(), write));
            };
            if (channels == 1) {
              write_line(Constant<1>{}, 0);
            } else {
              channel_stride == 1 ? write_line(channels, Constant<1>{}) : write_line(channels, channel_stride);
            }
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
  // The general kernel is at its slowest on a few single rows, which cannot fill its vectors.
  const bool has_few_rows = problem.lacks(kHeight) && problem.batch * problem.channels < kFewRows;
  const bool converts_much = !copies_bits(problem) && problem.source.element_bytes < 4 && !has_few_rows;
  return filled <= (converts_much ? kMaxConvertedShare : kMaxFilledShare) && problem.source.type == problem.target.type;
}

void scatter_sparse_cpu(const Problem& problem) {
  KernelLog::record("resize_sparse_cpu", problem.source.element_bytes, sizeof(float));
  cpu::with_storage_for<float>(problem.source.type, [&](auto sample) {
    copies_bits(problem) ? scatter<decltype(sample), true>(problem) : scatter<decltype(sample), false>(problem);
  });
}

}  // namespace indexops::resize
