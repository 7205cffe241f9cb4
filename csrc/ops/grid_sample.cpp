// Sampling an image or a volume at the points of a grid.
#include "ops/sample_ops.h"
#include "ops/support/device.h"
#include "ops/support/register.h"
#include "ops/support/sample_args.h"
#include "ops/support/score_args.h"
#include "torch_private/aten_ops.h"
#include "torch_private/aten_sampling.h"
#include "torch_private/node.h"

namespace indexops {
namespace {

constexpr const char* kSampleName = "grid_sample";
// PyTorch's CPU backward writes out of bounds for coordinates that are not finite in pixels. Every dtype holds this
// one.
constexpr double kMaxAtenCoordinate = 6e4;

int index_of(const char* argument, const std::array<std::string_view, 3>& names, std::string_view name) {
  const auto found = std::find(names.begin(), names.end(), name);
  INDEXOPS_CHECK_VALUE(found != names.end(), kSampleName, ": expected ", argument, " '", names[0], "', '", names[1],
                       "' or '", names[2], "', got '", name, "'");
  return found - names.begin();
}

// Without its level, which needs real sizes.
sample::Geometry check_sampling(const Tensor& input, const Tensor& grid, std::string_view mode,
                                std::string_view padding_mode, bool align_corners) {
  const sample::Geometry geometry{{sample::Mode(index_of("mode", kSampleModes, mode)),
                                   sample::Padding(index_of("padding_mode", kSamplePaddings, padding_mode)),
                                   align_corners, /*is_from_zero=*/false, input.is_cpu(),
                                   static_cast<int>(input.dim() - 2)}};
  INDEXOPS_CHECK(input.dim() == 4 || input.dim() == 5, kSampleName, ": expected a 4-D or 5-D input, got ", input.dim(),
                 "-D");
  INDEXOPS_CHECK(
      grid.dim() == input.dim() && grid.sym_size(0) == input.sym_size(0) && grid.sym_size(-1) == geometry.rank,
      kSampleName, ": expected a grid of shape (", input.sym_size(0),
      geometry.rank == 2 ? ", H, W, 2)" : ", D, H, W, 3)", ", got ", grid.sym_sizes());
  for (const SymInt& side : spatial_size_of(input))
    INDEXOPS_SYM_CHECK(side.sym_gt(0), kSampleName, ": expected spatial sizes greater than 0, got input ",
                       input.sym_sizes());
  check_sampled(kSampleName, "input", input, input);
  check_sampled(kSampleName, "grid", grid, input);
  return geometry;
}

SymIntArrayRef points_shape(const Tensor& grid) { return grid.sym_sizes().slice(1, grid.dim() - 2); }

c10::SymDimVector sampled_shape(const Tensor& input, const Tensor& grid) {
  c10::SymDimVector sizes{input.sym_size(0), input.sym_size(1)};
  sizes.append(points_shape(grid).begin(), points_shape(grid).end());
  return sizes;
}

at::ScalarType result_dtype(const Tensor& input, const Tensor& grid) {
  return c10::promoteTypes(input.scalar_type(), grid.scalar_type());
}

// These copy only a tensor whose spatial axes cannot be merged.
Tensor channel_rows(const Tensor& images) {
  return images.reshape({images.size(0), 1, images.size(1), -1}).transpose(2, 3);
}
Tensor point_rows(const Tensor& grid) { return grid.reshape({grid.size(0), 1, -1, 1, grid.size(-1)}); }

void add_level(sample::Geometry& geometry, const Tensor& input, const Tensor& grid) {
  add_levels(kSampleName, geometry, input.sizes().slice(2), 1, grid.numel() / grid.size(0) / geometry.rank,
             input.size(1));
}

// PyTorch's CPU kernels repeat too, and are vectorised over the points.
bool prefers_aten(const sample::Geometry& geometry, const Tensor& input, const Tensor& grid) {
  const bool is_cubic_volume = geometry.rank == 3 && geometry.mode == sample::Mode::kCubic;
  return input.is_cpu() && !is_cubic_volume && !gains_on_cpu(input, grid, int(geometry.mode));
}

}  // namespace

// Ours are vectorised over the channels, which pays if each sample has many taps and most of the input is read.
bool gains_on_cpu(const Tensor& input, const Tensor& grid, int64_t mode) {
  const int64_t min_channels = input.dim() == 5 ? 16 : 64;  // only its 2-D kernels are vectorised
  const bool has_many_taps =
      sample::Mode(mode) == sample::Mode::kCubic || (input.dim() == 5 && sample::Mode(mode) == sample::Mode::kLinear);
  return has_many_taps && input.size(1) >= min_channels &&
         2 * grid.numel() / grid.size(-1) >= input.numel() / input.size(1);
}

Tensor grid_sample(const Tensor& input, const Tensor& grid, std::string_view mode, std::string_view padding_mode,
                   bool align_corners) {
  sample::Geometry geometry = check_sampling(input, grid, mode, padding_mode, align_corners);
  const ReportedCall reported(kSampleName, input, points_shape(grid));
  Tensor output = allocate(sampled_shape(input, grid), result_dtype(input, grid), input.device());
  if (!needs_kernel(output)) return output;
  add_level(geometry, input, grid);
  if (prefers_aten(geometry, input, grid)) {
    const at::ScalarType dtype = sum_dtype(input);
    KernelLog::record("aten grid_sample", input.element_size(), c10::elementSize(dtype));
    return aten_sampling::forward(geometry.rank)(input.to(dtype), grid.to(dtype), int(geometry.mode),
                                                 int(geometry.padding), align_corners)
        .to(output.scalar_type());
  }
  run_sampling(geometry, {channel_rows(input), point_rows(grid), {}, channel_rows(output)});
  return output;
}

GradientPair grid_sample_backward(const Tensor& grad_output, const Tensor& input, const Tensor& grid,
                                  std::string_view mode, std::string_view padding_mode, bool align_corners,
                                  std::array<bool, 2> output_mask) {
  sample::Geometry geometry = check_sampling(input, grid, mode, padding_mode, align_corners);
  check_upstream(kSampleName, grad_output, sampled_shape(input, grid), result_dtype(input, grid), input.device());
  const ReportedCall reported("grid_sample_backward", input, points_shape(grid));
  Tensor grad_input = allocate_gradient(input, output_mask[0]), grad_grid = allocate_gradient(grid, output_mask[1]);
  if (grad_input.is_meta()) return {grad_input, grad_grid};
  if (grad_output.numel() == 0) return {grad_input.zero_(), grad_grid.zero_()};
  const bool has_slopes = output_mask[1] && geometry.mode != sample::Mode::kNearest;
  if (!has_slopes) grad_grid.zero_();
  add_level(geometry, input, grid);
  if (const at::ScalarType dtype = sum_dtype(input);
      prefers_aten(geometry, input, grid) && grid.abs().max().item<double>() < kMaxAtenCoordinate) {
    KernelLog::record("aten grid_sample", input.element_size(), c10::elementSize(dtype));
    const auto [of_input, of_grid] = aten_sampling::backward(geometry.rank)(
        grad_output.to(dtype), input.to(dtype), grid.to(dtype), int(geometry.mode), int(geometry.padding),
        align_corners, {output_mask[0], true});
    return {output_mask[0] ? of_input.to(input.scalar_type()) : grad_input,
            has_slopes ? of_grid.to(grid.scalar_type()) : grad_grid};
  }
  run_sampling_backward(geometry, {channel_rows(input),
                                   point_rows(grid),
                                   {},
                                   channel_rows(grad_output),
                                   output_mask[0] ? channel_rows(grad_input) : Tensor(),
                                   has_slopes ? point_rows(grad_grid) : Tensor()});
  return {grad_input, grad_grid};
}

namespace {

const auto& sample_op() { return handle<grid_sample>("indexops::grid_sample"); }
const auto& sample_backward_op() { return handle<grid_sample_backward>("indexops::grid_sample_backward"); }

template <class... Tensors>
bool has_tangent(const Tensors&... tensors) {
  return (autograd::tangent_of(tensors).defined() || ...);
}

// Forward mode and second derivatives are PyTorch's, in the releases that have them. So calls that may need them run
// its ops, which the switch gives our kernels.
Tensor sample_autograd(c10::DispatchKeySet keys, const Tensor& input, const Tensor& grid, std::string_view mode,
                       std::string_view padding_mode, bool align_corners) {
  if (has_tangent(input, grid)) {
    const sample::Geometry geometry = check_sampling(input, grid, mode, padding_mode, align_corners);
    const auto op = geometry.rank == 2 ? aten::grid_sampler_2d::call : aten::grid_sampler_3d::call;
    const at::ScalarType dtype = result_dtype(input, grid);
    return op(input.to(dtype), grid.to(dtype), int(geometry.mode), int(geometry.padding), align_corners);
  }
  Tensor output = autograd::below_autograd(sample_op(), keys, input, grid, mode, padding_mode, align_corners);
  if (autograd::needs_grad(input) || autograd::needs_grad(grid)) {
    const std::vector<c10::IValue> options{mode, padding_mode, align_corners};
    autograd::prepare_history("GridSampleBackward",
                              {{input, sample_backward_op(), options}, {grid, sample_backward_op(), options}},
                              {input, grid})(output);
  }
  return output;
}

Tensor refuse_double_backward(const Tensor&) {
  refuse<c10::NotImplementedError>(kSampleName, ": second derivatives need PyTorch 2.16 or later");
}

GradientPair sample_backward_autograd(c10::DispatchKeySet keys, const Tensor& grad_output, const Tensor& input,
                                      const Tensor& grid, std::string_view mode, std::string_view padding_mode,
                                      bool align_corners, std::array<bool, 2> output_mask) {
  const bool needs_history =
      autograd::needs_grad(grad_output) || autograd::needs_grad(input) || autograd::needs_grad(grid);
  if (!has_tangent(grad_output, input, grid) && !(needs_history && aten_sampling::kHasSecondDerivatives)) {
    const GradientPair results = autograd::below_autograd(sample_backward_op(), keys, grad_output, input, grid, mode,
                                                          padding_mode, align_corners, output_mask);
    if (!needs_history) return results;
    const auto& refusal = handle<refuse_double_backward>("indexops::grid_sample_double_backward");
    for (const Tensor& result : {std::get<0>(results), std::get<1>(results)})
      autograd::prepare_history("GridSampleBackwardBackward",
                                {{grad_output, refusal}, {input, refusal}, {grid, refusal}})(result);
    return results;
  }
  const sample::Geometry geometry = check_sampling(input, grid, mode, padding_mode, align_corners);
  const at::ScalarType dtype = result_dtype(input, grid);
  check_upstream(kSampleName, grad_output, sampled_shape(input, grid), dtype, input.device());
  const auto op = geometry.rank == 2 ? aten::grid_sampler_2d_backward::call : aten::grid_sampler_3d_backward::call;
  const Tensor points =
      grid.is_cpu() ? grid.to(dtype).nan_to_num(-kMaxAtenCoordinate).clamp(-kMaxAtenCoordinate, kMaxAtenCoordinate)
                    : grid.to(dtype);
  const auto [grad_input, grad_grid] =
      op(grad_output, input.to(dtype), points, int(geometry.mode), int(geometry.padding), align_corners, {true, true});
  const auto like = [](const Tensor& gradient, const Tensor& tensor, bool is_wanted) {
    return is_wanted ? gradient.to(tensor.scalar_type()) : allocate_gradient(tensor, false);
  };
  return {like(grad_input, input, output_mask[0]), like(grad_grid, grid, output_mask[1])};
}

// On CUDA, autocast promotes as the op itself does. On the CPU it gives float32, for which the grid's cast is enough.
Tensor sample_cpu_autocast(const Tensor& input, const Tensor& grid, std::string_view mode,
                           std::string_view padding_mode, bool align_corners) {
  const WithoutAutocast no_autocast;
  const bool is_half = grid.scalar_type() == at::kHalf || grid.scalar_type() == at::kBFloat16;
  return sample_op().call(input, is_half ? grid.to(at::kFloat) : grid, mode, padding_mode, align_corners);
}

void register_sample_kernels(torch::Library& m) {
  m.impl("grid_sample", TORCH_FN(grid_sample));
  m.impl("grid_sample_backward", TORCH_FN(grid_sample_backward));
}

}  // namespace

Tensor dispatch_grid_sample(const Tensor& input, const Tensor& grid, std::string_view mode,
                            std::string_view padding_mode, bool align_corners) {
  return sample_op().call(input, grid, mode, padding_mode, align_corners);
}

TORCH_LIBRARY_FRAGMENT(indexops, m) {
  define(m,
         "grid_sample(Tensor input, Tensor grid, str mode='bilinear', str padding_mode='zeros', bool "
         "align_corners=False) -> Tensor");
  define(m,
         "grid_sample_backward(Tensor grad_output, Tensor input, Tensor grid, str mode, str padding_mode, bool "
         "align_corners, "
         "bool[2] output_mask) -> (Tensor, Tensor)");
  define(m, "grid_sample_double_backward(Tensor direction) -> Tensor");
  for (const auto key : {c10::DispatchKey::CompositeImplicitAutograd, kVmapDecompositionKey})
    m.impl("grid_sample_double_backward", key, TORCH_FN(refuse_double_backward));
  m.impl("grid_sample", c10::DispatchKey::Autograd, TORCH_FN(sample_autograd));
  m.impl("grid_sample_backward", c10::DispatchKey::Autograd, TORCH_FN(sample_backward_autograd));
  m.impl("grid_sample", c10::DispatchKey::AutocastCPU, TORCH_FN(sample_cpu_autocast));
}

INDEXOPS_REGISTER_KERNELS(register_sample_kernels)

}  // namespace indexops
