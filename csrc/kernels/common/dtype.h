// The dtypes on which kernels do arithmetic.
#pragma once

#include "kernels/common/int_math.h"

namespace indexops {

enum class ElementType : int { kUInt8, kHalf, kBFloat16, kFloat, kDouble };

}  // namespace indexops
