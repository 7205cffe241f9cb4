#include "kernels/resize_reduce/argmax.h"
#include "ops/support/register.h"
#include "ops/support/score_args.h"

namespace indexops {
namespace {

Tensor interpolate_argmax(const Tensor& input, SymIntArrayRef size, std::string_view mode, bool align_corners) {
  const ReportedCall reported("interpolate_argmax", input, size);
  const ResizeGeometry geometry = check_scores("interpolate_argmax", input, size, mode, align_corners, std::nullopt);
  c10::SymDimVector shape{input.sym_size(0)};
  shape.append(size.begin(), size.end());
  Tensor labels = allocate(shape, at::kLong, input.device());
  if (!needs_kernel(labels)) return labels;
  const resize_reduce::Scores scores = describe_scores(input, geometry);
  int64_t* data = labels.mutable_data_ptr<int64_t>();
  run_on(
      input.device(), [&] { resize_reduce::argmax_cpu(scores, data); },
      [&](auto& call) { resize_reduce::argmax_cuda(scores, data, call); });
  return labels;
}

void register_argmax_kernels(torch::Library& m) { m.impl("interpolate_argmax", TORCH_FN(interpolate_argmax)); }

}  // namespace

TORCH_LIBRARY_FRAGMENT(indexops, m) {
  define(m,
         "interpolate_argmax(Tensor input, SymInt[] size, str mode='bilinear', bool align_corners=False) -> "
         "Tensor");
  m.impl("interpolate_argmax", c10::DispatchKey::Autograd, torch::CppFunction::makeFallthrough());
}

INDEXOPS_REGISTER_KERNELS(register_argmax_kernels)

}  // namespace indexops
