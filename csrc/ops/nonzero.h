#pragma once

#include "ops/device_call.h"

namespace indexops {

Tensor find_nonzero(const Tensor& input);
Tensor& find_nonzero_out(const Tensor& input, Tensor& out);
Tensor nonzero_static(const Tensor& input, SymInt size, int64_t fill_value);
Tensor& nonzero_static_out(const Tensor& input, SymInt size, int64_t fill_value, Tensor& out);

}  // namespace indexops
