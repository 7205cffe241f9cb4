#include "ops/support/sample_args.h"

#include <numeric>

#include "kernels/copy/copy.h"
#include "ops/support/device.h"
#include "ops/support/score_args.h"

namespace indexops {
namespace {

// Within a batch entry, the kernels take strides of 32 bits. The limits leave room for those of every result, and of
// this copy.
void shorten_strides(Tensor& tensor) {
  const auto is_long = [&](int axis) {
    return tensor.size(axis) > 1 && tensor.stride(axis) > (axis == 2 ? sample::kMaxRowStride : UINT32_MAX);
  };
  if (tensor.defined() && (is_long(1) || is_long(2) || is_long(3) || is_long(-1)))
    tensor = tensor.transpose(1, 2).contiguous().transpose(1, 2);
}

sample::Matrix matrix_of(const Tensor& tensor) {
  if (!tensor.defined()) return {};
  // The stride of an axis of size 1 is arbitrary, and must not cost the kernels their alignment.
  const auto stride = [&](int axis) { return tensor.size(axis) > 1 ? tensor.stride(axis) : axis == 3; };
  return {const_cast<void*>(tensor.const_data_ptr()),
          *element_type_of(tensor.scalar_type()),
          stride(0),
          static_cast<uint32_t>(stride(1)),
          static_cast<uint32_t>(stride(2)),
          static_cast<uint32_t>(stride(3))};
}

sample::Problem describe(const sample::Geometry& geometry, const SampleTensors& tensors) {
  const auto size = [&](int axis) { return static_cast<int>(tensors.result.size(axis)); };
  return {geometry,
          tensors.result.size(0),
          size(1),
          size(2),
          size(3),
          matrix_of(tensors.source),
          matrix_of(tensors.grid),
          matrix_of(tensors.weights),
          static_cast<uint32_t>(tensors.grid.stride(4)),
          matrix_of(tensors.result),
          matrix_of(tensors.source_gradient),
          matrix_of(tensors.grid_gradient),
          matrix_of(tensors.weight_gradient)};
}

// As target.copy_(source) for a dense target, but quick when it transposes.
void copy_on_cpu(const Tensor& target, const Tensor& source) {
  if (target.strides() == source.strides()) return void(target.copy_(source));
  const Tensor cast = source.to(target.scalar_type());
  at::DimVector axes(target.dim());
  std::iota(axes.begin(), axes.end(), 0);
  std::sort(axes.begin(), axes.end(), [&](int64_t a, int64_t b) { return target.stride(a) < target.stride(b); });
  copy::Problem problem{cast.const_data_ptr(), target.mutable_data_ptr(), static_cast<int>(target.element_size())};
  for (const int64_t axis : axes) problem.add_outer({cast.size(axis), cast.stride(axis)});
  copy::run_cpu(problem);
}

// The CPU kernels take one dtype, and channels that are adjacent. This stands in copies for the tensors that differ.
class CpuCopies {
 public:
  explicit CpuCopies(const Tensor& source) : dtype_(sum_dtype(source)) {}

  void read(Tensor& tensor, bool has_channels) {
    if (!needs_copy(tensor, has_channels)) return;
    const Tensor original = std::exchange(tensor, blank(tensor));
    copy_on_cpu(tensor, original);
  }

  void write(Tensor& tensor, bool has_channels) {
    if (!needs_copy(tensor, has_channels)) return;
    tensor = results_.emplace_back(tensor, blank(tensor)).second;
  }

  void finish() const {
    for (const auto& [result, copy] : results_) copy_on_cpu(result, copy);
  }

 private:
  bool needs_copy(const Tensor& tensor, bool has_channels) const {
    return tensor.defined() && tensor.is_cpu() &&
           (tensor.scalar_type() != dtype_ || (has_channels && tensor.size(3) > 1 && tensor.stride(3) != 1));
  }

  Tensor blank(const Tensor& tensor) const {
    c10::SymDimVector sizes(tensor.sym_sizes());
    std::swap(sizes[1], sizes[2]);  // as in shorten_strides()
    return allocate(sizes, dtype_, at::kCPU).transpose(1, 2);
  }

