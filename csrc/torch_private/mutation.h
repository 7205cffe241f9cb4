// What an op that writes to its arguments needs in order to behave like an aten op.
#pragma once

#include <torch/library.h>

namespace indexops::autograd {

// For `name_` and `name.out`: bumps the versions of written tensors, and lets the compiler trace the op as its
// functional namesake followed by a copy. An out= form also refuses to be differentiated.
void register_in_place(torch::Library& library, const char* name);
void register_out(torch::Library& library, const char* name);

}  // namespace indexops::autograd
