// The arguments that the reductions over classes share.
#pragma once

#include "kernels/resize_reduce/scores.h"
#include "ops/support/resize_args.h"

namespace indexops {

ResizeGeometry check_scores(const char* op, const Tensor& input, SymIntArrayRef size, std::string_view mode,
                            bool align_corners, ScaleFactors scale_factors);

resize_reduce::Scores describe_scores(const Tensor& input, const ResizeGeometry& geometry);

inline at::ScalarType sum_dtype(const Tensor& input) {
  return input.scalar_type() == at::kDouble ? at::kDouble : at::kFloat;
}

}  // namespace indexops
