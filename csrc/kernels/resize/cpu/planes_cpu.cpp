// The summing modes on small planes. Each lane of a vector takes a whole plane, so nothing is done once for each row.
#include "kernels/resize/cpu/planes_cpu.h"

#include <array>
#include <utility>
#include <vector>

#include "kernels/common/half_rows.h"
#include "kernels/common/index_map.h"
#include "kernels/resize/cpu/row_ops.h"

namespace indexops::resize {
namespace {

constexpr int kMaxRowElements = 80;
constexpr int kMaxPixels = 1 << 14;  // so that a group of planes stays in the L2 cache

using Sizes = std::array<int, kAxes>;

Sizes sizes_of(const Problem& problem, int (AxisMap::*size)() const) {
  return {(problem.axes[kDepth].*size)(), (problem.axes[kHeight].*size)(), (problem.axes[kWidth].*size)()};
}

double pixels_of(const Sizes& sizes) { return 1.0 * sizes[kDepth] * sizes[kHeight] * sizes[kWidth]; }

// The planes of the source or of the target, as few rows as their strides allow.
struct Planes {
  const Operand& operand;
  Divisor<int64_t> channels;
  int pixels;
  IndexMap<int> map;

  Planes(const Problem& problem, const Operand& operand, const Sizes& sizes)
      : operand(operand), channels(problem.channels), pixels(pixels_of(sizes)) {
    for (const Axis axis : {kWidth, kHeight, kDepth}) map.add_outer(sizes[axis], operand.strides[axis]);
    is_one_run = map.is_dense() && (problem.channels == 1 || operand.channel_stride == pixels) &&
                 (problem.batch == 1 || operand.batch_stride == problem.channels * pixels);
  }

  // Copies `count` planes to `sums`, one after the other, or back.
  template <bool Reads>
  void copy(int64_t first, int count, float* sums) const {
    cpu::with_storage_for<float>(operand.type, [&](auto sample) {
      using T = decltype(sample);
      cpu::vectorized([&] {
        const auto visit_run = [&](int64_t offset, int index, int length) {
          T* const run = static_cast<T*>(operand.data) + offset;
          float* const own = sums + index;
          if constexpr (std::is_same_v<T, c10::Half>) {
            if (map.stride() == 1) return Reads ? cpu::convert(run, own, length) : cpu::convert(own, run, length);
          }
          RowShape(length, 1, map.stride(), 0).for_each([=](int64_t i, int64_t at) {
            Reads ? void(own[i] = run[at]) : void(run[at] = cpu::narrow<T>(own[i]));
          });
        };
        if (is_one_run) return visit_run(first * pixels, 0, count * pixels);
        for (int lane = 0; lane < count; ++lane) {
          const auto [channel, image] = unravel(first + lane, channels);
          for (int pixel = 0; pixel < pixels;) {
            const auto run = map.locate(pixel);
            visit_run(operand.offset(image, channel, 0, 0, 0) + run.offset, lane * pixels + pixel, run.length);
            pixel += run.length;
          }
        }
      });
    });
  }

 private:
  bool is_one_run;
};

class PlaneResampler {
 public:
  explicit PlaneResampler(const Problem& problem)
      : problem_(problem),
        source_(problem, problem.source, sizes_of(problem, &AxisMap::source_size)),
        target_(problem, problem.target, sizes_of(problem, &AxisMap::target_size)) {
    for (const Axis axis : order_) tables_[axis] = HostTable<float>::of(problem.axes[axis]);
    // What shrinks most goes first, so nothing in between is larger than both ends.
    std::stable_sort(order_.begin(), order_.end(), [&](Axis a, Axis b) {
      return problem.axes[a].sources_per_target() > problem.axes[b].sources_per_target();
    });
    if (std::none_of(problem.axes, problem.axes + kAxes, [](const AxisMap& map) { return map.averages(); })) return;
    const Sizes sizes = sizes_of(problem, &AxisMap::target_size);
    for (int pixel = 0; pixel < target_.pixels; ++pixel) {
      const int line = pixel / sizes[kWidth];
      divisors_.push_back(tables_[kWidth]->divisor(pixel % sizes[kWidth]) *
                          tables_[kHeight]->divisor(line % sizes[kHeight]) *
                          tables_[kDepth]->divisor(line / sizes[kHeight]));
    }
  }

