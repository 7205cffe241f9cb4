// What every sampling kernel gets, and its access to the matrices. Their types are switched on at run time.
#pragma once

#include "kernels/common/cuda/convert.cuh"
#include "kernels/common/cuda/launch.cuh"
#include "kernels/common/cuda/warp.cuh"
#include "kernels/sample/taps.h"

namespace indexops::sample {

// In a wide kernel a lane reads kLaneChannels in whole packs, and a team of lanes takes up to kTeamChannels of a row. A
// narrow one reads single elements, and a thread takes kThreadChannels.
constexpr int kLaneChannels = 8, kTeamChannels = 32, kThreadChannels = 4;

template <class T>
constexpr int kPackElements = kPackBytes / sizeof(T);

template <class T>
using SumOf = std::conditional_t<std::is_same_v<T, double>, double, float>;

// As with_storage(), without uint8.
template <class Real, class Visitor>
__device__ __forceinline__ void with_element(ElementType type, Visitor&& visit) {
  if constexpr (std::is_same_v<Real, double>) {
    visit(double{});
  } else if (type == ElementType::kFloat) {
    visit(float{});
  } else if (type == ElementType::kBFloat16) {
    visit(__nv_bfloat16{});
  } else {
    visit(__half{});
  }
}

// A pack, or zeros. A branch around the load would keep it from being issued together with its neighbours.
__device__ __forceinline__ uint4 load_if(bool is_wanted, const void* address) {
  uint4 pack{};
  asm("{ .reg .pred wanted; setp.ne.b32 wanted, %5, 0; @wanted ld.global.nc.v4.b32 {%0, %1, %2, %3}, [%4]; }"
      : "+r"(pack.x), "+r"(pack.y), "+r"(pack.z), "+r"(pack.w)
      : "l"(address), "r"(int{is_wanted}));
  return pack;
}

template <class T>
__device__ __forceinline__ T load_packs_if(bool is_wanted, const void* address) {
  Pack<uint4, sizeof(T) / kPackBytes> packs;
#pragma unroll
  for (int i = 0; i < sizeof(T) / kPackBytes; ++i)
    packs.values[i] = load_if(is_wanted, static_cast<const uint4*>(address) + i);
  return bit_cast<T>(packs);
}

template <class Real>
__device__ __forceinline__ Real read(const Matrix& matrix, int64_t offset) {
  Real value;
  with_element<Real>(matrix.type, [&](auto element) {
    using T = decltype(element);
    value = static_cast<Real>(load_readonly<T>(static_cast<const T*>(matrix.data) + offset));
  });
  return value;
}

// The first `count` of `values`, `step` apart.
template <class Real, int N>
__device__ __forceinline__ void write(const Matrix& matrix, int64_t offset, uint32_t step, const Real (&values)[N],
                                      int count) {
  with_element<Real>(matrix.type, [&](auto element) {
    using T = decltype(element);
    T* const first = static_cast<T*>(matrix.data) + offset;
    if constexpr (N == kLaneChannels) {
      if (step == 1 && count >= N && reinterpret_cast<uintptr_t>(first) % kPackBytes == 0) {
#pragma unroll
        for (int i = 0; i < N; i += kPackElements<T>) store(first + i, narrow<T, kPackElements<T>>(values + i));
        return;
      }
    }
#pragma unroll
    for (int i = 0; i < N; ++i) {
      if (i < count) first[uint64_t{step} * i] = static_cast<T>(values[i]);
    }
  });
}

// A part of the batch that is small enough for 32 bits to count its samples and its cells.
struct Params : Problem {
  int images;
  Divisor<int> by_heads, by_rows, by_row_samples, by_level_points;

  explicit Params(const Problem& problem)
      : Problem(problem),
        images(batch * heads),
        by_heads(heads),
        by_rows(rows),
        by_row_samples(geometry.row_samples()),
        by_level_points(geometry.level_points) {}

  __device__ int64_t offset(const Matrix& matrix, int image, int row = 0, int column = 0) const {
    const auto [head, entry] = unravel(image, by_heads);
    return matrix.offset(static_cast<uint32_t>(entry), head, row, column);
  }
};

template <class Real>
struct Sample {
  int image, row, column;
  Level level;
  Place<Real> place;

  __device__ Sample(const Params& p, int image, int row, int column)
      : image(image),
        row(row),
        column(column),
        level(p.geometry.levels[p.by_level_points.divide(column)]),
        place(locate(p)) {}

  // The samples of all images are numbered in order.
  __device__ static Sample at(const Params& p, int index) {
    const auto [column, row, image] = unravel(index, p.by_row_samples, p.by_rows);
    return {p, image, row, column};
  }

  __device__ void write_gradients(const Params& p, const Real (&by_fraction)[kAxes]) const {
    const Real gradients[] = {place.gradient(0, by_fraction[0]), place.gradient(1, by_fraction[1]),
                              place.gradient(2, by_fraction[2])};
    if (p.grid_gradient.data)
      write(p.grid_gradient, p.offset(p.grid_gradient, image, row, column), 1, gradients, p.geometry.rank);
    if (p.weight_gradient.data)
      write<Real, 1>(p.weight_gradient, p.offset(p.weight_gradient, image, row, column), 1, {gradients[2]}, 1);
  }

 private:
  __device__ Place<Real> locate(const Params& p) const {
    Real coordinates[kAxes] = {0, 0, 1};
    const int64_t offset = p.offset(p.grid, image, row, column);
    with_element<Real>(p.grid.type, [&](auto element) {
      using T = decltype(element);
      const T* const first = static_cast<const T*>(p.grid.data) + offset;
#pragma unroll
      for (int axis = 0; axis < kAxes; ++axis) {
        if (axis < 2 || p.geometry.rank == 3)
          coordinates[axis] = static_cast<Real>(load_readonly<T>(first + uint64_t{p.grid_axis_stride} * axis));
      }
    });
    if (p.weights.data) coordinates[2] = read<Real>(p.weights, p.offset(p.weights, image, row, column));
    return {p.geometry, level, coordinates};
  }
};

// The lanes of a team, as a power of two.
inline int team_bits_for(int channels) {
  int bits = 0;
  while ((kLaneChannels << bits) < std::min(channels, kTeamChannels)) ++bits;
  return bits;
}

// Calls visit(T{}, IsCubic{}), where T is the type of the matrix.
template <class Visitor>
void with_variant(const Problem& problem, const Matrix& matrix, Visitor visit) {
  with_float_storage(matrix.type, [&](auto element) {
    problem.geometry.mode == Mode::kCubic ? visit(element, std::true_type{}) : visit(element, std::false_type{});
  });
}

// Each takes the problem after its matrices were packed, if `is_wide`.
void run_forward(const Params& p, bool is_wide, CudaStream stream);
void run_grid_gradient(const Params& p, bool is_wide, CudaStream stream);
void run_source_gradient(const Params& p, bool is_wide, CudaContext& context);

}  // namespace indexops::sample
