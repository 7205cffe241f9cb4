#pragma once

#include "kernels/resize/resize.h"

namespace indexops::resize {

// Whether no target has more than one source and many have none, as in the gradient of a shrink that skips samples.
bool is_sparse(const Problem& problem);

// It multiplies in float.
void scatter_sparse_cpu(const Problem& problem);

}  // namespace indexops::resize
