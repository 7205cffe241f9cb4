// For windows of at most two taps, whose bands would be nearly all zeros. A thread keeps to a few bytes of the target's
// rows and walks down, with the two source rows that it needs in registers, already resampled along the width.
#pragma once

#include <optional>

#include "kernels/common/cuda/launch.cuh"
#include "kernels/images/cuda/params.cuh"

namespace indexops::images {

constexpr int kTwoTapThreads = 128;

// The weights of a source and the next. Of two taps one has half the weight or more, which leaves PyTorch fewer
// fraction bits than these. So its weights scale up exactly, and the level is a byte of the sum.
struct alignas(kPackBytes) TwoTaps {
  static constexpr int kFractionBits = 16;
  int first, weights[2];

  // No weight is negative, so the level needs no clamping.
  __device__ unsigned sum(int of_first, int of_second) const {
    return of_first * weights[0] + (of_second * weights[1] + (1 << (kFractionBits - 1)));
  }
};

struct TwoTapParams {
  Run run;
  int rows, row_bytes, thread_rows, threads;
  bool is_sparse;  // so that keeping a row for the next target would seldom pay
  Divisor<int> packs, segments, planes, pixel_channels;
  const TwoTaps* taps[2];
};

// Neighbouring lanes should read neighbouring bytes, which takes shorter packs where the windows lie apart.
constexpr int two_tap_pack(bool is_sparse) { return is_sparse ? 4 : 8; }

template <int PixelBytes, bool IsSparse>
__global__ void __launch_bounds__(kTwoTapThreads) image_two_tap_kernel(const __grid_constant__ TwoTapParams p) {
  constexpr int kCount = two_tap_pack(IsSparse);
  wait_for_earlier_kernels();
  const int thread = blockIdx.x * kTwoTapThreads + threadIdx.x;
  if (thread >= p.threads) return;
  const auto [pack, segment, plane, image] = unravel(thread, p.packs, p.segments, p.planes);
  const Strides& from = p.run.source_strides;
  const int first_byte = pack * kCount, bytes = min(kCount, p.row_bytes - first_byte);

  TwoTaps columns[kCount];
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    const auto [channel, column] = unravel(first_byte + min(i, bytes - 1), p.pixel_channels);
    columns[i] = load_readonly<TwoTaps>(p.taps[kColumns] + column);
    columns[i].first = channel * static_cast<int>(from.channel) + columns[i].first * PixelBytes;
  }
  const uint8_t* const source = p.run.source + image * p.run.source_step + plane * from.channel;
  const auto resample_row = [&](int (&levels)[kCount], int row) {
    const uint8_t* const start = advance(source, row, from.row);
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      const uint8_t* const pair = start + static_cast<unsigned>(columns[i].first);
      levels[i] = columns[i].sum(__ldg(pair), __ldg(pair + PixelBytes)) >> TwoTaps::kFractionBits;
    }
  };

  const int first_row = segment * p.thread_rows;
  uint8_t* target = p.run.target_of<uint8_t>(image) + (int64_t{plane} * p.rows + first_row) * p.row_bytes + first_byte;
  const bool stores_packs = (reinterpret_cast<uintptr_t>(target) | p.row_bytes) % kCount == 0;
  const TwoTaps* next = p.taps[kRows] + first_row;
  int upper[kCount] = {}, lower[kCount] = {}, upper_row = -2;
#pragma unroll 1
  for (int left = min(p.thread_rows, p.rows - first_row); left > 0; --left, target += p.row_bytes) {
    const auto taps = load_readonly<TwoTaps>(next++);
    if (IsSparse || taps.first > upper_row + 1) {
      resample_row(upper, taps.first);
      resample_row(lower, taps.first + (!IsSparse || taps.weights[1] != 0));
    } else if (taps.first > upper_row) {
#pragma unroll
      for (int i = 0; i < kCount; ++i) upper[i] = lower[i];
      resample_row(lower, taps.first + 1);
    }
    upper_row = taps.first;

    Pack<unsigned, kCount / 4> words;
#pragma unroll
    for (int i = 0; i < kCount; i += 4) {
      const auto pair = [&](int j) {
        return __byte_perm(taps.sum(upper[j], lower[j]), taps.sum(upper[j + 1], lower[j + 1]), 0x62);
      };
      words.values[i / 4] = __byte_perm(pair(i), pair(i + 2), 0x5410);
    }
    if (stores_packs) {
      store(target, words);
    } else {
#pragma unroll
      for (int i = 0; i < kCount; ++i) {
        if (i < bytes) target[i] = words.values[i / 4] >> i % 4 * 8;
      }
    }
  }
}

// The target is dense. Empty if the band kernel has to take the call, or is faster. It has no taps yet.
inline std::optional<TwoTapParams> plan_two_taps(const Run& run, const Reach& rows, const Reach& columns,
                                                 const DeviceInfo& device) {
  constexpr int kMaxThreadRows = 32, kWantedThreadsPerMultiprocessor = 1536;
  constexpr double kSparseStep = 1.6;
  const Strides& from = run.source_strides;
  if (rows.max_taps > 2 || columns.max_taps > 2 || rows.source_size == 1 || columns.source_size == 1)
    return std::nullopt;
  if (from.pixel != 1 && from.pixel != 3 && from.pixel != 4) return std::nullopt;

  const bool is_sparse = rows.step >= kSparseStep;
  const int channels = run.target_strides.channel == 1 && run.target_strides.pixel > 1 ? run.channels : 1;
  const int64_t row_bytes = int64_t{columns.size} * channels, packs = ceil_div(row_bytes, two_tap_pack(is_sparse));
  if (!is_sparse && row_bytes % two_tap_pack(is_sparse) != 0 && device.multiplies_bytes) return std::nullopt;

  const int64_t planes = run.channels / channels, row_packs = run.count * planes * packs;
  const int64_t rows_per_thread = row_packs * rows.size / (device.multiprocessors * kWantedThreadsPerMultiprocessor);
  const int thread_rows = even_part(rows.size, std::clamp<int64_t>(rows_per_thread, 1, kMaxThreadRows));
  const int64_t segments = ceil_div<int64_t>(rows.size, thread_rows), threads = row_packs * segments;
  const int64_t source_bytes = (channels - 1) * from.channel + columns.source_size * from.pixel;
  if (std::max({row_bytes, from.row, source_bytes, threads}) > INT32_MAX / 2) return std::nullopt;
  return TwoTapParams{
      run,       rows.size,           static_cast<int>(row_bytes), thread_rows,          static_cast<int>(threads),
      is_sparse, Divisor<int>(packs), Divisor<int>(segments),      Divisor<int>(planes), Divisor<int>(channels)};
}

inline void launch_two_taps(const TwoTapParams& p, CudaStream stream) {
  const auto kernel_for = [&](auto pixel_bytes) {
    return p.is_sparse ? image_two_tap_kernel<pixel_bytes, true> : image_two_tap_kernel<pixel_bytes, false>;
  };
  const int64_t step = p.run.source_strides.pixel;
  KernelLog::record("image_two_tap_kernel", two_tap_pack(p.is_sparse));
  launch(step == 1   ? kernel_for(Constant<1>{})
         : step == 3 ? kernel_for(Constant<3>{})
                     : kernel_for(Constant<4>{}),
         {ceil_div(p.threads, kTwoTapThreads), kTwoTapThreads}, stream, p);
}

}  // namespace indexops::images
