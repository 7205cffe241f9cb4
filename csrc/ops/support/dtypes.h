// What the ops need to know about dtypes, some of which only later releases of PyTorch have.
#pragma once

#include <c10/core/ScalarType.h>

#include <optional>
#include <string_view>

#include "kernels/common/dtype.h"

namespace indexops {

inline bool is_named(at::ScalarType dtype, std::string_view name) { return c10::toString(dtype) == name; }

// PyTorch numbers its dtypes in the order of their arrival. Of a new one we cannot tell which bits mean zero.
inline bool is_known(at::ScalarType dtype) {
  return dtype <= at::kFloat4_e2m1fn_x2 || is_named(dtype, "BComplex32") || is_named(dtype, "Float8_e5m3fnu");
}

// One number per element, of a type that a Scalar converts to.
inline bool holds_numbers(at::ScalarType dtype) {
  return is_known(dtype) && dtype != at::kFloat4_e2m1fn_x2 &&
         (c10::isFloatingType(dtype) || c10::isIntegralType(dtype, /*includeBool=*/true));
}

// In the "fnuz" formats that pattern means NaN, and the "fnu" formats have no sign.
inline bool has_negative_zero(at::ScalarType dtype) {
  return dtype == at::kDouble || dtype == at::kFloat || dtype == at::kHalf || dtype == at::kBFloat16 ||
         dtype == at::kFloat8_e5m2 || dtype == at::kFloat8_e4m3fn || dtype == at::kFloat4_e2m1fn_x2;
}

inline std::optional<ElementType> element_type_of(at::ScalarType dtype) {
  switch (dtype) {
    case at::kByte:
      return ElementType::kUInt8;
    case at::kHalf:
      return ElementType::kHalf;
    case at::kBFloat16:
      return ElementType::kBFloat16;
    case at::kFloat:
      return ElementType::kFloat;
    case at::kDouble:
      return ElementType::kDouble;
    default:
      return std::nullopt;
  }
}

}  // namespace indexops
