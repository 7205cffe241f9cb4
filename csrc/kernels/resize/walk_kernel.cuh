// Enlarging with two taps per axis. The source is small enough to be gathered straight from the L1 cache, so
// this is the tile kernel's last step on its own: a thread owns a few elements of a row and walks down the
// rows, holding two resampled source rows in registers. With no barriers and long walks, it spends half the
// instructions.
#pragma once

#include "kernels/resize/table_cache.cuh"
#include "kernels/resize/tile_plan.h"
#include "kernels/resize/tile_tuning.h"

namespace indexops::resize {

using namespace cuda;

constexpr int kWalkThreads = 128;
constexpr int kMinWalkElements = 64;  // of a row; a warp on shorter rows would scatter its stores
#pragma GCC visibility push(default)
extern "C" int g_walk_rows, g_walk_on;
#pragma GCC visibility pop

struct WalkParams {
  Operand source, target;
  TapTable<float> height, width;
  int rows, run_rows, row_elements;
  int64_t threads;
  Divisor<int64_t> lanes;
  Divisor<int> runs, planes, channels;
};

inline bool suits_walk_kernel(const Problem& problem) {
  const Operand &source = problem.source, &target = problem.target;
  const AxisMap &depth = problem.axes[kDepth], &height = problem.axes[kHeight], &width = problem.axes[kWidth];
  const int64_t channels = problem.has_channels_inside(target) ? problem.channels : 1;
  const int64_t row = width.target_size() * channels, planes = problem.batch * problem.channels / channels;
  const int64_t row_reach =
      width.source_size() * source.strides[kWidth] + (channels - 1) * source.channel_stride;
  return g_walk_on && depth.is_identity() && depth.source_size() == 1 && height.usual_taps() <= 2 &&
         width.usual_taps() <= 2 && height.sources_per_target() < 1 && source.type != ElementType::kUInt8 &&
         (target.type == source.type || target.type == ElementType::kFloat) && row >= kMinWalkElements &&
         std::max({row, row_reach, planes * height.target_size()}) <= kMaxRowOffset;
}

// A thread's elements: packs of Width, a whole number of lanes apart.
template <class Source, int Elements, int Width>
class WalkColumns {
 public:
  __device__ __forceinline__ WalkColumns(const WalkParams& p, int lane) : p_(p), lane_(lane) {
#pragma unroll
    for (int i = 0; i < Elements; ++i) {
      int column = element(i);
      const int channel = p.channels.peel(column);
      const Window taps = window_of(p.width, column);
      const auto pair = taps.count > 0 ? weights_of(p.width, column, 0) : TapTable<float>::Pair{};
      offsets_[i] = offset_of(taps.first, channel) * sizeof(Source);
      weights_[i][0] = pair.weights[0];
      weights_[i][1] = pair.weights[1];
      has_long_window_ |= taps.count > 2;
    }
  }

  // Rounding gives the odd window a third tap.
  __device__ bool has_long_window() const { return has_long_window_; }

  // Taps of weight zero, absent ones among them, are not read.
  __device__ __forceinline__ void resample(const Source* row, float (&sums)[Elements]) const {
    const char* starts[2] = {reinterpret_cast<const char*>(row),
                             reinterpret_cast<const char*>(row + p_.source.strides[kWidth])};
    Source samples[Elements][2] = {};
#pragma unroll
    for (int i = 0; i < 2 * Elements; ++i) {
      if (weights_[i / 2][i % 2] != 0)
        samples[i / 2][i % 2] = load_readonly<Source>(starts[i % 2] + offsets_[i / 2]);
    }
#pragma unroll
    for (int i = 0; i < Elements; ++i)
      sums[i] = weights_[i][0] * float(samples[i][0]) + weights_[i][1] * float(samples[i][1]);
  }

  // One target row, for windows of any length.
  template <class Target>
  __device__ __forceinline__ void write_slowly(const Source* plane, int row, Target* target_row) const {
    const Window rows = window_of(p_.height, row);
#pragma unroll 1
    for (int i = 0; i < Elements; ++i) {
      int column = element(i);
      const int channel = p_.channels.peel(column);
      const Window taps = window_of(p_.width, column);
      float sum = 0;
#pragma unroll 1
      for (int tap = 0; tap < rows.count * taps.count; ++tap) {
        const int y = tap / taps.count, x = tap % taps.count;
        const Source* at =
            plane + (rows.first + y) * p_.source.strides[kHeight] + offset_of(taps.first + x, channel);
        sum +=
            weight_of(p_.height, row, y) * weight_of(p_.width, column, x) * float(load_readonly<Source>(at));
      }
      if (unclamped(i) < p_.row_elements) target_row[unclamped(i)] = static_cast<Target>(sum);
    }
  }

 private:
  __device__ int unclamped(int i) const {
    return (i / Width * static_cast<int>(p_.lanes.value()) + lane_) * Width + i % Width;
  }
  __device__ int element(int i) const { return min(unclamped(i), p_.row_elements - 1); }
  __device__ int offset_of(int column, int channel) const {
    return column * static_cast<int>(p_.source.strides[kWidth]) +
           channel * static_cast<int>(p_.source.channel_stride);
  }

