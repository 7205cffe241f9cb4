// The writer that turns hits into coordinates.
#pragma once

#include <functional>

#include "kernels/common/cuda/context.h"
#include "kernels/mask/bitmap.h"

namespace indexops::mask {

constexpr int kMaxAxes = 25;  // as in PyTorch

// Row i receives the coordinates of the i-th nonzero element, and rows beyond the last of them `fill`.
struct Table {
  void* data;
  int index_bytes;  // 4 or 8
  int64_t rows, row_stride, column_stride;
  int64_t fill;
  void* count;  // if not null, receives the number of nonzero elements, as an index
  int columns;
  Divisor<int64_t> sizes[kMaxAxes];  // of the input
};

// Both wait for the count, and then fill make_table(count).
void list_all_cpu(const Input& input, const std::function<Table(int64_t)>& make_table);
void list_all_cuda(const Input& input, const std::function<Table(int64_t)>& make_table, CudaContext& context);

// Up to this size, one block takes both steps in a single launch.
constexpr int kSingleBlockElements = 8192;

// For such an input, and a table with a row for every element. It comes out column-major, with columns as long as the
// count, which is returned.
int64_t list_few_cuda(const Input& input, const Table& worst_case, CudaContext& context);

// Neither needs the count on the host.
void list_first_cpu(const Input& input, const Table& table);
void list_first_cuda(const Input& input, const Table& table, CudaContext& context);

}  // namespace indexops::mask
