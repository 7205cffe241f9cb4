// grid_sample's forward and backward are overridden below autograd, and each decides for itself whether it gains.
#include <ATen/Context.h>
#include <ATen/autocast_mode.h>

#include "ops/sample_ops.h"
#include "ops/support/device.h"
#include "switch/switch.h"
#include "torch_private/aten_ops.h"
#include "torch_private/aten_sampling.h"
#include "torch_private/node.h"
#include "torch_private/overrides.h"

namespace indexops {
namespace {

enum class Work {
  kForward,
  kForwardWithoutCast,
  kGridGradient,
  kInputGradient  // and the grid's
};

// Fitted to timings of random shapes on an H100 and an H200.
bool gains(const Tensor& input, const Tensor& grid, int64_t mode, Work work) {
  if (input.is_cpu()) return gains_on_cpu(input, grid, mode);
  const int64_t channels = input.size(1), pixels = input.numel() / input.size(0) / channels;
  const int64_t points = grid.numel() / grid.size(0) / grid.size(-1);
  constexpr int64_t kFewChannels = 8, kManyChannels = 128, kSmallPlane = 2048;
  constexpr int64_t kCostlyCast = 1 << 21;
  if (work == Work::kForwardWithoutCast)
    return input.numel() >= kCostlyCast || gains(input, grid, mode, Work::kForward);
  if (channels < kFewChannels) return false;
  if (kSampleModes[mode] == "bicubic") return true;
  // A thread of PyTorch's takes all the channels in turn, so they count twice towards what outweighs our launches.
  constexpr double kMinWork = 1 << 27;
  const double work_size = 1.0 * input.size(0) * points * channels * channels;
  if (channels < kManyChannels && work_size < kMinWork) return false;
  if (kSampleModes[mode] == "nearest") return work == Work::kForward && channels >= kManyChannels / 2;

  // PyTorch is at its best on a warp of planes, and at its worst in a backward pass in half precision.
  const bool is_warp = points == pixels && input.stride(1) != 1, is_volume = input.dim() == 5;
  if (grid.element_size() == 2) return !(is_warp && is_volume && work == Work::kForward);
  if (is_warp && is_volume && channels >= 2 * kFewChannels) return true;
  if (work == Work::kInputGradient)
    return is_warp ? channels >= kManyChannels && work_size >= 8 * kMinWork
                   : points != pixels || channels >= kManyChannels / 4;
  return is_warp ? work == Work::kForward && !is_volume : pixels >= kSmallPlane && 2 * points >= pixels;
}

// Null if we take the call. That includes only what PyTorch accepts, so that its errors stay.
const char* reason_to_decline(int64_t rank, const Tensor& input, const Tensor& grid, int64_t mode, int64_t padding,
                              Work work) {
  if (input.dim() != rank + 2 || grid.dim() != rank + 2 || mode < 0 || mode > 2 || padding < 0 || padding > 2)
    return "it has an unusual argument";
  if (rank == 3 && kSampleModes[mode] == "bicubic" && !aten_sampling::kHasCubicVolumes)
    return "this PyTorch has no bicubic volumes";
  const bool must_repeat =
      work == Work::kInputGradient && input.is_cuda() && at::globalContext().deterministicAlgorithms();
  if (!must_repeat && (input.numel() == 0 || grid.numel() == 0)) return "it is empty";
  return must_repeat || gains(input, grid, mode, work) ? nullptr : "PyTorch is quicker on this shape";
}

template <int Rank>
Tensor forward(const Tensor& input, const Tensor& grid, int64_t mode, int64_t padding, bool align_corners) {
  if (input.dtype() != grid.dtype()) return decline("the input and the grid differ in dtype");
  if (const char* reason = reason_to_decline(Rank, input, grid, mode, padding, Work::kForward)) return decline(reason);
  return grid_sample(input, grid, kSampleModes[mode], kSamplePaddings[padding], align_corners);
}

GradientPair take_backward(int64_t rank, const Tensor& grad_output, const Tensor& input, const Tensor& grid,
                           int64_t mode, int64_t padding, bool align_corners, std::array<bool, 2> output_mask) {
  if (input.dtype() != grid.dtype()) return {decline("the input and the grid differ in dtype"), {}};
  // PyTorch refuses deterministic mode even if it is asked only for the grid's gradient.
  const bool scatters = output_mask[0] || at::globalContext().deterministicAlgorithms();
  if (const char* reason =
          reason_to_decline(rank, input, grid, mode, padding, scatters ? Work::kInputGradient : Work::kGridGradient))
    return {decline(reason), {}};
  output_mask[1] = true;  // as in PyTorch, whose vmap rule counts on it
  auto [grad_input, grad_grid] = grid_sample_backward(grad_output, input, grid, kSampleModes[mode],
                                                      kSamplePaddings[padding], align_corners, output_mask);
  return {output_mask[0] ? grad_input : Tensor(), grad_grid};
}

template <int Rank>
constexpr auto kBackward = [](auto&... arguments) { return take_backward(Rank, arguments...); };

// Autocast would cast a half input to the float32 of its grid.
Tensor sample_under_autocast(const Tensor& input, const Tensor& grid, int64_t mode, int64_t padding,
                             bool align_corners) {
  if (input.scalar_type() != at::autocast::get_autocast_dtype(at::kCUDA) || grid.scalar_type() != at::kFloat ||
      !input.is_cuda() || !is_ordinary(input) || !is_ordinary(grid) || has_saved_tensor_hooks() ||
      !has_kernels_for(input.device()) ||
      reason_to_decline(input.dim() - 2, input, grid, mode, padding,
                        autograd::needs_grad(input) ? Work::kInputGradient : Work::kForwardWithoutCast))
    return decline("");
  const WithoutAutocast no_autocast;
  // PyTorch keeps only that cast for backward, so a program may change the input.
  const bool keeps_input = autograd::needs_grad(input) || autograd::needs_grad(grid);
  return dispatch_grid_sample(keeps_input ? input.clone() : input, grid, kSampleModes[mode], kSamplePaddings[padding],
                              align_corners);
}

}  // namespace

void override_sampling(Overrides& overrides) {
  overrides.add<aten::grid_sampler_2d>([](auto&... arguments) { return forward<2>(arguments...); });
  overrides.add<aten::grid_sampler_3d>([](auto&... arguments) { return forward<3>(arguments...); });
  overrides.add<aten::grid_sampler_2d_backward>(kBackward<2>);
  overrides.add<aten::grid_sampler_3d_backward>(kBackward<3>);
  // What PyTorch calls instead for bilinear samples with zeros and aligned corners.
  overrides.add<aten::cudnn_grid_sampler>(
      [](const Tensor& input, const Tensor& grid) { return forward<2>(input, grid, 0, 0, true); });
  overrides.add<aten::cudnn_grid_sampler_backward>(
      [](const Tensor& input, const Tensor& grid, const Tensor& grad_output) {
        return take_backward(2, grad_output, input, grid, 0, 0, true, {true, true});
      });
  overrides.add_at_cuda_autocast<aten::grid_sampler>(&sample_under_autocast);
}

}  // namespace indexops
