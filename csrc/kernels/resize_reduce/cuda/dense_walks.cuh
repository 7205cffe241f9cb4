// The walks over scores that keep their size. Adjacent threads take adjacent pixels through all classes,
// which coalesces wherever the classes lie in separate planes. Many classes inside each pixel are transposed
// in shared memory.
#pragma once

#include "kernels/common/cuda/launch.cuh"
#include "kernels/resize_reduce/cuda/block_totals.cuh"
#include "kernels/resize_reduce/cuda/sampler.cuh"

namespace indexops::resize_reduce {

constexpr int kDenseThreads = 128;
constexpr int kDenseClassesAtOnce = 8;

// A thread's pixels. With those and a group of classes, it has 64 bytes of loads in flight.
template <class T>
constexpr int kDenseLanes = sizeof(T) == 2   ? 4
                            : sizeof(T) == 4 ? 2
                                             : 1;

// The most classes that a warp stages at once, for each of its pixels. Fewer would leave sectors partly used.
template <class T>
constexpr int kStagedClasses = 128 / sizeof(T);

// A contiguous [batch, classes, pixels] array.
struct Planes {
  Divisor<int64_t> image_pixels;
  int classes;

  explicit Planes(const Scores& scores) : image_pixels(scores.image_pixels()), classes(scores.classes) {}

