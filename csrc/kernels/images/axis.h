// One axis of an image, resized as Pillow does it. Every operation on a double is Pillow's own, in its order, because a
// last bit can move a window or round a weight the other way. That is why resize/taps cannot serve here.
#pragma once

#include <algorithm>
#include <cmath>

#include "kernels/common/int_math.h"

namespace indexops::images {

enum class Filter : int { kNearest, kBox, kLinear, kCubic, kLanczos };

constexpr int kFractionBits = 22;  // of a weight
constexpr int kHalfLevel = 1 << (kFractionBits - 1);
constexpr int kMaxSide = 1 << 24;  // Pillow passes sizes as floats

INDEXOPS_HOST_DEVICE int level_of(int sum_from_half_level, int fraction_bits = kFractionBits) {
  return std::min(std::max(sum_from_half_level >> fraction_bits, 0), 255);
}

// A product that no compiler fuses with the next addition.
INDEXOPS_HOST_DEVICE double times(double a, double b) {
#ifdef __CUDA_ARCH__
  return __dmul_rn(a, b);
#else
  const volatile double product = a * b;
  return product;
#endif
}

INDEXOPS_HOST_DEVICE double sinc(double x) {
  const double angle = times(x, 3.14159265358979323846);
  return x == 0 ? 1 : std::sin(angle) / angle;
}

INDEXOPS_HOST_DEVICE double response(Filter filter, double offset) {
  const double d = std::fabs(offset);
  switch (filter) {
    case Filter::kLinear:
      return d < 1 ? 1 - d : 0;
    case Filter::kCubic:
      if (d < 1) return times(times(times(1.5, d) - 2.5, d), d) + 1;
      return d < 2 ? times(times(times(d - 5, d) + 8, d) - 4, -0.5) : 0;
    case Filter::kLanczos:
      return offset >= -3 && offset < 3 ? times(sinc(offset), sinc(offset / 3)) : 0;
    default:
      return offset > -0.5 && offset <= 0.5;
  }
}

struct alignas(8) Span {
  int first, end;

  INDEXOPS_HOST_DEVICE int count() const { return end - first; }
};

INDEXOPS_HOST_DEVICE Span hull_of(Span a, Span b) { return {std::min(a.first, b.first), std::max(a.end, b.end)}; }

constexpr double kReachSlack = 1.01;  // a sample for cutting to whole ones, and a little for rounding

// Bounds on the windows of an axis, which cost no scan of it.
struct Reach {
  int source_size, size;
  double step, length;  // of the windows
  int max_taps;

  int span(int targets) const { return std::min<double>((targets - 1) * step + length, source_size); }
};

// A target is a pixel of the result. Its position is where it lies in the resized image, before the crop and the flip.
struct Axis {
  Filter filter;
  int source_size, resized_size;
  int origin;  // the first position that the crop keeps; negative if it pads
  int size;
  bool flips;

  bool operator==(const Axis& other) const {
    const auto fields = [](const Axis& a) {
      return std::tie(a.filter, a.source_size, a.resized_size, a.origin, a.size, a.flips);
    };
    return fields(*this) == fields(other);
  }

  INDEXOPS_HOST_DEVICE double scale() const { return static_cast<double>(source_size) / resized_size; }
  INDEXOPS_HOST_DEVICE double stretch() const { return std::max(scale(), 1.0); }

  // Nearest has no curve. This leaves room for its sample, wherever rounding puts it.
  INDEXOPS_HOST_DEVICE double support() const {
    if (filter == Filter::kNearest) return 1;
    const double radius = filter == Filter::kBox      ? 0.5
                          : filter == Filter::kLinear ? 1
                          : filter == Filter::kCubic  ? 2
                                                      : 3;
    return times(radius, stretch());
  }

  INDEXOPS_HOST_DEVICE int position(int target) const { return origin + (flips ? size - 1 - target : target); }
  INDEXOPS_HOST_DEVICE double centre(int position) const { return times(position + 0.5, scale()); }

  INDEXOPS_HOST_DEVICE bool is_padding(int target) const {
    return target >= size || position(target) < 0 || position(target) >= resized_size;
  }

  // Padding has that of the nearest real pixel, so that windows never turn back.
  INDEXOPS_HOST_DEVICE int real_position(int target) const {
    return std::min(std::max(position(std::min(target, size - 1)), 0), resized_size - 1);
  }

  INDEXOPS_HOST_DEVICE Span window(int target) const {
    const double middle = centre(real_position(target));
    return {std::max(static_cast<int>(middle - support() + 0.5), 0),
            std::min(static_cast<int>(middle + support() + 0.5), source_size)};
  }

  Span hull(Span targets) const { return hull_of(window(targets.first), window(targets.end - 1)); }

  Reach reach() const {
    Reach bounds{source_size, size, scale(), 2 * support() + kReachSlack, 1};
    if (filter != Filter::kNearest) bounds.max_taps = bounds.span(1);
    return bounds;
  }
};

// Takes the targets of an axis in the order of their positions, and may skip some.
class Weigher {
 public:
  INDEXOPS_HOST_DEVICE explicit Weigher(const Axis& axis)
      : axis_(axis), per_sample_(1 / axis.stretch()), coordinate_(times(axis.scale(), 0.5)) {}

  // Turns to `target`, and returns its window.
  INDEXOPS_HOST_DEVICE Span start(int target) {
    is_padding_ = axis_.is_padding(target);
    centre_ = axis_.centre(axis_.position(target));
    if (axis_.filter != Filter::kNearest) return axis_.window(target);
    const int sample = nearest_sample(axis_.real_position(target));
    return {sample, sample + 1};
  }

  INDEXOPS_HOST_DEVICE double response_to(int source) const {
    if (is_padding_ || axis_.filter == Filter::kNearest) return !is_padding_;
    return response(axis_.filter, times(source - centre_ + 0.5, per_sample_));
  }

  // `total` is the sum of the window's responses, taken in their order.
  INDEXOPS_HOST_DEVICE static int weight(double response, double total) {
    const double share = response / (total == 0 ? 1 : total);
    return static_cast<int>(times(share, 1 << kFractionBits) + (share < 0 ? -0.5 : 0.5));
  }

 private:
  // Pillow adds the step up, and the roundings of that sum decide the ties.
  INDEXOPS_HOST_DEVICE int nearest_sample(int position) {
    if (axis_.source_size == axis_.resized_size) return position;
    for (const double step = axis_.scale(); position_ < position; ++position_) coordinate_ += step;
    return static_cast<int>(coordinate_);
  }

  const Axis axis_;
  const double per_sample_;
  int position_ = 0;
  double coordinate_, centre_ = 0;
  bool is_padding_ = false;
};

}  // namespace indexops::images
