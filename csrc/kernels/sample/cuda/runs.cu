#include "kernels/sample/cuda/runs.cuh"

#include <cub/device/device_radix_sort.cuh>

namespace indexops::sample {
namespace {

constexpr int kThreads = 256;

// Sorting on the cell alone saves passes. The runs of an image then lie apart, which is harmless if they are long or
// all fit in the cache.
constexpr int kLongRunSamples = 4, kCachedSamples = 1 << 21;

struct SortParams : Params {
  Runs runs;
  unsigned *keys, *samples;
};

template <class Real>
__global__ void __launch_bounds__(kThreads) sample_keys_kernel(const __grid_constant__ SortParams p) {
  wait_for_earlier_kernels();
  const int index = blockIdx.x * kThreads + threadIdx.x;
  if (index >= p.runs.positions) return;
  const auto sample = Sample<Real>::at(p, index);
  p.keys[index] = static_cast<unsigned>(sample.image) << p.runs.cell_bits | sample.place.cell(p.geometry, sample.level);
  p.samples[index] = index;
}

template <class Real>
__global__ void __launch_bounds__(kThreads) sample_records_kernel(const __grid_constant__ SortParams p) {
  wait_for_earlier_kernels();
  const int position = blockIdx.x * kThreads + threadIdx.x;
  if (position >= p.runs.positions) return;
  const unsigned key = p.keys[position], index = p.samples[position];
  const bool is_first = position == 0 || p.keys[position - 1] != key;
  const bool is_last = position + 1 == p.runs.positions || p.keys[position + 1] != key;
  const int cell = p.runs.cell_of(key);
  if (cell == p.geometry.cells) return;
  const auto sample = Sample<Real>::at(p, index);
  const auto& fractions = sample.place.fractions;
  static_cast<Record<Real>*>(p.runs.records)[position] = {{fractions[0], fractions[1], fractions[2]}, sample.row};
  Run& run = p.runs.of_cells[sample.image * p.geometry.cells + cell];
  if (is_first) run.first = position;
  if (is_last) run.end = position + 1;
}

}  // namespace

Runs sort_samples(const Params& problem, CudaContext& context) {
  const bool is_double = problem.grid.type == ElementType::kDouble;
  const int count = problem.images * problem.image_samples(), cell_bits = cell_bits_of(problem.geometry);
  const size_t array = round_up(count, kWarpSize), run_bytes = sizeof(Run) * problem.images * problem.geometry.cells;
  auto* const arrays = static_cast<unsigned*>(context.scratch(4 * array * sizeof(unsigned)));
  cub::DoubleBuffer<unsigned> keys(arrays, arrays + array), samples(arrays + 2 * array, arrays + 3 * array);
  SortParams p{problem,
               {nullptr, context.scratch(count * (is_double ? sizeof(Record<double>) : sizeof(Record<float>))),
                static_cast<Run*>(context.scratch(run_bytes)), count, cell_bits},
               keys.Current(),
               samples.Current()};
  const Grid grid{ceil_div(count, kThreads), kThreads};
  KernelLog::record("sample_sort", sizeof(unsigned));
  launch(is_double ? sample_keys_kernel<double> : sample_keys_kernel<float>, grid, context.stream, p);

  const bool mixes_images =
      count <= kCachedSamples || problem.image_samples() / kLongRunSamples >= problem.geometry.cells;
  const int bits = cell_bits + (mixes_images || problem.images == 1 ? 0 : 32 - __builtin_clz(problem.images - 1));
  size_t bytes = 0;
  check(cub::DeviceRadixSort::SortPairs(nullptr, bytes, keys, samples, count, 0, bits, context.stream));
  check(cub::DeviceRadixSort::SortPairs(context.scratch(bytes), bytes, keys, samples, count, 0, bits, context.stream));

  p.runs.keys = p.keys = keys.Current();
  p.samples = samples.Current();
  check(cudaMemsetAsync(p.runs.of_cells, 0, run_bytes, context.stream));
  launch(is_double ? sample_records_kernel<double> : sample_records_kernel<float>, grid, context.stream, p);
  return p.runs;
}

}  // namespace indexops::sample
