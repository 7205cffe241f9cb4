// The multi-scale deformable attention of Deformable DETR: for each query and head, a weighted sum of bilinear samples.
#include "ops/support/device.h"
#include "ops/support/register.h"
#include "ops/support/resize_args.h"
#include "ops/support/sample_args.h"
#include "torch_private/node.h"

namespace indexops {
namespace {

constexpr const char* kAttentionName = "deformable_attention";

// `spatial_shapes` has the height and the width of each level in turn.
void check(const Tensor& value, SymIntArrayRef spatial_shapes, const Tensor& locations, const Tensor& weights) {
  INDEXOPS_CHECK_VALUE(value.dim() == 4, kAttentionName, ": expected a value of shape (B, S, heads, C), got ",
                       value.sym_sizes());
  const int64_t levels = spatial_shapes.size() / 2;
  INDEXOPS_CHECK_VALUE(spatial_shapes.size() % 2 == 0 && levels >= 1 && levels <= sample::kMaxLevels, kAttentionName,
                       ": expected spatial_shapes to hold 1 to ", sample::kMaxLevels, " pairs (H, W), got ",
                       spatial_shapes);
  SymInt pixels = 0;
  for (const SymInt& side : spatial_shapes) {
    const int64_t known = side.maybe_as_int().value_or(1);
    INDEXOPS_CHECK_VALUE(known >= 1 && known <= sample::kMaxCount / 4, kAttentionName, ": expected sides from 1 to ",
                         sample::kMaxCount / 4, " in spatial_shapes, got ", spatial_shapes);
  }
  for (int64_t level = 0; level < levels; ++level) pixels += spatial_shapes[2 * level] * spatial_shapes[2 * level + 1];
  INDEXOPS_CHECK_VALUE(pixels.sym_eq(value.sym_size(1)).expect_true(__FILE__, __LINE__), kAttentionName,
                       ": expected a value with the ", pixels, " pixels of spatial_shapes, got ", value.sym_size(1));
  INDEXOPS_CHECK_VALUE(locations.dim() == 6 && locations.sym_size(0) == value.sym_size(0) &&
                           locations.sym_size(2) == value.sym_size(2) && locations.sym_size(3) == levels &&
                           locations.sym_size(5) == 2,
                       kAttentionName, ": expected sampling_locations of shape (", value.sym_size(0), ", Q, ",
                       value.sym_size(2), ", ", levels, ", points, 2), got ", locations.sym_sizes());
  INDEXOPS_CHECK_VALUE(weights.sym_sizes() == locations.sym_sizes().slice(0, 5), kAttentionName,
                       ": expected attention_weights of shape ", locations.sym_sizes().slice(0, 5), ", got ",
                       weights.sym_sizes());
  check_sampled(kAttentionName, "value", value, value);
  check_sampled(kAttentionName, "sampling_locations", locations, value);
  check_sampled(kAttentionName, "attention_weights", weights, value);
}

std::array<SymInt, 3> attended_shape(const Tensor& value, const Tensor& locations) {
  return {value.sym_size(0), locations.sym_size(1), value.sym_size(2) * value.sym_size(3)};
}

sample::Geometry geometry_of(const Tensor& value, SymIntArrayRef spatial_shapes, const Tensor& weights) {
  sample::Geometry geometry{{sample::Mode::kLinear, sample::Padding::kZeros, /*align_corners=*/false,
                             /*is_from_zero=*/true, value.is_cpu(), /*rank=*/2},
                            static_cast<int>(weights.size(4))};
  add_levels(kAttentionName, geometry, C10_AS_INTARRAYREF_SLOW(spatial_shapes), value.size(2),
             weights.numel() / weights.size(0), value.size(3));
  return geometry;
}

Tensor pixel_rows(const Tensor& value) { return value.transpose(1, 2); }
Tensor sample_rows(const Tensor& tensor) { return tensor.flatten(3, 4).transpose(1, 2); }
Tensor query_rows(const Tensor& result, const Tensor& value) {
  return result.unflatten(2, value.sizes().slice(2)).transpose(1, 2);
}

Tensor deformable_attention(const Tensor& value, SymIntArrayRef spatial_shapes, const Tensor& locations,
                            const Tensor& weights) {
  check(value, spatial_shapes, locations, weights);
  const ReportedCall reported(kAttentionName, value, locations.sym_sizes().slice(1, 1));
  Tensor output = allocate(attended_shape(value, locations), value.scalar_type(), value.device());
  if (!needs_kernel(output)) return output;
  if (weights.numel() == 0) return output.zero_();
  run_sampling(geometry_of(value, spatial_shapes, weights),
               {pixel_rows(value), sample_rows(locations), sample_rows(weights), query_rows(output, value)});
  return output;
}

std::tuple<Tensor, Tensor, Tensor> deformable_attention_backward(const Tensor& grad_output, const Tensor& value,
                                                                 const Tensor& locations, const Tensor& weights,
                                                                 SymIntArrayRef spatial_shapes,
                                                                 std::array<bool, 3> output_mask) {
  check(value, spatial_shapes, locations, weights);
  check_upstream(kAttentionName, grad_output, attended_shape(value, locations), value.scalar_type(), value.device());
  const ReportedCall reported("deformable_attention_backward", value, locations.sym_sizes().slice(1, 1));
  Tensor grad_value = allocate_gradient(value, output_mask[0]),
         grad_locations = allocate_gradient(locations, output_mask[1]),
         grad_weights = allocate_gradient(weights, output_mask[2]);
  if (grad_value.is_meta()) return {grad_value, grad_locations, grad_weights};
  if (grad_output.numel() == 0 || weights.numel() == 0)
    return {grad_value.zero_(), grad_locations.zero_(), grad_weights.zero_()};
  run_sampling_backward(
      geometry_of(value, spatial_shapes, weights),
      {pixel_rows(value), sample_rows(locations), sample_rows(weights), query_rows(grad_output, value),
       output_mask[0] ? pixel_rows(grad_value) : Tensor(), output_mask[1] ? sample_rows(grad_locations) : Tensor(),
       output_mask[2] ? sample_rows(grad_weights) : Tensor()});
  return {grad_value, grad_locations, grad_weights};
}

Tensor attention_autograd(c10::DispatchKeySet keys, const Tensor& value, SymIntArrayRef spatial_shapes,
                          const Tensor& locations, const Tensor& weights) {
  bool needs_history = false;
  for (const Tensor& tensor : {value, locations, weights}) {
    INDEXOPS_CHECK_NOT_IMPLEMENTED(!autograd::tangent_of(tensor).defined(), kAttentionName,
                                   ": forward-mode derivatives are not implemented");
    needs_history |= autograd::needs_grad(tensor);
  }
  Tensor output = autograd::below_autograd(handle<deformable_attention>("indexops::deformable_attention"), keys, value,
                                           spatial_shapes, locations, weights);
  if (!needs_history) return output;
  const auto& op = handle<deformable_attention_backward>("indexops::deformable_attention_backward");
  autograd::prepare_history("DeformableAttentionBackward", {{value, op}, {locations, op}, {weights, op}},
                            {value, locations, weights}, spatial_shapes)(output);
  return output;
}

void register_attention_kernels(torch::Library& m) {
  m.impl("deformable_attention", TORCH_FN(deformable_attention));
  m.impl("deformable_attention_backward", TORCH_FN(deformable_attention_backward));
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(indexops, m) {
  define(m,
         "deformable_attention(Tensor value, SymInt[] spatial_shapes, Tensor sampling_locations, Tensor "
         "attention_weights) -> Tensor");
  define(m,
         "deformable_attention_backward(Tensor grad_output, Tensor value, Tensor sampling_locations, Tensor "
         "attention_weights, "
         "SymInt[] spatial_shapes, bool[3] output_mask) -> (Tensor, Tensor, Tensor)");
  m.impl("deformable_attention", c10::DispatchKey::Autograd, TORCH_FN(attention_autograd));
  m.impl("deformable_attention_backward", c10::DispatchKey::Autograd, autograd::without_derivatives());
}

INDEXOPS_REGISTER_KERNELS(register_attention_kernels)

}  // namespace indexops
