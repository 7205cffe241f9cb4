// One spelling for the vector shuffles of GCC and Clang.
#pragma once

namespace indexops::cpu {

template <int... Lanes, class V>
void shuffle(V& result, const V& a, const V& b) {
#ifdef __clang__
  result = __builtin_shufflevector(a, b, Lanes...);
#else
  result = __builtin_shuffle(a, b, decltype(a < b){Lanes...});
#endif
}

}  // namespace indexops::cpu
