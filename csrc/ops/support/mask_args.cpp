#include "ops/support/mask_args.h"

#include <c10/util/accumulate.h>

#include "ops/support/copy_args.h"

namespace indexops {
namespace {

// Row-major order would touch a sector per element of a transposed input, so one that outgrows the caches is copied.
constexpr int64_t kMinTransposedElements = 1 << 18, kSectorBytes = 32;

Word128 significant_bits(at::ScalarType dtype) {
  uint8_t bytes[sizeof(Word128)];
  std::memset(bytes, 0xff, sizeof(bytes));
  const at::ScalarType part = c10::toRealValueType(dtype);
  if (has_negative_zero(part)) {
    for (size_t end = c10::elementSize(part); end <= sizeof(bytes); end += c10::elementSize(part)) {
      bytes[end - 1] = part == at::kFloat4_e2m1fn_x2 ? 0x77 : 0x7f;
    }
  }
  return c10::bit_cast<Word128>(bytes);
}

// Along an axis of a shape in which the tensor's own axes start at `first_axis`.
int64_t stride_along(const Tensor& tensor, int64_t axis, int64_t first_axis) {
  const int64_t own = axis - first_axis;
  return own >= 0 && own < tensor.dim() && tensor.size(own) != 1 ? tensor.stride(own) : 0;
}

// In words of `factor` elements, which must be adjacent.
IndexMap<int64_t> map_of(const Tensor& tensor, at::IntArrayRef sizes, int64_t first_axis, int factor = 1) {
  IndexMap<int64_t> map;
  if (c10::multiply_integers(sizes) == 0) return map;
  int64_t axis = sizes.size(), run = 1;
  while (axis > 0 && (sizes[axis - 1] == 1 || stride_along(tensor, axis - 1, first_axis) == run)) run *= sizes[--axis];
  map.add_outer(run / factor, 1);
  while (axis-- > 0) map.add_outer(sizes[axis], stride_along(tensor, axis, first_axis) / factor);
  return map;
}

// The most elements, up to `limit`, that can move as one aligned word.
int widest_factor(int limit, const Tensor& tensor, at::IntArrayRef sizes) {
  int64_t run = 1;
  for (int64_t axis = sizes.size(); axis-- > 0;) {
    const int64_t stride = stride_along(tensor, axis, sizes.size() - tensor.dim());
    if (sizes[axis] == 1) continue;
    if (stride == run) {
      run *= sizes[axis];
    } else {
      limit = common_alignment(limit, run, stride);
    }
  }
  return common_alignment(limit, run, address_of(tensor.const_data_ptr()) / tensor.element_size());
}

int64_t axes_to_scan(const Tensor& mask, at::IntArrayRef shape, int64_t first_axis) {
  int64_t axes = first_axis + mask.dim();
  while (axes > 0 && stride_along(mask, axes - 1, first_axis) == 0 && shape[axes - 1] > 0) --axes;
  return axes;
}

}  // namespace

void check_mask_device(const char* op, const Tensor& input, const Tensor& mask) {
  INDEXOPS_CHECK(mask.device() == input.device(), op, ": expected the mask on the input's device, ", input.device(),
                 ", got ", mask.device());
}

c10::SymDimVector broadcast_shape(const char* op, const Tensor& input, const Tensor& mask) {
  check_mask_device(op, input, mask);
  const bool mask_is_deeper = mask.dim() > input.dim();
  c10::SymDimVector shape(mask_is_deeper ? mask.sym_sizes() : input.sym_sizes());
  const SymIntArrayRef other = mask_is_deeper ? input.sym_sizes() : mask.sym_sizes();
  for (size_t axis = 0; axis < other.size(); ++axis) {
    SymInt& size = shape[shape.size() - other.size() + axis];
    if (TORCH_GUARD_OR_FALSE(size.sym_eq(1))) {
      size = other[axis];
    } else if (!TORCH_GUARD_OR_FALSE(other[axis].sym_eq(1))) {
      INDEXOPS_SYM_CHECK(size.sym_eq(other[axis]), op, ": expected a mask that broadcasts with the input's shape ",
                         input.sym_sizes(), ", got ", mask.sym_sizes());
    }
  }
  return shape;
}

ScanInput::ScanInput(const Tensor& input, at::IntArrayRef sizes, int64_t first_axis) : tensor_(input) {
  if (input.scalar_type() == at::kFloat8_e8m0fnu)
    tensor_ = input.new_ones({}, at::kBool).expand(input.sizes());  // has no zero
  const auto describe = [&] {
    description_ = {tensor_.const_data_ptr(), static_cast<int>(tensor_.element_size()),
                    significant_bits(tensor_.scalar_type()), c10::multiply_integers(sizes),
                    map_of(tensor_, sizes, first_axis)};
  };
  if (input.dim() > kMaxRank) tensor_ = tensor_.contiguous();
  describe();
  if (description_.map.stride() * description_.word_bytes >= kSectorBytes &&
      description_.elements >= kMinTransposedElements && tensor_.numel() <= description_.elements) {
    tensor_ = contiguous_copy(tensor_);
    describe();
  }
}

Selection::Selection(const Tensor& mask, at::IntArrayRef shape, int64_t first_axis)
    : device_(mask.device()),
      shape_(shape),
      scanned_axes_(axes_to_scan(mask, shape, first_axis)),
      row_elements_(c10::multiply_integers(shape.slice(scanned_axes_))),
      row_positions_(c10::multiply_integers(shape.slice(scanned_axes_, first_axis + mask.dim() - scanned_axes_))),
      input_(mask, shape.slice(0, scanned_axes_), first_axis) {}

mask::Move Selection::describe(Kind kind, const Tensor& spread, const Tensor& packed, at::IntArrayRef packed_shape,
                               const Tensor& target) const {
  int factor = widest_factor(common_alignment(kPackBytes / packed.element_size(), row_elements_), packed, packed_shape);
  if (spread.defined()) factor = widest_factor(factor, spread, shape_);
  const auto side_of = [&](const Tensor& tensor, at::IntArrayRef sizes, Kind writes) {
    if (!tensor.defined()) return mask::Side{};
    return mask::Side{kind == writes ? tensor.mutable_data_ptr() : const_cast<void*>(tensor.const_data_ptr()),
                      map_of(tensor, sizes, sizes.size() - tensor.dim(), factor)};
  };
  return {kind,
          static_cast<int>(factor * packed.element_size()),
          row_elements_ / factor,
          side_of(spread, shape_, Kind::kScatter),
          side_of(packed, packed_shape, Kind::kGather),
          c10::multiply_integers(packed_shape) / factor,
          target.defined() ? target.mutable_data_ptr() : nullptr};
}

void Selection::count_and_move(const char* op, c10::function_ref<mask::Move(int64_t)> plan) const {
  INDEXOPS_CHECK(!is_capturing(device_), op,
                 ": it waits for the number of true elements, so a CUDA graph cannot capture it; use compress_bounded "
                 "or masked_scatter");
  run_on(
      device_, [&] { mask::count_and_move_cpu(input_, plan); },
      [&](auto& call) { mask::count_and_move_cuda(input_, plan, call); });
}

void Selection::move(const char* op, const mask::Move& move) const {
  const auto check_source = [&](int64_t hits) {
    INDEXOPS_CHECK(!move.asserts_enough || hits * move.row_words <= move.packed_words, op,
                   ": expected a source of at least the ", hits * row_elements_,
                   " elements that the mask selects, got ", move.packed_words * (row_elements_ / move.row_words));
    return move;
  };
  run_on(
      device_, [&] { mask::count_and_move_cpu(input_, std::ref(check_source)); },
      [&](auto& call) { mask::move_cuda(input_, move, call); });
}

}  // namespace indexops