  __device__ int64_t class_stride() const { return image_pixels.value(); }
  __device__ int64_t offset(int64_t pixel) const {
    return pixel + image_pixels.divide(pixel) * (classes - 1) * class_stride();
  }
};

template <class T, class Reducer>
struct DenseForwardParams {
  const T* scores;
  T* copy;
  Reducer reducer;
  BlockTotals<typename Reducer::Totals> totals;
  IndexMap<int64_t> pixel_offsets;
  int64_t class_stride, pixels;
  Planes planes;
  Divisor<int> staged_classes;
};

template <class T>
__device__ __forceinline__ RealFor<T> scaled(T score) {
  return static_cast<RealFor<T>>(score) * RealFor<T>(kScoreScale);
}

// Reads classes [first, first + count) of a warp's pixels in the order of memory, into stage[pixel * pitch +
// class].
template <class T, class Reducer>
__device__ __forceinline__ void stage_classes(const DenseForwardParams<T, Reducer>& p, T* stage, int pitch,
                                              int64_t first_pixel, int first, int count) {
  constexpr int kAhead = kStagedClasses<T> / 4;
  const int stride = p.pixel_offsets.stride(), pixels = min(int64_t{kWarpSize}, p.pixels - first_pixel);
  const T* const start = p.scores + first_pixel * stride + first;
#pragma unroll 1
  for (int batch = threadIdx.x % kWarpSize; batch < pixels * p.staged_classes.value();
       batch += kAhead * kWarpSize) {
    T values[kAhead];
    int cells[kAhead];
#pragma unroll
    for (int i = 0; i < kAhead; ++i) {
      const auto [label, pixel] = unravel(batch + i * kWarpSize, p.staged_classes);
      cells[i] = label < count && pixel < pixels ? pixel * pitch + label : -1;
      if (cells[i] >= 0) values[i] = load_readonly<T>(advance(start, pixel * stride + label));
    }
#pragma unroll
    for (int i = 0; i < kAhead; ++i) {
      if (cells[i] >= 0) stage[cells[i]] = values[i];
    }
  }
}

template <class T, bool Stages, class Reducer>
__global__ void __launch_bounds__(kDenseThreads)
    dense_forward_kernel(const __grid_constant__ DenseForwardParams<T, Reducer> p) {
  wait_for_earlier_kernels();
  constexpr int kLanes = Stages ? 1 : kDenseLanes<T>;
  const int64_t first_pixel = int64_t{blockIdx.x} * kLanes * kDenseThreads + threadIdx.x;
  const int classes = p.planes.classes;
  // A lane past the end repeats the last pixel, and writes nothing.
  const auto pixel_of = [&](int lane) { return min(first_pixel + lane * kDenseThreads, p.pixels - 1); };
  const auto exists = [&](int lane) { return first_pixel + lane * kDenseThreads < p.pixels; };
  const T* sources[kLanes];
  T* copies[kLanes];
#pragma unroll
  for (int lane = 0; lane < kLanes; ++lane) {
    sources[lane] = p.scores + p.pixel_offsets.locate(pixel_of(lane)).offset;
    copies[lane] = p.copy + p.planes.offset(pixel_of(lane));
  }
  typename Reducer::template State<kLanes> state;
  // Takes the classes from `first` to `end`, given load(lane, class).
  const auto add_classes = [&](int first, int end, auto load) {
    for_each_class_group<kDenseClassesAtOnce>(
        end,
        [&](int first_class, auto count) {
          constexpr int kCount = decltype(count)::value;
          T values[kCount][kLanes];
#pragma unroll
          for (int i = 0; i < kCount * kLanes; ++i)
            values[i / kLanes][i % kLanes] = load(i % kLanes, first_class + i / kLanes);
#pragma unroll
          for (int i = 0; i < kCount * kLanes; ++i) {
            if (p.copy && exists(i % kLanes))
              copies[i % kLanes][(first_class + i / kLanes) * p.planes.class_stride()] =
                  values[i / kLanes][i % kLanes];
          }
          p.reducer.template add<kCount>(state, kLanes, first_class,
                                         [&](int lane, int i) { return scaled(values[i][lane]); });
        },
        first);
  };
  if constexpr (Stages) {
    __shared__ T stages[kDenseThreads / kWarpSize][kWarpSize * (kStagedClasses<T> + 1)];
    T* const stage = stages[threadIdx.x / kWarpSize];
    const int own = threadIdx.x % kWarpSize,
              pitch = p.staged_classes.value() | 1;  // odd, against bank conflicts
#pragma unroll 1
    for (int first = 0; first < classes; first += p.staged_classes.value()) {
      const int count = min(p.staged_classes.value(), classes - first);
      __syncwarp();
      stage_classes(p, stage, pitch, first_pixel - own, first, count);
      __syncwarp();
      if (exists(0))
        add_classes(first, first + count, [&](int, int label) { return stage[own * pitch + label - first]; });
    }
  } else {
    add_classes(0, classes, [&](int lane, int label) {
      return load_readonly<T>(sources[lane] + label * p.class_stride);
    });
  }
  const auto look_up = [&](int lane) {
    return p.reducer.look_up(pixel_of(lane), [&](int label) {
      return scaled(load_readonly<T>(sources[lane] + label * p.class_stride));
    });
  };
  decltype(look_up(0)) looked_up[kLanes];
#pragma unroll
  for (int lane = 0; lane < kLanes; ++lane) looked_up[lane] = look_up(lane);
  typename Reducer::Totals totals{};
#pragma unroll
  for (int lane = 0; lane < kLanes; ++lane) {
    if (exists(lane)) totals += p.reducer.finish(state, lane, looked_up[lane], pixel_of(lane));
  }
  p.totals.write(totals);
}

template <class T, class Reducer>
auto walk_dense_forward(const Scores& scores, const Reducer& reducer, CudaContext& context) {
  constexpr int kMaxDirectPixelBytes = 32;  // up to a sector, the L1 cache does the transposing
  constexpr int64_t kMaxStagedStride = INT32_MAX / (2 * kWarpSize);
  const IndexMap<int64_t> offsets = scores.pixel_offsets(scores.data);
  const bool stages = scores.data.channel_stride == 1 && scores.classes * sizeof(T) > kMaxDirectPixelBytes &&
                      offsets.is_evenly_spaced() && offsets.stride() <= kMaxStagedStride;
  const int64_t blocks = ceil_div(scores.pixels(), kDenseThreads * (stages ? 1 : kDenseLanes<T>));
  const DenseForwardParams<T, Reducer> p{static_cast<const T*>(scores.data.data),
                                         static_cast<T*>(scores.copy),
                                         reducer,
                                         {blocks, context},
                                         offsets,
                                         scores.data.channel_stride,
                                         scores.pixels(),
                                         Planes(scores),
                                         Divisor<int>(even_part(scores.classes, kStagedClasses<T>))};
  launch(stages ? dense_forward_kernel<T, true, Reducer> : dense_forward_kernel<T, false, Reducer>,
         {blocks, kDenseThreads}, context.stream, p);
  return p.totals;
}

template <class T, class Slopes>
struct DenseBackwardParams {
  const T* scores;
  T* result;
  Slopes slopes;
  Planes planes;
  int64_t pixels;
  int block_classes;
  Divisor<int> class_tiles;
};

template <class T, class Slopes>
__global__ void __launch_bounds__(kDenseThreads)
    dense_backward_kernel(const __grid_constant__ DenseBackwardParams<T, Slopes> p) {
  wait_for_earlier_kernels();
  constexpr int kLanes = kDenseLanes<T>;
  const auto [class_tile, pixel_tile] = unravel(blockIdx.x, p.class_tiles);
  const int64_t first_pixel = int64_t{pixel_tile} * kLanes * kDenseThreads + threadIdx.x;
  if (first_pixel >= p.pixels) return;
  typename Slopes::Saved saved[kLanes];
  RealFor<T> upstream[kLanes];
  int64_t offsets[kLanes];
#pragma unroll
  for (int lane = 0; lane < kLanes; ++lane) {
    // A lane past the end repeats the thread's first, which is simpler than leaving it out.
    const int64_t wanted = first_pixel + lane * kDenseThreads,
                  pixel = wanted < p.pixels ? wanted : first_pixel;
    saved[lane] = p.slopes.saved[pixel];
    upstream[lane] = p.slopes.upstream(pixel);
    offsets[lane] = p.planes.offset(pixel);
  }
  const auto write_classes = [&](int first_class, auto count) {
    constexpr int kCount = decltype(count)::value;
    const auto group = p.slopes.template group<kCount>(first_class);
    const auto offset = [&](int i) {
      return offsets[i % kLanes] + (first_class + i / kLanes) * p.planes.class_stride();
    };
    T values[kCount * kLanes];
#pragma unroll
    for (int i = 0; i < kCount * kLanes; ++i) values[i] = load_readonly<T>(p.scores + offset(i));
#pragma unroll
    for (int i = 0; i < kCount * kLanes; ++i) {
      const int lane = i % kLanes;
      const auto gradient = upstream[lane] * Slopes::slope(group, i / kLanes, saved[lane], scaled(values[i]));
      p.result[offset(i)] = static_cast<T>(Slopes::counts(saved[lane]) ? gradient : 0);
    }
  };
  const int first = class_tile * p.block_classes;
  for_each_class_group<kDenseClassesAtOnce>(min(first + p.block_classes, p.planes.classes), write_classes,
                                            first);
}

// For contiguous scores and results.
template <class T, class Slopes>
void walk_dense_backward(const Scores& scores, const Slopes& slopes, const Operand& result,
                         CudaContext& context) {
  constexpr int kWantedBlocksPerMultiprocessor = 32;  // with fewer, the classes are divided among blocks too
  const int64_t pixel_tiles = ceil_div(scores.pixels(), kDenseThreads * kDenseLanes<T>);
  const int64_t wanted_tiles =
      ceil_div<int64_t>(kWantedBlocksPerMultiprocessor * context.device_info.multiprocessors, pixel_tiles);
  const int block_classes = round_up(ceil_div(scores.classes, wanted_tiles), kDenseClassesAtOnce),
            class_tiles = ceil_div(scores.classes, block_classes);
  const DenseBackwardParams<T, Slopes> p{static_cast<const T*>(scores.data.data),
                                         static_cast<T*>(result.data),
                                         slopes,
                                         Planes(scores),
                                         scores.pixels(),
                                         block_classes,
                                         Divisor<int>(class_tiles)};
  launch(dense_backward_kernel<T, Slopes>, {pixel_tiles * class_tiles, kDenseThreads}, context.stream, p);
}

}  // namespace indexops::resize_reduce
