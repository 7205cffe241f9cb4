// Both directions permute five axes: channel c, row y and column x of the small image, and row a and column b inside a
// factor x factor cell. The small image has channels (c, a, b); the large one rows (y, a), columns (x, b).
#include "ops/ops.h"

#include <c10/util/safe_numerics.h>

#include "ops/support/copy_args.h"
#include "ops/support/register.h"
#include "torch_private/node.h"

namespace indexops {
namespace {

using copy::Axis;

// Returns the size of a cell.
int64_t check_arguments(const char* op, const char* factor_name, const Tensor& input, int64_t factor) {
  INDEXOPS_CHECK(input.dim() >= 3, op, " expects input to have at least 3 dimensions, but got input with ", input.dim(),
                 " dimension(s)");
  INDEXOPS_CHECK(factor > 0, op, " expects a positive ", factor_name, ", but got ", factor);
  int64_t cell;
  INDEXOPS_CHECK_VALUE(!c10::mul_overflows(factor, factor, &cell), op, " expects the square of ", factor_name,
                       " to fit in 64 bits, but got ", factor);
  return cell;
}

// PyTorch keeps channels-last on the CPU only.
Layout output_layout(const Tensor& input) {
  const bool kept = stands_for_cpu(input) && input.dim() == 4 && looks_channels_last(input);
  return kept ? Layout::kChannelsLast : Layout::kRowMajor;
}

Tensor allocate_images(const Tensor& input, std::array<SymInt, 3> image, Layout layout) {
  c10::SymDimVector sizes(input.sym_sizes());
  std::copy(image.begin(), image.end(), sizes.end() - 3);
  return allocate(sizes, input.scalar_type(), input.device(), layout);
}

// `image_axes` are in the order of the output's memory, fastest first.
void permute(const Tensor& input, const Tensor& output, const std::array<Axis, 5>& image_axes) {
  copy::Problem problem = copy_problem(input, output);
  for (const Axis& axis : image_axes) problem.add_outer(axis);
  for (int64_t axis = input.dim() - 4; axis >= 0; --axis) problem.add_outer({input.size(axis), input.stride(axis)});
  run(problem, input.device());
}

}  // namespace

Tensor pixel_shuffle(const Tensor& input, int64_t factor) {
  const ReportedCall reported("pixel_shuffle", input);
  const int64_t cell = check_arguments("pixel_shuffle", "upscale_factor", input, factor);
  for (const int64_t axis : {-2, -1}) {
    INDEXOPS_CHECK_VALUE(
        input.sym_size(axis).maybe_as_int().value_or(0) <= INT64_MAX / factor,
        "pixel_shuffle expects the output's height and width to fit in 64 bits, but got upscale_factor ", factor);
  }
  const SymInt channels = input.sym_size(-3);
  INDEXOPS_SYM_CHECK((channels % cell).sym_eq(0), "pixel_shuffle: ", channels,
                     " channels cannot be split by upscale_factor^2 = ", cell);
  const Layout layout = output_layout(input);
  Tensor output =
      allocate_images(input, {channels / cell, input.sym_size(-2) * factor, input.sym_size(-1) * factor}, layout);
  if (!needs_kernel(output)) return output;
  const Axis c{output.size(-3), cell * input.stride(-3)}, a{factor, factor * input.stride(-3)},
      b{factor, input.stride(-3)};
  const Axis y{input.size(-2), input.stride(-2)}, x{input.size(-1), input.stride(-1)};
  permute(input, output, layout == Layout::kChannelsLast ? std::array{c, b, x, a, y} : std::array{b, x, a, y, c});
  return output;
}

Tensor pixel_unshuffle(const Tensor& input, int64_t factor) {
  const ReportedCall reported("pixel_unshuffle", input);
  const int64_t cell = check_arguments("pixel_unshuffle", "downscale_factor", input, factor);
  INDEXOPS_CHECK_VALUE(
      input.sym_size(-3).maybe_as_int().value_or(0) <= INT64_MAX / cell,
      "pixel_unshuffle expects the number of output channels to fit in 64 bits, but got downscale_factor ", factor);
  const SymInt height = input.sym_size(-2), width = input.sym_size(-1);
  for (const SymInt& size : {height, width}) {
    INDEXOPS_SYM_CHECK((size % factor).sym_eq(0), "pixel_unshuffle: height ", height, " and width ", width,
                       " must be divisible by downscale_factor = ", factor);
  }
  const Layout layout = output_layout(input);
  Tensor output = allocate_images(input, {input.sym_size(-3) * cell, height / factor, width / factor}, layout);
  if (!needs_kernel(output)) return output;
  const Axis c{input.size(-3), input.stride(-3)}, a{factor, input.stride(-2)}, b{factor, input.stride(-1)};
  const Axis y{output.size(-2), factor * input.stride(-2)}, x{output.size(-1), factor * input.stride(-1)};
  permute(input, output, layout == Layout::kChannelsLast ? std::array{b, a, c, x, y} : std::array{x, y, b, a, c});
  return output;
}

namespace {

template <bool Shuffles>
Tensor permutation_autograd(c10::DispatchKeySet keys, const Tensor& input, int64_t factor) {
  const auto& shuffle = handle<pixel_shuffle>("indexops::pixel_shuffle");
  const auto& unshuffle = handle<pixel_unshuffle>("indexops::pixel_unshuffle");
  const auto &op = Shuffles ? shuffle : unshuffle, &inverse = Shuffles ? unshuffle : shuffle;
  const auto gradient = [&] {
    return autograd::prepare_history(Shuffles ? "PixelShuffleBackward" : "PixelUnshuffleBackward",
                                     {{input, inverse, {factor}}});
  };
  return autograd::run_linear(op, keys, gradient, input, factor);
}

void register_shuffle_kernels(torch::Library& m) {
  m.impl("pixel_shuffle", TORCH_FN(pixel_shuffle));
  m.impl("pixel_unshuffle", TORCH_FN(pixel_unshuffle));
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(indexops, m) {
  define(m, "pixel_shuffle(Tensor input, int upscale_factor) -> Tensor");
  define(m, "pixel_unshuffle(Tensor input, int downscale_factor) -> Tensor");
  m.impl("pixel_shuffle", c10::DispatchKey::Autograd, TORCH_FN(permutation_autograd<true>));
  m.impl("pixel_unshuffle", c10::DispatchKey::Autograd, TORCH_FN(permutation_autograd<false>));
}

INDEXOPS_REGISTER_KERNELS(register_shuffle_kernels)

}  // namespace indexops
