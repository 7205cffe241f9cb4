// The one source of final weights, whether they go into a table or straight into a sum.
#pragma once

#include <limits>

#include "kernels/resize/taps/axis_map.h"

namespace indexops::resize {

// Up to this length, the weights of a curved or widened window are balanced: they are rounded so that they add up to
// exactly 1 in any order, and a mask of ones stays ones. Longer windows would lose too many bits that way, so kernels
// sum them in higher precision instead.
constexpr int kMaxBalancedTaps = 192;

// Sums over a window that one thread makes alone.
struct SingleWorker {
  static constexpr int index = 0, count = 1;
  INDEXOPS_HOST_DEVICE double total(double own) const { return own; }
};

// The weights of one forward output. `averages` is AxisMap::averages(), which makes them all 1.
template <class Real>
class OutputWeights {
 public:
  // `workers` construct this together, and share the sums over the window.
  template <class Workers = SingleWorker>
  INDEXOPS_HOST_DEVICE OutputWeights(const AxisRule& rule, int output, bool averages, Workers workers = {})
      : rule_(rule), output_(output), averages_(averages), window_(rule.window(output)) {
    const auto sum_over_window = [&](auto term) {
      double sum = 0;
      for (int tap = workers.index; tap < window_.count; tap += workers.count) sum += term(window_.first + tap);
      return workers.total(sum);
    };
    const double total = rule.widens_with_step() ? sum_over_window([&](int input) { return exact(input); }) : 1;
    if (total == 0) return;
    if (rule.antialias) scale_ = 1 / total;
    is_balanced_ = (has_negative_lobes(rule.filter) || rule.widens_with_step()) && window_.count <= kMaxBalancedTaps;
    if (!is_balanced_) return;
    // Without antialias, a widened window is not normalised, and may add up to less.
    shortfall_ = std::rint((rule.antialias || total > 1 - kTotalRounding ? 1 : total) / unit()) -
                 sum_over_window([&](int input) { return units(input); });
    core_ = rule.core(output, window_);
  }

  INDEXOPS_HOST_DEVICE Window window() const { return window_; }

  INDEXOPS_HOST_DEVICE Real operator()(int input) const {
    if (!is_balanced_) return static_cast<Real>(exact(input));
    return static_cast<Real>((units(input) + (dealt_before(input + 1) - dealt_before(input))) * unit());
  }

 private:
  static constexpr double kTotalRounding = 0x1p-21;

  INDEXOPS_HOST_DEVICE double exact(int input) const {
    return averages_ ? 1 : rule_.weight(output_, window_, input) * scale_;
  }

  // The spacing of Real just below 1, or above it if negative lobes let a partial sum get there. For double it is
  // coarser, because the units are counted in double too.
  INDEXOPS_HOST_DEVICE double unit() const {
    constexpr double kSpacing = std::numeric_limits<Real>::epsilon() * (std::is_same_v<Real, double> ? 2 : 1);
    return has_negative_lobes(rule_.filter) ? kSpacing : kSpacing / 2;
  }

  // A small weight keeps its sign, since zero times infinity is NaN.
  INDEXOPS_HOST_DEVICE double units(int input) const {
    const double weight = exact(input), rounded = std::rint(weight / unit());
    return rounded == 0 && weight != 0 ? std::copysign(1.0, weight) : rounded;
  }

  // What the rounding lost is dealt out evenly among the largest weights.
  INDEXOPS_HOST_DEVICE double dealt_before(int input) const {
    if (shortfall_ == 0) return 0;
    return std::rint(shortfall_ * std::min(std::max(input - core_.first, 0), core_.count) / core_.count);
  }

  const AxisRule& rule_;
  int output_;
  bool averages_, is_balanced_ = false;
  Window window_, core_{};
  double scale_ = 1, shortfall_ = 0;
};

// Calls visit(source, weight) for the taps of `target`, without a table. Returns what their sum is to be divided by.
INDEXOPS_CALLS_EITHER_SIDE
template <class Real, class Visitor>
INDEXOPS_HOST_DEVICE int for_each_tap(const AxisMap& map, bool averages, int target, Visitor visit) {
  if (!map.transposed) {
    const OutputWeights<Real> weights(map.rule, target, averages);
#ifdef __CUDA_ARCH__
#pragma unroll 2
#endif
    for (int input = weights.window().first; input < weights.window().end(); ++input) visit(input, weights(input));
    return averages ? weights.window().count : 1;
  }
  for (int output = map.first_reader(target); output < map.rule.output_size; ++output) {
    const OutputWeights<Real> weights(map.rule, output, false);
    if (weights.window().first > target) break;
    visit(output, weights(target));
  }
  return 1;
}

}  // namespace indexops::resize
