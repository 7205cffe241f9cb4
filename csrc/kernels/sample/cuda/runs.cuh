// The samples in the order of their cells. The sort is stable, so each cell has a run of its samples in a fixed order.
#pragma once

#include "kernels/sample/cuda/params.cuh"

namespace indexops::sample {

template <class Real>
struct alignas(kPackBytes) Record {
  Real fractions[kAxes];
  int row;
};

struct alignas(8) Run {
  int first, end;

  __device__ int count() const { return end - first; }
};

struct Runs {
  const unsigned* keys;  // of each position: its image, above cell_bits of its cell
  void* records;         // of each position
  Run* of_cells;         // [image][cell]
  int positions, cell_bits;

  __device__ int cell_of(unsigned key) const { return key & ((1u << cell_bits) - 1); }

  template <class Real>
  __device__ Record<Real> record(int position, bool is_wanted) const {
    return load_packs_if<Record<Real>>(is_wanted, static_cast<const Record<Real>*>(records) + position);
  }
};

// That a key has for its cell. The last value stands for none.
inline int cell_bits_of(const Geometry& geometry) { return 32 - __builtin_clz(geometry.cells); }

// A run of a chunk's length or more is long. More taps take longer chunks, which bounds the memory for their sums.
inline int chunk_bits_of(const Geometry& geometry) { return geometry.quads == 1 ? 5 : geometry.quads <= 4 ? 6 : 8; }

Runs sort_samples(const Params& p, CudaContext& context);

}  // namespace indexops::sample
