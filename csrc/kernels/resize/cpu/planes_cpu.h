#pragma once

#include "kernels/resize/resize.h"

namespace indexops::resize {

// Whether its rows are so short that a vector is better filled with one pixel of several planes.
bool has_small_planes(const Problem& problem);

// It sums in float.
void resample_planes_cpu(const Problem& problem);

}  // namespace indexops::resize
