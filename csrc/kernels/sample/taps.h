// The one statement of where a sample lies and what it reads, for both devices and both directions.
#pragma once

#include <algorithm>
#include <cmath>

#include "kernels/sample/sample.h"

namespace indexops::sample {

constexpr int kQuadTaps = 4;

template <class Real>
struct Place {
  int first[kAxes];       // the start of the window
  Real fractions[kAxes];  // in two dimensions, the third is the sample's weight
  Real gains[kAxes];      // of each fraction, per unit of its coordinate
  bool is_finite = true;  // or else it has no gradient
  bool spreads_nan = false;

  // `coordinates` has those of the grid and, in two dimensions, the weight.
  INDEXOPS_HOST_DEVICE Place(const Options& options, const Level& level, const Real (&coordinates)[kAxes]) {
    first[2] = 0, fractions[2] = coordinates[2], gains[2] = 1;
    Real positions[kAxes], sum = 0;
    for_each_axis(options, [&](int axis) {
      gains[axis] = span_of(options, level.sizes[axis]) * options.scale;
      sum += positions[axis] = in_pixels(options, coordinates[axis], gains[axis]);
    });
    if (__builtin_expect(!std::isfinite(sum) || options.padding == Padding::kReflection, false)) {
      for_each_axis(options, [&](int axis) {
        Real& x = positions[axis];
        if (!std::isfinite(x)) {
          x = mended(options, level.sizes[axis], x);
        } else if (options.padding == Padding::kReflection) {
          x = reflected(x, options.bias, span_of(options, level.sizes[axis]), gains[axis]);
        }
      });
    }
    for_each_axis(options, [&](int axis) { settle(options, axis, level.sizes[axis], positions[axis]); });
    if (!spreads_nan) return;
    first[0] = first[1] = first[2] = 0;
    fractions[0] = NAN;
  }

  // The index of its cell in the image, or geometry.cells if it adds nothing to the source's gradient.
  INDEXOPS_HOST_DEVICE int cell(const Geometry& geometry, const Level& level) const {
    unsigned index = 0;
    bool counts = is_finite;
    INDEXOPS_UNROLL
    for (int axis = kAxes - 1; axis >= 0; --axis) {
      const unsigned cells = level.sizes[axis] + geometry.margins[axis], own = first[axis] + geometry.margins[axis];
      counts &= own < cells;
      index = index * cells + own;
    }
    return counts ? level.first_cell + index : geometry.cells;
  }

  INDEXOPS_HOST_DEVICE Real gradient(int axis, Real by_fraction) const {
    return is_finite ? gains[axis] * by_fraction : spreads_nan ? NAN : 0;
  }

 private:
  template <class Visitor>
  INDEXOPS_HOST_DEVICE static void for_each_axis(const Options& options, Visitor visit) {
    visit(0), visit(1);
    if (options.rank == 3) visit(2);
  }

  INDEXOPS_HOST_DEVICE static Real span_of(const Options& options, int size) { return size - options.align_corners; }

  // Rounded as in PyTorch, because that decides the ties of nearest.
  INDEXOPS_HOST_DEVICE static Real in_pixels(const Options& options, Real coordinate, Real gain) {
#ifndef __CUDA_ARCH__
    if (options.rank == 3) {
      const volatile Real unfused = (coordinate + options.shift) * gain;
      return unfused + options.bias;
    }
#endif
    return std::fma(coordinate + options.shift, gain, Real(options.bias));
  }

  INDEXOPS_HOST_DEVICE static Real reflected(Real x, Real low, Real span, Real& gain) {
    if (span == 0) return gain = 0;
    Real distance = std::fabs(x - low);
    if (x < low) gain = -gain;
    if (distance >= span) {
      distance = std::fmod(distance, 2 * span);
      if (distance >= span) distance = 2 * span - distance, gain = -gain;
    }
    return distance + low;
  }

  // What stands for a coordinate that is not finite.
  INDEXOPS_HOST_DEVICE Real mended(const Options& options, int size, Real x) {
    const bool is_cubic = options.mode == Mode::kCubic, pads_zeros = options.padding == Padding::kZeros;
    if (options.padding == Padding::kBorder && !is_cubic && !std::isnan(x)) return x;
    is_finite = false;
    spreads_nan |=
        is_cubic || (options.follows_cpu && options.rank == 2 && pads_zeros && options.mode == Mode::kLinear);
    return pads_zeros ? options.low : options.follows_cpu && options.rank == 3 ? size - 1 : 0;
  }

  INDEXOPS_HOST_DEVICE void settle(const Options& options, int axis, int size, Real x) {
    const Real high = Real(size) + options.high;
    const bool is_nearest = options.mode == Mode::kNearest;
    if (!(x > options.low && x < high) || is_nearest) gains[axis] = 0;
    x = std::fmin(std::fmax(x, Real(options.low)), high);
    if (is_nearest) x = std::rint(x);
    const Real whole = std::floor(x);
    first[axis] = static_cast<int>(whole) - (options.mode == Mode::kCubic);
    fractions[axis] = x - whole;
  }
};

// The weight of one place in a window, as a polynomial in the sample's fraction.
template <class Real, bool IsCubic>
struct Curve {
  Real terms[IsCubic ? 4 : 2];

  INDEXOPS_HOST_DEVICE Real operator()(Real t) const {
    if constexpr (IsCubic) return ((terms[3] * t + terms[2]) * t + terms[1]) * t + terms[0];
    return terms[1] * t + terms[0];
  }

  INDEXOPS_HOST_DEVICE Real slope(Real t) const {
    if constexpr (IsCubic) return (3 * terms[3] * t + 2 * terms[2]) * t + terms[1];
    return terms[1];
  }

