#include "ops/ops.h"

#include <numeric>

#include "ops/support/copy_args.h"
#include "ops/support/register.h"
#include "torch_private/mutation.h"
#include "torch_private/node.h"

namespace indexops {
namespace {

template <Triangle Kept>
constexpr const char* kTriangleName = Kept == Triangle::kUpper ? "triu" : "tril";

void check_matrices(const char* op, const Tensor& input) {
  INDEXOPS_CHECK(input.dim() >= 2, op, ": input tensor must have at least 2 dimensions, got shape ", input.sym_sizes());
}

// Zeroes where row - column > -diagonal (triu), or column - row > diagonal (tril).
struct ZeroRule {
  copy::FillRule rule{copy::FillRule::Kind::kAboveThreshold};
  at::DimVector strides;

  ZeroRule(Triangle kept, const Tensor& input, const SymInt& diagonal) : strides(input.dim(), 0) {
    const int64_t sign = kept == Triangle::kUpper ? -1 : 1;
    rule.threshold = sign * std::clamp(diagonal.expect_int(), -input.size(-2), input.size(-1));
    strides[input.dim() - 2] = -sign;
    strides[input.dim() - 1] = sign;
  }
};

bool matrix_overlaps_itself(const Tensor& input) {
  const int64_t rows = input.size(-2), columns = input.size(-1), row_stride = input.stride(-2),
                column_stride = input.stride(-1);
  if ((rows > 1 && row_stride == 0) || (columns > 1 && column_stride == 0)) return true;
  const int64_t common = std::gcd(row_stride, column_stride);
  return rows > 1 && columns > 1 && column_stride / common < rows && row_stride / common < columns;
}

template <Triangle Kept>
void write_triangle(const Tensor& output, const Tensor& input, const SymInt& diagonal) {
  if (!needs_kernel(output)) return;
  const ZeroRule zero(Kept, input, diagonal);
  copy_into(output, input, zero.rule, zero.strides);
}

}  // namespace

template <Triangle Kept>
Tensor triangle(const Tensor& input, SymInt diagonal) {
  const ReportedCall reported(kTriangleName<Kept>, input);
  check_matrices(kTriangleName<Kept>, input);
  Tensor output = allocate(input.sym_sizes(), input.scalar_type(), input.device());
  write_triangle<Kept>(output, input, diagonal);
  return output;
}

template <Triangle Kept>
Tensor& triangle_(Tensor& input, SymInt diagonal) {
  const ReportedCall reported(kTriangleName<Kept>, input);
  check_matrices(kTriangleName<Kept>, input);
  if (!needs_kernel(input)) return input;
  // Not a refusal: the switch must not hand this call to PyTorch, which would corrupt the matrix.
  TORCH_CHECK(!matrix_overlaps_itself(input), kTriangleName<Kept>,
              "_: expected a matrix whose elements do not share memory, got shape ", input.sizes(), " with strides ",
              input.strides(), ". Please clone() it first.");
  const ZeroRule zero(Kept, input, diagonal);
  fill_by_rule(input, zero.rule, zero.strides);
  return input;
}

template <Triangle Kept>
Tensor& triangle_out(const Tensor& input, SymInt diagonal, Tensor& out) {
  const ReportedCall reported(kTriangleName<Kept>, input);
  check_matrices(kTriangleName<Kept>, input);
  check_out(kTriangleName<Kept>, out, input.scalar_type(), input.device());
  if (out.is_same(input)) return triangle_<Kept>(out, diagonal);
  const Tensor source = out.is_alias_of(input) ? contiguous_copy(input) : input;
  resize_out(out, input.sym_sizes());
  if (out.is_contiguous()) {
    write_triangle<Kept>(out, source, diagonal);
  } else {
    out.copy_(triangle<Kept>(source, diagonal));
  }
  return out;
}

template Tensor triangle<Triangle::kUpper>(const Tensor&, SymInt);
template Tensor triangle<Triangle::kLower>(const Tensor&, SymInt);
template Tensor& triangle_<Triangle::kUpper>(Tensor&, SymInt);
template Tensor& triangle_<Triangle::kLower>(Tensor&, SymInt);
template Tensor& triangle_out<Triangle::kUpper>(const Tensor&, SymInt, Tensor&);
template Tensor& triangle_out<Triangle::kLower>(const Tensor&, SymInt, Tensor&);

namespace {

template <Triangle Kept>
const auto& triangle_op() {
  return handle<triangle<Kept>>(Kept == Triangle::kUpper ? "indexops::triu" : "indexops::tril");
}

template <Triangle Kept>
autograd::AttachHistory triangle_history(const Tensor& input, const SymInt& diagonal, autograd::Writes writes) {
  if (!autograd::needs_grad(input)) return {};
  return autograd::prepare_history(Kept == Triangle::kUpper ? "TriuBackward" : "TrilBackward",
                                   {{input, triangle_op<Kept>(), {}}}, {}, diagonal, writes);
}

template <Triangle Kept>
Tensor triangle_autograd(c10::DispatchKeySet keys, const Tensor& input, SymInt diagonal) {
  const auto gradient = [&] { return triangle_history<Kept>(input, diagonal, autograd::Writes::kNewTensor); };
  return autograd::run_linear(triangle_op<Kept>(), keys, gradient, input, diagonal);
}

template <Triangle Kept>
Tensor& triangle_in_place_autograd(c10::DispatchKeySet keys, Tensor& input, SymInt diagonal) {
  const auto& op = handle<triangle_<Kept>>(Kept == Triangle::kUpper ? "indexops::triu_" : "indexops::tril_");
  const auto attach = triangle_history<Kept>(input, diagonal, autograd::Writes::kFirstInput);
  autograd::below_autograd(op, keys, input, diagonal);
  if (attach) attach(input);
  if (Tensor tangent = autograd::tangent_of(input); tangent.defined()) op.call(tangent, diagonal);
  return input;
}

template <Triangle Kept>
void define_triangle(torch::Library& m) {
  const std::string name = kTriangleName<Kept>;
  define(m, name + "(Tensor input, SymInt diagonal=0) -> Tensor");
  define(m, name + "_(Tensor(a!) input, SymInt diagonal=0) -> Tensor(a!)");
  define(m, name + ".out(Tensor input, SymInt diagonal=0, *, Tensor(a!) out) -> Tensor(a!)");
  m.impl(name.c_str(), c10::DispatchKey::Autograd, TORCH_FN(triangle_autograd<Kept>));
  m.impl((name + "_").c_str(), c10::DispatchKey::Autograd, TORCH_FN(triangle_in_place_autograd<Kept>));
  autograd::register_in_place(m, (name + "_").c_str());
  autograd::register_out(m, (name + ".out").c_str());
}

void register_triangle_kernels(torch::Library& m) {
  m.impl("triu", TORCH_FN(triangle<Triangle::kUpper>));
  m.impl("tril", TORCH_FN(triangle<Triangle::kLower>));
  m.impl("triu_", TORCH_FN(triangle_<Triangle::kUpper>));
  m.impl("tril_", TORCH_FN(triangle_<Triangle::kLower>));
  m.impl("triu.out", TORCH_FN(triangle_out<Triangle::kUpper>));
  m.impl("tril.out", TORCH_FN(triangle_out<Triangle::kLower>));
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(indexops, m) {
  define_triangle<Triangle::kUpper>(m);
  define_triangle<Triangle::kLower>(m);
}

INDEXOPS_REGISTER_KERNELS(register_triangle_kernels)

}  // namespace indexops
