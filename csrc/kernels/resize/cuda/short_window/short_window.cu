// The kernel for short windows: enlarging, gradients of a shrink, and mild shrinks. A block copies the source of its
// tile into shared memory as it is. A thread keeps the width taps of a few target columns in registers and walks down
// the rows: it resamples each source row once, keeps the last few, and combines them into target rows. Target rows that
// are not aligned are staged in shared memory, so every global access is a wide one. docs/architecture.md has a
// diagram.
#include "kernels/common/cuda/convert.cuh"
#include "kernels/common/cuda/launch.cuh"
#include "kernels/common/cuda/memory.cuh"
#include "kernels/common/cuda/shared_memory.cuh"
#include "kernels/resize/cuda/short_window/box_copy.cuh"
#include "kernels/resize/cuda/short_window/register_taps.cuh"
#include "kernels/resize/cuda/store.cuh"

namespace indexops::resize {
namespace {

struct ShortWindowParams {
  char *source, *target;
  TapTable<float> slices, rows, columns;
  ShortWindowPlan plan;
  bool averages;
};

struct Tile {
  int first[kBoxLevels], first_source[kBoxLevels], first_column, first_source_column, elements;
  Box source, target;
  unsigned zero_cell, rows;  // shared addresses

  __device__ Tile(const ShortWindowParams& p, int source_element, int target_element) {
    const ShortWindowPlan& plan = p.plan;
    const auto [column_tile, row_tile, slice_tile, plane_tile] =
        unravel(blockIdx.x, plan.column_tiles, plan.levels[kRows].tiles, plan.levels[kSlices].tiles);
    const int tiles[] = {row_tile, slice_tile, plane_tile};
    first_column = column_tile * plan.tile_columns;
#pragma unroll
    for (int i = 0; i < kBoxLevels; ++i) {
      const ShortWindowPlan::Level& level = plan.levels[i];
      first[i] = tiles[i] * level.tile;
      target.extents[i] = min(level.tile, level.size - first[i]);
      Window window{first[i], target.extents[i]};
      if (i != kPlanes && level.is_resampled())
        window = covered_by(i == kRows ? p.rows : p.slices, window.first, window.count);
      first_source[i] = window.first;
      source.extents[i] = window.count;
    }
    const int columns = min(plan.tile_columns, plan.columns - first_column), channels = plan.channels.value();
    const Window sources = covered_by(p.columns, first_column, columns);
    first_source_column = sources.first;
    elements = columns * channels;
    source.row_bytes =
        sources.count > 0 ? (sources.count - 1) * plan.source_pixel_bytes + channels * source_element : 0;
    target.row_bytes = elements * target_element;

    const SharedMemory shared;
    source.place(plan.source, p.source + int64_t{sources.first} * plan.source_pixel_bytes, first_source,
                 shared.address(0));
    target.place(plan.target, p.target + int64_t{first_column} * (channels * target_element), first,
                 shared.address(plan.target_buffer));
    zero_cell = shared.address(plan.zero_cell);
    rows = shared.address(plan.rows);
  }
};

// Calls emit(sums, source rows in them) for the tile's rows from `row` to `end`. resample(offset) gives the thread's
// share of the source row at that offset in its slice.
template <int Taps, class Resample, class Emit>
__device__ __forceinline__ void walk_rows(const ShortWindowPlan& plan, const Tile& tile, int row, int end,
                                          Resample resample, Emit emit) {
  using Row = RowWindow<Taps>;
  const int pitch = plan.source.pitches[kRows];
  if (Taps > kMaxRowTaps || !plan.levels[kRows].is_resampled()) {
#pragma unroll 1
    for (; row < end; ++row) emit(resample(row * pitch), 1);
    return;
  }
  unsigned address = tile.rows + row * sizeof(Row);
  const unsigned last_address = tile.rows + (end - 1) * sizeof(Row);
  Row taps = Row::load(address);
  decltype(resample(0)) ring[Taps] = {};
#pragma unroll 1
  for (int next = taps.end - taps.count;;) {
#pragma unroll
    for (int newest = 0; newest < Taps; ++newest) {  // unrolled, so that the ring stays in registers
      ring[newest] = resample(next * pitch);
      ++next;
#pragma unroll 1
      while (taps.end <= next) {
        const auto sums = taps.combine(ring, newest);
        const int rows = taps.count;
        const bool is_last = address == last_address;
        address += sizeof(Row);
        taps = Row::load(address);  // the list has a spare entry for the last to read
        emit(sums, rows);
        if (is_last) return;
      }
    }
  }
}

// The source rows of one target slice, which sums at most two source slices.
template <class T, int Taps, bool SumsSlices>
class SliceSampler {
 public:
  __device__ SliceSampler(const ShortWindowParams& p, const Tile& tile, const ColumnTaps<T, Taps>& columns, int plane,
                          int slice)
      : columns_(columns) {
    const int (&pitches)[kBoxLevels] = p.plan.source.pitches;
    Window slices{slice, 1};
    if (SumsSlices || (kCopies<T> && p.plan.levels[kSlices].is_resampled())) {
      slice += tile.first[kSlices];
      slices = window_of(p.slices, slice);
      slices.first -= tile.first_source[kSlices];
    }
    starts_[0] = tile.source.shared + plane * pitches[kPlanes] + slices.first * pitches[kSlices];
    if constexpr (SumsSlices) {
      starts_[1] = slices.count > 1 ? starts_[0] + pitches[kSlices] : columns.kUnused;
      if (slices.count > 0) weights_ = weights_of(p.slices, slice, 0);
      if (slices.count == 0) starts_[0] = columns.kUnused;
    }
  }

