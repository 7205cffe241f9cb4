#pragma once

#include "ops/device_call.h"

namespace indexops {

// The part that is kept.
enum class Triangle { kUpper, kLower };

template <Triangle Kept>
Tensor triangle(const Tensor& input, SymInt diagonal);

template <Triangle Kept>
Tensor& triangle_(Tensor& input, SymInt diagonal);

template <Triangle Kept>
Tensor& triangle_out(const Tensor& input, SymInt diagonal, Tensor& out);

}  // namespace indexops
