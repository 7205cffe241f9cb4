// An axis rule, or its transpose, written out as a table. The summing kernels read nothing else, so they know
// neither the mode nor whether they compute a result or a gradient.
//
// "Input" and "output" name the sides of the forward map; "source" and "target" those of the map being
// applied.
#pragma once

#include <cstddef>
#include <limits>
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

  // An upper bound on how many sources the windows of `targets` adjacent targets cover. It costs no scan of
  // the axis, so a size never seen before is planned as quickly as any other.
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
    return is_fixed || rule.has_exact_coordinates() ? std::max(usual_taps(), 1) : span(1);
  }

  // Whether a target is the plain sum of its window, divided by the window's length at the very end. Weights
  // of 1 / length would not add up to 1, unless every length is a power of two.
  bool averages() const {
    if (rule.filter != Filter::kArea || transposed) return false;
    const int taps = max_taps();
    return taps > 2 && (source_size() % target_size() != 0 || (taps & (taps - 1)) != 0);
  }

  // The number of taps of all but the few windows that rounding lengthens.
  int usual_taps() const {
    const double extent = transposed ? rule.support() / rule.step : rule.support();
    return static_cast<int>(std::min<double>(std::ceil(extent - 1e-3), source_size()));
  }

  INDEXOPS_HOST_DEVICE Window window(int target) const {
    if (!transposed) return rule.window(target);
    const int first = first_reader(target);
    return {first, count_outputs(target + 0.5f, [&](Window taps) { return taps.first <= target; }) - first};
  }

  // The first output whose window does not end before `input`.
  INDEXOPS_HOST_DEVICE int first_reader(int input) const {
    return count_outputs(input + 0.5f, [&](Window taps) { return taps.end() <= input; });
  }

 private:
  // How many outputs satisfy `holds`, which is true up to some output whose window touches `position`.
  // Searching the forward windows themselves makes the transpose exact whatever their rounding.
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

// Up to this length, the weights of a curved or antialiased window are balanced: they are rounded so that
// they add up to exactly 1 in any order, and a mask of ones stays ones. Longer windows would lose too many
// bits that way, so kernels sum them in higher precision instead.
constexpr int kMaxBalancedTaps = 192;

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
    return {static_cast<Window*>(memory),
            reinterpret_cast<Pair*>(static_cast<char*>(memory) + window_bytes(map)),
            by_pair ? map.target_size() : 1, by_pair ? 1 : ceil_div(map.max_taps(), 2), map.averages()};
  }

  INDEXOPS_HOST_DEVICE Real& weight(int target, int tap) const {
    return pairs[int64_t{target} * target_stride + int64_t{tap / 2} * pair_stride].weights[tap % 2];
  }

  INDEXOPS_HOST_DEVICE void write_window(const AxisMap& map, int target) const {
    const Window taps = map.window(target);
    windows[target] = taps;
    if (taps.count % 2 == 1) weight(target, taps.count) = 0;
  }

  // Writes the weights of one forward output. `lanes` workers share them; `add_lanes` sums a value over
  // those.
  template <class AddLanes>
  INDEXOPS_HOST_DEVICE void write_weights(const AxisMap& map, int output, int lane, int lanes,
                                          AddLanes add_lanes) const {
    const AxisRule& rule = map.rule;
    const Window taps = rule.window(output);
    const auto sum_over_taps = [&](auto term) {
      double sum = 0;
      for (int tap = lane; tap < taps.count; tap += lanes) sum += term(taps.first + tap);
      return add_lanes(sum);
    };
    const auto response = [&](int input) { return averages ? 1 : rule.weight(output, taps, input); };
    const double total = rule.antialias ? sum_over_taps(response) : 1, scale = total == 0 ? 1 : 1 / total;
    const bool has_lobes = rule.radius() > 1;
    const bool is_balanced = (has_lobes || rule.antialias) && total != 0 && taps.count <= kMaxBalancedTaps;
    const auto share = [&](int input) {
      const double exact = response(input) * scale;
      return is_balanced ? on_grid(exact, has_lobes) : exact;
    };
    // What the rounding lost is dealt out evenly among the largest weights.
    const double shortfall = is_balanced ? 1 - sum_over_taps(share) : 0;
    const Window core = is_balanced ? rule.core(output, taps) : taps;
    const auto dealt_before = [&](int input) {
      const int sharers = std::min(std::max(input - core.first, 0), core.count);
      return std::rint(shortfall / grid(has_lobes) * sharers / core.count) * grid(has_lobes);
    };
    for (int tap = lane; tap < taps.count; tap += lanes) {
      const int input = taps.first + tap;
      const double extra = shortfall == 0 ? 0 : dealt_before(input + 1) - dealt_before(input);
      Real& cell = map.transposed ? weight(input, output - map.first_reader(input)) : weight(output, tap);
      cell = static_cast<Real>(share(input) + extra);
    }
  }

 private:
  // The spacing of Real just below 1, or above it if negative lobes let a partial sum get there.
  INDEXOPS_HOST_DEVICE static double grid(bool has_lobes) {
    return std::numeric_limits<Real>::epsilon() * (has_lobes ? 1.0 : 0.5);
  }

  // A small weight keeps its sign, since zero times infinity is NaN.
  INDEXOPS_HOST_DEVICE static double on_grid(double weight, bool has_lobes) {
    const double units = std::rint(weight / grid(has_lobes));
    return (units == 0 && weight != 0 ? std::copysign(1.0, weight) : units) * grid(has_lobes);
  }

  static size_t window_bytes(const AxisMap& map) { return round_up(sizeof(Window) * map.target_size(), 16); }
};

}  // namespace indexops::resize
