// Integer helpers shared by host and device code.
#pragma once

#include <cstdint>
#include <tuple>
#include <type_traits>

#ifdef __CUDACC__
#define INDEXOPS_HOST_DEVICE __host__ __device__ __forceinline__
// Before a shared template whose arguments may be code for one side only.
#define INDEXOPS_CALLS_EITHER_SIDE _Pragma("nv_exec_check_disable")
#else
#define INDEXOPS_HOST_DEVICE inline
#define INDEXOPS_CALLS_EITHER_SIDE
#endif

// For code that both devices share. A loop over independent lanes is unrolled on the GPU and vectorised on the CPU.
#if defined(__CUDA_ARCH__)
#define INDEXOPS_UNROLL _Pragma("unroll")
#define INDEXOPS_LANES _Pragma("unroll")
#elif defined(__CUDACC__)
#define INDEXOPS_UNROLL
#define INDEXOPS_LANES
#else
#define INDEXOPS_UNROLL _Pragma("GCC unroll 16")
#define INDEXOPS_LANES _Pragma("GCC ivdep")
#endif

namespace indexops {

template <class T>
INDEXOPS_HOST_DEVICE constexpr T ceil_div(T value, std::common_type_t<T> divisor) {
  return (value + divisor - 1) / divisor;
}

template <class T>
INDEXOPS_HOST_DEVICE constexpr T round_up(T value, std::common_type_t<T> multiple) {
  return ceil_div(value, multiple) * multiple;
}

// The size of the parts when `total` is cut evenly into as few parts of at most `limit` as possible.
constexpr int64_t even_part(int64_t total, int64_t limit) { return ceil_div(total, ceil_div(total, limit)); }

// The largest power of two, up to `limit`, that divides every value.
template <class... Values>
constexpr int common_alignment(int limit, Values... values) {
  const uint64_t bits = (static_cast<uint64_t>(values) | ... | static_cast<uint64_t>(limit));
  return static_cast<int>(bits & -bits);
}

inline uintptr_t address_of(const void* pointer) { return reinterpret_cast<uintptr_t>(pointer); }

// Division of non-negative integers by a value known before the launch, as a multiplication.
template <class Int>
class Divisor {
  using Unsigned = std::make_unsigned_t<Int>;
  static constexpr int kBits = 8 * sizeof(Int);

 public:
  using Value = Int;

  Divisor() = default;
  explicit Divisor(Int value) : value_(value), shift_(value > 1 ? 64 - __builtin_clzll(value - 1) : 0) {
    using Wide = std::conditional_t<kBits == 64, unsigned __int128, uint64_t>;
    const Wide excess = (Wide(1) << shift_) - value;
    magic_ = excess == 0 ? 0 : static_cast<Unsigned>((excess << kBits) / value + 1);
  }

  INDEXOPS_HOST_DEVICE Int value() const { return value_; }

  INDEXOPS_HOST_DEVICE Int remainder(Int n) const { return n - divide(n) * value_; }

  INDEXOPS_HOST_DEVICE Int divide(Int n) const {
#ifdef __CUDA_ARCH__
    const Unsigned high = kBits == 64 ? __umul64hi(n, magic_) : __umulhi(n, magic_);
#else
    const auto high = static_cast<Unsigned>((static_cast<unsigned __int128>(n) * magic_) >> kBits);
#endif
    return static_cast<Int>((high + static_cast<Unsigned>(n)) >> shift_);
  }

 private:
  Int value_ = 1;
  Unsigned magic_ = 0;
  int shift_ = 0;
};

// The coordinates of `index` along axes of the given sizes, fastest first, and last the quotient that is left.
INDEXOPS_CALLS_EITHER_SIDE
template <class Size, class... OuterSizes>
INDEXOPS_HOST_DEVICE auto unravel(typename Size::Value index, const Size& size, const OuterSizes&... outer_sizes) {
  const auto quotient = size.divide(index);
  const auto inner = std::make_tuple(index - quotient * size.value());
  if constexpr (sizeof...(OuterSizes) == 0) {
    return std::tuple_cat(inner, std::make_tuple(quotient));
  } else {
    return std::tuple_cat(inner, unravel(quotient, outer_sizes...));
  }
}

}  // namespace indexops
