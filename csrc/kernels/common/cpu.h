// Threads, instruction sets and conversions for the CPU kernels.
#pragma once

#include <c10/util/BFloat16.h>
#include <c10/util/FunctionRef.h>
#include <c10/util/Half.h>

#include <algorithm>

#include "kernels/common/dtype.h"
#include "kernels/common/kernel_log.h"

namespace indexops::cpu {

constexpr int kCacheLineBytes = 64;

// Less work than this is not worth waking a thread for.
constexpr int64_t kGrainElements = 1 << 15;

// Splits [0, count) over PyTorch's intra-op threads, in ranges of at least `grain`.
void parallel_for(int64_t count, int64_t grain, c10::function_ref<void(int64_t, int64_t)> body);

inline int64_t grain_for(int64_t elements_per_item) {
  return std::max<int64_t>(1, kGrainElements / std::max<int64_t>(1, elements_per_item));
}

template <class Body>
[[gnu::flatten]] void run_for_any_cpu(const Body& body) {
  body();
}

#ifdef __x86_64__
template <class Body>
[[gnu::flatten, gnu::target("avx2,fma,bmi,bmi2,popcnt")]] void run_for_avx2(const Body& body) {
  body();
}

template <class Body>
[[gnu::flatten, gnu::target("avx512f,avx512bw,avx512dq,avx512vl,fma,bmi,bmi2,popcnt")]] void run_for_avx512(
    const Body& body) {
  body();
}
#endif

// Runs `body`, compiled with everything it calls for the best instruction set that this machine has.
template <class Body>
void vectorized(const Body& body) {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && __builtin_cpu_supports("bmi2")) {
    return run_for_avx2(body);
  }
#endif
  run_for_any_cpu(body);
}

// The same with AVX-512 too, for the few loops that arithmetic limits. It costs build time.
template <class Body>
void vectorized_widely(const Body& body) {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl"))
    return run_for_avx512(body);
#endif
  vectorized(body);
}

template <class Visitor>
void with_storage(ElementType type, Visitor&& visit) {
  switch (type) {
    case ElementType::kUInt8:
      return visit(uint8_t{});
    case ElementType::kHalf:
      return visit(c10::Half{});
    case ElementType::kBFloat16:
      return visit(c10::BFloat16{});
    case ElementType::kFloat:
      return visit(float{});
    case ElementType::kDouble:
      return visit(double{});
  }
}

// The same, but only for the types that are summed in Real, which spares compiling the others.
template <class Real, class Visitor>
void with_storage_for(ElementType type, Visitor&& visit) {
  with_storage(type, [&](auto sample) {
    if constexpr (std::is_same_v<decltype(sample), double> == std::is_same_v<Real, double>) visit(sample);
  });
}

// A sum rounded to nearest, ties to even; uint8 saturates.
template <class T, class Sum>
T narrow(Sum sum) {
  if constexpr (std::is_same_v<T, uint8_t>) {
    constexpr Sum kIntegerShift = sizeof(Sum) == 4 ? 0x1p23 : 0x1p52;  // adding it drops the fraction
    const Sum low = sum > 0 ? sum : 0, clamped = low < 255 ? low : 255;
    return static_cast<int>(clamped + kIntegerShift - kIntegerShift);
  } else {
    return static_cast<T>(sum);
  }
}

}  // namespace indexops::cpu
