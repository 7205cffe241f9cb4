// Moving the elements or rows that a mask selects. The derivatives are in boolean_indexing_autograd.cpp.
#include <ATen/ExpandUtils.h>
#include <ATen/MemoryOverlap.h>

#include "ops/mask_ops.h"
#include "ops/support/copy_args.h"
#include "ops/support/mask_args.h"
#include "ops/support/register.h"

namespace indexops {
namespace {

using Kind = Selection::Kind;

void check_bool(const char* op, const Tensor& mask) {
  INDEXOPS_CHECK(mask.scalar_type() == at::kBool, op, ": expected a bool mask, got ", mask.scalar_type());
}

c10::SymDimVector selected_shape(const char* op, const Tensor& input, const Tensor& mask) {
  check_bool(op, mask);
  return broadcast_shape(op, input, mask);
}

Selection broadcast_selection(const Tensor& mask, SymIntArrayRef shape) {
  return {mask, c10::asIntArrayRefUnchecked(shape), static_cast<int64_t>(shape.size()) - mask.dim()};
}

void check_leading(const char* op, const Tensor& input, const Tensor& mask) {
  check_bool(op, mask);
  check_mask_device(op, input, mask);
  bool fits = mask.dim() <= input.dim();
  for (int64_t axis = 0; fits && axis < mask.dim(); ++axis)
    fits = mask.sym_size(axis).sym_eq(input.sym_size(axis)).expect_true(__FILE__, __LINE__);
  INDEXOPS_CHECK_WITH(IndexError, fits, op, ": expected a mask over the leading axes of the input's shape ",
                      input.sym_sizes(), ", got ", mask.sym_sizes());
}

void check_source(const char* op, const Tensor& input, const Tensor& source) {
  INDEXOPS_CHECK(source.dtype() == input.dtype() && source.device() == input.device(), op,
                 ": expected a source of dtype ", input.scalar_type(), " on ", input.device(), ", got ",
                 source.scalar_type(), " on ", source.device());
}

void check_sizes(const char* op, SymIntArrayRef sizes) {
  for (const SymInt& size : sizes) INDEXOPS_SYM_CHECK(size.sym_ge(0), op, ": expected sizes of 0 or more, got ", sizes);
}

void check_broadcasts_to(const char* op, SymIntArrayRef broadcast, const Tensor& tensor, const Tensor& mask) {
  INDEXOPS_CHECK(broadcast == tensor.sym_sizes(), op, ": expected a mask that broadcasts to the shape ",
                 tensor.sym_sizes(), ", got ", mask.sym_sizes());
}

// A backward pass cannot decline a gradient whose layout its forward pass never saw.
Tensor with_few_axes(const Tensor& gradient) { return gradient.dim() > kMaxRank ? gradient.contiguous() : gradient; }

// `kept` supplies the elements that are not selected, or else they are zero.
void expand(const char* op, const Tensor& output, const Tensor& kept, const Tensor& mask, Tensor source) {
  if (!needs_kernel(output)) return;
  const Selection selection = broadcast_selection(mask, output.sym_sizes());
  mask::Move move = selection.describe(Kind::kExpand, kept, source, source.sizes(), output);
  if (kept.defined() && !(move.spread.map.is_dense() && address_of(move.spread.data) % kPackBytes == 0)) {
    copy_into(output, kept, {}, at::DimVector(output.dim(), 0));
    move = selection.describe(Kind::kScatter, output, source, source.sizes());
  } else if (!move.packed.map.is_evenly_spaced() || move.packed.map.stride() > 1) {
    source = contiguous_copy(source);
    move = selection.describe(Kind::kExpand, kept, source, source.sizes(), output);
  }
  move.asserts_enough = kept.defined();
  selection.move(op, move);
}

}  // namespace

c10::SymDimVector shape_of_rows(const SymInt& rows, const Tensor& input, const Tensor& mask) {
  c10::SymDimVector shape{rows};
  shape.append(input.sym_sizes().begin() + mask.dim(), input.sym_sizes().end());
  return shape;
}

bool repeats_values(const Tensor& input, const Tensor& mask, const Tensor& values) {
  return values.dim() <= input.dim() - mask.dim() || values.size(0) == 1;
}

Tensor masked_select(const Tensor& input, const Tensor& mask) {
  constexpr const char* kName = "masked_select";
  const ReportedCall reported(kName, input);
  const c10::SymDimVector shape = selected_shape(kName, input, mask);
  const Selection selection = broadcast_selection(mask, shape);
  Tensor output;
  selection.count_and_move(kName, [&](int64_t hits) {
    output = allocate({hits * selection.row_elements()}, input.scalar_type(), input.device());
    return selection.describe(Kind::kGather, input, output, output.sizes());
  });
  return output;
}

Tensor compress(const Tensor& input, const Tensor& mask) {
  constexpr const char* kName = "compress";
  const ReportedCall reported(kName, input);
  check_leading(kName, input, mask);
  const Selection selection(mask, input.sizes(), 0);
  Tensor output;
  selection.count_and_move(kName, [&](int64_t hits) {
    output =
        allocate(shape_of_rows(hits * selection.row_positions(), input, mask), input.scalar_type(), input.device());
    return selection.describe(Kind::kGather, input, output, output.sizes());
  });
  return output;
}

std::tuple<Tensor, Tensor> compress_bounded(const Tensor& input, const Tensor& mask, SymInt max_count) {
  constexpr const char* kName = "compress_bounded";
  const ReportedCall reported(kName, input);
  check_leading(kName, input, mask);
  INDEXOPS_SYM_CHECK(max_count.sym_ge(0), kName, ": expected a max_count of 0 or more, got ", max_count);
  const Tensor rows = allocate(shape_of_rows(max_count, input, mask), input.scalar_type(), input.device());
  const Tensor count = allocate({}, at::kLong, input.device());
  if (input.is_meta()) return {rows, count};
  const Selection selection(mask, input.sizes(), 0);
  mask::Move move = selection.describe(Kind::kGather, input, rows, rows.sizes());
  move.count = count.mutable_data_ptr<int64_t>(), move.count_scale = selection.row_positions();
  selection.move(kName, move);
  return {rows, count};
}

Tensor masked_scatter(const Tensor& input, const Tensor& mask, const Tensor& source) {
  constexpr const char* kName = "masked_scatter";
  const ReportedCall reported(kName, input);
  check_source(kName, input, source);
  Tensor output = allocate(selected_shape(kName, input, mask), input.scalar_type(), input.device());
  expand(kName, output, input, mask, source);
  return output;
}

Tensor& masked_scatter_(Tensor& input, const Tensor& mask, const Tensor& source) {
  constexpr const char* kName = "masked_scatter_";
  const ReportedCall reported("masked_scatter", input);
  check_source(kName, input, source);
  check_broadcasts_to(kName, selected_shape(kName, input, mask), input, mask);
  if (!needs_kernel(input)) return input;
  INDEXOPS_CHECK(at::has_internal_overlap(input) != at::MemOverlap::Yes, kName,
                 ": expected an input whose elements do not share memory, got strides ", input.strides());
  const Tensor values = source.is_alias_of(input) ? contiguous_copy(source) : source;
  const Selection selection = broadcast_selection(mask, input.sym_sizes());
  mask::Move move = selection.describe(Kind::kScatter, input, values, values.sizes());
  move.asserts_enough = true;
  selection.move(kName, move);
  return input;
}

void put_rows(const Tensor& input, const Tensor& mask, const Tensor& values) {
  constexpr const char* kName = "index_put";
  const ReportedCall reported(kName, input);
  check_leading(kName, input, mask);
  check_source(kName, input, values);
  const Selection selection(mask, input.sizes(), 0);
  const bool repeats = repeats_values(input, mask, values);
  const c10::SymDimVector symbolic_shape = shape_of_rows(repeats ? mask.numel() : values.size(0), input, mask);
  const at::IntArrayRef shape = c10::asIntArrayRefUnchecked(symbolic_shape);
  INDEXOPS_CHECK(at::is_expandable_to(values.sizes(), shape), kName,
                 ": expected values that broadcast to rows of shape ", shape.slice(1), ", got ", values.sizes());
  const mask::Move move = selection.describe(Kind::kScatter, input, values, shape);
  if (repeats) return selection.move(kName, move);
  selection.count_and_move(kName, [&](int64_t hits) {
    INDEXOPS_CHECK(hits * selection.row_positions() == shape[0], kName, ": expected values for the ",
                   hits * selection.row_positions(), " rows that the mask selects, got ", values.sizes());
    return move;
  });
}

Tensor masked_select_backward(const Tensor& grad_output, const Tensor& mask, SymIntArrayRef sizes) {
  constexpr const char* kName = "masked_select_backward";
  const ReportedCall reported(kName, grad_output, sizes);
  check_sizes(kName, sizes);
  Tensor output = allocate(sizes, grad_output.scalar_type(), grad_output.device());
  check_broadcasts_to(kName, selected_shape(kName, output, mask), output, mask);
  expand(kName, output, {}, mask, with_few_axes(grad_output));
  return output;
}

Tensor masked_scatter_backward(const Tensor& grad_output, const Tensor& mask, SymIntArrayRef sizes) {
  constexpr const char* kName = "masked_scatter_backward";
  const ReportedCall reported(kName, grad_output, sizes);
  check_sizes(kName, sizes);
  const c10::SymDimVector shape = selected_shape(kName, grad_output, mask);
  Tensor output = allocate(sizes, grad_output.scalar_type(), grad_output.device());
  if (!needs_kernel(output)) return output;
  const Selection selection = broadcast_selection(mask, shape);
  const Tensor spread = with_few_axes(grad_output);
  selection.move(kName, selection.describe(Kind::kGather, spread, output, output.sizes()));
  return output;
}

namespace {

Tensor& masked_select_out(const Tensor& input, const Tensor& mask, Tensor& out) {
  check_out("masked_select", out, input.scalar_type(), input.device());
  at::assert_no_overlap(out, input), at::assert_no_overlap(out, mask);
  const Tensor selected = indexops::masked_select(input, mask);
  resize_out(out, selected.sym_sizes());
  return out.copy_(selected);
}

void register_boolean_indexing_kernels(torch::Library& m) {
  m.impl("compress_bounded", TORCH_FN(compress_bounded));
  m.impl("masked_scatter", TORCH_FN(masked_scatter));
  m.impl("masked_scatter_", TORCH_FN(masked_scatter_));
  m.impl("masked_select_backward", TORCH_FN(masked_select_backward));
  m.impl("masked_scatter_backward", TORCH_FN(masked_scatter_backward));
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(indexops, m) {
  for (const char* schema :
       {"masked_select(Tensor input, Tensor mask) -> Tensor", "compress(Tensor input, Tensor mask) -> Tensor"})
    m.def(schema, {at::Tag::pt2_compliant_tag, at::Tag::dynamic_output_shape, at::Tag::cudagraph_unsafe});
  m.def("masked_select.out(Tensor input, Tensor mask, *, Tensor(a!) out) -> Tensor(a!)",
        {at::Tag::dynamic_output_shape});
  define(m, "compress_bounded(Tensor input, Tensor mask, SymInt max_count) -> (Tensor, Tensor)");
  define(m, "masked_scatter(Tensor input, Tensor mask, Tensor source) -> Tensor");
  define(m, "masked_scatter_(Tensor(a!) input, Tensor mask, Tensor source) -> Tensor(a!)");
  define(m, "masked_select_backward(Tensor grad_output, Tensor mask, SymInt[] sizes) -> Tensor");
  define(m, "masked_scatter_backward(Tensor grad_output, Tensor mask, SymInt[] sizes) -> Tensor");
  // Their sizes depend on the data, so their fake kernels are in Python.
  for (const auto device : {c10::DispatchKey::CPU, c10::DispatchKey::CUDA}) {
    m.impl("masked_select", device, TORCH_FN(masked_select));
    m.impl("masked_select.out", device, TORCH_FN(masked_select_out));
    m.impl("compress", device, TORCH_FN(compress));
  }
}

INDEXOPS_REGISTER_KERNELS(register_boolean_indexing_kernels)

}  // namespace indexops