  // A cubic tap beyond the border adds its weight to the pixel that pads it, which lies in the same window.
  INDEXOPS_HOST_DEVICE static Curve of(const Options& options, int size, int first, int place) {
    if constexpr (IsCubic) {
      if (options.padding == Padding::kZeros || (first >= 0 && first + 4 <= size)) return unpadded(place);
      Curve sum{};
      for (int tap = 0; tap < 4; ++tap) {
        if (padded(options, size, first + tap) != first + place) continue;
        const Curve curve = unpadded(tap);
        for (int i = 0; i < 4; ++i) sum.terms[i] += curve.terms[i];
      }
      return sum;
    } else {
      return {{Real(1 - place), Real(2 * place - 1)}};
    }
  }

 private:
  // Keys' curve with a = -3/4.
  INDEXOPS_HOST_DEVICE static Curve unpadded(int tap) {
    const auto pick = [&](Real a, Real b, Real c, Real d) { return tap == 0 ? a : tap == 1 ? b : tap == 2 ? c : d; };
    return {{pick(0, 1, 0, 0), pick(-0.75, 0, 0.75, 0), pick(1.5, -2.25, 1.5, -0.75), pick(-0.75, 1.25, -1.25, 0.75)}};
  }

  // For a pixel at most two outside. One reflection can leave it outside a tiny image, on the other side.
  INDEXOPS_HOST_DEVICE static int padded(const Options& options, int size, int pixel) {
    if (options.padding == Padding::kReflection) {
      const int edge = !options.align_corners;
      pixel = pixel < 0 ? -pixel - edge : pixel >= size ? 2 * (size - 1) + edge - pixel : pixel;
    }
    return std::min(std::max(pixel, 0), size - 1);
  }
};

// Four taps of a window: a square of a linear one, or a row of a cubic one. Nearest is a linear one's first tap.
template <class Real, bool IsCubic>
class Quad {
 public:
  INDEXOPS_HOST_DEVICE Quad(const Options& options, int index) : options_(options), index_(index) {}

  INDEXOPS_HOST_DEVICE bool has(int tap) const { return IsCubic || tap == 0 || options_.mode != Mode::kNearest; }

  INDEXOPS_HOST_DEVICE int place(int tap, int axis) const {
    if (IsCubic) return axis == 0 ? tap : axis == 1 ? index_ & 3 : index_ >> 2;
    return axis == 0 ? tap & 1 : axis == 1 ? tap >> 1 : index_;
  }

  // The pixel that it reads, or -1.
  INDEXOPS_HOST_DEVICE int pixel(const Level& level, const int (&first)[kAxes], int tap) const {
    unsigned index = 0;
    bool is_inside = has(tap);
    INDEXOPS_UNROLL
    for (int axis = kAxes - 1; axis >= 0; --axis) {
      const unsigned own = first[axis] + place(tap, axis);
      is_inside &= own < static_cast<unsigned>(level.sizes[axis]);
      index = index * level.sizes[axis] + own;
    }
    return is_inside ? level.first_pixel + static_cast<int>(index) : -1;
  }

  // The weight of a tap, for any sample of one cell.
  struct Weigher {
    Curve<Real, IsCubic> curves[kAxes];

    INDEXOPS_HOST_DEVICE Real operator()(const Real (&fractions)[kAxes]) const {
      return curves[0](fractions[0]) * (curves[1](fractions[1]) * curves[2](fractions[2]));
    }

    INDEXOPS_HOST_DEVICE Real slope(const Real (&fractions)[kAxes], int along) const {
      const auto factor = [&](int axis) {
        return axis == along ? curves[axis].slope(fractions[axis]) : curves[axis](fractions[axis]);
      };
      return factor(0) * (factor(1) * factor(2));
    }
  };

  INDEXOPS_HOST_DEVICE Weigher weigher(const Level& level, const int (&first)[kAxes], int tap) const {
    const auto curve = [&](int axis) {
      return Curve<Real, IsCubic>::of(options_, level.sizes[axis], first[axis], place(tap, axis));
    };
    return {{curve(0), curve(1), options_.rank == 3 ? curve(2) : Curve<Real, IsCubic>{{0, 1}}}};
  }

 private:
  const Options& options_;
  const int index_;
};

// What a quad of one sample reads.
template <class Real, bool IsCubic>
struct QuadTaps {
  int pixels[kQuadTaps];
  Real weights[kQuadTaps], slopes[kQuadTaps][kAxes];

  INDEXOPS_HOST_DEVICE QuadTaps(const Options& options, const Level& level, const Place<Real>& place, int index) {
    const Quad<Real, IsCubic> quad(options, index);
    INDEXOPS_UNROLL
    for (int tap = 0; tap < kQuadTaps; ++tap) {
      const auto weigher = quad.weigher(level, place.first, tap);
      pixels[tap] = quad.pixel(level, place.first, tap);
      weights[tap] = weigher(place.fractions);
      INDEXOPS_UNROLL
      for (int axis = 0; axis < kAxes; ++axis) slopes[tap][axis] = weigher.slope(place.fractions, axis);
    }
  }

  // `products` has the gradient of the sample's row times each tap's pixel.
  INDEXOPS_HOST_DEVICE void add_gradient(const Real (&products)[kQuadTaps], Real (&by_fraction)[kAxes]) const {
    INDEXOPS_UNROLL
    for (int tap = 0; tap < kQuadTaps; ++tap) {
      const Real product = pixels[tap] < 0 ? 0 : products[tap];  // even if the gradient is infinite
      for (int axis = 0; axis < kAxes; ++axis) by_fraction[axis] += slopes[tap][axis] * product;
    }
  }
};

}  // namespace indexops::sample
