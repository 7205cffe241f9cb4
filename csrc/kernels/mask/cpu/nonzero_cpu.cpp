#include "kernels/mask/cpu/host_bitmap.h"
#include "kernels/mask/nonzero.h"

namespace indexops::mask {

namespace {

// Hits on one line of the input share every coordinate but the last, so each line is divided once.
template <class Index>
void write_coordinates(const Table& table, HitList hits) {
  const int last = table.columns - 1;
  const int64_t row_stride = table.row_stride;
  Index* const cells = static_cast<Index*>(table.data) + hits.first_rank * row_stride;
  for (int begin = 0, end; begin < hits.count; begin = end) {
    const auto [in_line, line] = unravel(hits.base + hits.offsets[begin], table.sizes[last]);
    const int64_t line_start = hits.offsets[begin] - in_line, line_end = line_start + table.sizes[last].value();
    for (end = begin; end < hits.count && hits.offsets[end] < line_end; ++end)
      cells[end * row_stride + last * table.column_stride] = hits.offsets[end] - line_start;
    int64_t position = line;
    for (int column = last - 1; column >= 0; --column) {
      const auto [coordinate, rest] = unravel(position, table.sizes[column]);
      position = rest;
      for (int i = begin; i < end; ++i) cells[i * row_stride + column * table.column_stride] = coordinate;
    }
  }
}

template <class Index>
void fill_rows(const Table& table, int64_t begin, int64_t end) {
  for (int column = 0; column < table.columns; ++column) {
    Index* cells = static_cast<Index*>(table.data) + column * table.column_stride;
    for (int64_t row = begin; row < end; ++row) cells[row * table.row_stride] = table.fill;
  }
}

template <class Index>
void write_table(const HostBitmap& bitmap, const Table& table) {
  const int64_t count = bitmap.count();
  if (table.count) *static_cast<Index*>(table.count) = count;
  if (table.columns == 0) return;
  bitmap.walk(table.rows, [&](HitList hits, int64_t /*slice*/) { write_coordinates<Index>(table, hits); });
  cpu::parallel_for(std::max<int64_t>(0, table.rows - count), cpu::kGrainElements,
                    [&](int64_t begin, int64_t end) { fill_rows<Index>(table, count + begin, count + end); });
}

}  // namespace

void list_all_cpu(const Input& input, const std::function<Table(int64_t)>& make_table) {
  KernelLog::record("nonzero_cpu", input.word_bytes);
  const HostBitmap bitmap(input);
  const Table table = make_table(bitmap.count());
  table.index_bytes == 8 ? write_table<int64_t>(bitmap, table) : write_table<int32_t>(bitmap, table);
}

void list_first_cpu(const Input& input, const Table& table) {
  list_all_cpu(input, [&](int64_t) { return table; });
}

}  // namespace indexops::mask