  const at::ScalarType dtype_;
  std::vector<std::pair<Tensor, Tensor>> results_;
};

}  // namespace

void add_levels(const char* op, sample::Geometry& geometry, at::IntArrayRef sides, int64_t heads, int64_t samples,
                int64_t channels) {
  double cells = 0;
  for (size_t first = 0; first < sides.size(); first += geometry.rank) {
    const at::IntArrayRef level = sides.slice(first, geometry.rank);
    double level_cells = heads;
    for (const int64_t side : level) level_cells *= side + geometry.margins[0];
    INDEXOPS_CHECK((cells += level_cells) <= sample::kMaxCount, op, ": expected at most ", sample::kMaxCount,
                   " pixels in a batch entry, borders included, got sizes ", sides);
    geometry.add_level(level.end()[-1], level.end()[-2], geometry.rank == 3 ? level[0] : 1);
  }
  INDEXOPS_CHECK(samples <= sample::kMaxCount, op, ": expected at most ", sample::kMaxCount,
                 " points in a batch entry, got ", samples);
  INDEXOPS_CHECK(heads * channels <= sample::kMaxChannels, op, ": expected at most ", sample::kMaxChannels,
                 " channels, got ", heads * channels);
}

void run_sampling(const sample::Geometry& geometry, SampleTensors tensors) {
  CpuCopies copies(tensors.source);
  copies.read(tensors.source, true), copies.read(tensors.grid, false), copies.read(tensors.weights, false);
  for (Tensor* tensor : {&tensors.source, &tensors.grid, &tensors.weights}) shorten_strides(*tensor);
  copies.write(tensors.result, true);
  const sample::Problem problem = describe(geometry, tensors);
  run_on(
      tensors.grid.device(), [&] { sample::forward_cpu(problem); },
      [&](auto& call) { sample::forward_cuda(problem, call); });
  copies.finish();
}

void run_sampling_backward(const sample::Geometry& geometry, SampleTensors tensors) {
  CpuCopies copies(tensors.source);
  if (tensors.grid_gradient.defined() || tensors.weight_gradient.defined()) copies.read(tensors.source, true);
  copies.read(tensors.grid, false), copies.read(tensors.weights, false), copies.read(tensors.result, true);
  for (Tensor* tensor : {&tensors.source, &tensors.grid, &tensors.weights, &tensors.result}) shorten_strides(*tensor);
  copies.write(tensors.source_gradient, true), copies.write(tensors.grid_gradient, false),
      copies.write(tensors.weight_gradient, false);
  const sample::Problem problem = describe(geometry, tensors);
  run_on(
      tensors.grid.device(), [&] { sample::backward_cpu(problem); },
      [&](auto& call) { sample::backward_cuda(problem, call); });
  copies.finish();
}

void check_sampled(const char* op, const char* name, const Tensor& tensor, const Tensor& source) {
  INDEXOPS_CHECK_NOT_IMPLEMENTED(is_real_float(tensor.scalar_type()), op, ": expected ", name,
                                 " to be float16, bfloat16, float32 or float64, got ", tensor.scalar_type());
  INDEXOPS_CHECK(sum_dtype(tensor) == sum_dtype(source), op, ": expected all tensors to be float64 or none, got ", name,
                 " of ", tensor.scalar_type(), " beside ", source.scalar_type());
  INDEXOPS_CHECK(tensor.device() == source.device(), op, ": expected ", name, " on ", source.device(), ", got ",
                 tensor.device());
}

void check_upstream(const char* op, const Tensor& grad_output, SymIntArrayRef sizes, at::ScalarType dtype,
                    at::Device device) {
  INDEXOPS_CHECK(
      grad_output.sym_sizes() == sizes && grad_output.scalar_type() == dtype && grad_output.device() == device, op,
      "_backward: expected grad_output to be ", dtype, " of shape ", sizes, " on ", device, ", got ",
      grad_output.scalar_type(), " of shape ", grad_output.sym_sizes(), " on ", grad_output.device());
}

Tensor allocate_gradient(const Tensor& tensor, bool is_wanted) {
  if (is_wanted) return allocate(tensor.sym_sizes(), tensor.scalar_type(), tensor.device());
  return allocate({tensor.sym_size(0), 0}, tensor.scalar_type(), tensor.device());
}

}  // namespace indexops
