#pragma once

#include "ops/device_call.h"

namespace indexops {

Tensor masked_fill(const Tensor& input, const Tensor& mask, const at::Scalar& value);
Tensor masked_fill_tensor(const Tensor& input, const Tensor& mask, const Tensor& value);
Tensor& masked_fill_(Tensor& input, const Tensor& mask, const at::Scalar& value);
Tensor& masked_fill_tensor_(Tensor& input, const Tensor& mask, const Tensor& value);

// The gradient with the masked places zeroed, or, `for_value`, with all the others zeroed.
Tensor masked_fill_backward(const Tensor& grad_output, const Tensor& mask, bool for_value);

}  // namespace indexops