  __device__ RowSums<T, Taps> operator()(int offset) const {
    auto sums = columns_.resample(starts_[0] + offset);
    if constexpr (SumsSlices) {
      const auto second = columns_.resample(starts_[1] + offset);
#pragma unroll
      for (int i = 0; i < thread_elements(Taps); ++i)
        sums.values[i] = weights_.weights[0] * sums.values[i] + weights_.weights[1] * second.values[i];
    }
    return sums;
  }

 private:
  const ColumnTaps<T, Taps>& columns_;
  unsigned starts_[2];
  TapTable<float>::Pair weights_{};
};

// As many as leave registers for the taps and the ring of rows.
constexpr int resident_blocks_for(int taps) { return taps <= 2 ? 4 : taps == kMaxRowTaps ? 2 : 3; }

// Direct: a thread's elements are adjacent and go straight to the target. Otherwise they are interleaved with those of
// the other threads on the row.
template <class Source, class Target, int Taps, bool Direct, bool SumsSlices>
__global__ void __launch_bounds__(kMaxShortWindowThreads, resident_blocks_for(Taps))
    resize_short_window_kernel(const __grid_constant__ ShortWindowParams p) {
  wait_for_earlier_kernels();
  constexpr int kElements = thread_elements(Taps);
  const ShortWindowPlan& plan = p.plan;
  const Tile tile(p, sizeof(Source), sizeof(Target));
  start_loading<Source>(plan.source, tile.source, p.source, p.source + plan.source_bytes);
  if (threadIdx.x == 0) store_shared(tile.zero_cell, 0u);
  if (Taps <= kMaxRowTaps && plan.levels[kRows].is_resampled()) {
#pragma unroll 1
    for (int row = blockDim.x - 1 - threadIdx.x; row < tile.target.extents[kRows]; row += blockDim.x) {
      const auto taps = RowWindow<Taps>::from_table(p.rows, tile.first[kRows] + row, tile.first_source[kRows]);
      taps.store(tile.rows + row * sizeof(taps));
    }
  }

  const auto [in_row, first_slab, row_range] = unravel(threadIdx.x, plan.row_threads, plan.slabs_at_once);
  const int first_element = in_row * (Direct ? kElements : 1), first_row = row_range * plan.thread_rows;
  const int end_row = min(first_row + plan.thread_rows, tile.target.extents[kRows]);
  int elements[kElements];
  const bool works = first_element < tile.elements && first_row < end_row;
#pragma unroll
  for (int i = 0; i < kElements; ++i) {
    // Past the row's end an element repeats the thread's first, which is simpler than leaving it out.
    const int wanted = (works ? first_element : 0) + i * (Direct ? 1 : plan.row_threads.value());
    elements[i] = Direct || i == 0 || wanted < tile.elements ? wanted : elements[0];
  }
  const ColumnTaps<Source, Taps> columns(plan, p.columns, elements, tile.first_column, tile.first_source_column,
                                         tile.zero_cell);
  finish_copies();

  const int slabs = works ? plan.tile_slices.value() * tile.target.extents[kPlanes] : 0;
#pragma unroll 1
  for (int slab = first_slab; slab < slabs; slab += plan.slabs_at_once.value()) {
    const auto [slice, plane] = unravel(slab, plan.tile_slices);
    const int index[] = {first_row, slice, plane};
    if (slice >= tile.target.extents[kSlices]) continue;
    char* global = tile.target.global + plan.target.global_offset(index) + first_element * sizeof(Target);
    unsigned staged = tile.target.shared + plan.target.shared_offset(index);
    const SliceSampler<Source, Taps, SumsSlices> sampler(p, tile, columns, plane, slice);
    walk_rows<Taps>(plan, tile, first_row, end_row, sampler, [&](RowSums<Source, Taps> sums, int rows) {
      if constexpr (Taps > 2 && !Direct) {  // shorter windows never average, and the direct instances have no
                                            // registers to spare
        if (p.averages)
          average<kElements>(sums.values, [&](int i) { return p.rows.divisor(rows) * columns.divisor(i); });
      }
      Pack<Target, kElements> values;
      if constexpr (kCopies<Source>) {
        values = sums;
      } else {
        values = finish_sums<Target, kElements>(sums.values);
      }
      if constexpr (Direct) {
        store(global, values);
        global += plan.target.strides[kRows];
      } else {
#pragma unroll
        for (int i = 0; i < kElements; ++i) store_shared(staged + elements[i] * sizeof(Target), values.values[i]);
        staged += plan.target.pitches[kRows];
      }
    });
  }
  if constexpr (!Direct) {
    __syncthreads();
    store_box<Target>(plan.target, tile.target);
  }
}

using Kernel = void (*)(ShortWindowParams);

// Searches the compiled instances of these types, which `Index` counts through.
template <class Source, class Target, int Index = 0>
Kernel find_kernel(const ShortWindowInstance& wanted) {
  constexpr ShortWindowInstance kOwn{Index / 4 + 1, kCopies<Source>, !std::is_same_v<Source, Target>, Index % 2 == 1,
                                     Index % 4 >= 2};
  if constexpr (kOwn.is_compiled()) {
    if (wanted.taps == kOwn.taps && wanted.sums_slices == kOwn.sums_slices &&
        wanted.stores_direct == kOwn.stores_direct)
      return resize_short_window_kernel<Source, Target, kOwn.taps, kOwn.stores_direct, kOwn.sums_slices>;
  }
  if constexpr (kOwn.taps <= kMaxWidthOnlyTaps) {
    return find_kernel<Source, Target, Index + 1>(wanted);
  } else {
    throw std::logic_error("interpolate: the short-window kernel has no instance for this plan");
  }
}

Kernel kernel_for(const Operand& source, const ShortWindowInstance& instance) {
  if (instance.copies)
    return source.element_bytes == 2 ? find_kernel<uint16_t, uint16_t>(instance)
                                     : find_kernel<uint32_t, uint32_t>(instance);
  if (source.type == ElementType::kHalf)
    return instance.widens ? find_kernel<__half, float>(instance) : find_kernel<__half, __half>(instance);
  if (source.type == ElementType::kBFloat16)
    return instance.widens ? find_kernel<__nv_bfloat16, float>(instance)
                           : find_kernel<__nv_bfloat16, __nv_bfloat16>(instance);
  return find_kernel<float, float>(instance);
}

}  // namespace

void run(const Problem& problem, const ShortWindowPlan& plan, CudaContext& context) {
  const auto tables = device_tables<float>(problem.axes, context);
  const auto table_of = [&](int level) { return tables[std::max(plan.levels[level].axis, 0)]; };
  const ShortWindowParams p{static_cast<char*>(problem.source.data),
                            static_cast<char*>(problem.target.data),
                            table_of(kSlices),
                            table_of(kRows),
                            tables[kWidth],
                            plan,
                            tables[kHeight].averages || tables[kWidth].averages};
  const ShortWindowInstance& instance = plan.instance;
  const int store_bytes =
      instance.stores_direct ? thread_elements(instance.taps) * problem.target.element_bytes : kPackBytes;
  KernelLog::record("resize_short_window_kernel", store_bytes, instance.copies ? 0 : sizeof(float));
  launch(kernel_for(problem.source, instance), plan.grid, context.stream, p);
}

}  // namespace indexops::resize
