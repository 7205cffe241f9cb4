// The walks over scores that keep their size, on the CPU. They take the pixels of each image in blocks.
#pragma once

#include "kernels/common/half_rows.h"
#include "kernels/resize_reduce/cpu/backward_walk.h"
#include "kernels/resize_reduce/cpu/forward_walk.h"

namespace indexops::resize_reduce {

constexpr int kGradientBlockPixels = 1024;  // whose saved values stay in the L1 cache

template <class T>
constexpr bool kIsHalf = std::is_same_v<T, c10::Half>;

// Calls make_worker() on each thread, and then its result with (block, image, first pixel in that, count).
template <class MakeWorker>
void for_each_block(const Scores& scores, int block_pixels, MakeWorker make_worker) {
  const int64_t pixels = scores.image_pixels(), image_blocks = ceil_div(pixels, block_pixels);
  const int64_t grain = cpu::grain_for(std::min<int64_t>(block_pixels, pixels) * scores.classes);
  cpu::parallel_for(scores.batch * image_blocks, grain, [&](int64_t begin, int64_t end) {
    auto worker = make_worker();
    for (int64_t block = begin; block < end; ++block) {
      const int64_t first = block % image_blocks * block_pixels;
      worker(block, block / image_blocks, first, static_cast<int>(std::min<int64_t>(block_pixels, pixels - first)));
    }
  });
}

// Brings some pixels of one image into block[class * kLanes + lane], and into the scores' copy if they have one.
template <class T, class Real>
void gather_block(const Scores& scores, const IndexMap<int64_t>& offsets, int64_t image, int64_t first, int lanes,
                  Real* block) {
  const int64_t stride = offsets.stride();
  for (int done = 0; done < lanes;) {
    const auto run = offsets.locate(first + done);
    const int length = std::min<int64_t>(run.length, lanes - done);
    const T* const pixels =
        static_cast<const T*>(scores.data.data) + scores.data.offset(image, 0, 0, 0, 0) + run.offset;
    const T* const next_pixels = pixels + length * stride;
    for (int64_t label = 0; label < scores.classes; ++label) {
      const T* from = pixels + label * scores.data.channel_stride;
      T adjacent[2 * kLanes];  // as far as the prefetch points
      if (stride != 1) {
        for (int i = 0; i < length; ++i) adjacent[i] = from[i * stride];
        from = adjacent;
      }
      T* copy = adjacent;
      if (scores.copy.data)
        copy = static_cast<T*>(scores.copy.data) + scores.copy.offset(image, label, 0, 0, 0) + first + done;
      Real* to = block + label * kLanes + done;
      if constexpr (kIsHalf<T>) cpu::convert(from, to, length);
      INDEXOPS_LANES
      for (int i = 0; i < length; ++i) {
        const T score = from[i];
        copy[i] = score;
        to[i] = (kIsHalf<T> ? to[i] : Real(score)) * Real(kScoreScale);
      }
      // The processor does not follow as many streams as there are classes.
      for (int i = 0; i < kLanes; i += cpu::kCacheLineBytes / sizeof(T)) {
        __builtin_prefetch(stride == 1 ? from + kLanes + i : next_pixels + label * kLanes + i, 0, 2);
        __builtin_prefetch(copy + kLanes + i, 1, 2);
      }
    }
    done += length;
  }
}

template <class Real, class Reducer>
Totals walk_dense_forward(const Scores& scores, const Reducer& reducer) {
  const IndexMap<int64_t> offsets = scores.offsets_in_a_plane(scores.data);
  std::vector<Totals> block_totals(scores.batch *
                                   ceil_div(scores.image_pixels(), kLanes));  // so that the order of summation is fixed
  for_each_block(scores, kLanes, [&] {
    return [&, block = std::vector<Real>(size_t{kLanes} * scores.classes)](int64_t index, int64_t image, int64_t first,
                                                                           int lanes) mutable {
      cpu::with_storage_for<Real>(scores.data.type, [&](auto sample) {
        cpu::vectorized_widely(
            [&] { gather_block<decltype(sample)>(scores, offsets, image, first, lanes, block.data()); });
      });
      reduce_lanes(
          reducer, scores.classes, image * scores.image_pixels() + first, lanes,
          [values = block.data()](int64_t i) { return values[i]; }, block_totals[index]);
    };
  });
  return sum_of(block_totals);
}

template <class T, class Real, class Slopes>
void write_block_gradient(const Scores& scores, const SavedPixels<Real, Slopes>& saved, int64_t image, int64_t first,
                          int count, const Operand& result) {
  for (int label = 0; label < scores.classes; ++label) {
    const T* from = static_cast<const T*>(scores.data.data) + scores.data.offset(image, label, 0, 0, 0) + first;
    T* to = static_cast<T*>(result.data) + result.offset(image, label, 0, 0, 0) + first;
    const auto write = [&](const auto* values, auto* gradients) {
      saved.for_each_gradient(
          label, 0, count, [=](int i) { return Real(values[i]) * Real(kScoreScale); },
          [=](int i, Real gradient) { gradients[i] = gradient; });
    };
    if constexpr (kIsHalf<T>) {
      float wide[kGradientBlockPixels];
      cpu::convert(from, wide, count);
      write(wide, wide);
      cpu::convert(wide, to, count);
    } else {
      write(from, to);
    }
  }
}

// For scores and results whose planes are contiguous.
template <class Real, class Slopes>
void walk_dense_backward(const Scores& scores, const Slopes& slopes, const Operand& result) {
  for_each_block(scores, kGradientBlockPixels, [&] {
    return [&, saved = SavedPixels<Real, Slopes>(slopes)](int64_t, int64_t image, int64_t first, int count) mutable {
      saved.clear();
      saved.append(image * scores.image_pixels() + first, count, 1);
      cpu::with_storage_for<Real>(scores.data.type, [&](auto sample) {
        cpu::vectorized_widely(
            [&] { write_block_gradient<decltype(sample)>(scores, saved, image, first, count, result); });
      });
    };
  });
}

}  // namespace indexops::resize_reduce
