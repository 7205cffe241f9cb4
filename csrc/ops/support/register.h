// Registering an op with the dispatcher.
#pragma once

#include <torch/library.h>

namespace indexops {

inline void define(torch::Library& library, const std::string& schema) {
  library.def(schema.c_str(), {at::Tag::pt2_compliant_tag});
}

}  // namespace indexops

// Registers the same kernels, given the library as `m`, for every device and for fake tensors.
#define INDEXOPS_REGISTER_KERNELS(register_kernels)              \
  TORCH_LIBRARY_IMPL(indexops, CPU, m) { register_kernels(m); }  \
  TORCH_LIBRARY_IMPL(indexops, CUDA, m) { register_kernels(m); } \
  TORCH_LIBRARY_IMPL(indexops, Meta, m) { register_kernels(m); }
