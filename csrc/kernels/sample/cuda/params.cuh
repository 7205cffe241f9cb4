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

// What a kernel with a thread for each sample is compiled for, since testing the options would be much of its work. A
// plain window has the given rank, and is the only sample of its row. A rank of 0 stands for any.
template <int Rank, bool IsCubic>
struct Window {
  static constexpr bool kIsPlain = Rank > 0, kIsCubic = IsCubic;

  __device__ static Options options(const Params& p) {
    Options known = p.geometry;
    if constexpr (kIsPlain) {
      known.mode = known.mode == Mode::kNearest ? Mode::kNearest : Mode::kLinear;
      known.rank = Rank;
      if (Rank == 2) known.quads = 1;
    }
    return known;
  }

  __device__ static int row_samples(const Params& p) { return kIsPlain ? 1 : p.geometry.row_samples(); }
};

using AnyWindow = Window<0, false>;

// Calls visit(Window{}). Doubles are too rare for kernels of their own.
template <class Real, class Visitor>
void with_window(const Problem& problem, Visitor visit) {
  if (problem.geometry.mode == Mode::kCubic) return visit(Window<0, true>{});
  if constexpr (std::is_same_v<Real, float>) {
    if (!problem.weights.data)
      return problem.geometry.rank == 2 ? visit(Window<2, false>{}) : visit(Window<3, false>{});
  }
  visit(AnyWindow{});
}

template <class Real, class Window = AnyWindow>
struct Sample {
  int image, row, column;
  Options options;
  Level level;
  Place<Real> place;

  __device__ Sample(const Params& p, int image, int row, int column)
      : image(image),
        row(row),
        column(column),
        options(Window::options(p)),
        level(p.geometry.levels[p.by_level_points.divide(column)]),
        place(locate(p)) {}

  // The samples of all images are numbered in order.
  __device__ static Sample at(const Params& p, int index) {
    const auto [column, all_row] = Window::kIsPlain ? std::make_tuple(0, index) : unravel(index, p.by_row_samples);
    const auto [row, image] = unravel(all_row, p.by_rows);
    return {p, image, row, column};
  }

  __device__ void write_gradients(const Params& p, const Real (&by_fraction)[kAxes]) const {
    const Real gradients[] = {place.gradient(0, by_fraction[0]), place.gradient(1, by_fraction[1]),
                              place.gradient(2, by_fraction[2])};
    if (p.grid_gradient.data)
      write(p.grid_gradient, p.offset(p.grid_gradient, image, row, column), 1, gradients, options.rank);
    if (!Window::kIsPlain && p.weight_gradient.data)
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
        if (axis < 2 || options.rank == 3)
          coordinates[axis] = static_cast<Real>(load_readonly<T>(first + uint64_t{p.grid_axis_stride} * axis));
      }
    });
    if (!Window::kIsPlain && p.weights.data)
      coordinates[2] = read<Real>(p.weights, p.offset(p.weights, image, row, column));
    return {options, level, coordinates};
  }
};

// A sample waits for its coordinates and then for its pixels. This shortens the first wait of a later one.
__device__ __forceinline__ void prefetch_coordinates(const Params& p, int image, unsigned row) {
  if (row < p.rows)
    prefetch(static_cast<const char*>(p.grid.data) + p.offset(p.grid, image, row) * p.grid.element_bytes());
}

// Calls visit(Constant<count>{}), for a count of channels that stops at kThreadChannels.
template <class Visitor>
__device__ __forceinline__ void with_thread_channels(int count, Visitor visit) {
  static_assert(kThreadChannels == 4);
  if (count > 2) {
    count > 3 ? visit(Constant<4>{}) : visit(Constant<3>{});
  } else {
    count > 1 ? visit(Constant<2>{}) : visit(Constant<1>{});
  }
}

// The lanes of a team, as a power of two.
inline int team_bits_for(int channels) {
  int bits = 0;
  while ((kLaneChannels << bits) < std::min(channels, kTeamChannels)) ++bits;
  return bits;
}

// The first `count` of `values`, from the columns of a matrix. The others are zero.
template <class Real, int N>
__device__ __forceinline__ void read_columns(const Matrix& matrix, int64_t offset, Real (&values)[N], int count) {
  with_element<Real>(matrix.type, [&](auto element) {
    using T = decltype(element);
    const T* const first = static_cast<const T*>(matrix.data) + offset;
#pragma unroll
    for (int i = 0; i < N; ++i)
      values[i] = i == 0 || i < count ? static_cast<Real>(load_readonly<T>(first + matrix.of_column(i))) : 0;
  });
}

// Each takes the problem after its matrices were packed, if `is_wide`.
void run_forward(const Params& p, bool is_wide, CudaStream stream);
void run_grid_gradient(const Params& p, bool is_wide, CudaStream stream);
void gather_source_gradient(const Params& p, bool is_wide, CudaContext& context);

// It takes any layout, but not every problem.
bool fits_tiles(const Problem& problem);
void scatter_source_gradient(const Params& p, CudaContext& context);

}  // namespace indexops::sample