  void run() const {
    const int64_t planes = problem_.batch * problem_.channels;
    const int room = (std::max(source_.pixels, target_.pixels) + 2 * kVectorLanes) * kVectorLanes;
    KernelLog::record("resize_planes_cpu", kVectorLanes * problem_.source.element_bytes, sizeof(float));
    cpu::parallel_for(ceil_div(planes, kVectorLanes), cpu::grain_for(room), [&](int64_t begin, int64_t end) {
      std::vector<float> memory(2 * room);
      KernelLog::record_workspace(memory.size() * sizeof(float));
      for (int64_t first = begin * kVectorLanes; first < end * kVectorLanes; first += kVectorLanes)
        resample(first, std::min<int64_t>(kVectorLanes, planes - first), memory.data(), memory.data() + room);
    });
  }

 private:
  void resample(int64_t first, int count, float* sums, float* spare) const {
    source_.copy</*Reads=*/true>(first, count, spare);
    cpu::vectorized([&] {
      for (int pixel = 0; pixel < source_.pixels; pixel += kVectorLanes)
        transpose_block(spare + pixel, source_.pixels, sums + pixel * kVectorLanes, kVectorLanes);
      Sizes sizes = sizes_of(problem_, &AxisMap::source_size);
      for (const Axis axis : order_) {
        if (problem_.axes[axis].is_identity()) continue;
        const int sources = std::exchange(sizes[axis], problem_.axes[axis].target_size());
        int outer = 1, inner = kVectorLanes;
        for (int other = 0; other < kAxes; ++other) (other < axis ? outer : inner) *= other == axis ? 1 : sizes[other];
        for (int i = 0; i < outer; ++i) {
          resample_pixels(sums + (i * sources + tables_[axis]->window(0).first) * inner,
                          spare + i * sizes[axis] * inner, inner, *tables_[axis], {0, sizes[axis]});
        }
        std::swap(sums, spare);
      }
      for (size_t pixel = 0; pixel < divisors_.size(); ++pixel)
        vector_at(sums + pixel * kVectorLanes) /= divisors_[pixel];
      // Backwards, because the last block spills into the start of the next plane.
      for (int pixel = round_up(target_.pixels, kVectorLanes); (pixel -= kVectorLanes) >= 0;)
        transpose_block(sums + pixel * kVectorLanes, kVectorLanes, spare + pixel, target_.pixels);
    });
    target_.copy</*Reads=*/false>(first, count, spare);
  }

  const Problem& problem_;
  const Planes source_, target_;
  std::array<Axis, kAxes> order_{kHeight, kDepth, kWidth};
  std::shared_ptr<const HostTable<float>> tables_[kAxes];
  std::vector<float> divisors_;  // of each target pixel, if any axis averages
};

}  // namespace

bool has_small_planes(const Problem& problem) {
  const Sizes source = sizes_of(problem, &AxisMap::source_size), target = sizes_of(problem, &AxisMap::target_size);
  const int64_t pixel = problem.has_channels_inside(problem.shrinks() ? problem.source : problem.target)
                            ? problem.channels
                            : problem.pixel_channels();
  return problem.batch * problem.channels >= kVectorLanes / 2 &&
         std::max(source[kWidth], target[kWidth]) * pixel <= kMaxRowElements &&
         std::max(pixels_of(source), pixels_of(target)) <= kMaxPixels;
}

void resample_planes_cpu(const Problem& problem) { PlaneResampler(problem).run(); }

}  // namespace indexops::resize
