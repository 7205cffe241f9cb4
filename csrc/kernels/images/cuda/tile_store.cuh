// From a finished tile in shared memory to the target. Each row leaves as one run, or as one for each channel if the
// target parts them. The rows of a thread lie a multiple of eight apart, so its packs are aligned in all or in none.
#pragma once

#include "kernels/common/cuda/small_divisor.cuh"
#include "kernels/images/cuda/band_passes.cuh"

namespace indexops::images {

// What each level of a tile's channels becomes.
struct alignas(kPackBytes) TileLevels {
  const char* table;
  unsigned address;
  short bytes;
  bool has_one_table;  // for all channels

  __device__ void start_loading(int element_bytes) const {
#pragma unroll 1
    for (int byte = fresh_thread_index() * kPackBytes; byte < bytes; byte += kBlockThreads * kPackBytes)
      start_copy(address + byte, table + (has_one_table ? byte & (kLevels * element_bytes - 1) : byte));
  }
};

struct alignas(kPackBytes) TileTarget {
  SharedRows tile;
  void* corner;
  int64_t run_stride;
  int step, row_stride;
  unsigned levels;  // the shared address of the first channel's table
  int rows, runs, run_length, run_channels;
};

template <class Word>
struct TileStore : TileTarget {
  __device__ void operator()() const {
    if (step != 1) return store_singly();
    const int packs = run_length / unsigned{kCount};
    const Lanes lanes(runs * packs);
    const SmallDivisor run_count(runs);
#pragma unroll 1
    for (int item = lanes.own; item < runs * packs; item += lanes.count) {
      const auto [run, pack] = unravel(item, run_count);
      const int first = head_of(lanes, run) + pack * kCount;
      if (first + kCount <= run_length) store_column<kCount>(lanes, run, first);
    }
    if ((reinterpret_cast<uintptr_t>(corner) / sizeof(Word) | row_stride | run_stride | run_length) % kCount == 0)
      return;
    // What lies before the first pack of a run, and after its last.
    const Lanes end_lanes(runs * 2 * kCount);
#pragma unroll 1
    for (unsigned item = end_lanes.own; item < runs * 2 * kCount; item += end_lanes.count) {
      const int run = item / (2 * kCount), head = min(head_of(end_lanes, run), run_length);
      const bool is_head = item % (2 * kCount) < kCount;
      const int element = item % kCount + (is_head ? 0 : head + ((run_length - head) & -kCount));
      if (element < (is_head ? head : run_length)) store_column<1>(end_lanes, run, element);
    }
  }

 private:
  static constexpr int kCount = sizeof(Word) == 1 ? 8 : sizeof(Word) == 8 ? 2 : 4;

  // The threads that share a row: a warp, or half of one.
  struct Lanes {
    int count, own, first_row, row_step;

    __device__ explicit Lanes(int items) {
      const int bits = items > kWarpSize / 2 ? 5 : 4;
      const unsigned thread = fresh_thread_index();
      count = 1 << bits, own = thread & (count - 1);
      first_row = thread >> bits, row_step = kBlockThreads >> bits;
    }
  };

  __device__ Word* start_of(const Lanes& lanes, int run) const {
    return static_cast<Word*>(corner) + int64_t{lanes.first_row} * row_stride + run * run_stride;
  }

  __device__ int head_of(const Lanes& lanes, int run) const {
    return -(reinterpret_cast<uintptr_t>(start_of(lanes, run)) / sizeof(Word)) % kCount;
  }

  __device__ void store_singly() const {
    const Lanes lanes(runs * run_length);
    const SmallDivisor run_count(runs);
#pragma unroll 1
    for (int item = lanes.own; item < runs * run_length; item += lanes.count) {
      const auto [run, element] = unravel(item, run_count);
      store_column<1>(lanes, run, element);
    }
  }

  // Count elements of a run, in each of this thread's rows.
  template <int Count>
  __device__ void store_column(const Lanes& lanes, int run, int first) const {
    const unsigned from = tile.at(lanes.first_row, first * runs + run);
    const auto each_row = [&](unsigned address, auto read) {
      Word* to = start_of(lanes, run) + int64_t{first} * step;
      const int64_t to_step = int64_t{lanes.row_step} * row_stride;
      const unsigned end = address + (rows - lanes.first_row) * tile.pitch;
#pragma unroll 2
      for (; static_cast<int>(address - end) < 0; address += lanes.row_step * tile.pitch, to += to_step)
        store(to, read(address));
    };
    if constexpr (sizeof(Word) == 1 && Count > 1) {
      if (runs == 1 && from % Count == 0)
        return each_row(from, [](unsigned address) { return load_shared<uint2>(address); });
      if (runs == 1) {
        return each_row(from & -4u, [&](unsigned address) {
          const auto word = [&](int i) { return load_shared<unsigned>(address + 4 * i); };
          const unsigned low = word(0), middle = word(1), high = word(2);
          return uint2{__funnelshift_r(low, middle, 8 * from), __funnelshift_r(middle, high, 8 * from)};
        });
      }
    }
    unsigned tables[Count];
    if constexpr (sizeof(Word) > 1) {
      const SmallDivisor channels(run_channels);
#pragma unroll
      for (int i = 0; i < Count; ++i)
        tables[i] = levels + (run + channels.remainder(first + i)) * kLevels * sizeof(Word);
    }
    each_row(from, [&](unsigned address) {
      Pack<Word, Count> values;
#pragma unroll
      for (int i = 0; i < Count; ++i) {
        const uint8_t level = load_shared<uint8_t>(address + i * runs);
        values.values[i] = sizeof(Word) == 1 ? level : load_shared<Word>(tables[i] + level * sizeof(Word));
      }
      return values;
    });
  }
};

}  // namespace indexops::images
