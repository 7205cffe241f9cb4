// The kernel for short windows: enlarging, gradients of a shrink, and mild shrinks. A block copies the source
// of its tile into shared memory as it is. A thread keeps the width taps of a few target columns in registers
// and marches down the rows: it resamples each source row once, holds the last few, and blends them into
// target rows. Target rows that are not aligned leave through shared memory, so every global access is a wide
// one.
#include "kernels/common/cuda/convert.cuh"
#include "kernels/common/cuda/launch.cuh"
#include "kernels/common/cuda/memory.cuh"
#include "kernels/common/cuda/shared_memory.cuh"
#include "kernels/resize/cuda/short_window/box_copy.cuh"
#include "kernels/resize/cuda/short_window/register_taps.cuh"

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
    int block = blockIdx.x;
    first_column = plan.column_tiles.peel(block) * plan.tile_columns;
#pragma unroll
    for (int i = 0; i < kBoxLevels; ++i) {
      const ShortWindowPlan::Level& level = plan.levels[i];
      first[i] = (i == kPlanes ? block : level.tiles.peel(block)) * level.tile;
      Window window{first[i], target.extents[i] = min(level.tile, level.size - first[i])};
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

// Calls emit(sums, source rows in them) for the tile's rows from `row` to `end`. resample(offset) gives the
// thread's share of the source row at that offset in its slice.
template <int Taps, class Resample, class Emit>
__device__ __forceinline__ void march(const ShortWindowPlan& plan, const Tile& tile, int row, int end,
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
  decltype(resample(0)) held[Taps] = {};
#pragma unroll 1
  for (int next = taps.end - taps.count;;) {
#pragma unroll
    for (int newest = 0; newest < Taps; ++newest) {  // unrolled, so that the ring stays in registers
      held[newest] = resample(next++ * pitch);
#pragma unroll 1
      while (taps.end <= next) {
        const auto sums = taps.blend(held, newest);
        const int rows = taps.count;
        const bool is_last = address == last_address;
        taps = Row::load(address += sizeof(Row));  // the list has a spare entry for the last to read
        emit(sums, rows);
        if (is_last) return;
      }
    }
  }
}

// The source rows of one target slice, which blends at most two source slices.
template <class T, int Taps, bool BlendsSlices>
class SliceSampler {
 public:
  __device__ SliceSampler(const ShortWindowParams& p, const Tile& tile, const ColumnTaps<T, Taps>& columns,
                          int plane, int slice)
      : columns_(columns) {
    const int (&pitches)[kBoxLevels] = p.plan.source.pitches;
    Window slices{slice, 1};
    if (BlendsSlices || (Taps == 1 && p.plan.levels[kSlices].is_resampled())) {
      slices = window_of(p.slices, slice += tile.first[kSlices]);
      slices.first -= tile.first_source[kSlices];
    }
    starts_[0] = tile.source.shared + plane * pitches[kPlanes] + slices.first * pitches[kSlices];
    if constexpr (BlendsSlices) {
      starts_[1] = slices.count > 1 ? starts_[0] + pitches[kSlices] : columns.kUnused;
      if (slices.count > 0) weights_ = weights_of(p.slices, slice, 0);
      if (slices.count == 0) starts_[0] = columns.kUnused;
    }
  }

  __device__ RowSums<T, Taps> operator()(int offset) const {
    auto sums = columns_.resample(starts_[0] + offset);
    if constexpr (BlendsSlices) {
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

// Packed: a thread's elements are adjacent and go straight to the target. Otherwise they are a row of lanes
// apart.
template <class Source, class Target, int Taps, bool Packed, bool BlendsSlices>
__global__ void __launch_bounds__(kMaxShortWindowThreads, Taps <= 2   ? 4
                                                          : Taps == 5 ? 2
                                                                      : 3)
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
      const auto taps =
          RowWindow<Taps>::from_table(p.rows, tile.first[kRows] + row, tile.first_source[kRows]);
      taps.store(tile.rows + row * sizeof(taps));
    }
  }

  int run = threadIdx.x, elements[kElements];
  const int first_element = plan.lanes.peel(run) * (Packed ? kElements : 1),
            first_slab = plan.slab_groups.peel(run);
  const int first_row = run * plan.run_rows,
            end_row = min(first_row + plan.run_rows, tile.target.extents[kRows]);
  const bool works = first_element < tile.elements && first_row < end_row;
#pragma unroll
  for (int i = 0; i < kElements; ++i) {
    // Past the row's end an element repeats the thread's first, which is simpler than leaving it out.
    const int wanted = (works ? first_element : 0) + i * (Packed ? 1 : plan.lanes.value());
    elements[i] = Packed || i == 0 || wanted < tile.elements ? wanted : elements[0];
  }
  const ColumnTaps<Source, Taps> columns(plan, p.columns, elements, tile.first_column,
                                         tile.first_source_column, tile.zero_cell);
  finish_copies();

  const int slabs = works ? plan.tile_slices.value() * tile.target.extents[kPlanes] : 0;
#pragma unroll 1
  for (int slab = first_slab; slab < slabs; slab += plan.slab_groups.value()) {
    int plane = slab;
    const int slice = plan.tile_slices.peel(plane), index[] = {first_row, slice, plane};
    if (slice >= tile.target.extents[kSlices]) continue;
    char* global = tile.target.global + plan.target.global_offset(index) + first_element * sizeof(Target);
    unsigned staged = tile.target.shared + plan.target.shared_offset(index);
    const SliceSampler<Source, Taps, BlendsSlices> sampler(p, tile, columns, plane, slice);
    march<Taps>(plan, tile, first_row, end_row, sampler, [&](RowSums<Source, Taps> sums, int rows) {
      if constexpr (Taps > 2) {  // shorter windows never average
        if (p.averages) columns.average(sums, p.rows.divisor(rows));
      }
      Pack<Target, kElements> values;
      if constexpr (Taps == 1) {
        values = sums;
      } else {
        values = narrow<Target, kElements>(sums.values);
      }
      if constexpr (Packed) {
        store(global, values);
        global += plan.target.strides[kRows];
      } else {
#pragma unroll
        for (int i = 0; i < kElements; ++i)
          store_shared(staged + elements[i] * sizeof(Target), values.values[i]);
        staged += plan.target.pitches[kRows];
      }
    });
  }
  if constexpr (!Packed) {
    __syncthreads();
    store_box<Target>(plan.target, tile.target);
  }
}

using Kernel = void (*)(ShortWindowParams);

template <class Source, class Target, int Taps, bool BlendsSlices = false>
Kernel kernel_for_stores(const ShortWindowPlan& plan) {
  if constexpr (Taps <= kMaxRowTaps) {
    if (plan.stores_packs) return resize_short_window_kernel<Source, Target, Taps, true, BlendsSlices>;
  }
  return resize_short_window_kernel<Source, Target, Taps, false, BlendsSlices>;
}

template <class Source, class Target>
Kernel kernel_for_taps(const ShortWindowPlan& plan) {
  const bool blends_slices = plan.levels[kSlices].is_resampled();
  if (plan.taps == 2)
    return blends_slices ? kernel_for_stores<Source, Target, 2, true>(plan)
                         : kernel_for_stores<Source, Target, 2>(plan);
  if constexpr (std::is_same_v<Source, Target>) {
    switch (blends_slices ? 0 : plan.taps) {
      case 3:
        return kernel_for_stores<Source, Target, 3>(plan);
      case 4:
        return kernel_for_stores<Source, Target, 4>(plan);
      case 5:
        return kernel_for_stores<Source, Target, 5>(plan);
      case kMaxWidthOnlyTaps:
        return kernel_for_stores<Source, Target, kMaxWidthOnlyTaps>(plan);
    }
  }
  throw std::logic_error("interpolate: the march kernel has no instance for this plan");
}

Kernel kernel_for(const Problem& problem, const ShortWindowPlan& plan) {
  if (plan.taps == 1) {
    return problem.source.element_bytes == 2 ? kernel_for_stores<uint16_t, uint16_t, 1>(plan)
                                             : kernel_for_stores<uint32_t, uint32_t, 1>(plan);
  }
  const bool widens = problem.target.type == ElementType::kFloat;
  if (problem.source.type == ElementType::kHalf)
    return widens ? kernel_for_taps<__half, float>(plan) : kernel_for_taps<__half, __half>(plan);
  if (problem.source.type == ElementType::kBFloat16)
    return widens ? kernel_for_taps<__nv_bfloat16, float>(plan)
                  : kernel_for_taps<__nv_bfloat16, __nv_bfloat16>(plan);
  return kernel_for_taps<float, float>(plan);
}

}  // namespace

void launch_short_window(const Problem& problem, const ShortWindowPlan& plan, CudaContext& context) {
  const auto tables = device_tables<float>(problem.axes, context);
  const auto table_of = [&](int level) { return tables[std::max(plan.levels[level].axis, 0)]; };
  const ShortWindowParams p{static_cast<char*>(problem.source.data),
                            static_cast<char*>(problem.target.data),
                            table_of(kSlices),
                            table_of(kRows),
                            tables[kWidth],
                            plan,
                            tables[kHeight].averages || tables[kWidth].averages};
  const int store_bytes = thread_elements(plan.taps) * problem.target.element_bytes;
  KernelLog::record("resize_short_window_kernel", plan.stores_packs ? store_bytes : kPackBytes,
                    plan.taps == 1 ? 0 : sizeof(float));
  launch(kernel_for(problem, plan), plan.blocks, plan.threads, plan.shared_bytes, context.stream, p);
}

}  // namespace indexops::resize
