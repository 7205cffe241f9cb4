#pragma once

#include "kernels/resize/resize.h"

namespace indexops::resize {

// For a problem that copies samples.
void nearest_cpu(const Problem& problem);

}  // namespace indexops::resize
