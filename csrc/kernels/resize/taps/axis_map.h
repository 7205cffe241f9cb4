// An axis rule, or its transpose. Kernels see only such maps, so they know neither the mode nor whether they compute a
// result or a gradient.
//
// "Input" and "output" name the sides of the forward map; "source" and "target" those of the map being applied.
#pragma once

#include <numeric>
#include <tuple>

#include "kernels/resize/taps/axis_rule.h"

namespace indexops::resize {

struct AxisMap {
  AxisRule rule;
  bool transposed;

  static AxisMap identity(int size) { return {AxisRule::identity(size), false}; }

  INDEXOPS_HOST_DEVICE int source_size() const { return transposed ? rule.output_size : rule.input_size; }
  INDEXOPS_HOST_DEVICE int target_size() const { return transposed ? rule.input_size : rule.output_size; }
  auto key() const {
    return std::make_tuple(rule.input_size, rule.output_size, rule.step, rule.filter, rule.antialias,
                           rule.align_corners, rule.rounding, transposed);
  }
  bool is_identity() const { return rule.filter == Filter::kIdentity; }
  double sources_per_target() const { return static_cast<double>(source_size()) / target_size(); }

  // An upper bound on how many sources the windows of `targets` adjacent targets cover. It costs no scan of the axis,
  // so a size never seen before is planned as quickly as any other.
  int span(int targets) const {
    if (is_identity()) return std::min(targets, source_size());
    // By how much the roundings of two coordinates can stretch their distance. Area's are integers.
    const bool is_precise = rule.filter == Filter::kArea || rule.rounding == Rounding::kDouble;
    const double precision = is_precise ? 0x1p-40 : rule.antialias ? 0x1p-21 : 0x1p-22;
    const double reach = rule.support() + (rule.input_size + rule.support()) * precision;
    const double extent = transposed ? (targets - 1 + reach) / rule.step : (targets - 1) * rule.step + reach;
    return static_cast<int>(std::min<double>(extent + 1, source_size()));
  }

  int max_taps() const {
    if (rule.filter == Filter::kArea) {
      const int64_t shared = std::gcd(source_size(), target_size());
      return ceil_div(source_size() - shared, target_size()) + 1;
    }
    const bool is_fixed = !transposed && !rule.antialias;
    return is_fixed || rule.has_exact_coordinates() ? std::max(taps_without_rounding(0), 1) : span(1);
  }

  // Whether a target is the plain sum of its window, divided by the window's length at the very end. Weights of 1 /
  // length would not add up to 1, unless every length is a power of two.
  bool averages() const {
    if (rule.filter != Filter::kArea || transposed) return false;
    const int taps = max_taps();
    return taps > 2 && (source_size() % target_size() != 0 || (taps & (taps - 1)) != 0);
  }

  // The number of taps of all but the few windows that rounding lengthens.
  int usual_taps() const {
    constexpr double kRareShare = 1e-3;  // of the windows
    return taps_without_rounding(kRareShare);
  }

  INDEXOPS_HOST_DEVICE Window window(int target) const {
    if (!transposed) return rule.window(target);
    const int first = first_reader(target);
    return {first, count_outputs(target + 0.5f, [&](Window taps) { return taps.first <= target; }) - first};
  }

  // The first output that reads `input`, or a later input if none does.
  INDEXOPS_HOST_DEVICE int first_reader(int input) const {
    return count_outputs(input + 0.5f, [&](Window taps) { return taps.end() <= input; });
  }

 private:
  int taps_without_rounding(double slack) const {
    const double extent = transposed ? rule.support() / rule.step : rule.support();
    return static_cast<int>(std::min<double>(std::ceil(extent - slack), source_size()));
  }

  // How many outputs satisfy `holds`, which is true up to some output whose window touches `position`. Searching the
  // forward windows themselves makes the transpose exact whatever their rounding.
  template <class Predicate>
  INDEXOPS_HOST_DEVICE int count_outputs(float position, Predicate holds) const {
    const int64_t last = rule.output_size - 1;
    const auto estimate = static_cast<int64_t>(position / rule.input_size * rule.output_size);
    int64_t below = estimate < last ? estimate : last, above = below;
    for (int64_t reach = 1; below >= 0 && !holds(rule.window(below)); reach *= 2) {
      above = below;
      below -= reach;
    }
    if (above == below) {
      ++above;
      for (int64_t reach = 1; above <= last && holds(rule.window(above)); reach *= 2) {
        below = above;
        above += reach;
      }
    }
    int low = below < 0 ? 0 : below + 1, high = above > last ? last + 1 : above;
    while (low < high) {
      const int middle = low + (high - low) / 2;
      if (holds(rule.window(middle))) {
        low = middle + 1;
      } else {
        high = middle;
      }
    }
    return low;
  }
};

}  // namespace indexops::resize
