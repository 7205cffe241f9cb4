#include "kernels/common/half_rows.h"

#include <algorithm>

#ifdef __x86_64__
#include <immintrin.h>
#endif

namespace indexops::cpu {
namespace {

constexpr int kVectorLanes = 8;

#ifdef __x86_64__
[[gnu::target("f16c")]] void convert_vectors(const c10::Half* from, float* to, int count) {
  for (int i = 0; i < count; i += kVectorLanes)
    _mm256_storeu_ps(to + i, _mm256_cvtph_ps(_mm_loadu_si128(reinterpret_cast<const __m128i*>(from + i))));
}

[[gnu::target("f16c")]] void convert_vectors(const float* from, c10::Half* to, int count) {
  for (int i = 0; i < count; i += kVectorLanes) {
    _mm_storeu_si128(reinterpret_cast<__m128i*>(to + i),
                     _mm256_cvtps_ph(_mm256_loadu_ps(from + i), _MM_FROUND_TO_NEAREST_INT));
  }
}
#endif

template <class From, class To>
void convert_run(const From* from, To* to, int count) {
  int done = 0;
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2")) {  // which implies F16C, and unlike it is known to every compiler
    done = count - count % kVectorLanes;
    convert_vectors(from, to, done);
  }
#endif
  std::copy(from + done, from + count, to + done);
}

}  // namespace

void convert(const c10::Half* from, float* to, int count) { convert_run(from, to, count); }
void convert(const float* from, c10::Half* to, int count) { convert_run(from, to, count); }

}  // namespace indexops::cpu
