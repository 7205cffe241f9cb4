// Integer helpers shared by host and device code.
#pragma once

#include <cstdint>
#include <type_traits>

#ifdef __CUDACC__
#define INDEXOPS_HOST_DEVICE __host__ __device__ __forceinline__
#else
#define INDEXOPS_HOST_DEVICE inline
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
  Divisor() = default;
  explicit Divisor(Int value) : value_(value), shift_(value > 1 ? 64 - __builtin_clzll(value - 1) : 0) {
    using Wide = std::conditional_t<kBits == 64, unsigned __int128, uint64_t>;
    const Wide excess = (Wide(1) << shift_) - value;
    magic_ = excess == 0 ? 0 : static_cast<Unsigned>((excess << kBits) / value + 1);
  }

  INDEXOPS_HOST_DEVICE Int value() const { return value_; }

  INDEXOPS_HOST_DEVICE Int divide(Int n) const {
#ifdef __CUDA_ARCH__
    const Unsigned high = kBits == 64 ? __umul64hi(n, magic_) : __umulhi(n, magic_);
#else
    const auto high = static_cast<Unsigned>((static_cast<unsigned __int128>(n) * magic_) >> kBits);
#endif
    return static_cast<Int>((high + static_cast<Unsigned>(n)) >> shift_);
  }

  // Returns n % value and leaves n / value in n.
  INDEXOPS_HOST_DEVICE Int peel(Int& n) const {
    const Int quotient = divide(n), remainder = n - quotient * value_;
    n = quotient;
    return remainder;
  }

 private:
  Int value_ = 1;
  Unsigned magic_ = 0;
  int shift_ = 0;
};

}  // namespace indexops
