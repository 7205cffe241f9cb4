// The one statement of every resize mode: along an axis, which inputs an output reads, and with what weights.
//
// Coordinates round exactly as in PyTorch (tests/support/reference.py spells the rules out), because a different
// rounding picks a different sample.
#pragma once

#include <algorithm>
#include <cmath>

#include "kernels/resize/taps/filter.h"

namespace indexops::resize {

// How a coordinate is computed from the index of an output.
enum class Rounding : uint8_t {
  kFused,    // in float, with a product and the sum after it rounded once
  kUnfused,  // in float, with each product rounded
  kDouble,
  // The nearest modes in PyTorch's generic CPU kernel: the linear modes' coordinate, then rounded to float.
  kGenericFloat,
  kGenericDouble,
};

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
  Rounding rounding;
  int input_size, output_size;
  double step;  // inputs per output, already rounded to the type of the coordinates

  static AxisRule identity(int size) { return {Filter::kIdentity, false, false, Rounding::kFused, size, size, 1.0}; }

  // `scale` is the caller's scale factor, or 0 to derive it from the sizes.
  static AxisRule make(Filter filter, bool antialias, bool align_corners, Rounding rounding, int input_size,
                       int output_size, double scale) {
    AxisRule rule{filter, antialias, align_corners, rounding, input_size, output_size, 0.0};
    const bool is_double =
        filter == Filter::kArea || rounding == Rounding::kDouble || rounding == Rounding::kGenericDouble;
    rule.step = is_double ? rule.step_as<double>(scale) : rule.step_as<float>(scale);
    if (is_overlap(filter)) rule.step = 1 / (scale > 0 ? scale : static_cast<double>(output_size) / input_size);
    if (rule.picks_one_sample() && rounding == Rounding::kDouble) rule.step *= kJustOverOne;
    return rule;
  }

  INDEXOPS_HOST_DEVICE bool picks_one_sample() const { return resize::picks_one_sample(filter); }

  // Whether the filter is stretched to cover every input of a shrink.
  INDEXOPS_HOST_DEVICE bool widens_with_step() const { return antialias || filter == Filter::kOverlap; }

  // The length, in inputs, of the stretch that a window covers before it is cut to whole samples.
  double support() const {
    if (picks_one_sample()) return 1;
    if (filter == Filter::kArea) return step + 1;
    if (filter == Filter::kOverlap) return step + (step != std::floor(step));
    if (filter == Filter::kOverlapGrowing) return 2;
    return 2 * radius(filter) * (antialias ? std::max(step, 1.0) : 1.0);
  }

  // Whether no coordinate is rounded, as at a scale of 2: each is then a multiple of 1/32 below 2^19.
  bool has_exact_coordinates() const {
    return step > 0 && 16 * step == std::floor(16 * step) && std::max(input_size, output_size) <= 1 << 16;
  }

  // The input that `output` copies, when the rule picks one sample.
  INDEXOPS_HOST_DEVICE int nearest(int output) const {
    if (filter == Filter::kIdentity) return output;
    const float half = filter == Filter::kNearestExact ? 0.5f : 0.0f;
    if (rounding == Rounding::kDouble) return clamp_index(static_cast<int>((output + double{half}) * step));
#ifndef __CUDA_ARCH__
    if (rounding == Rounding::kGenericFloat) return generic_nearest<float>(output);
    if (rounding == Rounding::kGenericDouble) return generic_nearest<double>(output);
#endif
    return clamp_index(static_cast<int>((static_cast<float>(output) + half) * static_cast<float>(step)));
  }

  INDEXOPS_HOST_DEVICE Window window(int output) const {
    if (picks_one_sample()) return {nearest(output), 1};
    if (filter == Filter::kArea) {
      const int64_t start = int64_t{output} * input_size;
      return between(start / output_size, ceil_div(start + input_size, output_size));
    }
    if (filter == Filter::kOverlap) return overlap_window(output);
    if (filter == Filter::kOverlapGrowing)
      return {clamp_index(static_cast<int64_t>(output * step)), 1 + (share_of_next(output) > 0)};
    if (antialias)
      return rounding == Rounding::kDouble ? antialias_window<double>(output) : antialias_window<float>(output);
    const auto [below, fraction] = split_coordinate(output);
    // A second tap of weight zero would turn an infinite neighbour into NaN.
    if (filter == Filter::kLinear && fraction == 0) return {clamp_index(below), 1};
    const int first = clamp_index(below + 1 - radius(filter));
    return {first, clamp_index(below + radius(filter)) + 1 - first};
  }

  // The weight of `input` in `taps`, the window of `output`. With antialias it is still to be divided by the window's
  // total.
  INDEXOPS_HOST_DEVICE double weight(int output, Window taps, int input) const {
    if (picks_one_sample()) return 1;
    if (filter == Filter::kArea) return 1.0 / taps.count;
    if (filter == Filter::kOverlap)
      return overlap(output, input) / std::min(step, input_size - rounded_product<double>(output, step));
    if (filter == Filter::kOverlapGrowing)
      return input == taps.first ? 1 - share_of_next(output) : share_of_next(output);
    if (antialias) {
      return response(filter, antialias,
                      rounding == Rounding::kDouble ? antialias_offset<double>(output, taps, input)
                                                    : antialias_offset<float>(output, taps, input));
    }
    const auto [below, fraction] = split_coordinate(output);
    if (filter == Filter::kLinear) return taps.count == 1 ? 1 : input == below ? 1 - fraction : fraction;
    double sum = 0;
    for (int tap = 1 - radius(filter); tap <= radius(filter); ++tap) {
      // The border repeats its sample.
      if (clamp_index(below + tap) == input) sum += response(filter, antialias, fraction - tap);
    }
    return sum;
  }

