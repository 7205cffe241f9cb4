// The dtypes on which kernels do arithmetic.
#pragma once

#include "kernels/common/arithmetic.h"

namespace indexops {

enum class ElementType : int { kUInt8, kHalf, kBFloat16, kFloat, kDouble };

INDEXOPS_HOST_DEVICE constexpr int size_of(ElementType type) {
  return type == ElementType::kUInt8    ? 1
         : type == ElementType::kFloat  ? 4
         : type == ElementType::kDouble ? 8
                                        : 2;
}

}  // namespace indexops