  const WalkParams& p_;
  int lane_;
  unsigned offsets_[Elements];  // in bytes
  float weights_[Elements][2];
  bool has_long_window_ = false;
};

template <class Target>
INDEXOPS_HOST_DEVICE constexpr int walk_elements(int width) {
  return sizeof(Target) == 2 && width > 1 ? 8 : 4;
}

template <class Source, class Target, int Width>
__global__ void __launch_bounds__(kWalkThreads, walk_elements<Target>(Width) == 8 ? 5 : 8)
    resize_walk_kernel(const __grid_constant__ WalkParams p) {
  wait_for_earlier_kernels();
  constexpr int kElements = walk_elements<Target>(Width);
  int64_t thread = int64_t{blockIdx.x} * kWalkThreads + threadIdx.x;
  if (thread >= p.threads) return;
  const int lane = p.lanes.peel(thread), pack_step = p.lanes.value() * Width;
  int image = thread;
  const int first_row = p.runs.peel(image) * p.run_rows, end_row = min(first_row + p.run_rows, p.rows);
  Target* target = static_cast<Target*>(p.target.data) +
                   int64_t{image * p.rows + first_row} * p.row_elements + lane * Width;
  const int plane = p.planes.peel(image);
  const Source* source = static_cast<const Source*>(p.source.data) + image * p.source.batch_stride +
                         plane * p.source.channel_stride;
  const WalkColumns<Source, kElements, Width> columns(p, lane);
  if (columns.has_long_window()) {
#pragma unroll 1
    for (int row = first_row; row < end_row; ++row, target += p.row_elements)
      columns.write_slowly(source, row, target - lane * Width);
    return;
  }

  float upper[kElements] = {}, lower[kElements] = {};  // source rows lower_row - 1 and lower_row
  int lower_row = -2;
#pragma unroll 1
  for (int row = first_row; row < end_row; ++row, target += p.row_elements) {
    const Window taps = window_of(p.height, row);
    float sums[kElements] = {};
#pragma unroll 1
    for (int tap = 0; tap < taps.count; tap += 2) {
      const auto pair = weights_of(p.height, row, tap >> 1);
      const int first = taps.first + tap, last = min(first + 1, taps.end() - 1);
      if (lower_row < first - 1 || lower_row > first + 1) lower_row = first - 1;
#pragma unroll 1
      while (lower_row < last) {
#pragma unroll
        for (int i = 0; i < kElements; ++i) upper[i] = lower[i];
        columns.resample(source + ++lower_row * p.source.strides[kHeight], lower);
      }
      if (last > first) {
#pragma unroll
        for (int i = 0; i < kElements; ++i)
          sums[i] += pair.weights[0] * upper[i], sums[i] += pair.weights[1] * lower[i];
      } else {
#pragma unroll
        for (int i = 0; i < kElements; ++i)
          sums[i] += pair.weights[0] * (lower_row == first ? lower[i] : upper[i]);
      }
    }
#pragma unroll
    for (int i = 0; i < kElements / Width; ++i) {
      if (i == 0 || lane * Width + i * pack_step < p.row_elements)
        store(advance(target, i * pack_step), narrow<Target, Width>(sums + i * Width));
    }
  }
}

inline void launch_walk(const Problem& problem, const TapTable<float>* tables, cudaStream_t stream) {
  WalkParams p{problem.source, problem.target, tables[kHeight], tables[kWidth],
               problem.axes[kHeight].target_size()};
  p.channels = Divisor<int>(problem.has_channels_inside(problem.target) ? problem.channels : 1);
  p.planes = Divisor<int>(problem.channels / p.channels.value());
  p.row_elements = problem.axes[kWidth].target_size() * p.channels.value();
  const auto run = [&](auto source, auto target) {
    using Source = decltype(source);
    using Target = decltype(target);
    constexpr int kWidest = kPackBytes / sizeof(Target);
    const int alignment = common_alignment(kWidest, p.row_elements), width = alignment == kWidest ? kWidest
                                                                             : sizeof(Target) == 2
                                                                                 ? std::min(alignment, 2)
                                                                                 : 1;
    p.lanes = Divisor<int64_t>(ceil_div(p.row_elements, walk_elements<Target>(width)));
    const int64_t columns = p.lanes.value() * problem.batch * p.planes.value();
    p.run_rows = even_part(
        p.rows, std::clamp<int64_t>(columns * p.rows / (kMinBlocks * kWalkThreads), 4, g_walk_rows));
    p.runs = Divisor<int>(ceil_div(p.rows, p.run_rows));
    p.threads = columns * p.runs.value();
    KernelLog::note("resize_walk_kernel", width * sizeof(Target), sizeof(float));
    const auto kernel = width == kWidest ? resize_walk_kernel<Source, Target, kWidest>
                                         : width == 2 ? resize_walk_kernel < Source,
               Target, sizeof(Target) == 2 ? 2 : 1 > : resize_walk_kernel<Source, Target, 1>;
    launch(kernel, ceil_div(p.threads, kWalkThreads), kWalkThreads, 0, stream, p);
  };
  const auto from = [&](auto source) {
    problem.target.type == ElementType::kFloat ? run(source, float{}) : run(source, source);
  };
  problem.source.type == ElementType::kFloat  ? run(float{}, float{})
  : problem.source.type == ElementType::kHalf ? from(__half{})
                                              : from(__nv_bfloat16{});
}

}  // namespace indexops::resize