  // The inputs in `taps` that lie under `output` itself, and so have the largest weights. There is at least one.
  INDEXOPS_HOST_DEVICE Window core(int output, Window taps) const {
    const int count = widens_with_step() ? std::min(static_cast<int>(stretch<double>()), taps.count) : 1;
    const auto first =
        static_cast<int64_t>(widens_with_step() ? step * (output + 0.5) : coordinate(output) + 0.5) - count / 2;
    return {static_cast<int>(std::min<int64_t>(std::max<int64_t>(first, taps.first), taps.end() - count)), count};
  }

 private:
  // Keeps a coordinate that is exactly whole from falling just below in double, where it would read the sample before.
  static constexpr double kJustOverOne = 1 + 0x1p-51;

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

  // step * (output + 0.5) + addend.
  template <class Real>
  INDEXOPS_HOST_DEVICE Real centre_plus(int output, Real addend, bool is_fused) const {
    const Real middle = Real(output) + Real(0.5);
    return is_fused ? std::fma(Real(step), middle, addend) : rounded_product(Real(step), middle) + addend;
  }

  template <class Real>
  INDEXOPS_HOST_DEVICE Real coordinate_as(int output) const {
    if (align_corners) return rounded_product(Real(step), Real(output));
    const Real position = centre_plus(output, Real(-0.5), rounding != Rounding::kUnfused);
    return filter == Filter::kLinear && position < 0 ? Real(0) : position;
  }

  INDEXOPS_HOST_DEVICE double coordinate(int output) const {
    return rounding == Rounding::kDouble ? coordinate_as<double>(output) : coordinate_as<float>(output);
  }

  struct SplitCoordinate {
    int below;
    double fraction;
  };
  INDEXOPS_HOST_DEVICE SplitCoordinate split_coordinate(int output) const {
    const double position = coordinate(output), below = std::floor(position * kJustOverOne);
    return {static_cast<int>(below), position > below ? position - below : 0};
  }

  template <class Real>
  int generic_nearest(int output) const {
    const double position =
        filter == Filter::kNearest ? Real(step) * Real(output) : std::max(coordinate_as<Real>(output), Real(0)) + 0.5;
    return clamp_index(static_cast<int>(static_cast<float>(position)));
  }

  INDEXOPS_HOST_DEVICE double overlap(int output, int input) const {
    const double start = rounded_product<double>(output, step);
    return std::min<double>(start + step, input + 1) - std::max<double>(start, input);
  }

  // OpenCV leaves out an input of which only a sliver is covered.
  INDEXOPS_HOST_DEVICE Window overlap_window(int output) const {
    constexpr double kSliver = 1e-3;
    const double start = rounded_product<double>(output, step);
    const int first = clamp_index(static_cast<int64_t>(start)), last = clamp_index(static_cast<int64_t>(start + step));
    return between(first + (overlap(output, first) <= kSliver), last + (overlap(output, last) > kSliver));
  }

  // How far the output reaches into the input after its first. OpenCV rounds that to float, and drops its whole part.
  INDEXOPS_HOST_DEVICE double share_of_next(int output) const {
    const double next = std::floor(output * step) + 1, reach = static_cast<float>(output + 1 - next / step);
    const bool is_only_rounding = reach < (output + 1) * 0x1p-48;
    return next >= input_size || is_only_rounding ? 0 : reach - std::floor(reach);
  }

  // The border cuts the window.
  template <class Real>
  INDEXOPS_HOST_DEVICE Window antialias_window(int output) const {
    const bool is_fused = rounding == Rounding::kFused;
    const auto edge = [&](Real offset) {
      const Real position = centre_plus(output, offset, is_fused);
      return static_cast<int64_t>(is_fused ? position + Real(0.5) : position + 0.5);
    };
    const Real reach = rounded_product<Real>(radius(filter), stretch<Real>());
    const int64_t end = edge(reach);
    return between(clamp_index(edge(-reach)), end < input_size ? end : input_size);
  }

  // From the centre of `output` to that of `input`, in the units of the stretched filter.
  template <class Real>
  INDEXOPS_HOST_DEVICE Real antialias_offset(int output, Window taps, int input) const {
    const Real to_first = -centre_plus(output, -Real(taps.first), rounding == Rounding::kFused);
    return rounded_product(Real(input - taps.first) + to_first + Real(0.5), 1 / stretch<Real>());
  }

  template <class Real>
  INDEXOPS_HOST_DEVICE Real stretch() const {
    return step > 1 ? Real(step) : Real(1);
  }
};

}  // namespace indexops::resize
