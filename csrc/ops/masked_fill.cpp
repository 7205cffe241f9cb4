#include "ops/ops.h"

#include <ATen/Dispatch_v2.h>
#include <ATen/MemoryOverlap.h>
#include <ATen/ops/zeros_like.h>

#include "ops/support/copy_args.h"
#include "ops/support/dtypes.h"
#include "ops/support/mask_args.h"
#include "ops/support/register.h"
#include "torch_private/mutation.h"
#include "torch_private/node.h"

namespace indexops {
namespace {

using copy::FillRule;

// Calls visit(T{}) with the type of `dtype`, or of its parts if it is complex.
template <class Visitor>
void with_real_type(const char* op, at::ScalarType dtype, Visitor visit) {
  const at::ScalarType part = c10::toRealValueType(dtype);
  INDEXOPS_CHECK_NOT_IMPLEMENTED(holds_numbers(part), op,
                                 ": expected a bool, integer, floating-point or complex dtype, got ", dtype);
  AT_DISPATCH_V2(part, "masked_fill", AT_WRAP([&] { visit(scalar_t{}); }), AT_EXPAND(AT_ALL_TYPES),
                 AT_EXPAND(AT_BAREBONES_UNSIGNED_TYPES), AT_EXPAND(AT_FLOAT8_TYPES), at::kBool, at::kHalf,
                 at::kBFloat16);
}

// Whether `to` has room for every value of `from`.
bool always_fits(const char* op, at::ScalarType from, at::ScalarType to) {
  if (from == to || to == at::kBool) return true;
  if (c10::isComplexType(from) && !c10::isComplexType(to)) return false;
  if (!c10::isIntegralType(from, /*includeBool=*/true) && c10::isIntegralType(to, true)) return false;  // NaN
  const auto range = [&](at::ScalarType dtype) {
    std::pair<double, double> ends;
    with_real_type(op, dtype, [&](auto part) {
      using Limits = std::numeric_limits<decltype(part)>;
      ends = {static_cast<double>(Limits::lowest()), static_cast<double>(Limits::max())};
    });
    return ends;
  };
  return range(from).first >= range(to).first && range(from).second <= range(to).second;
}

// A fill value in the dtype of the input.
struct FillValue {
  Word128 bits{};
  Tensor on_device;

  FillValue() = default;

  FillValue(const char* op, const Tensor& input, const at::Scalar& value) {
    if (value.isSymbolic()) return;
    const bool splits = input.is_complex() && value.isComplex();
    const at::Scalar real = splits ? value.toComplexDouble().real() : value;
    const at::Scalar imaginary = splits ? value.toComplexDouble().imag() : 0.0;
    with_real_type(op, input.scalar_type(), [&](auto part) {
      using Part = decltype(part);
      try {
        const Part parts[] = {real.to<Part>(), splits ? imaginary.to<Part>() : part};
        std::memcpy(&bits, parts, input.element_size());
      } catch (const std::runtime_error&) {
        fail_to_convert(op, input, value);
      } catch (const c10::Error&) {
        fail_to_convert(op, input, value);
      }
    });
  }

  FillValue(const char* op, const Tensor& input, const Tensor& value) {
    INDEXOPS_CHECK(value.dim() == 0, op, " only supports a 0-dimensional value tensor, but got tensor with ",
                   value.dim(), " dimension(s).");
    if (input.is_meta()) return;
    INDEXOPS_CHECK(value.is_cpu() || value.device() == input.device(), op,
                   ": expected the input and the value to be on same device, or the value on the CPU, got ",
                   input.device(), " and ", value.device());
    // Only the host can refuse a value, and reading one from the GPU is a wait, which a capture forbids.
    if (value.is_cpu() ||
        !(always_fits(op, value.scalar_type(), input.scalar_type()) || is_capturing(input.device()))) {
      *this = FillValue(op, input, value.item());
    } else {
      on_device = value.to(input.scalar_type());
    }
  }

  FillRule rule(const Tensor& mask, FillRule::Kind kind = FillRule::Kind::kWhereMask) const {
    return {kind, static_cast<const uint8_t*>(mask.const_data_ptr()), 0, bits,
            on_device.defined() ? on_device.const_data_ptr() : nullptr};
  }

