// The one statement of every resize mode: along an axis, which inputs an output reads, and with what weights.
//
// Coordinates round exactly as in PyTorch's CUDA kernels (tests/reference.py spells the rules out), because a
// different rounding picks a different sample. Real is double for float64 data and float otherwise.
#pragma once

#include <algorithm>
#include <cmath>

#include "kernels/common/arithmetic.h"

namespace indexops::resize {

enum class Filter : int { kIdentity, kNearest, kNearestExact, kArea, kLinear, kCubic, kLanczos };

// Samples first, first + 1, ... first + count - 1. Neither end ever decreases along an axis.
struct alignas(8) Window {
  int first, count;
  INDEXOPS_HOST_DEVICE int end() const { return first + count; }
};

// A product that the compiler may not fuse into a later sum.
template <class Real>
INDEXOPS_HOST_DEVICE Real rounded_product(Real a, Real b) {
#ifdef __CUDA_ARCH__
  return sizeof(Real) == 4 ? __fmul_rn(a, b) : __dmul_rn(a, b);
#else
  const volatile Real product = a * b;
  return product;
#endif
}

struct AxisRule {
  Filter filter;
  bool antialias, align_corners;
  int input_size, output_size;
  double step;  // inputs per output, already rounded to the type of the coordinates

  static AxisRule identity(int size) { return {Filter::kIdentity, false, false, size, size, 1.0}; }

  // `scale` is the caller's scale factor, or 0 to derive it from the sizes.
  template <class Real>
  static AxisRule make(Filter filter, bool antialias, bool align_corners, int input_size, int output_size,
                       double scale) {
    AxisRule rule{filter, antialias, align_corners, input_size, output_size, 0.0};
    if (filter == Filter::kArea) {
      rule.step = rule.step_as<double>(0);
    } else {
      rule.step = rule.picks_one_sample() ? rule.step_as<float>(scale) : rule.step_as<Real>(scale);
    }
    return rule;
  }

  INDEXOPS_HOST_DEVICE bool picks_one_sample() const { return filter <= Filter::kNearestExact; }

  INDEXOPS_HOST_DEVICE int radius() const {
    switch (filter) {
      case Filter::kLinear:
        return 1;
      case Filter::kCubic:
        return 2;
      case Filter::kLanczos:
        return 3;
      default:
        return 0;
    }
  }

  // The length, in inputs, of the stretch that a window covers before it is cut to whole samples.
  double support() const {
    if (picks_one_sample()) return 1;
    if (filter == Filter::kArea) return step + 1;
    return 2 * radius() * (antialias ? std::max(step, 1.0) : 1.0);
  }

  // Whether no coordinate is rounded, as at a scale of 2: each is then a multiple of 1/32 below 2^19.
  bool has_exact_coordinates() const {
    return step > 0 && 16 * step == std::floor(16 * step) && std::max(input_size, output_size) <= 1 << 16;
  }

  // The input that `output` copies, when the rule picks one sample.
  INDEXOPS_HOST_DEVICE int nearest(int output) const {
    if (filter == Filter::kIdentity) return output;
    const float position = static_cast<float>(output) + (filter == Filter::kNearestExact ? 0.5f : 0.0f);
    return clamp_index(static_cast<int>(position * static_cast<float>(step)));
  }

  template <class Real>
  INDEXOPS_HOST_DEVICE Window window(int output) const {
    if (picks_one_sample()) return {nearest(output), 1};
    if (filter == Filter::kArea) {
      const int64_t start = int64_t{output} * input_size;
      return between(start / output_size, ceil_div(start + input_size, output_size));
    }
    if (antialias) {  // the border cuts the window
      const Real centre = antialias_centre<Real>(output),
                 reach = rounded_product<Real>(radius(), stretch<Real>());
      const auto first = static_cast<int64_t>(centre - reach + Real(0.5));
      const auto end = static_cast<int64_t>(centre + reach + Real(0.5));
      return between(clamp_index(first), end < input_size ? end : input_size);
    }
    const Real position = coordinate<Real>(output);
    // A second tap of weight zero here would give input 1 more readers than support() allows for.
    if (filter == Filter::kLinear && position == 0) return {0, 1};
    const int below = static_cast<int>(std::floor(position)), first = clamp_index(below + 1 - radius());
    return {first, clamp_index(below + radius()) + 1 - first};
  }

  // The weight of `input` in `taps`, the window of `output`. With antialias it is still to be divided by the
  // window's total.
  template <class Real>
  INDEXOPS_HOST_DEVICE double weight(int output, Window taps, int input) const {
    if (picks_one_sample()) return 1;
    if (filter == Filter::kArea) return 1.0 / taps.count;
    if (antialias) {
      const Real offset = Real(input - taps.first) + (Real(taps.first) - antialias_centre<Real>(output));
      return response(rounded_product(offset + Real(0.5), 1 / stretch<Real>()));
    }
    const double position = coordinate<Real>(output);
    if (filter == Filter::kLinear) return taps.count == 1 ? 1 : 1 - std::fabs(position - input);
    const auto below = static_cast<int64_t>(std::floor(position));
    double sum = 0;
    for (int64_t tap = below + 1 - radius(); tap <= below + radius(); ++tap) {
      if (clamp_index(tap) == input) sum += response(position - tap);  // the border repeats its sample
    }
    return sum;
  }

 private:
  template <class Real>
  Real step_as(double scale) const {
    if (align_corners) return output_size > 1 ? Real(input_size - 1) / Real(output_size - 1) : Real(0);
    return scale > 0 ? Real(1 / scale) : Real(input_size) / Real(output_size);
  }

  INDEXOPS_HOST_DEVICE static Window between(int64_t first, int64_t end) {
    return {static_cast<int>(first), static_cast<int>(end - first)};
  }

  template <class Int>
  INDEXOPS_HOST_DEVICE int clamp_index(Int index) const {
    return index < 0 ? 0 : index < input_size ? static_cast<int>(index) : input_size - 1;
  }

  template <class Real>
  INDEXOPS_HOST_DEVICE Real coordinate(int output) const {
    if (align_corners) return rounded_product(Real(step), Real(output));
    const Real position = std::fma(Real(step), Real(output) + Real(0.5), Real(-0.5));
    return filter == Filter::kLinear && position < 0 ? Real(0) : position;
  }

  template <class Real>
  INDEXOPS_HOST_DEVICE Real antialias_centre(int output) const {
    return rounded_product(Real(step), Real(output) + Real(0.5));
  }

  template <class Real>
  INDEXOPS_HOST_DEVICE Real stretch() const {
    return step > 1 ? Real(step) : Real(1);
  }

  // The filter's value at `offset` samples from its centre.
  INDEXOPS_HOST_DEVICE double response(double offset) const {
    const double d = std::fabs(offset);
    if (d >= radius()) return 0;
    switch (filter) {
      case Filter::kLinear:
        return 1 - d;
      case Filter::kCubic: {
        const double a = antialias ? -0.5 : -0.75;
        return d < 1 ? (d - 1) * ((a + 2) * d * d - d - 1) : a * (d - 1) * (d - 2) * (d - 2);
      }
      case Filter::kLanczos: {
        const double angle = 3.14159265358979323846 * d;
        return d == 0 ? 1 : 3 * std::sin(angle) * std::sin(angle / 3) / (angle * angle);
      }
      default:
        return NAN;
    }
  }
};

}  // namespace indexops::resize
