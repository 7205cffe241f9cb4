// The ops as C++ functions, for the switch.
#pragma once

#include <atomic>

#include "ops/support/resize_args.h"

namespace indexops {

// The ops themselves, with autograd.
Tensor dispatch_interpolate(const Tensor& input, SymIntArrayRef output_size, std::string_view mode, bool align_corners,
                            ScaleFactors scale_factors, bool antialias, std::optional<at::ScalarType> out_dtype);
Tensor dispatch_interpolate_backward(const Tensor& grad_output, SymIntArrayRef input_size, std::string_view mode,
                                     bool align_corners, ScaleFactors scale_factors, at::ScalarType out_dtype);

// The kernels. They may return `out`, if that has the result's shape and strides, and otherwise a new tensor. `out` is
// undefined, or else of the result's dtype and device and apart from the input.
Tensor interpolate_into(const Tensor& out, const Tensor& input, SymIntArrayRef output_size, std::string_view mode,
                        bool align_corners, ScaleFactors scale_factors, bool antialias,
                        std::optional<at::ScalarType> out_dtype);

// `channels_last` sets the result's layout; by default it is the one PyTorch gives this mode's gradient.
Tensor interpolate_backward_into(const Tensor& out, const Tensor& grad_output, SymIntArrayRef input_size,
                                 std::string_view mode, bool align_corners, ScaleFactors scale_factors, bool antialias,
                                 std::optional<at::ScalarType> out_dtype, std::optional<bool> channels_last);

Tensor masked_fill(const Tensor& input, const Tensor& mask, const at::Scalar& value);
Tensor masked_fill_tensor(const Tensor& input, const Tensor& mask, const Tensor& value);
Tensor& masked_fill_(Tensor& input, const Tensor& mask, const at::Scalar& value);
Tensor& masked_fill_tensor_(Tensor& input, const Tensor& mask, const Tensor& value);

// The gradient with the masked places zeroed, or, `for_value`, with all the others zeroed.
Tensor masked_fill_backward(const Tensor& grad_output, const Tensor& mask, bool for_value);

// The part that is kept.
enum class Triangle { kUpper, kLower };

template <Triangle Kept>
Tensor triangle(const Tensor& input, SymInt diagonal);

template <Triangle Kept>
Tensor& triangle_(Tensor& input, SymInt diagonal);

template <Triangle Kept>
Tensor& triangle_out(const Tensor& input, SymInt diagonal, Tensor& out);

Tensor pixel_shuffle(const Tensor& input, int64_t upscale_factor);
Tensor pixel_unshuffle(const Tensor& input, int64_t downscale_factor);

Tensor find_nonzero(const Tensor& input);
Tensor& find_nonzero_out(const Tensor& input, Tensor& out);
Tensor nonzero_static(const Tensor& input, SymInt size, int64_t fill_value);
Tensor& nonzero_static_out(const Tensor& input, SymInt size, int64_t fill_value, Tensor& out);

// F.cross_entropy, with autograd, for plain logits of 3 to 5 axes and a target of their spatial size.
Tensor dense_cross_entropy(const Tensor& input, const Tensor& target, const std::optional<Tensor>& weight,
                           int64_t ignore_index, std::string_view reduction, double label_smoothing);

// Whether a resize under autocast returns its input's half dtype. The switch sets it.
inline std::atomic<bool> resize_keeps_half{false};

}  // namespace indexops