  [[noreturn]] static void fail_to_convert(const char* op, const Tensor& input, const at::Scalar& value) {
    refuse(op, ": value cannot be converted to type ", input.scalar_type(),
           " without overflow: ", value.isComplex() ? c10::str(value.toComplexDouble()) : c10::str(value.toDouble()));
  }
};

// Checks the mask and returns the shape of the result.
c10::SymDimVector filled_shape(const char* op, const Tensor& input, const Tensor& mask) {
  INDEXOPS_CHECK(mask.scalar_type() == at::kBool || mask.scalar_type() == at::kByte, op,
                 ": expected a bool or uint8 mask, got ", mask.scalar_type());
  return broadcast_shape(op, input, mask);
}

Tensor fill(const char* op, const Tensor& input, const Tensor& mask, const FillValue& value,
            FillRule::Kind kind = FillRule::Kind::kWhereMask) {
  const ReportedCall reported(op, input);
  Tensor output = allocate(filled_shape(op, input, mask), input.scalar_type(), input.device());
  if (needs_kernel(output)) copy_into(output, input, value.rule(mask, kind), broadcast_strides(mask, output.dim()));
  return output;
}

Tensor& fill_in_place(Tensor& input, Tensor mask, const FillValue& value) {
  const ReportedCall reported("masked_fill", input);
  INDEXOPS_CHECK(SymIntArrayRef(filled_shape("masked_fill_", input, mask)) == input.sym_sizes(),
                 "masked_fill_: expected a mask that broadcasts to the input's shape ", input.sym_sizes(), ", got ",
                 mask.sym_sizes());
  if (!needs_kernel(input)) return input;
  if (at::has_internal_overlap(input) == at::MemOverlap::Yes) {
    TORCH_WARN("Use of masked_fill_ on expanded tensors is deprecated. Please clone() the tensor first.");
  }
  if (mask.is_alias_of(input)) {
    INDEXOPS_CHECK(at::get_overlap_status(input, mask) != at::MemOverlapStatus::Partial,
                   "masked_fill_: unsupported operation: some elements of the mask and the input refer to a "
                   "single memory location. Please clone() the mask first.");
    mask = contiguous_copy(mask);
  }
  fill_by_rule(input, value.rule(mask), broadcast_strides(mask, input.dim()));
  return input;
}

}  // namespace

Tensor masked_fill(const Tensor& input, const Tensor& mask, const at::Scalar& value) {
  return fill("masked_fill", input, mask, {"masked_fill", input, value});
}

Tensor masked_fill_tensor(const Tensor& input, const Tensor& mask, const Tensor& value) {
  return fill("masked_fill", input, mask, {"masked_fill", input, value});
}

Tensor& masked_fill_(Tensor& input, const Tensor& mask, const at::Scalar& value) {
  return fill_in_place(input, mask, {"masked_fill_", input, value});
}

Tensor& masked_fill_tensor_(Tensor& input, const Tensor& mask, const Tensor& value) {
  return fill_in_place(input, mask, {"masked_fill_", input, value});
}

Tensor masked_fill_backward(const Tensor& grad_output, const Tensor& mask, bool for_value) {
  return fill("masked_fill_backward", grad_output, mask, {},
              for_value ? FillRule::Kind::kUnlessMask : FillRule::Kind::kWhereMask);
}

namespace {

using autograd::needs_grad;
using autograd::tangent_of;
using autograd::Writes;

const auto& fill_backward_op() { return handle<masked_fill_backward>("indexops::masked_fill_backward"); }

// The forms for a Scalar and for a Tensor value.
const auto& fill_op(const at::Scalar&) { return handle<masked_fill>("indexops::masked_fill"); }
const auto& fill_op(const Tensor&) { return handle<masked_fill_tensor>("indexops::masked_fill", "Tensor"); }
const auto& in_place_op(const at::Scalar&) { return handle<masked_fill_>("indexops::masked_fill_"); }
const auto& in_place_op(const Tensor&) { return handle<masked_fill_tensor_>("indexops::masked_fill_", "Tensor"); }

// The tensor that carries the value's derivatives, if any. The engine casts gradients, but not between complex and
// real.
Tensor differentiable_value(const Tensor&, const at::Scalar&) { return {}; }
Tensor differentiable_value(const Tensor& input, const Tensor& value) {
  const bool mixes = input.is_complex() != value.is_complex() && (needs_grad(value) || tangent_of(value).defined());
  return mixes ? value.to(input.scalar_type()) : value;
}

autograd::AttachHistory fill_history(const Tensor& input, const Tensor& mask, const Tensor& value, Writes writes) {
  if (!needs_grad(input) && !needs_grad(value)) return {};
  return autograd::prepare_history("MaskedFillBackward",
                                   {{input, fill_backward_op(), {false}}, {value, fill_backward_op(), {true}}}, mask,
                                   {}, writes);
}

// Undefined if neither the input nor the value has a tangent.
Tensor fill_tangent(const Tensor& input, const Tensor& mask, const Tensor& value) {
  const Tensor& tangent = tangent_of(input);
  if (!value.defined() || !tangent_of(value).defined())
    return tangent.defined() ? fill_backward_op().call(tangent, mask, false) : Tensor();
  return fill_op(value).call(tangent.defined() ? tangent : at::zeros_like(autograd::primal_of(input)), mask,
                             tangent_of(value));
}

template <class Value>
Tensor masked_fill_autograd(c10::DispatchKeySet keys, const Tensor& input, const Tensor& mask, const Value& value) {
  const Tensor variable = differentiable_value(input, value);
  Tensor output = autograd::below_autograd(fill_op(value), keys, input, mask, value);
  if (const auto attach = fill_history(input, mask, variable, Writes::kNewTensor)) attach(output);
  if (const Tensor tangent = fill_tangent(input, mask, variable); tangent.defined())
    autograd::set_tangent(output, tangent);
  return output;
}

template <class Value>
Tensor& masked_fill_in_place_autograd(c10::DispatchKeySet keys, Tensor& input, const Tensor& mask, const Value& value) {
  const Tensor variable = differentiable_value(input, value);
  const auto attach = fill_history(input, mask, variable, Writes::kFirstInput);
  autograd::below_autograd(in_place_op(value), keys, input, mask, value);
  if (attach) attach(input);
  autograd::replace_tangent(input, fill_tangent(input, mask, variable));
  return input;
}

Tensor masked_fill_backward_autograd(c10::DispatchKeySet keys, const Tensor& grad_output, const Tensor& mask,
                                     bool for_value) {
  const auto gradient = [&] {
    return autograd::prepare_history("MaskedFillBackwardBackward", {{grad_output, fill_backward_op(), {for_value}}},
                                     mask);
  };
  return autograd::run_linear(fill_backward_op(), keys, gradient, grad_output, mask, for_value);
}

void register_fill_kernels(torch::Library& m) {
  m.impl("masked_fill", TORCH_FN(masked_fill));
  m.impl("masked_fill.Tensor", TORCH_FN(masked_fill_tensor));
  m.impl("masked_fill_", TORCH_FN(masked_fill_));
  m.impl("masked_fill_.Tensor", TORCH_FN(masked_fill_tensor_));
  m.impl("masked_fill_backward", TORCH_FN(masked_fill_backward));
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(indexops, m) {
  define(m, "masked_fill(Tensor input, Tensor mask, Scalar value) -> Tensor");
  define(m, "masked_fill.Tensor(Tensor input, Tensor mask, Tensor value) -> Tensor");
  define(m, "masked_fill_(Tensor(a!) input, Tensor mask, Scalar value) -> Tensor(a!)");
  define(m, "masked_fill_.Tensor(Tensor(a!) input, Tensor mask, Tensor value) -> Tensor(a!)");
  define(m, "masked_fill_backward(Tensor grad_output, Tensor mask, bool for_value=False) -> Tensor");
  m.impl("masked_fill", c10::DispatchKey::Autograd, TORCH_FN(masked_fill_autograd<at::Scalar>));
  m.impl("masked_fill.Tensor", c10::DispatchKey::Autograd, TORCH_FN(masked_fill_autograd<Tensor>));
  m.impl("masked_fill_", c10::DispatchKey::Autograd, TORCH_FN(masked_fill_in_place_autograd<at::Scalar>));
  m.impl("masked_fill_.Tensor", c10::DispatchKey::Autograd, TORCH_FN(masked_fill_in_place_autograd<Tensor>));
  m.impl("masked_fill_backward", c10::DispatchKey::Autograd, TORCH_FN(masked_fill_backward_autograd));
  autograd::register_in_place(m, "masked_fill_");
  autograd::register_in_place(m, "masked_fill_.Tensor");
}

INDEXOPS_REGISTER_KERNELS(register_fill_kernels)

}  // namespace indexops
