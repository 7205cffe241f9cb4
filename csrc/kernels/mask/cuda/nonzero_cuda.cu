#include "kernels/common/cuda/launch.cuh"
#include "kernels/common/cuda/small_divisor.cuh"
#include "kernels/common/cuda/warp.cuh"
#include "kernels/mask/cuda/bitmap_walk.cuh"
#include "kernels/mask/nonzero.h"

namespace indexops::mask {

namespace {

static_assert(kSingleBlockElements == kWarps * kStepElements);
constexpr int kFillRowsPerBlock = 8192;
constexpr const char* kSingleBlockName = "nonzero_single_block_kernel";

__device__ __forceinline__ void store_index(const Table& table, void* data, int64_t offset, int64_t value) {
  if (table.index_bytes == 8) {
    static_cast<int64_t*>(data)[offset] = value;
  } else {
    static_cast<int32_t*>(data)[offset] = value;
  }
}

__device__ __forceinline__ void fill_rows(const Table& table, int64_t first_row) {
#pragma unroll 1
  for (int64_t row = first_row; row < table.rows; row += int64_t{gridDim.x} * kThreads) {
#pragma unroll 1
    for (int column = 0; column < table.columns; ++column) {
      store_index(table, table.data, row * table.row_stride + column * table.column_stride, table.fill);
    }
  }
}

// It goes column by column, like a long addition: a hit is added to the base's coordinate, and the carry takes its
// place for the next column.
template <class Index>
__device__ __forceinline__ void write_rows(const Table& table, int64_t column_stride, HitList list) {
  uint16_t* const hits = list.offsets;
  const int count = list.count;
  int64_t base = list.base;
  const int lane = threadIdx.x % kWarpSize;
#pragma unroll 1
  for (int column = table.columns - 1; column >= 0; --column) {
    const auto [in_axis, outer] = unravel(base, table.sizes[column]);
    const int64_t size = table.sizes[column].value(), start = column > 0 ? in_axis : base;
    base = outer;
    Index* cells = static_cast<Index*>(table.data) + list.first_rank * table.row_stride + column * column_stride;
    // Lanes are shifted so that a warp's stores cover whole cache lines.
    int i = lane - static_cast<int>(reinterpret_cast<uintptr_t>(cells) / sizeof(Index) % kWarpSize);
    if (i < 0 && count <= kWarpSize) i += kWarpSize;
    cells += i * table.row_stride;
    const auto for_each_hit = [&](auto write) {
#pragma unroll 1
      for (; i < count; i += kWarpSize, cells += kWarpSize * table.row_stride) {
        if (i >= 0) write();
      }
    };
    if (column == 0) {
      for_each_hit([&] { *cells = start + hits[i]; });
    } else if (size > kListElements) {
      const int room = min(size - start, int64_t{2 * kListElements});
      for_each_hit([&] {
        const int hit = hits[i];
        *cells = hit < room ? start + hit : hit - room;
        hits[i] = hit >= room;
      });
    } else {
      const SmallDivisor divisor(size);
      for_each_hit([&] {
        const auto [coordinate, carry] = unravel(static_cast<int>(start) + hits[i], divisor);
        *cells = coordinate;
        hits[i] = carry;
      });
    }
    __syncwarp();
  }
}

struct CoordinateWriter {
  static constexpr int kResidentBlocks = 8;  // the most, since it waits on its stores

  Table table;
  bool fits_count = false;  // its columns are as long as the count, and nothing is filled

  __device__ int64_t limit() const { return table.rows; }

  __device__ void start(int64_t total) const {
    const int64_t thread = int64_t{blockIdx.x} * kThreads + threadIdx.x;
    if (thread == 0 && table.count) store_index(table, table.count, 0, total);
    if (!fits_count) fill_rows(table, total + thread);
  }

  __device__ void write(HitList hits, int64_t total, int /*slice*/) const {
    const int64_t column_stride = fits_count ? total : table.column_stride;
    table.index_bytes == 8 ? write_rows<int64_t>(table, column_stride, hits)
                           : write_rows<int32_t>(table, column_stride, hits);
  }
};

void launch_walk(const Input& input, const Chunks& chunks, const Table& table, int64_t blocks, CudaStream stream) {
  KernelLog::record("nonzero_write_kernel", table.index_bytes);
  launch(mask_walk_kernel<CoordinateWriter>, {blocks, kThreads}, stream,
         WalkParams<CoordinateWriter>{{table}, {chunks, input.elements}});
}

void refuse_capture(CudaStream stream) {
  if (!is_capturing(stream)) return;
  throw std::runtime_error(
      "nonzero: its size depends on the data, so a CUDA graph cannot capture it; use nonzero_static or "
      "nonzero_bounded");
}

}  // namespace

void list_all_cuda(const Input& input, const std::function<Table(int64_t)>& make_table, CudaContext& context) {
  refuse_capture(context.stream);
  const Chunks chunks(input.elements, context);
  const int64_t count =
      scan_and_count(input, chunks, context, [&](const ScanParams& p) { launch_scan(p, context.stream); });
  const Table table = make_table(count);
  if (table.rows > 0) launch_walk(input, chunks, table, chunks.blocks, context.stream);
}

int64_t list_few_cuda(const Input& input, const Table& worst_case, CudaContext& context) {
  refuse_capture(context.stream);
  return scan_and_count(input, Chunks(input.elements, context), context, [&](const ScanParams& p) {
    launch_single_block(kSingleBlockName, p, CoordinateWriter{worst_case, /*fits_count=*/true}, context.stream);
  });
}

void list_first_cuda(const Input& input, const Table& table, CudaContext& context) {
  const ScanParams scan{input, Chunks(input.elements, context)};
  const int64_t fill_blocks = std::min<int64_t>(ceil_div(table.rows, kFillRowsPerBlock), kMaxChunks);
  if (fill_blocks <= 1 && input.elements <= kSingleBlockElements)
    return launch_single_block(kSingleBlockName, scan, CoordinateWriter{table}, context.stream);
  launch_scan(scan, context.stream);
  launch_walk(input, scan.chunks, table, std::max<int64_t>(scan.chunks.blocks, fill_blocks), context.stream);
}

}  // namespace indexops::mask
