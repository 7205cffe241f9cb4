// The resize filters. One that is a curve needs only a radius and a response here; axis_rule.h has the windows of the
// others.
#pragma once

#include <cmath>

#include "kernels/common/int_math.h"

namespace indexops::resize {

enum class Filter : int {
  kIdentity,
  kNearest,
  kNearestExact,
  kArea,            // the mean of all inputs that an output touches
  kOverlap,         // OpenCV's INTER_AREA: each input counts by how much of it the output covers
  kOverlapGrowing,  // what OpenCV does instead, on every axis, if one of them grows
  kLinear,
  kCubic,
  kLanczos,
};

INDEXOPS_HOST_DEVICE bool picks_one_sample(Filter filter) {
  return filter == Filter::kIdentity || filter == Filter::kNearest || filter == Filter::kNearestExact;
}

// How far a curve reaches, in samples; 0 for the other filters.
INDEXOPS_HOST_DEVICE int radius(Filter filter) {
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

INDEXOPS_HOST_DEVICE bool is_overlap(Filter filter) {
  return filter == Filter::kOverlap || filter == Filter::kOverlapGrowing;
}
INDEXOPS_HOST_DEVICE bool is_curve(Filter filter) { return radius(filter) > 0; }
INDEXOPS_HOST_DEVICE bool has_negative_lobes(Filter filter) { return radius(filter) > 1; }

// A curve's value at `offset` samples from its centre.
INDEXOPS_HOST_DEVICE double response(Filter filter, bool antialias, double offset) {
  const double d = std::fabs(offset);
  if (d >= radius(filter)) return 0;
  switch (filter) {
    case Filter::kLinear:
      return 1 - d;
    case Filter::kCubic: {
      const double a = antialias ? -0.5 : -0.75;  // Pillow's and OpenCV's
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

}  // namespace indexops::resize
