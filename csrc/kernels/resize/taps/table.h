// The windows and weights of an axis map, written out. Every summing kernel but the signal kernel reads these.
#pragma once

#include <cstddef>

#include "kernels/resize/taps/weights.h"

namespace indexops::resize {

// Windows longer than this are summed by many threads together, and their device tables are ordered by target.
constexpr int kMaxTileTaps = 160;

inline bool is_long(const AxisMap& map) { return map.max_taps() > kMaxTileTaps; }

// Whether kernels can read the device table by 32-bit offsets, with weights_of().
inline bool has_short_table(const AxisMap& map) {
  return !is_long(map) && int64_t{map.max_taps()} * map.target_size() <= INT32_MAX;
}

// The sources that adjacent targets read between them, given the windows of the first and the last.
INDEXOPS_HOST_DEVICE Window hull(Window first, Window last) { return {first.first, last.end() - first.first}; }

// Weights are stored in pairs of taps. A window of odd length is padded with a zero.
template <class Real>
struct TapTable {
  struct alignas(2 * sizeof(Real)) Pair {
    Real weights[2];
  };
  // Which neighbours are adjacent in memory: one pair of every target, or every pair of one target.
  enum class Order { kByPair, kByTarget };

  Window* windows;
  Pair* pairs;
  int pair_stride, target_stride;
  bool averages;  // see AxisMap; the weights are then 1

  // What the sum over a window of this length is still to be divided by.
  INDEXOPS_HOST_DEVICE int divisor(int taps) const { return averages ? taps : 1; }

  static size_t bytes(const AxisMap& map) {
    return window_bytes(map) + sizeof(Pair) * map.target_size() * ceil_div(map.max_taps(), 2);
  }

  static TapTable at(void* memory, const AxisMap& map, Order order) {
    const bool by_pair = order == Order::kByPair;
    return {static_cast<Window*>(memory), reinterpret_cast<Pair*>(static_cast<char*>(memory) + window_bytes(map)),
            by_pair ? map.target_size() : 1, by_pair ? 1 : ceil_div(map.max_taps(), 2), map.averages()};
  }

  INDEXOPS_HOST_DEVICE Real& weight(int target, int tap) const {
    return pairs[int64_t{target} * target_stride + int64_t{tap / 2} * pair_stride].weights[tap % 2];
  }

  INDEXOPS_HOST_DEVICE void write_window(int target, Window taps) const {
    windows[target] = taps;
    if (taps.count % 2 == 1) weight(target, taps.count) = 0;
  }

  // Writes the weights of one forward output, which `workers` share. Without the windows, it has to search for them.
  template <bool HasWindows = false, class Workers = SingleWorker>
  INDEXOPS_HOST_DEVICE void write_weights(const AxisMap& map, int output, Workers workers = {}) const {
    const OutputWeights<Real> weights(map.rule, output, averages, workers);
    for (int tap = workers.index; tap < weights.window().count; tap += workers.count) {
      const int input = weights.window().first + tap;
      Real& cell = map.transposed
                       ? weight(input, output - (HasWindows ? windows[input].first : map.first_reader(input)))
                       : weight(output, tap);
      cell = weights(input);
    }
  }

 private:
  static size_t window_bytes(const AxisMap& map) { return round_up(sizeof(Window) * map.target_size(), 16); }
};

}  // namespace indexops::resize
