// Checks of arguments. They raise what their TORCH_ namesakes do, marked as refusals.
#pragma once

#include <c10/util/Exception.h>

#include "kernels/common/refusal.h"

namespace indexops {

template <class Error = c10::Error, class... Parts>
[[noreturn, gnu::noinline, gnu::cold]] void refuse(const Parts&... message) {
  throw Refused<Error>(c10::SourceLocation{__func__, __FILE__, __LINE__}, c10::str(message...));
}

}  // namespace indexops

#define INDEXOPS_CHECK_WITH(Error, condition, ...) ((condition) ? void() : ::indexops::refuse<c10::Error>(__VA_ARGS__))
#define INDEXOPS_CHECK(...) INDEXOPS_CHECK_WITH(Error, __VA_ARGS__)
#define INDEXOPS_CHECK_VALUE(...) INDEXOPS_CHECK_WITH(ValueError, __VA_ARGS__)
#define INDEXOPS_CHECK_NOT_IMPLEMENTED(...) INDEXOPS_CHECK_WITH(NotImplementedError, __VA_ARGS__)
#define INDEXOPS_SYM_CHECK(condition, ...) INDEXOPS_CHECK((condition).expect_true(__FILE__, __LINE__), __VA_ARGS__)
