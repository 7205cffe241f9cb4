// The 16-bit weights with which PyTorch's CPU kernels resize uint8 images.
#pragma once

#include "kernels/resize/taps/filter.h"

namespace indexops::resize {

// OpenCV keeps its weights as floats.
INDEXOPS_HOST_DEVICE double stored_weight(Filter filter, double weight) {
  return is_overlap(filter) ? static_cast<float>(weight) : weight;
}

INDEXOPS_HOST_DEVICE int fixed_weight(double weight, int fraction_bits) {
  return ::lround(weight * (1 << fraction_bits));
}

// As many as the largest weight of an axis leaves room for.
INDEXOPS_HOST_DEVICE int fraction_bits_for(double largest) {
  constexpr int kMaxFractionBits = 22;
  int bits = 0;
  while (bits < kMaxFractionBits && fixed_weight(largest, bits + 1) <= INT16_MAX) ++bits;
  return bits;
}

}  // namespace indexops::resize
