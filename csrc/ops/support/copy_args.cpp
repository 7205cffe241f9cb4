#include "ops/support/copy_args.h"

namespace indexops {

copy::Problem copy_problem(const Tensor& source, const Tensor& target, const copy::FillRule& rule) {
  return {source.const_data_ptr(), target.mutable_data_ptr(), static_cast<int>(target.element_size()), rule};
}

void run(const copy::Problem& problem, at::Device device) {
  run_on(device, [&] { copy::run_cpu(problem); }, [&](auto& call) { copy::run_cuda(problem, call); });
}

at::DimVector broadcast_strides(const Tensor& tensor, int64_t rank) {
  at::DimVector strides(rank, 0);
  for (int64_t axis = 0; axis < tensor.dim(); ++axis) {
    if (tensor.size(axis) != 1) strides[rank - tensor.dim() + axis] = tensor.stride(axis);
  }
  return strides;
}

void copy_into(const Tensor& target, const Tensor& source, const copy::FillRule& rule, at::IntArrayRef rule_strides) {
  copy::Problem problem = copy_problem(source, target, rule);
  const at::DimVector strides = broadcast_strides(source, target.dim());
  for (int64_t axis = target.dim() - 1; axis >= 0; --axis) {
    problem.add_outer({target.size(axis), strides[axis], rule_strides[axis]});
  }
  run(problem, target.device());
}

void fill_by_rule(const Tensor& tensor, const copy::FillRule& rule, at::IntArrayRef rule_strides) {
  // In memory order, so that a transposed or channels-last tensor is as dense as any. Expanded axes go last.
  c10::SmallVector<copy::Axis, 8> axes;
  for (int64_t axis = 0; axis < tensor.dim(); ++axis) {
    const bool repeats_the_same_writes = tensor.stride(axis) == 0 && rule_strides[axis] == 0;
    if (tensor.size(axis) > 1 && !repeats_the_same_writes)
      axes.push_back({tensor.size(axis), tensor.stride(axis), rule_strides[axis]});
  }
  std::sort(axes.begin(), axes.end(), [](const auto& a, const auto& b) {
    return static_cast<uint64_t>(a.source_stride - 1) < static_cast<uint64_t>(b.source_stride - 1);
  });
  void* data = tensor.mutable_data_ptr();
  copy::Problem problem{
      data, data, static_cast<int>(tensor.element_size()), rule, /*in_place=*/true, may_overlap(tensor)};
  for (const copy::Axis& axis : axes) problem.add_outer(axis);
  run(problem, tensor.device());
}

bool may_overlap(const Tensor& tensor) {
  c10::SmallVector<std::pair<int64_t, int64_t>, 8> axes;  // strides and sizes
  for (int64_t axis = 0; axis < tensor.dim(); ++axis) {
    if (tensor.size(axis) > 1) axes.emplace_back(tensor.stride(axis), tensor.size(axis));
  }
  std::sort(axes.begin(), axes.end());
  int64_t reach = 0;
  for (const auto [stride, size] : axes) {
    if (stride <= reach) return true;
    reach += (size - 1) * stride;
  }
  return false;
}

Tensor contiguous_copy(const Tensor& tensor) {
  Tensor copy = allocate(tensor.sym_sizes(), tensor.scalar_type(), tensor.device());
  if (needs_kernel(copy)) copy_into(copy, tensor, {}, at::DimVector(tensor.dim(), 0));
  return copy;
}

}  // namespace indexops
