#include "ops/ops.h"

#include "kernels/mask/nonzero.h"
#include "ops/support/dtypes.h"
#include "ops/support/mask_args.h"
#include "ops/support/register.h"
#include "torch_private/memory.h"
#include "torch_private/mutation.h"

namespace indexops {
namespace {

void check_input(const char* op, const Tensor& input) {
  INDEXOPS_CHECK_NOT_IMPLEMENTED(is_known(input.scalar_type()), op,
                                 ": expected a dtype that this release of torch_indexops knows, got ",
                                 input.scalar_type());
  INDEXOPS_CHECK(input.dim() <= mask::kMaxAxes, op, ": expected at most ", mask::kMaxAxes, " dimensions, got ",
                 input.dim());
}

mask::Table describe_table(const Tensor& table, const Tensor& input, int64_t fill = 0, void* count = nullptr) {
  mask::Table description{};
  description.data = table.mutable_data_ptr();
  description.index_bytes = table.element_size();
  description.rows = input.dim() > 0 ? table.size(0) : 0;
  description.row_stride = table.stride(0);
  description.column_stride = table.stride(1);
  description.fill = fill;
  description.count = count;
  description.columns = input.dim();
  for (int64_t axis = 0; axis < input.dim() && input.numel() > 0; ++axis)
    description.sizes[axis] = Divisor<int64_t>(input.size(axis));
  return description;
}

// Makes `table` column-major with this many rows. The stride of an empty one differs by device, as in PyTorch.
void set_rows(const Tensor& table, int64_t rows) {
  const int64_t stride = table.is_cpu() ? rows : std::max<int64_t>(rows, 1);
  memory::reshape(table, {rows, table.size(1)}, {1, stride});
}

void shrink_columns(const Tensor& table, int64_t rows) {
  set_rows(table, rows);
  memory::trim_storage(table);
}

// Waits for the count, then fills the table that make_table(count) returns.
template <class MakeTable>
Tensor list_all(const Tensor& input, bool table_is_new, MakeTable make_table) {
  const ReportedCall reported("nonzero", input);
  check_input("nonzero", input);
  if (input.numel() == 0) return make_table(0);
  const ScanInput description(input);
  Tensor table;
  const auto describe_new_table = [&](int64_t rows) {
    table = make_table(rows);
    return describe_table(table, input);
  };
  // For a tiny input, room for the worst case costs less than a second launch after the wait.
  const bool is_tiny = table_is_new && input.numel() * std::max<int64_t>(1, input.dim()) <= mask::kSingleBlockElements;
  run_on(
      input.device(), [&] { mask::list_all_cpu(description, std::ref(describe_new_table)); },
      [&](auto& call) {
        if (!is_tiny) return mask::list_all_cuda(description, std::ref(describe_new_table), call);
        const int64_t count = mask::list_few_cuda(description, describe_new_table(input.numel()), call);
        shrink_columns(table, count);
      });
  return table;
}

// Fills `table`, and `count` if it is defined, without waiting for the device.
void list_first(const Tensor& input, int64_t fill, const Tensor& table, const Tensor& count) {
  const ReportedCall reported(count.defined() ? "nonzero_bounded" : "nonzero_static", input);
  if (input.is_meta() || (table.numel() == 0 && !count.defined())) return;
  const ScanInput description(input);
  const mask::Table rows = describe_table(table, input, fill, count.defined() ? count.mutable_data_ptr() : nullptr);
  run_on(
      input.device(), [&] { mask::list_first_cpu(description, rows); },
      [&](auto& call) { mask::list_first_cuda(description, rows, call); });
}

// As in PyTorch, a table of fixed size is row-major on the CPU and column-major elsewhere.
Tensor allocate_table(const Tensor& input, const SymInt& rows, at::ScalarType dtype) {
  return allocate({rows, input.dim()}, dtype, input.device(),
                  stands_for_cpu(input) ? Layout::kRowMajor : Layout::kColumnMajor);
}

void check_rows(const char* op, const char* name, const Tensor& input, const SymInt& rows) {
  check_input(op, input);
  INDEXOPS_SYM_CHECK(rows.sym_ge(0), op, ": '", name, "' must be an non-negative integer, got ", rows);
}

void check_table(const char* op, const Tensor& table, const Tensor& input, at::ScalarType dtype) {
  check_out(op, table, dtype, input.device());
  INDEXOPS_CHECK(input.is_meta() || !table.is_alias_of(input), op,
                 ": expected an output that does not share the input's memory");
}

void check_bounded(const Tensor& input, const SymInt& max_count, int64_t fill_value, at::ScalarType dtype) {
  check_rows("nonzero_bounded", "max_count", input, max_count);
  INDEXOPS_CHECK(dtype == at::kLong || dtype == at::kInt, "nonzero_bounded: expected dtype int32 or int64, got ",
                 dtype);
  if (dtype == at::kLong) return;
  INDEXOPS_CHECK(fill_value == static_cast<int32_t>(fill_value),
                 "nonzero_bounded: expected a fill_value that fits int32, got ", fill_value);
  INDEXOPS_SYM_CHECK(input.sym_numel().sym_le(INT32_MAX), "nonzero_bounded: int32 can count up to ", INT32_MAX,
                     " elements, got shape ", input.sym_sizes());
}

}  // namespace

Tensor find_nonzero(const Tensor& input) {
  return list_all(input, /*table_is_new=*/true, [&](int64_t count) {
    Tensor table = allocate({count, input.dim()}, at::kLong, input.device(), Layout::kColumnMajor);
    if (count == 0) set_rows(table, 0);
    return table;
  });
}

Tensor& find_nonzero_out(const Tensor& input, Tensor& out) {
  check_table("nonzero", out, input, at::kLong);
  list_all(input, /*table_is_new=*/false, [&](int64_t count) {
    if (resize_out(out, {count, input.dim()})) set_rows(out, count);
    return out;
  });
  return out;
}

Tensor nonzero_static(const Tensor& input, SymInt size, int64_t fill_value) {
  check_rows("nonzero_static", "size", input, size);
  Tensor table = allocate_table(input, size, at::kLong);
  list_first(input, fill_value, table, {});
  return table;
}

Tensor& nonzero_static_out(const Tensor& input, SymInt size, int64_t fill_value, Tensor& out) {
  check_rows("nonzero_static", "size", input, size);
  check_table("nonzero_static", out, input, at::kLong);
  resize_out(out, {size, input.dim()});
  list_first(input, fill_value, out, {});
  return out;
}

namespace {

std::tuple<Tensor, Tensor> nonzero_bounded(const Tensor& input, SymInt max_count, int64_t fill_value,
                                           std::optional<at::ScalarType> index_dtype) {
  const at::ScalarType dtype = index_dtype.value_or(at::kLong);
  check_bounded(input, max_count, fill_value, dtype);
  const Tensor table = allocate_table(input, max_count, dtype), count = allocate({}, dtype, input.device());
  list_first(input, fill_value, table, count);
  return {table, count};
}

// Whether `element` is a cell of the table. ATen's overlap check gives up on a table with gaps.
bool holds(const Tensor& table, const Tensor& element) {
  if (table.numel() == 0 || !table.is_alias_of(element)) return false;
  for (int64_t column = 0; column < table.size(1); ++column) {
    const int64_t offset = element.storage_offset() - table.storage_offset() - column * table.stride(1);
    const int64_t row = offset / std::max<int64_t>(1, table.stride(0));
    if (row >= 0 && row < table.size(0) && row * table.stride(0) == offset) return true;
  }
  return false;
}

// Buffers of the wrong shape are refused rather than resized: a captured graph relies on their addresses.
std::tuple<Tensor&, Tensor&> nonzero_bounded_out(const Tensor& input, SymInt max_count, int64_t fill_value,
                                                 std::optional<at::ScalarType> index_dtype, Tensor& table,
                                                 Tensor& count) {
  const at::ScalarType dtype = index_dtype.value_or(at::kLong);
  check_bounded(input, max_count, fill_value, dtype);
  check_table("nonzero_bounded", table, input, dtype);
  check_table("nonzero_bounded", count, input, dtype);
  INDEXOPS_CHECK(table.sym_sizes() == SymIntArrayRef({max_count, input.dim()}) && count.sym_numel() == 1,
                 "nonzero_bounded: expected a table of shape [", max_count, ", ", input.dim(),
                 "] and a counter of one element, got ", table.sym_sizes(), " and ", count.sym_sizes());
  INDEXOPS_CHECK(input.is_meta() || !holds(table, count), "nonzero_bounded: expected a counter outside the table");
  list_first(input, fill_value, table, count);
  return {table, count};
}

void register_nonzero_kernels(torch::Library& m) {
  m.impl("nonzero_static", TORCH_FN(nonzero_static));
  m.impl("nonzero_static.out", TORCH_FN(nonzero_static_out));
  m.impl("nonzero_bounded", TORCH_FN(nonzero_bounded));
  m.impl("nonzero_bounded.out", TORCH_FN(nonzero_bounded_out));
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(indexops, m) {
  m.def("nonzero(Tensor input) -> Tensor",
        {at::Tag::pt2_compliant_tag, at::Tag::dynamic_output_shape, at::Tag::cudagraph_unsafe});
  m.def("nonzero.out(Tensor input, *, Tensor(a!) out) -> Tensor(a!)", {at::Tag::dynamic_output_shape});
  define(m, "nonzero_static(Tensor input, *, SymInt size, int fill_value=-1) -> Tensor");
  define(m, "nonzero_static.out(Tensor input, *, SymInt size, int fill_value=-1, Tensor(a!) out) -> Tensor(a!)");
  // AOTInductor cannot serialize a default dtype other than None.
  define(m,
         "nonzero_bounded(Tensor input, SymInt max_count, *, int fill_value=-1, ScalarType? dtype=None) -> "
         "(Tensor, Tensor)");
  define(m,
         "nonzero_bounded.out(Tensor input, SymInt max_count, *, int fill_value=-1, ScalarType? dtype=None, "
         "Tensor(a!) table, Tensor(b!) count) -> (Tensor(a!), Tensor(b!))");
  // Its size depends on the data, so its fake kernel is in Python.
  for (const auto device : {c10::DispatchKey::CPU, c10::DispatchKey::CUDA}) {
    m.impl("nonzero", device, TORCH_FN(find_nonzero));
    m.impl("nonzero.out", device, TORCH_FN(find_nonzero_out));
  }
  for (const std::string name : {"nonzero", "nonzero_static", "nonzero_bounded"}) {
    m.impl(name.c_str(), c10::DispatchKey::Autograd, torch::CppFunction::makeFallthrough());
    autograd::register_out(m, (name + ".out").c_str());
  }
}

INDEXOPS_REGISTER_KERNELS(register_nonzero_kernels)

}  // namespace indexops
