// The walks over scores that keep their size. Adjacent threads take adjacent pixels through all classes, which
// coalesces wherever the classes lie in separate planes. Many classes inside each pixel are transposed in shared
// memory.
#pragma once

#include "kernels/common/cuda/launch.cuh"
#include "kernels/common/cuda/shared_memory.cuh"
#include "kernels/resize_reduce/cuda/block_totals.cuh"
#include "kernels/resize_reduce/cuda/sampler.cuh"

namespace indexops::resize_reduce {

constexpr int kDenseClassesAtOnce = 8;

template <class T>
__device__ __forceinline__ RealFor<T> scaled(T score) {
  return static_cast<RealFor<T>>(score) * RealFor<T>(kScoreScale);
}

// Threads count through the pixels as if each image had `pitch` of them, so that warps line up with a padded array.
struct PixelSlots {
  Divisor<int64_t> pitch;
  int64_t image_pixels, images;

  struct Slot {
    int64_t image, in_image, pixel;  // of some other pixel, if it has none
    bool exists;
  };

  int64_t count() const { return images * pitch.value(); }

  __device__ Slot operator[](int64_t index) const {
    const auto [slot, image] = unravel(index, pitch);
    const int64_t own_image = min(image, images - 1), in_image = min(slot, image_pixels - 1);
    return {own_image, in_image, own_image * image_pixels + in_image, image < images && slot < image_pixels};
  }
};

template <class T, class Reducer>
struct DenseForwardParams {
  Operand scores, copy;
  Reducer reducer;
  BlockTotals<typename Reducer::Totals> totals;
  IndexMap<int64_t> pixel_offsets;
  PixelSlots slots;
  int classes;
  Divisor<int> staged_classes;
};

template <bool Stages>
struct DenseForwardShape {
  static constexpr int kThreads = Stages ? 128 : 256;  // staging takes much shared memory per thread
  static constexpr int kLanes = Stages ? 1 : 2;        // more would cost more occupancy than they add loads in flight
};

// Of each pixel that a warp stages at once. Shorter pieces would leave the memory's bursts partly used.
constexpr int kMaxStagedBytes = 128;

// Reads `classes` classes of `pixels` pixels in the order of memory, into stage[pixel * pitch + class].
template <class T>
__device__ __forceinline__ void stage_classes(const T* start, int stride, int pixels, int classes, Divisor<int> room,
                                              T* stage, int pitch) {
  constexpr int kAhead = 16;
#pragma unroll 1
  for (int batch = threadIdx.x % kWarpSize; batch < pixels * room.value(); batch += kAhead * kWarpSize) {
    T values[kAhead];
    int cells[kAhead];
#pragma unroll
    for (int i = 0; i < kAhead; ++i) {
      const auto [label, pixel] = unravel(batch + i * kWarpSize, room);
      cells[i] = label < classes && pixel < pixels ? pixel * pitch + label : -1;
      if (cells[i] >= 0) values[i] = load_readonly<T>(advance(start, pixel * stride + label));
    }
#pragma unroll
    for (int i = 0; i < kAhead; ++i) {
      if (cells[i] >= 0) stage[cells[i]] = values[i];
    }
  }
}

// Odd, against bank conflicts.
INDEXOPS_HOST_DEVICE int stage_pitch(int classes) { return classes | 1; }

template <class T, bool Stages, class Reducer>
__global__ void __launch_bounds__(DenseForwardShape<Stages>::kThreads)
    dense_forward_kernel(const __grid_constant__ DenseForwardParams<T, Reducer> p) {
  wait_for_earlier_kernels();
  constexpr int kThreads = DenseForwardShape<Stages>::kThreads, kLanes = DenseForwardShape<Stages>::kLanes;
  int64_t pixels[kLanes];
  bool exists[kLanes];
  const T* sources[kLanes];
  T* copies[kLanes];
#pragma unroll
  for (int lane = 0; lane < kLanes; ++lane) {
    const auto slot = p.slots[(int64_t{blockIdx.x} * kLanes + lane) * kThreads + threadIdx.x];
    pixels[lane] = slot.pixel;
    exists[lane] = slot.exists;
    sources[lane] = static_cast<const T*>(p.scores.data) + p.pixel_offsets.locate(slot.pixel).offset;
    copies[lane] = static_cast<T*>(p.copy.data) + slot.image * p.copy.batch_stride + slot.in_image;
  }
  const auto load_score = [&](int lane, int label) {
    return load_readonly<T>(sources[lane] + label * p.scores.channel_stride);
  };
  typename Reducer::template State<kLanes> state;
  // Takes the classes from `first` to `end`, given load(lane, class).
  const auto add_classes = [&](int first, int end, auto load) {
    const auto add_group = [&](int first_class, auto count) {
      constexpr int kCount = decltype(count)::value;
      T values[kCount][kLanes];
#pragma unroll
      for (int i = 0; i < kCount * kLanes; ++i)
        values[i / kLanes][i % kLanes] = load(i % kLanes, first_class + i / kLanes);
#pragma unroll
      for (int lane = 0; lane < kLanes; ++lane) {
        if (!p.copy.data || !exists[lane]) continue;
#pragma unroll
        for (int i = 0; i < kCount; ++i) copies[lane][(first_class + i) * p.copy.channel_stride] = values[i][lane];
      }
      p.reducer.template add<kCount>(state, kLanes, first_class,
                                     [&](int lane, int i) { return scaled(values[i][lane]); });
    };
    for_each_class_group<kDenseClassesAtOnce>(end, add_group, first);
  };
  if constexpr (Stages) {
    const int own = threadIdx.x % kWarpSize, pitch = stage_pitch(p.staged_classes.value());
    T* const stage = SharedMemory().at<T>(0) + (threadIdx.x - own) * pitch;
    // A warp's pixels are consecutive, from its first thread on.
    const int warp_pixels = __popc(__ballot_sync(kWholeWarp, exists[0])), stride = p.pixel_offsets.stride();
    const T* const start = static_cast<const T*>(p.scores.data) + __shfl_sync(kWholeWarp, pixels[0], 0) * stride;
#pragma unroll 1
    for (int first = 0; first < p.classes; first += p.staged_classes.value()) {
      const int count = min(p.staged_classes.value(), p.classes - first);
      __syncwarp();
      stage_classes(start + first, stride, warp_pixels, count, p.staged_classes, stage, pitch);
      __syncwarp();
      if (exists[0])
        add_classes(first, first + count, [&](int, int label) { return stage[own * pitch + label - first]; });
    }
  } else {
    add_classes(0, p.classes, load_score);
  }
  p.reducer.close(state, kLanes);
  const auto look_up = [&](int lane) {
    return p.reducer.look_up(pixels[lane], [&](int label) { return scaled(load_score(lane, label)); });
  };
  decltype(look_up(0)) looked_up[kLanes];
#pragma unroll
  for (int lane = 0; lane < kLanes; ++lane) looked_up[lane] = look_up(lane);
  typename Reducer::Totals totals{};
#pragma unroll
  for (int lane = 0; lane < kLanes; ++lane) {
    if (exists[lane]) totals += p.reducer.finish(state, lane, looked_up[lane], pixels[lane]);
  }
  p.totals.write(totals);
}

// Large images start at a new warp, whether or not there is a copy: the order of the totals must not depend on that.
inline PixelSlots slots_for(const Scores& scores) {
  return {Divisor<int64_t>(scores.padded_image_pixels()), scores.image_pixels(), scores.batch};
}

template <class T, bool Stages, class Reducer>
auto launch_dense_forward(const Scores& scores, const Reducer& reducer, CudaContext& context) {
  using Shape = DenseForwardShape<Stages>;
  const PixelSlots slots = slots_for(scores);
  const int staged_classes = even_part(scores.classes, kMaxStagedBytes / sizeof(T));
  const Grid grid{ceil_div(slots.count(), Shape::kThreads * Shape::kLanes), Shape::kThreads,
                  Stages ? Shape::kThreads * stage_pitch(staged_classes) * static_cast<int>(sizeof(T)) : 0};
  const DenseForwardParams<T, Reducer> p{scores.data,
                                         scores.copy,
                                         reducer,
                                         {grid.blocks, context},
                                         scores.pixel_offsets(scores.data),
                                         slots,
                                         scores.classes,
                                         Divisor<int>(staged_classes)};
  launch(dense_forward_kernel<T, Stages, Reducer>, grid, context.stream, p);
  return p.totals;
}

template <class T, class Reducer>
auto walk_dense_forward(const Scores& scores, const Reducer& reducer, CudaContext& context) {
  constexpr int kMaxDirectPixelBytes = 32;  // up to a sector, the L1 cache does the transposing
  constexpr int64_t kMaxStagedStride = INT32_MAX / (2 * kWarpSize);
  const IndexMap<int64_t> offsets = scores.pixel_offsets(scores.data);
  const bool stages = scores.data.channel_stride == 1 && scores.classes * sizeof(T) > kMaxDirectPixelBytes &&
                      offsets.is_evenly_spaced() && offsets.stride() <= kMaxStagedStride;
  return stages ? launch_dense_forward<T, true>(scores, reducer, context)
                : launch_dense_forward<T, false>(scores, reducer, context);
}

template <class Slopes>
struct DenseBackwardParams {
  Operand scores, result;
  Slopes slopes;
  PixelSlots slots;
  int classes, block_classes;
  Divisor<int> class_tiles;
};

constexpr int kDenseBackwardThreads = 256;
constexpr int kResidentDenseBackwardBlocks = 3;  // with 4, half precision spills registers and takes twice as long

// So that a thread has 64 bytes of loads in flight.
template <class T>
constexpr int kDenseBackwardLanes = 8 / sizeof(T);

template <class T, class Slopes>
__global__ void __launch_bounds__(kDenseBackwardThreads, sizeof(T) == 8 ? 1 : kResidentDenseBackwardBlocks)
    dense_backward_kernel(const __grid_constant__ DenseBackwardParams<Slopes> p) {
  wait_for_earlier_kernels();
  constexpr int kLanes = kDenseBackwardLanes<T>;
  const auto [class_tile, pixel_tile] = unravel(blockIdx.x, p.class_tiles);
  typename Slopes::Saved saved[kLanes];
  RealFor<T> upstream[kLanes];
  const T* sources[kLanes];
  T* results[kLanes];
#pragma unroll
  for (int lane = 0; lane < kLanes; ++lane) {
    // A slot without a pixel writes another's gradient again, which is simpler than leaving it out.
    const auto slot = p.slots[(int64_t{pixel_tile} * kLanes + lane) * kDenseBackwardThreads + threadIdx.x];
    saved[lane] = p.slopes.saved[slot.pixel];
    upstream[lane] = p.slopes.upstream(slot.pixel);
    sources[lane] = static_cast<const T*>(p.scores.data) + slot.image * p.scores.batch_stride + slot.in_image;
    results[lane] = static_cast<T*>(p.result.data) + slot.image * p.result.batch_stride + slot.in_image;
  }
  const auto write_classes = [&](int first_class, auto count) {
    constexpr int kCount = decltype(count)::value;
    const auto group = p.slopes.template group<kCount>(first_class);
    // In unaligned planes, neighbouring warps share sectors. Those reach memory whole only if the warps stay in step.
    __syncthreads();
    T values[kCount * kLanes];
#pragma unroll
    for (int i = 0; i < kCount * kLanes; ++i)
      values[i] = load_readonly<T>(sources[i % kLanes] + (first_class + i / kLanes) * p.scores.channel_stride);
#pragma unroll
    for (int i = 0; i < kCount * kLanes; ++i) {
      const int lane = i % kLanes, own_class = i / kLanes;
      const auto gradient = upstream[lane] * Slopes::slope(group, own_class, saved[lane], scaled(values[i]));
      results[lane][(first_class + own_class) * p.result.channel_stride] =
          static_cast<T>(Slopes::counts(saved[lane]) ? gradient : 0);
    }
  };
  const int first = class_tile * p.block_classes;
  for_each_class_group<kDenseClassesAtOnce>(min(first + p.block_classes, p.classes), write_classes, first);
}

// For scores and results whose planes are contiguous.
template <class T, class Slopes>
void walk_dense_backward(const Scores& scores, const Slopes& slopes, const Operand& result, CudaContext& context) {
  constexpr int kWantedBlocksPerMultiprocessor = 16;  // with fewer, the classes are divided among blocks too
  const PixelSlots slots = slots_for(scores);
  const int64_t pixel_tiles = ceil_div(slots.count(), kDenseBackwardThreads * kDenseBackwardLanes<T>);
  const int64_t wanted_tiles =
      ceil_div<int64_t>(kWantedBlocksPerMultiprocessor * context.device_info.multiprocessors, pixel_tiles);
  const int block_classes = round_up(ceil_div(scores.classes, wanted_tiles), kDenseClassesAtOnce);
  const int class_tiles = ceil_div(scores.classes, block_classes);
  const DenseBackwardParams<Slopes> p{
      scores.data, result, slopes, slots, scores.classes, block_classes, Divisor<int>(class_tiles)};
  launch(dense_backward_kernel<T, Slopes>, {pixel_tiles * class_tiles, kDenseBackwardThreads}, context.stream, p);
}

}  // namespace indexops::resize_reduce
